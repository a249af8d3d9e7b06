//! Reads a configuration from a `rota.toml` or a `slurm.conf`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use rota_dialects::config::{Imported, from_slurm_conf, from_toml, text_of};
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
    let imported = parse_slurm_conf(path, &read(path)?)?;
    imported.closures().for_each(console::warn);
    if !imported.unused_keys.is_empty() {
        console::note(format_args!("{}: rota has no use for {}", path.display(), imported.unused_keys.join(", ")));
    }
    Ok(imported)
}

/// Tells the two apart by their content, and says nothing of what an import closes or leaves out.
pub fn read_either(path: &Path) -> Result<Imported> {
    let file = read(path)?;
    let text = text_of(&file).with_context(|| path.display().to_string())?.to_ascii_lowercase();
    let slurm_keys = ["clustername", "nodename", "partitionname", "include "];
    if text.lines().any(|line| slurm_keys.iter().any(|key| line.trim_start().starts_with(key))) {
        return parse_slurm_conf(path, &file);
    }
    let config = from_toml(&file).with_context(|| path.display().to_string())?;
    Ok(Imported { config, closed: Vec::new(), unused_keys: Vec::new() })
}

fn parse_slurm_conf(path: &Path, file: &[u8]) -> Result<Imported> {
    let include = |name: &str| read(&path.with_file_name(name));
    from_slurm_conf(file, include).with_context(|| path.display().to_string())
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    caller::read_file(path.as_os_str().as_bytes().into()).with_context(|| format!("cannot read {}", path.display()))
}
