//! `rota install-links`: the names of other schedulers' commands, as links to this binary.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rota_proto::units::counted;

use crate::{LINKS, console};

#[derive(Args)]
pub struct InstallLinks {
    /// Where to make them, such as /usr/local/bin
    dir: PathBuf,
}

impl InstallLinks {
    pub fn run(self) -> Result<()> {
        install(&self.dir, false)?;
        Ok(console::say(format_args!("{} in {}", counted(LINKS.len(), "link"), self.dir.display()))?)
    }
}

/// Links each command. A folder of rota's own also gets `rota`; in any other, only links to a `rota` are replaced.
pub fn install(dir: &Path, is_own_folder: bool) -> Result<()> {
    let binary = std::env::current_exe().context("cannot tell where this binary is")?;
    let paths: Vec<_> =
        LINKS.iter().map(|link| link.name).chain(is_own_folder.then_some("rota")).map(|name| dir.join(name)).collect();
    for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
        let is_ours =
            fs::read_link(path).is_ok_and(|target| target == binary || target.ends_with("rota") || is_own_folder);
        ensure!(is_ours, "{} is another program; choose a folder that comes before it on PATH", path.display());
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    // A link that is right stays, since a job may be using it.
    paths.iter().filter(|path| !fs::read_link(path).is_ok_and(|target| target == binary)).try_for_each(|path| {
        let _ = fs::remove_file(path);
        symlink(&binary, path).with_context(|| format!("cannot make {}", path.display()))
    })
}
