//! Reaches a Unix socket whose path is too long for an address.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// A name for a socket that fits the kernel's 108 bytes, however deep its folder lies.
pub struct ShortPath {
    path: PathBuf,
    _folder: File,
}

impl ShortPath {
    pub fn new(path: &Path) -> io::Result<Self> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        let folder = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path.with_file_name("."))?;
        Ok(Self { path: Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), _folder: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
