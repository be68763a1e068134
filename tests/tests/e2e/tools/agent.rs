//! `ps` and `top` beside a running agent.

use std::process::Command;
use std::time::Instant;

use gpuledger_tests::{
    Agent, Change, Context, Fault, Node, Port, Process, Signal, Terminal, gpus, replicas, skip,
    wait_for, wait_until,
};

use super::{Document, Scene, finish, lines_with, scene};
use crate::checks::{GPU, assert_near};

fn listening(node: &Node, args: &[&str]) -> (Agent, Port) {
    let port = Port::reserve();
    let address = port.address().to_string();
    (node.run(&[&["--listen", &address], args].concat()), port)
}

/// A tool with the agent's variable, as in its pod. It has no driver of its own, so any use that it shows is the agent's word.
fn asking(node: &Node, port: &Port, args: &[&str]) -> Command {
    let mut command = node.command(args);
    command.env("GPULEDGER_LISTEN", port.address().to_string());
    command.env("GPULEDGER_NVML_LIB", node.path("absent.so"));
    command
}

fn ps(node: &Node, port: &Port, args: &[&str]) -> Document {
    let args = [&["ps", "--wait", "40s", "-o", "json"], args].concat();
    Document::of(asking(node, port, &args))
}

/// Leaves it its context and its memory.
fn pause(node: &Node, process: &Process) {
    node.sim.apply(Change::End { pid: process.pid() });
    process.submit(Context::on(0).duty(0.0).memory_mib(1024));
}

#[test]
fn they_show_how_long_a_holder_has_been_idle_whatever_the_export_interval() {
    // This GPU's ring stops while nobody works.
    let node = Node::new(&[gpus(1).remove(0).ticks_while_idle(3)]);
    let ids = replicas(&node.uuid(0), 2);
    node.kubelet.advertise(GPU, &ids);
    node.pod("dev", "unused").holds(GPU, [&ids[0]]).start();
    let notebook = node.pod("dev", "notebook").holds(GPU, [&ids[1]]).start();
    let kernel = notebook.run(Context::on(0).duty(0.5).memory_mib(1024));
    let (port, started) = (Port::reserve(), Instant::now());
    let flags = ["--listen", &port.address().to_string(), "--interval", "1h"];
    let agent = Agent::spawn(node.run_command(&flags));
    agent.wait_for_log("serving http");
    wait_until("only the unused pod is idle", || {
        let listed = ps(&node, &port, &[]);
        let busy = listed.pod("notebook").get("gpu.workload.utilization");
        (Some(0.4)..Some(0.6)).contains(&busy)
            && ps(&node, &port, &["-s", "idle"]).pods() == ["unused"]
    });

    pause(&node, &kernel);
    let paused = Instant::now();
    let (listed, least) = wait_for("the notebook is idle", || {
        let least = paused.elapsed().as_secs_f64();
        let listed = ps(&node, &port, &["--state", "idle"]);
        (listed.pods() == ["notebook", "unused"]).then_some((listed, least))
    });
    let (notebook, unused) = (listed.pod("notebook"), listed.pod("unused"));
    let time = notebook.number("gpu.idle.time");
    // The agent tells a stopped ring from a late tick after some seconds.
    let truth = least - 3.0..paused.elapsed().as_secs_f64() + 0.2;
    assert!(time >= 5.0 && truth.contains(&time), "{time} for {truth:?}");
    assert_eq!(notebook["gpu.use"], "context");
    assert_eq!(notebook["gpu.idle.at_least"], false);
    assert!((time..started.elapsed().as_secs_f64()).contains(&unused.number("gpu.idle.time")));
    assert_eq!(unused["gpu.idle.at_least"], true);

    let table = finish(asking(&node, &port, &["ps", "--wait", "40s"])).stdout;
    let seconds = |word: &str| word.strip_suffix('s')?.parse::<f64>().ok();
    let shown = seconds(lines_with(&table, "notebook")[0][8]);
    assert!(shown >= Some(time.floor()), "{table}");
    assert!(
        lines_with(&table, "unused")[0][8].starts_with('>'),
        "{table}"
    );

    let Some(terminal) = Terminal::run(&asking(&node, &port, &["top"]), 80, 24) else {
        return;
    };
    terminal.until("top has the idle time from before its start", |screen| {
        let words = lines_with(screen, "dev/notebook").concat();
        let mut pairs = words.windows(2);
        screen.contains("2 idle") && pairs.any(|it| it[0] == "IDLE" && seconds(it[1]) >= shown)
    });
    kernel.submit(Context::on(0).duty(0.5));
    terminal.until("work ends it", |screen| screen.contains("1 idle"));
    agent.terminate();
    terminal.until("no stale figure stays", |screen| {
        screen.contains("gives no list") && !screen.contains("notebook")
    });
}

#[test]
fn being_asked_changes_no_figure_of_the_agent() {
    let Scene { node, .. } = scene();
    let (agent, port) = listening(&node, &["--interval", "2s"]);
    let miner = node.pod("dev", "burst").start().spawn("main");
    agent.after(1);
    let count = agent.snapshots().len();
    miner.compute_ticks(1, 10);
    wait_until("the next export comes", || {
        assert_eq!(ps(&node, &port, &[]).pod("train")["gpu.use"], "context");
        agent.snapshots().len() > count + 1
    });
    let snapshots = agent.snapshots();
    let pods = snapshots.iter().filter_map(|books| books.pod("burst"));
    let busy: f64 = pods
        .filter_map(|row| row.get("gpu.workload.utilization"))
        .sum();
    assert_near(
        busy * 2.0,
        node.sim.truth().busy("burst"),
        0.15,
        "the burst",
    );
}

#[test]
fn a_gpu_that_hangs_or_is_released_under_the_agent_is_never_called_idle_or_free() {
    let node = Node::new(&gpus(2));
    let pod = node.pod("ml", "train").holds(GPU, [node.uuid(1)]).start();
    let process = pod.run(Context::on(1).duty(0.9));
    let (agent, port) = listening(&node, &[]);
    node.sim.apply(Change::fail_gpu(1, Fault::Hang));
    let listed = wait_for("it is missed", || {
        let listed = ps(&node, &port, &["-g", "1"]);
        assert!(listed.pod("train")["gpu.idle"].is_null());
        (listed.code == 1).then_some(listed)
    });
    assert!(
        listed.missing.contains("GPU 1 doesn't answer"),
        "{}",
        listed.missing
    );
    assert_eq!(listed.pod("train")["gpu.use"], "unknown");
    assert_eq!(listed.conditions(), ["silent"]);

    // Who blocks a driver upgrade can still be asked.
    agent.signal(Signal::USR1);
    let listed = wait_for("the driver is released", || {
        Some(ps(&node, &port, &[])).filter(|it| it.missing.contains("No driver answers"))
    });
    assert_eq!(listed.conditions(), ["unknown", "taken"]);
    assert_eq!(
        ps(&node, &port, &["-s", "open"]).pod("train")["process.pid"],
        process.pid()
    );
    assert!(ps(&node, &port, &["-s", "idle,free"]).processes.is_empty());
}

#[test]
fn a_holder_that_has_closed_its_device_leaves_the_agents_list() {
    let Some(node) = Node::real(&gpus(1)) else {
        return;
    };
    let (_agent, port) = listening(&node, &[]);
    let holder = node.spawn("holder", "/system.slice/holder.service");
    let is_listed = || {
        let listed = ps(&node, &port, &["-g", "0"]);
        (listed.processes.iter()).any(|row| row["process.pid"] == holder.pid())
    };
    holder.shell(&format!(
        "exec 7<{}",
        node.device_node(0).unwrap().display()
    ));
    wait_until("it is listed", is_listed);
    holder.shell("exec 7<&-");
    wait_until("it has gone", || !is_listed());
}

#[test]
fn ps_reads_the_node_itself_where_the_agent_refuses_or_is_not_wanted() {
    let Scene { node, .. } = scene();
    let (_agent, port) = listening(&node, &[]);
    assert_eq!(ps(&node, &port, &[]).missing, "[]");
    for flags in [&["--local"][..], &["--exempt", "namespace=dev"]] {
        let missing = ps(&node, &port, flags).missing;
        assert!(
            missing.contains("No driver") && !missing.contains("agent"),
            "{missing}"
        );
    }
    let (_private, refusing) = listening(&node, &["--records-access", "none"]);
    for (port, cause) in [(refusing, "--records-access"), (Port::reserve(), "refused")] {
        let listed = ps(&node, &port, &[]);
        assert!(listed.missing.contains(cause), "{}", listed.missing);
        assert_eq!(listed.pod("notebook")["gpu.workload.allocation"], 0.25);
    }
}

#[test]
fn with_no_flag_ps_asks_the_usual_port() {
    let isolated = Command::new("unshare").args(["--net", "true"]).output();
    if !isolated.is_ok_and(|it| it.status.success()) {
        return skip("needs root, for a network namespace");
    }
    let Scene { node, .. } = scene();
    let script = r#"ip link set lo up && exec "$@""#;
    let launcher = ["unshare", "--net", "sh", "-c", script, "sh"];
    let agent = Agent::spawn(node.command_under(&launcher, &["run", "--listen", ":9400"]));
    agent.wait_for_log("serving http");
    let mut command = Command::new("nsenter");
    command.args(["--net", "--target", &agent.pid().to_string(), "env", "-i"]);
    command.arg(gpuledger_tests::binaries::agent());
    command.args(["ps", "--wait", "40s", "-o", "json", "-n", "ml"]);
    assert_eq!(Document::of(command).pods(), ["train"]);
}
