//! The program `rota-controller`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use nix::sys::stat::{Mode, umask};
use rota_host::{DATA_FOLDER, options};
use rota_transport::Grant;
use tokio::runtime::Runtime;

use crate::{process, replay, store, systemd};

/// Run a controller
#[derive(Parser)]
#[command(name = "rota-controller", version)]
struct Arguments {
    #[command(flatten)]
    options: options::Controller,
}

pub fn main() -> ExitCode {
    match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(rota_host::store::SUBCOMMAND) => store::main(),
        Some(rota_host::replay::SUBCOMMAND) => replay::main(),
        _ => process::exit_code(run(Arguments::parse().options)),
    }
}

fn run(options: options::Controller) -> Result<()> {
    let credentials = process::load(&options.dir, "`rota cluster init`")?;
    let _claim = process::claim(&options.daemon, &options.dir)?;
    let name = credentials.host().name.clone();
    let own =
        credentials.controllers().into_iter().find(|it| it.name == name && credentials.host().has(Grant::Controller));
    let own =
        own.with_context(|| format!("{} is the folder of {name}, which is no controller", options.dir.display()))?;
    let listener = process::bind(&options.daemon, &own.address)?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    // Every agent holds a connection.
    rota_system::process::limits::allow_many_files()?;
    process::serve(&options.daemon, Runtime::new()?, "rota-controller", &name, async {
        let stop = process::stop_signal(&options.daemon)?;
        systemd::announce_ready();
        rota_controller::run(&options.dir.join(DATA_FOLDER), credentials, listener, stop).await
    })
}
