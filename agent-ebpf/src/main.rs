//! The probes: they report who opens a watched character device, and when that process exits.
//!
//! The agent attaches `process_exit` and the open probes of one mode.

#![no_std]
#![no_main]

mod cgroups;
mod kernel;
mod kprobes;
mod report;

use aya_ebpf::macros::{btf_tracepoint, fexit};
use aya_ebpf::programs::{BtfTracePointContext, FExitContext};
use gpuledger_common::Field;

use crate::kernel::Address;

const O_PATH: u32 = 0o1000_0000;
const S_IFMT: u16 = 0o17_0000;
const S_IFCHR: u16 = 0o2_0000;

/// The return of `chrdev_open(inode, file)`, which runs for character devices alone.
#[fexit(function = "chrdev_open")]
fn device_open(context: FExitContext) -> i32 {
    // The result follows the arguments. The helper behind `ret()` would need Linux 5.17.
    if context.arg::<i32>(2) == 0 {
        let inode = Address(context.arg(0));
        report::open(&context, inode.read(Field::InodeDevice));
    }
    0
}

/// The end of every system call: `sys_exit(registers, result)`. Unlike the tracepoints of single
/// calls, it needs neither tracefs nor `perf_event_open`.
#[btf_tracepoint(function = "sys_exit")]
fn syscall_exit(context: BtfTracePointContext) -> i32 {
    let registers: *const u8 = context.arg(0);
    let offset = kernel::offset(Field::RegistersSyscall) as usize;
    // SAFETY: the verifier knows the pointer's type and the offset's value, and refuses the program
    // unless this reads inside `struct pt_regs`. A plain load spares every call a helper's cost.
    let call = unsafe { registers.add(offset).cast::<u32>().read() };
    if !kernel::is_open_call(call) {
        return 0;
    }
    let Ok(descriptor) = u64::try_from(context.arg::<i64>(1)) else {
        return 0;
    };
    let files = kernel::current_task().follow(Field::TaskFiles);
    let table = files.follow(Field::FilesTable).follow(Field::TableFiles);
    let file = Address(table.plus(descriptor * 8).load());
    let inode = file.follow(Field::FileInode);
    // Block devices share the numbers, and an `O_PATH` descriptor gives no access.
    if inode.read::<u16>(Field::InodeMode) & S_IFMT == S_IFCHR
        && file.read::<u32>(Field::FileFlags) & O_PATH == 0
    {
        report::open(&context, inode.read(Field::InodeDevice));
    }
    0
}

/// The exit of each thread.
#[btf_tracepoint(function = "sched_process_exit")]
fn process_exit(_context: BtfTracePointContext) -> i32 {
    kprobes::forget_open();
    let signal = kernel::current_task().follow(Field::TaskSignal);
    if signal.read::<u32>(Field::SignalLive) == 0 {
        report::exit();
    }
    0
}

/// `bpf_probe_read_kernel` is only for programs under a GPL-compatible licence.
// SAFETY: nothing else in the object has this name or this section.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never reached: the verifier would refuse a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
