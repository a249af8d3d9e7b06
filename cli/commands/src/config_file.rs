//! Reads a configuration from a `rota.toml` or a `slurm.conf`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use rota_dialects::config::{Imported, from_slurm_conf, from_toml};
use rota_model::Config;

use crate::{caller, console};

pub fn read_toml(path: &Path) -> Result<Config> {
    from_toml(&read(path)?).with_context(|| path.display().to_string())
}

pub fn read_slurm_conf(path: &Path) -> Result<Config> {
    Ok(import(path)?.config)
}

/// Names the partitions that it has closed, and then the keys that rota has no use for.
pub fn import(path: &Path) -> Result<Imported> {
    let include = |name: &str| read(&path.with_file_name(name));
    let imported = from_slurm_conf(&read(path)?, include).with_context(|| path.display().to_string())?;
    imported.closures().for_each(console::warn);
    if !imported.unused_keys.is_empty() {
        console::note(format_args!("{}: rota has no use for {}", path.display(), imported.unused_keys.join(", ")));
    }
    Ok(imported)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    caller::read_file(path.as_os_str().as_bytes().into()).with_context(|| format!("cannot read {}", path.display()))
}
