//! The controller daemon: Raft, storage, intake and the API.

mod agents;
mod blocking;
mod certificates;
mod error;
mod folders;
mod forecasts;
mod grpc;
mod intake;
mod leading;
mod mail;
mod power;
mod raft;
mod readers;
mod replica;
mod rotation;
mod sampling;
mod scheduling;
mod service;
mod store;
mod syntax;
mod traces;
mod web;

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, Stream};
use rota_model::Moment;
use rota_transport::{Connections, Credentials, Io};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::transport::server::{Connected, TcpConnectInfo};

pub use crate::folders::{Founding, Restored, Restoring, back_up, found, prepare_to_join, restore};
use crate::grpc::gate;
use crate::mail::Mailer;
use crate::raft::{Consensus, RaftRuntime};
use crate::replica::Replica;
use crate::service::Service;
pub use crate::store::disk;
use crate::store::{Sled, founding};

const HISTORY_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Serves until `shutdown`, or until an error after which it must not go on.
pub async fn run(
    dir: &Path,
    credentials: Credentials,
    listener: TcpListener,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (secure, plain) = web::split_by_protocol(rota_transport::incoming(listener)?);
    let (connections, raft_runtime) = (credentials.accept(secure), RaftRuntime::start()?);
    start(Arc::new(Sled), raft_runtime.handle(), dir, credentials, connections, Some(plain), shutdown.boxed_local())
        .await
}

/// Like [`run`], on any disk and any network, and all on the present runtime.
pub async fn run_on<C: Io + Connected<ConnectInfo = TcpConnectInfo> + 'static>(
    disk: Arc<dyn disk::Disk>,
    dir: &Path,
    credentials: Credentials,
    connections: impl Stream<Item = io::Result<C>> + Send + 'static,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let connections = credentials.accept(connections);
    start(disk, Handle::current(), dir, credentials, connections, None, shutdown.boxed_local()).await
}

/// Boxed, so that the controller is compiled once and here, and not again in each binary.
#[inline(never)]
fn start<'a>(
    disk: Arc<dyn disk::Disk>,
    raft_runtime: Handle,
    dir: &'a Path,
    credentials: Credentials,
    connections: Connections,
    plain: Option<web::PlainConnections>,
    shutdown: LocalBoxFuture<'a, ()>,
) -> LocalBoxFuture<'a, Result<()>> {
    serve(disk, raft_runtime, dir, credentials, connections, plain, shutdown).boxed_local()
}

async fn serve(
    disk: Arc<dyn disk::Disk>,
    raft_runtime: Handle,
    dir: &Path,
    credentials: Credentials,
    connections: Connections,
    plain: Option<web::PlainConnections>,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (founding, _lock) = founding::open(dir, credentials.cluster_id())?;
    let (mailer, delivery) = Mailer::new();
    let (consensus, upkeep) = Consensus::start(&disk, dir, &founding, &credentials, mailer, &raft_runtime).await?;
    let agents_while_leading = watch::Sender::default();
    let service = Arc::new(Service::new(consensus.clone(), credentials.clone()));
    let web = web::Web::new(service.clone(), dir);
    let (peers, connections) = raft::split_off_peers(connections, raft_runtime.clone());
    let peer_service = gate(&service, raft::service(consensus.clone()));
    let raft_server = rota_transport::server().add_service(peer_service.clone()).serve_with_incoming(peers);
    let server = rota_transport::server()
        .add_routes(web.routes())
        .add_service(grpc::for_new_hosts(service.clone()))
        // For controllers of the last release, whose connections do not say what they are for.
        .add_service(peer_service)
        .add_service(gate(
            &service,
            agents::service(consensus.clone(), agents_while_leading.subscribe(), credentials.clone()),
        ))
        .add_service(gate(&service, grpc::for_clients(service.clone())))
        .serve_with_incoming(web.serve_among(connections));

    let mut duties = JoinSet::new();
    duties.spawn_on(async { Err(upkeep.await) }, &raft_runtime);
    duties.spawn_on(async { raft_server.await.context("cannot serve") }, &raft_runtime);
    duties.spawn(async { server.await.context("cannot serve") });
    duties.spawn(agents::announce(consensus.clone(), agents_while_leading.subscribe(), credentials.clone()));
    duties.spawn(leading::lead_when_elected(
        consensus.clone(),
        founding.found.unwrap_or_default(),
        agents_while_leading,
    ));
    duties.spawn(certificates::keep_current(consensus.clone(), credentials.clone()));
    duties.spawn(expire_history(consensus.replica.clone()));
    if let Some(plain) = plain {
        duties.spawn(web.serve(plain));
    }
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
        let now = Moment::now().min(state.header().now);
        let cutoff = now - state.settings().history;
        blocking::run(move || replica.history.expire(cutoff, state.header().history_length)).await??;
    }
}
