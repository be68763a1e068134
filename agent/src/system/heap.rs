//! Gives freed memory back to the system.
//!
//! aya parses the kernel's BTF into some 100,000 small allocations, and glibc would keep their pages for good.

/// Trims the heap when it is dropped.
pub struct Borrowed;

impl Drop for Borrowed {
    #[cfg_attr(
        target_env = "gnu",
        expect(unsafe_code, reason = "glibc's allocator has no safe interface")
    )]
    fn drop(&mut self) {
        #[cfg(target_env = "gnu")]
        // SAFETY: the call is thread-safe, and releases only pages that hold no allocation.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
