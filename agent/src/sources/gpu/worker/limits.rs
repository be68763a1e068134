//! Keeps impossible values out of the books, and counts them.

/// The kernel's `PID_MAX_LIMIT`.
const MAX_PID: u32 = 1 << 22;
/// A pebibyte.
const MAX_MEMORY: u64 = 1 << 50;
pub const MAX_CELSIUS: u32 = 200;
/// Of errors, of KiB, or of nanoseconds: nine years of those.
pub const MAX_COUNT: u64 = 1 << 58;
/// Bytes a second, on any link.
pub const MAX_TRAFFIC: f64 = 1e15;

#[derive(Default)]
pub struct Screen {
    pub rejected: u64,
}

impl Screen {
    /// Returns `possible`, counting it if it is false.
    pub fn admits(&mut self, possible: bool) -> bool {
        self.rejected += u64::from(!possible);
        possible
    }

    pub fn at_most<T: PartialOrd>(&mut self, value: Option<T>, most: T) -> Option<T> {
        value.filter(|value| self.admits(*value <= most))
    }

    /// All ones is how NVML says that it doesn't know, which is not garbage.
    pub fn bytes(&mut self, value: Option<u64>) -> Option<u64> {
        self.at_most(value.filter(|&bytes| bytes != u64::MAX), MAX_MEMORY)
    }
}

pub fn is_pid(pid: u32) -> bool {
    (1..=MAX_PID).contains(&pid)
}

/// Whether NVML's `text` can serve as a device's ID.
pub fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
