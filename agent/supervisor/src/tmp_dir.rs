//! An attempt's `TMPDIR`. One that its job has not touched serves the supervisor's next attempt, under a new name.
//!
//! To make and remove a folder, a file system allocates and frees a block, and may wait for the disk to discard it.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::unistd::{Gid, Uid};
use rota_model::User;

use crate::spool::AttemptFolder;
use crate::stamp::Stamp;

pub struct TmpDir {
    path: PathBuf,
    /// While it is open, its removal frees no block, and so does not keep the folder above it locked for long.
    folder: File,
    /// As the job got it.
    given: Option<Stamp>,
}

impl TmpDir {
    /// It is the supervisor's until it is handed over.
    pub fn create(path: &Path, attempt: &AttemptFolder) -> io::Result<Self> {
        let is_spare = rename(&attempt.spare_tmp_dir(), path).is_ok();
        if !is_spare {
            fs::create_dir(path)?;
        }
        let folder = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
        if is_spare {
            // Or a site's cleaner would take it for an old one.
            folder.set_modified(SystemTime::now())?;
        }
        Ok(Self { path: path.into(), folder, given: None })
    }

    pub fn hand_over(&mut self, user: &User) -> io::Result<()> {
        if Uid::effective().is_root() {
            fchown(&self.folder, Some(user.uid.0), Some(user.gid))?;
        }
        self.given = Some(Stamp::of(&self.folder)?);
        Ok(())
    }

    /// For when the job's last process is gone. Moves it into the attempt's folder, if it is as the job got it and
    /// the two are on one file system. Says whether it has.
    pub fn keep_as_spare(&self, attempt: &AttemptFolder) -> io::Result<bool> {
        if self.given != Some(Stamp::of(&self.folder)?) {
            return Ok(false);
        }
        // From here on, the user's processes outside the job can neither fill it nor put another in its place.
        let found = self.folder.metadata()?;
        fchown(&self.folder, Some(Uid::effective().as_raw()), Some(Gid::effective().as_raw()))?;
        let is_same = |it: Metadata| (it.dev(), it.ino(), it.mode() & 0o777) == (found.dev(), found.ino(), 0o700);
        let is_untouched =
            self.path.symlink_metadata().is_ok_and(is_same) && self.path.read_dir().is_ok_and(|it| it.count() == 0);
        if is_untouched && rename(&self.path, &attempt.spare_tmp_dir()).is_ok() {
            return Ok(true);
        }
        // It is the user who empties it.
        fchown(&self.folder, Some(found.uid()), Some(found.gid())).map(|()| false)
    }
}

fn rename(from: &Path, to: &Path) -> nix::Result<()> {
    renameat2(AT_FDCWD, from, AT_FDCWD, to, RenameFlags::RENAME_NOREPLACE)
}
