//! What the agent publishes, and how it bears with those who read it.

mod backlog;
mod closing;
mod events;
mod listen;
mod otlp;
mod outages;
mod pace;
mod refusals;
mod settings;
mod stdout;

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Context, Node, Pod};

const BUSY: &str = "gpu.workload.busy.time";
const USAGE: &str = "gpu.workload.usage";
const PROTOCOLS: [Protocol; 2] = [Protocol::Grpc, Protocol::Http];

/// A pod that holds this GPU and keeps it half busy.
fn busy_pod(node: &Node, name: &str, gpu: usize) -> Pod {
    let pod = node
        .pod("ml", name)
        .holds("nvidia.com/gpu", [node.uuid(gpu)])
        .start();
    pod.run(Context::on(gpu).duty(0.5));
    pod
}

/// An agent that is sampling, and pushes to this receiver.
fn pushing(node: &Node, receiver: &Receiver, args: &[&str], variables: &[(&str, &str)]) -> Agent {
    let mut command = node.run_command(args);
    command
        .envs(receiver.variables())
        .envs(variables.iter().copied());
    let agent = Agent::spawn(command);
    agent.wait_until_sampling();
    agent
}

/// Waits until this pod has been billed some busy time.
#[track_caller]
fn wait_until_billed(agent: &Agent, pod: &str) {
    agent.until("the pod is billed", |books| {
        books.sum(BUSY, &[("k8s.pod.name", pod)]) > 0.1
    });
}
