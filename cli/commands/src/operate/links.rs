//! `rota install-links`: the names of other schedulers' commands, as links to this binary.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use rota_host::links;
use rota_model::units::counted;

use crate::console;

#[derive(Args)]
pub struct InstallLinks {
    /// Where to make them, such as /usr/local/bin
    dir: PathBuf,
}

impl InstallLinks {
    pub fn run(self) -> Result<()> {
        let binary = std::env::current_exe().context("cannot tell where this binary is")?;
        links::install(&binary, &self.dir, false)?;
        Ok(console::say(format_args!("{} in {}", counted(links::NAMES.len(), "link"), self.dir.display()))?)
    }
}
