//! The file that says whose data a folder holds, and in which format.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rota_proto::log::Founding;

use super::mark::MarkFile;
use super::{damaged, frames, sync};

/// The version of everything in the folder.
pub const FORMAT: u32 = 1;

pub fn create(dir: &Path, founding: &Founding) -> Result<()> {
    let shown = dir.display();
    if let Some(name) = ["founding", "log", "raft", "snapshot"].into_iter().find(|name| dir.join(name).exists()) {
        bail!("{shown} already holds a controller's data ({name}); a controller is initialised only once");
    }
    DirBuilder::new().recursive(true).mode(0o700).create(dir).with_context(|| format!("cannot create {shown}"))?;
    MarkFile::create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    frames::write(&mut file, founding)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(dir.join("founding"))?;
    sync(dir)?;
    Ok(sync(&dir.join(".."))?)
}

/// Also gives a lock, which keeps other processes out of the folder while it is held.
pub fn open(dir: &Path, cluster_id: &str) -> Result<(Founding, File)> {
    let (path, shown) = (dir.join("founding"), dir.display());
    let mut file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{shown} holds no controller's data; rebuild it from its peers with `rota cluster replace`")
        }
        file => file.with_context(|| format!("cannot open {}", path.display()))?,
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another controller is running on {shown}"),
        locked => locked?,
    }
    let founding: Founding = frames::read(&mut file).map_err(|error| damaged(&path, error))?;
    let found = founding.found.clone().unwrap_or_default();
    ensure!(found.format == FORMAT, "{shown} is in format {}, and this version reads {FORMAT}", found.format);
    // It is the level at which the cluster began, which may since have risen into this version's range.
    if found.level > *rota_proto::LEVELS.end() {
        super::level::require(&shown, found.level)?;
    }
    ensure!(
        found.cluster_id == cluster_id,
        "{shown} holds the data of cluster {}, but the certificate is for cluster {cluster_id}",
        found.cluster_id
    );
    Ok((founding, file))
}
