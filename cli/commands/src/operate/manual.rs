//! Manual pages and shell completions, from the definitions that parse the command line.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

#[derive(Args)]
pub struct Manual {
    /// A folder such as /usr/share
    share: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<()> {
        let folder = |name| fs::create_dir_all(self.share.join(name)).map(|()| self.share.join(name));
        let mut command = crate::Command::command().disable_help_subcommand(true);
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        let completions = [
            (Shell::Bash, "bash-completion/completions", "rota"),
            (Shell::Zsh, "zsh/vendor-completions", "_rota"),
            (Shell::Fish, "fish/vendor_completions.d", "rota.fish"),
        ];
        for (shell, place, name) in completions {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "rota", &mut script);
            fs::write(folder(place)?.join(name), script)?;
        }
        Ok(())
    }
}
