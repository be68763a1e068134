//! Keeps glibc from holding memory that has been freed.

/// Has all threads allocate from one heap. Otherwise each thread that once read a large page of records keeps that much.
#[cfg_attr(
    target_env = "gnu",
    expect(unsafe_code, reason = "glibc's allocator has no safe interface")
)]
pub fn share_among_threads() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes the allocator's lock, and changes only where later allocations come from.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Trims the heap when it is dropped. aya parses the kernel's BTF into some 100,000 small allocations, whose pages would stay for good.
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
