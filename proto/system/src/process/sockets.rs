//! What Unix sockets carry besides bytes: descriptors, and who the peer is.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

pub fn send_descriptor(socket: BorrowedFd, note: &[u8], fd: BorrowedFd) -> io::Result<()> {
    let fds = [fd.as_raw_fd()];
    let rights = [ControlMessage::ScmRights(&fds)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(note)], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// Fills `note`. `None` means that the other end has closed.
pub fn receive_descriptor(socket: BorrowedFd, note: &mut [u8]) -> io::Result<Option<OwnedFd>> {
    let mut space = nix::cmsg_space!(RawFd);
    let mut buffers = [IoSliceMut::new(note)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(fds)) = message.cmsgs()?.next() else { return Ok(None) };
    // SAFETY: the kernel has just made this descriptor, and nothing else knows of it.
    Ok(fds.first().map(|&fd| unsafe { OwnedFd::from_raw_fd(fd) }))
}

/// The supplementary groups that the peer had when it connected.
pub fn peer_groups(socket: BorrowedFd) -> io::Result<Vec<u32>> {
    let mut groups = vec![0; 32];
    loop {
        let mut bytes = size_of_val(&groups[..]) as libc::socklen_t;
        let (fd, buffer) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `bytes` bytes, which is the size of `groups`.
        let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut bytes) };
        let error = io::Error::last_os_error();
        groups.resize(bytes as usize / size_of::<u32>(), 0);
        match (result, error.raw_os_error()) {
            (0, _) => return Ok(groups),
            (_, Some(libc::ERANGE)) => {}
            _ => return Err(error),
        }
    }
}
