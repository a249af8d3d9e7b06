//! Cancels the job of an `srun` or `salloc` that has vanished.
//!
//! The command registers its job with the call `Tie`. Each registration is a file, so it outlasts the agent.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use prost::Message;
use rota_model::{JobChange, JobId, JobRef, Moment, User};
use rota_proto::convert::{read, write};
use rota_proto::tie_request::Job;
use rota_proto::{ChangeJobsRequest, Done, TieRecord, TieRequest};
use rota_rpc::IdempotencyKey;
use rota_rpc::rota_client::RotaClient;
use rota_rpc::ties_server;
use rota_supervisor::spool;
use rota_system::process::tree;
use rota_transport::{Channel, caller, is_transient};
use tonic::{Request, Response, Status};
use tracing::{info, warn};

use super::peer::Peer;
use crate::link::Controllers;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Holds one file for each watched process, named by its id and its start time.
pub struct Watchdog(PathBuf);

impl Watchdog {
    pub fn resume(agent_dir: &Path, controllers: Arc<Controllers>) -> Result<Self> {
        let folder = agent_dir.join("ties");
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        tokio::spawn(watch(folder.clone(), controllers));
        Ok(Self(folder))
    }
}

fn file_name(pid: i32) -> Option<String> {
    Some(format!("{pid}-{}", tree::start_time(Pid::from_raw(pid))?))
}

#[tonic::async_trait]
impl ties_server::Ties for Watchdog {
    async fn tie(&self, request: Request<TieRequest>) -> Result<Response<Done>, Status> {
        let peer = Peer::of(request.extensions())?;
        let user = write(peer.user().await?);
        let name =
            file_name(peer.pid).ok_or_else(|| Status::failed_precondition("the agent cannot see this process"))?;
        let stored = match request.into_inner() {
            TieRequest { job: None } => fs::remove_file(self.0.join(name)),
            // A later field outranks an earlier one. To replace the file would make some file systems write it out.
            request @ TieRequest { job: Some(Job::Id(_)) } if self.0.join(&name).exists() => {
                let addition = TieRecord { request: Some(request), ..TieRecord::default() }.encode_to_vec();
                fs::File::options().append(true).open(self.0.join(name)).and_then(|mut it| it.write_all(&addition))
            }
            request => {
                let record = TieRecord { user, request: Some(request), tied_ms: write(Moment::now()) };
                spool::replace(&self.0.join(name), &record.encode_to_vec())
            }
        };
        match stored {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Status::internal(format!("the agent cannot record this command: {error}")))
            }
            _ => Ok(Response::new(Done {})),
        }
    }
}

async fn watch(folder: PathBuf, controllers: Arc<Controllers>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let pid = name.split('-').next().and_then(|pid| pid.parse().ok());
            if pid.and_then(file_name).is_some_and(|alive| name.starts_with(&alive)) {
                continue;
            }
            let record = fs::read(entry.path()).ok().and_then(|bytes| TieRecord::decode(&bytes[..]).ok());
            let controller = controllers.preferred();
            match cancel_job(record.unwrap_or_default(), controller.channel.clone()).await {
                Err(status) if is_transient(&status) => {
                    controllers.pass_over(&controller);
                    break;
                }
                Err(status) => warn!(cause = status.message(), "cannot cancel the job of a command that vanished"),
                Ok(()) => {}
            }
            let _ = fs::remove_file(entry.path());
        }
    }
}

async fn cancel_job(TieRecord { user, request, tied_ms }: TieRecord, channel: Channel) -> Result<(), Status> {
    // A record that cannot be read names nobody, and must not be taken for root's.
    let Ok(user) = read::<User, _>(user) else { return Ok(()) };
    let mut client = RotaClient::with_interceptor(channel, |mut request: Request<()>| {
        caller::vouch(request.metadata_mut(), &user);
        Ok(request)
    });
    let job = match request.and_then(|request| request.job) {
        None => return Ok(()),
        Some(Job::Id(id)) => id,
        Some(Job::Submitting(mut submission)) => {
            submission.idempotency.get_or_insert_default().age_ms = write(Moment::now() - Moment::from_millis(tied_ms));
            client.submit(submission).await?.into_inner().first_id
        }
    };
    let cancel = ChangeJobsRequest {
        idempotency: Some(IdempotencyKey::generate().idempotency()),
        jobs: vec![JobRef::whole(JobId(job)).into()],
        change: write(JobChange::Cancel),
    };
    if client.change_jobs(cancel).await?.into_inner().refusals.is_empty() {
        info!(job, "cancelled the job of a command that vanished");
    }
    Ok(())
}
