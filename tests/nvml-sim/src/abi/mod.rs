//! The C interface. Each export's safety contract is that of its namesake in `nvml.h`.

#![expect(unsafe_code, reason = "the C interface")]

/// Defines exports that return `nvmlReturn_t`. Each body runs with an up-to-date session, after
/// any fault that covers the call. `on` names the argument that says which GPU is meant.
macro_rules! exports {
    ($(fn $name:ident($session:pat_param $(, $argument:ident: $type:ty)* $(,)?) $(on $gpu:expr =>)? $body:block)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let target = $crate::abi::session::Target::Driver;
            $(let target = target.narrowed($gpu);)?
            let words = [$($crate::abi::pointers::Word::word(&$argument)),*];
            let result = $crate::abi::session::call(stringify!($name), target, &words, |$session| $body);
            result.err().unwrap_or($crate::code::SUCCESS)
        }
    )+};
}

mod device;
mod events;
mod fields;
mod gpm;
mod mig;
mod pointers;
mod processes;
mod replay;
mod session;
mod system;
mod utilization;
mod vgpu;

/// The error is one of [`crate::code`].
type Answer<T = ()> = Result<T, u32>;

/// The version word of a versioned struct.
const fn version_of<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}
