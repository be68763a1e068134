//! Reads kernel structures at the offsets that the agent found.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::{bpf_get_current_task, generated};
use gpuledger_common::{Field, Settings};

/// PID namespaces nest this deep (the kernel's `MAX_PID_NS_LEVEL`).
const MAX_PID_LEVEL: u32 = 32;

/// The loader fills this in and freezes it, so the verifier treats its values as constants.
// SAFETY: nothing else in the object has this name.
#[unsafe(no_mangle)]
static SETTINGS: Settings = Settings {
    offsets: [0; Field::COUNT],
    upid_size: 0,
    returns_by_stack: 0,
    pid_namespace: 0,
    open_calls: [0; 6],
};

/// Reads a setting in a way that keeps the compiler from folding in the zeros above.
#[inline(always)]
fn setting(value: &'static u32) -> u32 {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(value) }
}

#[inline(always)]
pub fn offset(field: Field) -> u64 {
    setting(&SETTINGS.offsets[field as usize]).into()
}

#[inline(always)]
pub fn is_open_call(call: u32) -> bool {
    SETTINGS.open_calls.iter().any(|open| setting(open) == call)
}

/// A type for which any bytes are a value.
pub trait Plain: Copy {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for [u8; 16] {}

/// A kernel address. It need not be valid: a read that faults gives zeros, so a chain of reads
/// through a null pointer ends in 0 and needs no branch at each step.
#[derive(Clone, Copy, PartialEq)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn load<T: Plain>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper checks the source, and fills the whole destination, with zeros if it
        // fails. Any bytes are a `T`.
        unsafe {
            let size = size_of::<T>() as u32;
            generated::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, self.0 as *const _);
            value.assume_init()
        }
    }

    /// The address of a member of the structure here.
    #[inline(always)]
    pub fn member(self, field: Field) -> Self {
        self.plus(offset(field))
    }

    #[inline(always)]
    pub fn read<T: Plain>(self, field: Field) -> T {
        self.member(field).load()
    }

    /// Where a member that is a pointer points.
    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.read(field))
    }
}

#[inline(always)]
pub fn current_task() -> Address {
    // SAFETY: the helper takes nothing, and its result is used only as a number.
    Address(unsafe { bpf_get_current_task() })
}

/// Where a function will return to, by the registers at its start.
#[inline(always)]
pub fn return_address(registers: Address) -> u64 {
    let register = registers.follow(Field::RegistersReturn);
    match setting(&SETTINGS.returns_by_stack) {
        0 => register.0,
        _ => register.load(),
    }
}

/// A task's PID in the agent's namespace, or 0 if it has none there.
#[inline(always)]
pub fn local_pid(task: Address) -> u32 {
    let pid = task.follow(Field::TaskPid);
    let deepest: u32 = pid.read(Field::PidLevel);
    let mut entry = pid.member(Field::PidNumbers);
    for level in 0..MAX_PID_LEVEL + 1 {
        let namespace = entry.follow(Field::UpidNamespace);
        let common = namespace.member(Field::PidNamespaceCommon);
        if common.read::<u32>(Field::NamespaceInode) == setting(&SETTINGS.pid_namespace) {
            return entry.read(Field::UpidNumber);
        }
        if level == deepest {
            break;
        }
        entry = entry.plus(setting(&SETTINGS.upid_size).into());
    }
    0
}
