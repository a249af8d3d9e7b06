//! Reads and writes the small files that hold keys and certificates.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub(crate) const PUBLIC: u32 = 0o644;
pub(crate) const SECRET: u32 = 0o600;

/// Why credentials could not be made, stored or used.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Invalid(String),
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] tokio_rustls::rustls::Error),
}

pub(crate) fn read(dir: &Path, name: &str) -> Result<String, SetupError> {
    let path = dir.join(name);
    fs::read_to_string(&path).map_err(|cause| SetupError::File { path, cause })
}

/// Creates each `(name, mode, content)` in `dir`, durably. An existing file is never replaced.
pub(crate) fn create(dir: &Path, files: &[(&str, u32, &str)]) -> Result<(), SetupError> {
    let of_dir = |cause| SetupError::File { path: dir.into(), cause };
    fs::create_dir_all(dir).map_err(of_dir)?;
    for &(name, mode, content) in files {
        let path = dir.join(name);
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        file.and_then(|mut file| file.write_all(content.as_bytes()).and_then(|()| file.sync_all()))
            .map_err(|cause| SetupError::File { path, cause })?;
    }
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(of_dir)
}

/// After a crash, the file has either its old content or the new.
pub(crate) fn replace(dir: &Path, name: &str, mode: u32, content: &str) -> Result<(), SetupError> {
    let (new, path) = (format!("{name}.new"), dir.join(name));
    let _ = fs::remove_file(dir.join(&new));
    create(dir, &[(&new, mode, content)])?;
    let renamed = fs::rename(dir.join(new), &path).and_then(|()| File::open(dir)?.sync_all());
    renamed.map_err(|cause| SetupError::File { path, cause })
}
