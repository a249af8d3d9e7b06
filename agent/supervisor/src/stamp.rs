//! Tells whether a job has touched a file or a folder that was given to it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use rota_system::process::user;

/// The time of the last change would do, but is too coarse on kernels before 6.13.
#[derive(PartialEq)]
pub struct Stamp {
    inode: (u64, u64),
    changed: (i64, i64),
    access: (u32, u32, u32),
    links: u64,
    attributes: usize,
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self {
            inode: (found.dev(), found.ino()),
            changed: (found.ctime(), found.ctime_nsec()),
            access: (found.uid(), found.gid(), found.mode()),
            links: found.nlink(),
            attributes: user::attribute_names_length(file),
        })
    }
}
