//! The probes of kprobe mode.
//!
//! A kretprobe would tell an open's result, but the kernel has room for only a few tasks inside
//! the function, and the driver's `open` can keep hundreds asleep there. So the second probe is a
//! plain one, on the instruction of `chrdev_open` to which the driver's `open` returns.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{kprobe, map};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::ProbeContext;
use gpuledger_common::{Count, Field, MAX_OPENING};

use crate::kernel::{self, Address};
use crate::report;

/// The watched device that each thread is in the middle of opening.
#[map]
static OPENING: HashMap<u64, u32> = HashMap::with_max_entries(MAX_OPENING, 0);

/// Where the agent attaches `open_returned`, in bytes from the start of `chrdev_open`.
#[map]
static RETURN_OFFSET: Array<u64> = Array::with_max_entries(1, 0);

/// The start of any driver's `open(inode, file)`, whose caller is `chrdev_open`. It is attached
/// only for a moment.
#[kprobe]
fn find_return(context: ProbeContext) -> u32 {
    let registers = registers(&context);
    let inode = registers.follow(Field::RegistersArgument);
    let chrdev_open = inode
        .follow(Field::InodeOperations)
        .follow(Field::OperationsOpen);
    let offset = kernel::return_address(registers).wrapping_sub(chrdev_open.0);
    // The index exists, so this can't fail.
    let _ = RETURN_OFFSET.set(0, offset, 0);
    0
}

/// The start of `chrdev_open(inode, file)`, which runs for character devices alone.
#[kprobe]
fn open_called(context: ProbeContext) -> u32 {
    let inode = registers(&context).follow(Field::RegistersArgument);
    let device = inode.read(Field::InodeDevice);
    if !report::is_watched(device) {
        // An open of a number that no driver has ends before `open_returned`, and leaves its entry.
        forget_open();
    } else if OPENING.insert(thread(), device, 0).is_err() {
        report::count(Count::Lost);
    }
    0
}

/// The instruction after the call of the driver's `open`.
#[kprobe]
fn open_returned(context: ProbeContext) -> u32 {
    if let Some(device) = forget_open()
        && registers(&context).read::<u32>(Field::RegistersResult) == 0
    {
        report::open(&context, device);
    }
    0
}

/// Removes the current thread's entry, and returns its device.
#[inline(always)]
pub fn forget_open() -> Option<u32> {
    // SAFETY: only this thread changes its entry. The lookup comes first because it takes no lock.
    let device = unsafe { *OPENING.get_ptr(thread())? };
    OPENING.remove(thread()).ok().map(|()| device)
}

#[inline(always)]
fn thread() -> u64 {
    bpf_get_current_pid_tgid()
}

/// The `struct pt_regs`. aya's own accessors would tie the object to one architecture.
#[inline(always)]
fn registers(context: &ProbeContext) -> Address {
    Address(context.regs as u64)
}
