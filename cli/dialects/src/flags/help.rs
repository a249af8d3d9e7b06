//! `--help`, `--version` and the reference page of a table of options.

use std::fmt::Write;

use super::{CommandSyntax, Effect, Flag, Style};

/// The release whose commands rota follows. Open MPI 5 uses `srun` only if it can read this.
pub const SLURM_VERSION: &str = "24.11.5";

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl<T> CommandSyntax<T> {
    pub fn version(&self) -> String {
        match self.style {
            Style::Slurm if !self.name.starts_with("rota") => {
                format!("slurm {SLURM_VERSION} (rota {VERSION})")
            }
            _ => format!("rota {VERSION}"),
        }
    }

    pub fn help(&self) -> String {
        const INDENT: usize = 32;
        let mut text = format!("{}\n\nUsage: {} [OPTION...] {}\n\n", self.about, self.name, self.operands);
        for flag in self.visible().filter(|flag| matches!(flag.effect, Effect::Set(_))) {
            let gap = if flag.spelling.len() < INDENT { String::new() } else { format!("\n  {:INDENT$}", "") };
            let _ = writeln!(text, "  {:INDENT$}{gap}{}", flag.spelling, flag.help);
        }
        text.trim_end().into()
    }

    /// A Markdown table of every option.
    pub fn reference(&self) -> String {
        let mut text = String::from("| option | meaning |\n|---|---|\n");
        for flag in self.visible() {
            let status = match flag.effect {
                Effect::Set(_) => "",
                Effect::Moot => "Accepted: ",
                Effect::Ignored => "Ignored with a warning: ",
                Effect::Refused => "Refused: ",
            };
            let variables: Vec<_> = self.variables(flag).map(|name| format!("`{name}`")).collect();
            let variables = if variables.is_empty() { String::new() } else { format!(" ({})", variables.join(", ")) };
            let (spelling, help) = (flag.spelling.replace('|', r"\|"), flag.help.replace('|', r"\|"));
            let _ = writeln!(text, "| `{spelling}` | {status}{help}{variables} |");
        }
        text
    }

    /// Without the rows that an earlier table hides.
    fn visible(&self) -> impl Iterator<Item = &'static Flag<T>> {
        let is_hidden = |position, flag: &Flag<T>| self.rows().take(position).any(|it| it.name() == flag.name());
        self.rows().enumerate().filter(move |&(position, flag)| !is_hidden(position, flag)).map(|(_, flag)| flag)
    }
}
