//! Reads a configuration from a `rota.toml` or a `slurm.conf`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use rota_dialects::config::{Imported, NamedFile, from_slurm_conf, from_toml, lenient_text_of};
use rota_model::{Config, hostlist};

use crate::{caller, console};

#[derive(Args)]
pub struct Dumps {
    /// With a slurm.conf: its accounts from `sacctmgr dump`, or its QOS from `sacctmgr -P show qos`; it may be repeated
    #[arg(long = "dump", value_name = "FILE", requires = "slurm_conf")]
    pub paths: Vec<PathBuf>,
}

pub fn read_toml(path: &Path) -> Result<Config> {
    from_toml(&read(path)?).with_context(|| path.display().to_string())
}

/// Names the partitions that it has closed, and then what it has left out.
pub fn import(path: &Path, dumps: &Dumps) -> Result<Imported> {
    let named = |path: &PathBuf| Ok(NamedFile { name: path.display().to_string(), content: read(path)? });
    let dumps = dumps.paths.iter().map(named).collect::<Result<Vec<_>>>()?;
    let imported = parse_slurm_conf(path, &read(path)?, &dumps)?;
    imported.closures().for_each(console::warn);
    imported.grave().for_each(console::warn);
    for (hook, programs) in &imported.hooks.programs {
        let programs = programs.join(", ");
        console::warn(format_args!(
            "{programs} runs only as each node's hook {hook}; see `rota config import --hooks`"
        ));
    }
    let mut keys: Vec<_> = imported.harmless().map(|it| it.text.as_str()).collect();
    keys.sort_unstable();
    keys.dedup();
    if !keys.is_empty() {
        console::note(format_args!("{}: rota has no use for {}", path.display(), keys.join(", ")));
    }
    Ok(imported)
}

/// Tells the two apart by their content, and says nothing of what an import closes or leaves out.
pub fn read_either(path: &Path) -> Result<Imported> {
    let file = read(path)?;
    let text = lenient_text_of(&file).to_ascii_lowercase();
    let slurm_keys = ["clustername", "nodename", "partitionname", "include "];
    if text.lines().any(|line| slurm_keys.iter().any(|key| line.trim_start().starts_with(key))) {
        return parse_slurm_conf(path, &file, &[]);
    }
    Ok(Imported { config: from_toml(&file).with_context(|| path.display().to_string())?, ..Imported::default() })
}

fn parse_slurm_conf(path: &Path, file: &[u8], dumps: &[NamedFile]) -> Result<Imported> {
    let folder = path.parent().unwrap_or(path);
    let named = |name: PathBuf| Ok(NamedFile { content: read(&folder.join(&name))?, name: name.display().to_string() });
    let mut include = |pattern: &str| matching(folder, Path::new(pattern))?.into_iter().map(named).collect();
    from_slurm_conf(file, dumps, &mut include).with_context(|| path.display().to_string())
}

/// The files whose names match, with `*` and `?`, in the alphabet's order. As in a shell, hidden ones do not.
fn matching(folder: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
    let wildcards = pattern.file_name().and_then(|name| name.to_str()).filter(|name| name.contains(['*', '?']));
    let Some(wildcards) = wildcards else { return Ok(vec![pattern.into()]) };
    let folder = Path::new(".").join(folder).join(pattern.with_file_name(""));
    let mut found = Vec::new();
    for entry in fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let name = entry?.file_name();
        let is_shown = !name.as_bytes().starts_with(b".") && !folder.join(&name).is_dir();
        if is_shown && hostlist::matches(wildcards, &name.to_string_lossy()) {
            found.push(pattern.with_file_name(name));
        }
    }
    found.sort();
    Ok(found)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    caller::read_file(path.as_os_str().as_bytes().into()).with_context(|| format!("cannot read {}", path.display()))
}
