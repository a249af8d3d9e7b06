//! The requests to a terminal that nix leaves to `ioctl`.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use rota_proto::WindowSize;

pub fn size(terminal: BorrowedFd) -> io::Result<WindowSize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) })?;
    Ok(WindowSize { rows: size.ws_row.into(), columns: size.ws_col.into() })
}

pub fn resize(terminal: BorrowedFd, size: WindowSize) -> io::Result<()> {
    let size = libc::winsize { ws_row: size.rows as u16, ws_col: size.columns as u16, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}

/// Makes `terminal` the controlling terminal of the session that this process leads.
pub fn take_control(terminal: BorrowedFd) -> io::Result<()> {
    // SAFETY: this request takes a number, and touches no memory.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) })?;
    Ok(())
}
