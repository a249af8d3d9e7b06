//! `rota-controller store`: works on a data folder for a command.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use prost::Message;
use rota_controller::{Founding, Restoring};
use rota_host::DATA_FOLDER;
use rota_host::store::{Operation, Request, Restored};
use rota_proto::{Config, Controller, LEVELS};

/// The command reports an error as its own.
pub fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "{error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let Request { dir, cluster_id, controllers, operation } = serde_json::from_reader(io::stdin().lock())?;
    let data = Path::new(&dir).join(DATA_FOLDER);
    let controllers: Vec<_> = controllers.into_iter().map(|(name, address)| Controller { name, address }).collect();
    let mut out = BufWriter::with_capacity(1 << 20, io::stdout().lock());
    match operation {
        Operation::Found { encoded_config } => {
            let config = Config::decode(&encoded_config[..])?.try_into()?;
            rota_controller::found(&data, Founding { cluster_id, controllers, config, level: *LEVELS.end() })?;
        }
        Operation::PrepareToJoin => rota_controller::prepare_to_join(&data, &cluster_id)?,
        Operation::BackUp { scratch } => rota_controller::back_up(&data, &cluster_id, Path::new(&scratch), &mut out)?,
        Operation::Restore { backup, position, authority, now_ms, next_job_id } => {
            let restoring = Restoring {
                backup: Path::new(&backup),
                cluster_id: &cluster_id,
                controllers: &controllers,
                authority: &authority,
                now_ms,
                next_job_id,
            };
            let rota_controller::Restored { taken_ms, next_job_id, pending, running } =
                rota_controller::restore(&data, position, &restoring)?;
            serde_json::to_writer(&mut out, &Restored { taken_ms, next_job_id, pending, running })?;
        }
    }
    Ok(out.flush()?)
}
