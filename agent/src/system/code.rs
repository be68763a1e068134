//! Unmaps the code that only the start needed: the flags' parser, the probes' loader, the kubeconfig's reader.
//!
//! The kernel maps a program's code in large pieces, and leaves it mapped until memory is short.

use procfs::process::{MMPermissions, Process};

/// The code that still runs is mapped again from the page cache. The rest stays only there, and is the first to be reclaimed.
#[expect(
    unsafe_code,
    reason = "no crate can know that a mapping holds nothing but a file's bytes"
)]
pub fn unmap_unused() {
    let own = unmap_unused as fn() as usize as u64;
    let maps = Process::myself().and_then(|process| process.maps());
    let mut maps = maps.into_iter().flatten();
    if let Some(code) = maps.find(|it| (it.address.0..it.address.1).contains(&own))
        && !code.perms.contains(MMPermissions::WRITE)
        && code.inode != 0
    {
        let (start, end) = code.address;
        // SAFETY: the range is a read-only mapping of this program's file, and the loader changes no
        // code. So each page comes back with the same bytes.
        unsafe { libc::madvise(start as *mut _, (end - start) as usize, libc::MADV_DONTNEED) };
    }
}
