//! Carries packets between `srun` and a step's runner, by way of another agent if the step is not here.
//!
//! `sattach` and `sbcast` take the same way, each with its errand.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Mutex, PoisonError};

use futures::stream::{self, BoxStream, StreamExt};
use rota_model::{Uid, User};
use rota_proto::convert::read;
use rota_proto::to_supervisor::Message;
use rota_proto::{Packet, RefusalKind, Route, ToSupervisor, TunnelRequest, TunnelVerdict, errand};
use rota_rpc::steps_client::StepsClient;
use rota_rpc::steps_server;
use rota_supervisor::spool::Spool;
use rota_transport::{Channel, Credentials, Grant, Host, caller, is_transient, socket};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::peer::Peer;
use crate::wire;

/// The packets that wait in each direction of a tunnel.
const WAITING: usize = 4;
/// The connections to other nodes that are kept for later tunnels.
const MAX_KEPT_CHANNELS: usize = 1024;

type Packets = BoxStream<'static, Result<Packet, Status>>;

pub struct Tunnels {
    credentials: Credentials,
    spool: Spool,
    channels: Mutex<BTreeMap<(String, String), Channel>>,
}

#[tonic::async_trait]
impl steps_server::Steps for Tunnels {
    type TunnelStream = Packets;

    async fn tunnel(&self, request: Request<Streaming<Packet>>) -> Result<Response<Packets>, Status> {
        let own_name = &self.credentials.host().name;
        let (peer, host) = (Peer::of(request.extensions()), Host::of(&request));
        let (metadata, _, mut from_srun) = request.into_parts();
        let (host, user) = match (&peer, host, caller::vouched(&metadata)) {
            (Ok(peer), ..) => (self.credentials.host().clone(), peer.user().await?),
            (_, Some(host), Ok(Some(user))) => (host, user),
            _ => return Err(Status::unauthenticated("tunnels are for the cluster's own hosts")),
        };
        let route = from_srun.message().await?.and_then(|packet| packet.route);
        let route = route.ok_or_else(|| Status::invalid_argument("the tunnel names no step"))?;

        let (to_step, unsent) = mpsc::channel(WAITING);
        let from_step = match peer {
            _ if route.node == *own_name => self.to_runner(route, host, user.uid, unsent).await?,
            Ok(_) => self.to_node(route, &user, unsent).await?,
            Err(_) => return Err(Status::invalid_argument(format!("this is {own_name}, not {}", route.node))),
        };
        let (to_srun, undelivered) = mpsc::channel(WAITING);
        tokio::spawn(carry(from_srun, to_step, from_step, to_srun, peer.is_ok()));
        Ok(Response::new(ReceiverStream::new(undelivered).boxed()))
    }
}

/// Runs apart from the call, so that it can still tell the step when `srun` has hung up.
async fn carry(
    mut from_srun: Streaming<Packet>,
    to_step: mpsc::Sender<Packet>,
    mut from_step: Packets,
    to_srun: mpsc::Sender<Result<Packet, Status>>,
    srun_is_here: bool,
) {
    let up = async move {
        while let Ok(Some(packet)) = from_srun.message().await {
            let _ = to_step.send(packet).await;
        }
        if srun_is_here {
            let _ = to_step.send(Packet { gone: true, ..Packet::default() }).await;
        }
        drop(to_step);
        std::future::pending().await
    };
    let down = async move {
        while let Some(packet) = from_step.next().await {
            let _ = to_srun.send(packet).await;
        }
    };
    tokio::select! { biased; () = down => {}, () = up => {} }
}

impl Tunnels {
    pub fn new(credentials: Credentials, spool: Spool) -> Self {
        Self { credentials, spool, channels: Mutex::default() }
    }

    async fn to_runner(
        &self,
        route: Route,
        host: Host,
        uid: Uid,
        mut unsent: mpsc::Receiver<Packet>,
    ) -> Result<Packets, Status> {
        let attempt = read(route.attempt).map_err(|_| Status::invalid_argument("the tunnel names no job"))?;
        let folder = self.spool.attempt(attempt);
        let is_from_login_host = host.has(if uid == Uid::ROOT { Grant::Root } else { Grant::Login });
        let Route { step, errand, .. } = route;
        let ask = async {
            let mut supervisor = socket::connect(&folder.socket()).await?;
            let request = TunnelRequest { step, host: host.name, uid: uid.0, errand, is_from_login_host };
            wire::send(&mut supervisor, &ToSupervisor { message: Some(Message::Tunnel(request)) }).await?;
            Ok((wire::receive::<TunnelVerdict>(&mut supervisor).await?, supervisor))
        };
        let (verdict, supervisor) = ask.await.map_err(absent)?;
        if let Some(refusal) = verdict.refusal {
            return Err(match refusal.kind() {
                RefusalKind::Forbidden => Status::permission_denied(refusal.message),
                _ => Status::not_found(refusal.message),
            });
        }
        let connection = match errand.and_then(|errand| errand.kind) {
            None => socket::connect(&folder.step_socket(step)).await,
            Some(errand::Kind::Attach(step)) => socket::connect(&folder.attach_socket(step)).await,
            Some(errand::Kind::WriteFile(_)) => Ok(supervisor),
        };
        let (reader, mut writer) = connection.map_err(absent)?.into_split();
        tokio::spawn(async move {
            while let Some(packet) = unsent.recv().await
                && wire::send(&mut writer, &packet).await.is_ok()
            {}
        });
        let read = |mut reader| async { Some((Ok(wire::receive(&mut reader).await.ok()?), reader)) };
        Ok(stream::unfold(tokio::io::BufReader::new(reader), read).boxed())
    }

    async fn to_node(&self, route: Route, user: &User, unsent: mpsc::Receiver<Packet>) -> Result<Packets, Status> {
        let (node, mut client) = (route.node.clone(), StepsClient::new(self.channel(&route)?));
        let first = Packet { route: Some(route), ..Packet::default() };
        let mut request = Request::new(stream::iter([first]).chain(ReceiverStream::new(unsent)));
        caller::vouch(request.metadata_mut(), user);
        // Passed on as it is, a failure of the connection would read as the node's final answer.
        let plain = move |status: Status| match is_transient(&status) {
            true => Status::unavailable(format!("the agent of {node} does not answer")),
            false => status,
        };
        let packets = client.tunnel(request).await.map_err(&plain)?.into_inner();
        Ok(packets.map(move |packet| packet.map_err(&plain)).boxed())
    }

    fn channel(&self, Route { node, address, .. }: &Route) -> Result<Channel, Status> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (node.clone(), address.clone());
        if let Some(channel) = channels.get(&key) {
            return Ok(channel.clone());
        }
        if channels.len() >= MAX_KEPT_CHANNELS {
            channels.clear();
        }
        let channel = self.credentials.node_channel(node, address);
        let channel = channel.map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(channels.entry(key).or_insert(channel).clone())
    }
}

fn absent(error: io::Error) -> Status {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => Status::not_found("the step is not here"),
        _ => Status::unavailable(format!("the step cannot be reached: {error}")),
    }
}
