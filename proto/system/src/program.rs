//! rota's programs, which are installed side by side in one folder.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub enum Program {
    /// Every command, and the entry to the daemons.
    Commands,
    /// The usual submissions alone. Without it, `rota` does those too.
    Submit,
    Controller,
    Agent,
    Supervisor,
}

impl Program {
    pub const ALL: [Self; 5] = [Self::Commands, Self::Submit, Self::Controller, Self::Agent, Self::Supervisor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Commands => "rota",
            Self::Submit => "rota-submit",
            Self::Controller => "rota-controller",
            Self::Agent => "rota-agent",
            Self::Supervisor => "rota-supervisor",
        }
    }

    /// Looks beside the running program's real file. `PATH` could lead to another release.
    pub fn find(self) -> Result<PathBuf> {
        let running = std::env::current_exe().context("cannot tell where this binary is")?;
        let path = running.with_file_name(self.name());
        let all = Self::ALL.map(Self::name).join(", ");
        ensure!(path.exists(), "there is no {}; install these programs in one folder: {all}", path.display());
        Ok(path)
    }
}
