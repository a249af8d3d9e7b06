//! Which NUMA nodes a process takes its memory from.

use std::io;

use libc::c_ulong;

/// The kernel has no more.
const MOST_NODES: usize = 1024;
const BITS: usize = c_ulong::BITS as usize;

/// It holds for the children too. With `is_preference`, only the first counts, and others serve once that is full.
pub fn bind_memory(nodes: &[u32], is_preference: bool) -> io::Result<()> {
    let mut mask: [c_ulong; _] = [0; MOST_NODES / BITS];
    for &node in nodes.iter().take(if is_preference { 1 } else { usize::MAX }) {
        let word = mask.get_mut(node as usize / BITS).ok_or(io::ErrorKind::InvalidInput)?;
        *word |= 1 << (node as usize % BITS);
    }
    let mode = if is_preference { libc::MPOL_PREFERRED } else { libc::MPOL_BIND };
    // SAFETY: the kernel reads one bit less than it is told of `mask`, which outlives the call.
    match unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), MOST_NODES + 1) } {
        0 => Ok(()),
        // A kernel without NUMA has all of its memory in one place.
        _ if io::Error::last_os_error().raw_os_error() == Some(libc::ENOSYS) => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
