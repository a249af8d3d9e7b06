//! A controller's data folder. Nothing outside this module names sled.
//!
//! | name | what it holds |
//! |---|---|
//! | `founding` | the format, the cluster's id and its first members |
//! | `level` | the feature level that the data has reached |
//! | `log/` | the log and the vote |
//! | `raft/` | the same in sled, until the cluster reaches level 3 |
//! | `mark` | how far the log had come at its last sync |
//! | `rolled-back` | if it is there, why the folder must not be used again |
//! | `snapshot` | the state at one entry of the log |
//! | `history/` | the jobs that have ended, events, and sums of use |
//! | `samples` | the points of the web page's charts, which `web/samples.rs` keeps |

pub mod backup;
mod database;
pub mod disk;
pub mod founding;
mod frames;
mod history;
mod history_index;
mod history_moments;
mod history_reruns;
pub mod level;
mod log;
mod mark;
#[cfg(test)]
mod released;
pub mod rolled_back;
mod sled;
mod snapshots;
mod subjects;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

pub use self::history::{CLOCK_SLACK, History};
pub use self::log::Log;
pub use self::sled::Sled;
pub use self::snapshots::{Snapshots, read_snapshot, write_snapshot};
pub use self::subjects::Subject;

/// The error for stored data that is not what was written.
fn damaged(path: &Path, what: impl Display) -> io::Error {
    let advice =
        "this controller must not vote with what is left: rebuild it from its peers with `rota cluster replace`";
    io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged ({what}); {advice}", path.display()))
}

fn remove_folder_if_there(dir: &Path) -> io::Result<()> {
    match std::fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(naming(dir)),
    }
}

/// Puts the path in front of an error.
fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Durably, and so that no reader or crash ever finds the file empty.
fn replace_file(dir: &Path, name: &str, content: &str) -> io::Result<()> {
    let path = dir.join(name);
    let mut file = tempfile::NamedTempFile::new_in(dir).map_err(naming(&path))?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    sync(dir)
}

/// Makes a file's content durable, or a folder's list of names.
fn sync(path: &Path) -> io::Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(naming(path))
}
