//! Development tasks: `cargo xtask --help`.

mod bench;
mod cargo;
mod cluster;
mod demo;
mod dist;
mod ebpf;
mod gpu_check;
mod guest;
mod image;
mod manual;
mod portable;
mod shell;
mod simulate;
mod systemd;
mod test;
mod vm;

use clap::Parser;

/// Development tasks for gpuledger
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the real agent on a simulated node, without root or a GPU
    Demo(demo::Args),
    /// Run every test that this machine can, and list the rest
    Test(test::Args),
    /// Run the core, the outbox, the ledger and the report under seeded faults
    Simulate(simulate::Args),
    /// Build the packages, archives, chart and image of a release into target/dist; needs root
    Dist(dist::Args),
    /// Test the Windows build of kubectl-gpuledger under Wine, and compile it for macOS
    Portable,
    /// Build the probes into the object that the agent embeds
    Ebpf(ebpf::Args),
    /// Check the agent against CUDA loads on a real GPU
    GpuCheck(gpu_check::Args),
    /// Test the chart on a real Kubernetes node, in a guest
    Cluster(cluster::Args),
    /// Run the tracker's tests on a stock kernel under QEMU
    Vm(vm::Args),
    /// Build deploy/Dockerfile with buildah, on a base made from this machine's files; needs root
    Image,
    /// Test the deb of target/dist and the guides' commands under a real systemd, in a guest
    Systemd,
    /// Measure the release agent's cost and accuracy; needs root
    Bench(bench::Args),
    /// Run a shell script in a guest with a stock kernel
    Guest(guest::script::Args),
    #[command(hide = true)]
    GuestDevices(guest::devices::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(args),
        Task::Test(args) => test::run(args),
        Task::Simulate(args) => simulate::run(args),
        Task::Dist(args) => dist::run(&args).map(drop),
        Task::Portable => portable::run(),
        Task::Ebpf(args) => ebpf::run(args),
        Task::GpuCheck(args) => gpu_check::run(args),
        Task::Cluster(args) => cluster::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Image => image::run(),
        Task::Systemd => systemd::run(),
        Task::Bench(args) => bench::run(args),
        Task::Guest(args) => guest::script::run(args),
        Task::GuestDevices(args) => guest::devices::run(args),
    }
}
