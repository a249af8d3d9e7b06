//! What an agent serves: the API, tunnels and the watchdog on its socket, and on a node tunnels to other agents.

mod frames;
mod local_jobs;
mod peer;
mod relay;
mod tunnels;
mod watchdog;

use std::fs::{self, Permissions};
use std::future::ready;
use std::net::TcpListener;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rota_rpc::local_jobs_server::LocalJobsServer;
use rota_rpc::steps_server::StepsServer;
use rota_rpc::ties_server::TiesServer;
use rota_supervisor::spool::{self, Spool};
use rota_system::ShortPath;
use rota_transport::{Credentials, Gate, MAX_MESSAGE_BYTES, Visitor};
use tokio::net::UnixListener;
use tonic::Status;
use tonic::transport::Server;

use self::local_jobs::LocalJobs;
use self::relay::Relay;
use self::tunnels::Tunnels;
use self::watchdog::Watchdog;
use crate::link::Controllers;
use crate::requesters::Requesters;

/// An `srun` has one for each of its nodes.
const MAX_CALLS_PER_CONNECTION: u32 = 1 << 14;

pub struct Services {
    pub credentials: Credentials,
    pub controllers: Arc<Controllers>,
    pub requesters: Arc<Requesters>,
    pub spool: Spool,
}

impl Services {
    /// Listens at once. The future serves, and ends only with an error.
    pub fn start(
        self,
        dir: &Path,
        socket: &Path,
        port: Option<TcpListener>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let listener = listen(socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        let watchdog = Watchdog::resume(dir, self.controllers.clone())?;
        let tunnels = Tunnels::new(self.credentials.clone(), self.spool.clone());
        let tunnels = StepsServer::new(tunnels).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let relay = Relay { controllers: self.controllers.clone(), requesters: self.requesters };
        let local = Server::builder()
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .add_service(relay.clone())
            .add_service(TiesServer::new(watchdog))
            .add_service(LocalJobsServer::new(LocalJobs(self.spool)))
            .add_service(tunnels.clone())
            .serve_with_incoming(frames::serve(peer::connections(listener), relay));
        let network =
            rota_transport::server().add_service(Gate::new(tunnels, move |Visitor { certificate, .. }| {
                let stranger = || Status::unauthenticated("tunnels are for the cluster's own hosts");
                ready(certificate.ok_or_else(stranger).and_then(|it| self.controllers.check_standing(&it.host)))
            }));
        let incoming = port.map(rota_transport::incoming).transpose()?;
        let incoming = incoming.map(|incoming| self.credentials.accept(incoming));
        let network = async move {
            match incoming {
                Some(incoming) => network.serve_with_incoming(incoming).await,
                None => Ok(()),
            }
        };
        Ok(async { Ok(tokio::try_join!(local, network).map(drop)?) })
    }
}

/// Anyone may connect: the kernel says who did.
fn listen(path: &Path) -> Result<UnixListener> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
        spool::make_passable(folder)?;
    }
    let short = ShortPath::new(path)?;
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        ensure!(std::os::unix::net::UnixStream::connect(short.path()).is_err(), "another agent serves it");
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(short.path())?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}
