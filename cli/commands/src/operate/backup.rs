//! `rota cluster backup` and `rota cluster restore`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rota_host::store::{Operation, Restored};
use rota_model::units::counted;
use rota_model::{Bytes, Moment, Seconds};
use rota_proto::{Controller, Done};
use rota_transport::{Authority, Credentials};
use tonic::Status;

use super::founding::{AUTHORITY_FOLDER, controller, issue_controller};
use super::programs::Store;
use crate::cluster::Cluster;
use crate::console;

#[derive(Args)]
pub struct Backup {
    /// Replaced only once the new one is whole. It holds every user's scripts and environments
    file: PathBuf,
    /// Read the folder of a stopped controller, which needs no quorum, and room beside FILE for a copy of it
    #[arg(long, value_name = "FOLDER")]
    from: Option<PathBuf>,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let path = absolute(&self.file)?;
        let folder = path.parent().unwrap_or(Path::new("/"));
        let partial =
            tempfile::NamedTempFile::new_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
        let file = partial.as_file();
        match &self.from {
            Some(dir) => {
                let credentials = Credentials::load(dir)?;
                let store = Store { dir, cluster_id: credentials.cluster_id(), controllers: &[] };
                store.perform_into(Operation::BackUp { scratch: folder.into() }, file.try_clone()?.into())?;
            }
            None => fetch(file)?,
        }
        let size = Bytes(file.metadata()?.len());
        file.sync_all()?;
        partial.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        File::open(folder)?.sync_all()?;
        Ok(console::say(format_args!("{}: {size}", self.file.display()))?)
    }
}

fn fetch(mut file: &File) -> Result<()> {
    let cluster = Cluster::connect()?;
    let of_file = |error: std::io::Error| Status::aborted(format!("cannot write the backup: {error}"));
    Ok(cluster.block_on(cluster.client().call_waiting(|mut stub| async move {
        file.set_len(0).and_then(|()| file.rewind()).map_err(of_file)?;
        let mut pieces = stub.backup(Done {}).await?.into_inner();
        while let Some(piece) = pieces.message().await? {
            file.write_all(&piece.bytes).map_err(of_file)?;
        }
        Ok(())
    }))?)
}

#[derive(Args)]
pub struct Restore {
    /// The file that `rota cluster backup` wrote
    file: PathBuf,
    /// The folder with the cluster's `ca`. It gets one folder for each controller
    dir: PathBuf,
    /// A controller's name, and its address if that is not NAME:7410. Give 1, 3 or 5
    #[arg(long = "controller", required = true, value_name = "NAME[=HOST:PORT]", value_parser = controller)]
    controllers: Vec<Controller>,
    /// Above every id that the lost cluster gave [default: as if it took 1,000 jobs a second since the backup]
    #[arg(long, value_name = "ID")]
    next_job_id: Option<u64>,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let Self { file, dir, controllers, next_job_id } = self;
        let authority = Authority::load(&dir.join(AUTHORITY_FOLDER))
            .with_context(|| format!("{} is not a folder that `rota cluster init` made", dir.display()))?;
        let authority = authority.with_controllers(controllers.clone())?;
        let folders: BTreeSet<_> = controllers.iter().map(|controller| dir.join(&controller.name)).collect();
        ensure!(
            [1, 3, 5].contains(&controllers.len()) && folders.len() == controllers.len(),
            "name 1, 3 or 5 different controllers"
        );
        if let Some(taken) = folders.iter().find(|folder| folder.exists()) {
            anyhow::bail!("{} exists; move it away first", taken.display());
        }

        let now = Moment::now();
        let restore = |(position, Controller { name, .. }): (usize, &Controller)| {
            let folder = issue_controller(&authority, &dir, name)?;
            let store = Store { dir: &folder, cluster_id: authority.cluster_id(), controllers: &controllers };
            let (backup, authority) = (file.clone().into(), authority.certificate().into());
            let answer = store.perform(Operation::Restore {
                backup,
                position,
                authority,
                now_ms: now.as_millis(),
                next_job_id,
            })?;
            Ok(serde_json::from_slice(&answer)?)
        };
        let restored = controllers.iter().enumerate().map(restore).collect::<Result<Vec<_>>>();
        let Restored { taken_ms, next_job_id, pending, running } =
            restored.inspect_err(|_| folders.iter().for_each(|folder| drop(fs::remove_dir_all(folder))))?.remove(0);
        let age = Seconds::from(now - Moment::from_millis(taken_ms));
        console::say(format_args!("the backup is {age} old; the next job is {next_job_id}; all tokens are void"))?;
        console::say(format_args!("{} held, since any may have run since", counted(pending as u64, "pending job")))?;
        console::say(format_args!("{} to be adopted where it still runs", counted(running as u64, "running job")))?;
        console::say("every node is drained, since any may have been since; `rota resume` those that are sound")?;
        for Controller { name, .. } in &controllers {
            console::say(format_args!("{}: move it to {name}, for `rota controller`", dir.join(name).display()))?;
        }
        Ok(())
    }
}
