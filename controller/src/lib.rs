//! The controller daemon: Raft, storage, intake and the API.

mod agents;
mod api;
mod intake;
mod leading;
mod mail;
mod raft;
mod readers;
mod replica;
mod store;

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rota_proto::log::Found;
use rota_proto::units::now_ms;
use rota_proto::{Config, Controller};
use rota_transport::Credentials;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};

use crate::intake::Intake;
use crate::mail::Postbox;
use crate::raft::Consensus;
use crate::replica::Replica;
use crate::store::founding;

const HISTORY_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// What every first member of a cluster must be given alike.
pub struct Founding {
    pub cluster_id: String,
    pub controllers: Vec<Controller>,
    pub config: Config,
}

/// Prepares a data folder. One that has been prepared before is refused.
pub fn found(dir: &Path, Founding { cluster_id, controllers, config }: Founding) -> Result<()> {
    ensure!(!controllers.is_empty(), "a cluster needs a controller");
    config.validate().map_err(|cause| anyhow!(cause))?;
    let found = Found { cluster_id, level: *rota_proto::LEVELS.end(), format: founding::FORMAT, config: Some(config) };
    founding::create(dir, &rota_proto::log::Founding { found: Some(found), controllers })
}

/// Serves until `shutdown`, or until an error after which it must not go on.
pub async fn run(
    dir: &Path,
    credentials: Credentials,
    listener: TcpListener,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (founding, _lock) = founding::open(dir, credentials.cluster_id())?;
    let (postbox, delivery) = Postbox::new();
    let (consensus, upkeep) = Consensus::start(dir, &founding.controllers, &credentials, postbox).await?;
    let roster = watch::Sender::default();
    let server = credentials
        .server()?
        .add_service(raft::service(consensus.clone()))
        .add_service(agents::service(consensus.clone(), roster.subscribe()))
        .add_service(api::service(consensus.clone(), Intake::new(&consensus), credentials.clone()))
        .serve_with_incoming(rota_transport::incoming(listener)?);

    let mut duties = JoinSet::new();
    duties.spawn(async { Err(upkeep.await) });
    duties.spawn(async { server.await.context("cannot serve") });
    duties.spawn(leading::take_turns(consensus.clone(), founding.found.unwrap_or_default(), roster));
    duties.spawn(expire_history(consensus.replica.clone()));
    tokio::spawn(delivery);
    tracing::info!(version = rota_proto::VERSION, cluster_id = credentials.cluster_id(), "the controller has started");

    tokio::select! {
        Some(ended) = duties.join_next() => ended?,
        () = shutdown => {
            consensus.stop().await;
            Ok(())
        }
    }
}

async fn expire_history(replica: Arc<Replica>) -> Result<()> {
    loop {
        tokio::time::sleep(HISTORY_EXPIRY_INTERVAL).await;
        let (replica, state) = (replica.clone(), replica.state());
        // The earlier of two clocks, so that one which has jumped ahead deletes nothing.
        let now = now_ms().min(state.header().now_ms);
        let cutoff = now.saturating_sub(state.settings().history_seconds.saturating_mul(1000));
        spawn_blocking(move || replica.history.expire(cutoff, state.header().history_length)).await??;
    }
}
