//! The file that keeps a controller from starting again once its folder has proved to be an older copy.
//!
//! Only the leader of the time could tell. After a restart, the controller might meet another, and vote.

use std::io::{self, Write};
use std::path::Path;

use super::{naming, sync};

const NAME: &str = "rolled-back";

pub fn mark(dir: &Path, cause: &str) -> io::Result<()> {
    let path = dir.join(NAME);
    // The next message may mark it again while the controller exits, which must not leave it empty.
    let mut file = tempfile::NamedTempFile::new_in(dir).map_err(naming(&path))?;
    file.write_all(cause.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    sync(dir)
}

pub fn refuse_if_marked(dir: &Path) -> io::Result<()> {
    let path = dir.join(NAME);
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(naming(&path)(error)),
        Ok(cause) => Err(io::Error::other(format!("{}: {cause}", path.display()))),
    }
}
