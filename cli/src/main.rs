//! The `rota` binary.

mod operate;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version)]
enum Command {
    #[command(flatten)]
    Operate(operate::Command),
}

fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Operate(command) => command.run(),
    }
}
