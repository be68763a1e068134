//! What the tracker adds to a system call that has nothing to do with GPUs.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use gpuledger_tests::Holder;

use crate::Row;

/// Two measurements of the same call differ by this fraction.
const NOISE: f64 = 0.03;

/// A row for tracepoint mode, and one for the mode that `auto` picks if that is another.
pub fn measure() -> Vec<Row> {
    eprintln!("Measuring system calls");
    let node = crate::node(1, 200);
    let caller = Holder::start(&node.spawn("caller", "/bench.slice"));
    // Disturbances only add time, so the least of many rounds is the truest.
    let nanoseconds = || {
        let round = |_| caller.ask("getppid 20000").parse::<f64>();
        let rounds = (0..60).map(|n| round(n).expect("it answers with a number"));
        rounds.fold(f64::INFINITY, f64::min)
    };
    let picked = node.run(&["--tracker", "auto"]).after(1).agent["tracker"].clone();
    let has_better = picked != "tracepoint";
    let [mut without, mut empty, mut with, mut best] = [f64::INFINITY; 4];
    for _ in 0..8 {
        without = without.min(nanoseconds());
        let link = attach_empty_program();
        empty = empty.min(nanoseconds());
        drop(link);
        let agent = node.run(&["--tracker", "tracepoint"]);
        with = with.min(nanoseconds());
        agent.terminate();
        if has_better {
            let agent = node.run(&["--tracker", "auto"]);
            best = best.min(nanoseconds());
            agent.terminate();
        }
    }
    let (added, floor) = (with - without, empty - without);
    let mut rows = vec![Row {
        measure: "An unrelated system call in `tracepoint` mode",
        result: format!(
            "{added:.0} ns more on a `getppid` of {without:.0} ns; an empty program adds {floor:.0} ns"
        ),
        target: "A quarter more than the empty program",
        is_met: added <= 1.25 * floor,
    }];
    rows.extend(has_better.then(|| Row {
        measure: "An unrelated system call in the mode that `auto` picks",
        result: format!("{:.0} ns more, in mode {picked}", best - without),
        target: "Nothing, within 3% of the call",
        is_met: best <= without * (1.0 + NOISE),
    }));
    rows
}

/// A program on `sys_exit` that only returns: the kernel's own cost, below which no probe there can go.
#[expect(unsafe_code, reason = "aya loads programs only from an object file")]
fn attach_empty_program() -> OwnedFd {
    const PROG_LOAD: u32 = 5;
    const RAW_TRACEPOINT_OPEN: u32 = 17;
    const TYPE_RAW_TRACEPOINT: u64 = 17;
    let bpf = |command: u32, attributes: [u64; 3]| {
        // SAFETY: the kernel only reads the attributes, and what they point at outlives the call.
        let result = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                command,
                &attributes,
                size_of_val(&attributes),
            )
        };
        assert!(result >= 0, "bpf: {}", std::io::Error::last_os_error());
        // SAFETY: both commands return a new descriptor.
        unsafe { OwnedFd::from_raw_fd(result as i32) }
    };
    // `r0 = 0; exit`
    let code: [u64; 2] = [0xb7, 0x95];
    let kind_and_length = TYPE_RAW_TRACEPOINT | (code.len() as u64) << 32;
    let program = bpf(
        PROG_LOAD,
        [
            kind_and_length,
            code.as_ptr() as u64,
            c"GPL".as_ptr() as u64,
        ],
    );
    bpf(
        RAW_TRACEPOINT_OPEN,
        [c"sys_exit".as_ptr() as u64, program.as_raw_fd() as u64, 0],
    )
}
