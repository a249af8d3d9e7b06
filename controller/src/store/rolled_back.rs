//! The file that keeps a controller from starting again once its folder has proved to be an older copy.
//!
//! Only the leader of the time could tell. After a restart, the controller might meet another, and vote.

use std::io;
use std::path::Path;

use super::{naming, replace_file};

const NAME: &str = "rolled-back";

pub fn mark(dir: &Path, cause: &str) -> io::Result<()> {
    replace_file(dir, NAME, cause)
}

pub fn refuse_if_marked(dir: &Path) -> io::Result<()> {
    let path = dir.join(NAME);
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(naming(&path)(error)),
        Ok(cause) => Err(io::Error::other(format!("{}: {cause}", path.display()))),
    }
}
