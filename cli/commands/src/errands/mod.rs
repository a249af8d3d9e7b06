//! The commands that reach a running job on its nodes without a step of their own: `sbcast` and `sattach`.

pub mod sattach;
pub mod sbcast;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use rota_model::{Job, JobState, Step};
use rota_proto::{Errand, Packet, Route, errand};
use rota_rpc::Client;
use rota_rpc::steps_client::StepsClient;
use rota_transport::{MAX_MESSAGE_BYTES, is_transient};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Streaming};

pub use self::sattach::sattach;
pub use self::sbcast::sbcast;
use crate::cluster::Cluster;
use crate::slurm::steps::Target;

/// A node may hear of its job or step later than this command, or its agent may be restarting.
const PATIENCE: Duration = Duration::from_secs(10);

/// A node, and the address of its agent.
type Place = (String, String);

/// The running job that `target` names, with its nodes. Without a step, a heterogeneous one gives each of its parts.
fn running_jobs(cluster: &Cluster, target: &Target) -> Result<Vec<(Job, Vec<Place>)>> {
    let label = rota_dialects::array::label(&target.job);
    let mut records = cluster.job(&target.job)?;
    if records.len() > 1 {
        // An array's id is also that of one of its tasks, and that task knows itself by it.
        records.retain(|job| job.id == target.job.id || job.het_part().is_some() && target.step.is_none());
    }
    ensure!(!records.is_empty(), "{label} is several tasks of an array; name one");
    let with_places = |job: &Job| {
        let mut watch = cluster.client().watch(vec![crate::cluster::reference(job)]);
        match cluster.block_on(watch.next())?.and_then(|progress| Some((progress.job?, progress.addresses))) {
            Some((job, addresses)) if job.state == JobState::Running => {
                let places = job.nodes().cloned().zip(addresses).collect();
                Ok((job, places))
            }
            _ => bail!("job {label} does not run"),
        }
    };
    records.iter().map(with_places).collect()
}

fn running_step<'a>(job: &'a Job, name: &str) -> Result<&'a Step> {
    let step = job.steps.iter().find(|step| step.id.to_string() == name && !step.state.has_ended());
    step.with_context(|| format!("job {} has no running step {name}", job.label()))
}

fn places_of(step: &Step) -> Vec<Place> {
    step.shares.iter().filter(|share| !share.ended).map(|share| (share.node.clone(), share.address.clone())).collect()
}

/// A tunnel to one node. It is not resumed if it breaks.
struct Tunnel {
    node: String,
    outgoing: mpsc::Sender<Packet>,
    incoming: Streaming<Packet>,
}

impl Tunnel {
    async fn open(client: &Client, job: &Job, (node, address): Place, kind: errand::Kind) -> Result<Self> {
        let (attempt, errand) = (Some(job.attempt().into()), Some(Errand { kind: Some(kind) }));
        let route = Route { node: node.clone(), address, attempt, step: u32::MAX, errand };
        let mut agent = StepsClient::new(client.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let until = Instant::now() + PATIENCE;
        loop {
            let (outgoing, unsent) = mpsc::channel(1);
            let _ = outgoing.try_send(Packet { route: Some(route.clone()), ..Packet::default() });
            match agent.tunnel(ReceiverStream::new(unsent)).await {
                Ok(answer) => return Ok(Self { node, outgoing, incoming: answer.into_inner() }),
                Err(status) if (status.code() == Code::NotFound || is_transient(&status)) && Instant::now() < until => {
                    sleep(Duration::from_millis(100)).await;
                }
                Err(status) => bail!("{node}: {}", status.message()),
            }
        }
    }

    /// If the tunnel has closed, `receive` says why.
    async fn send(&self, message: Vec<u8>) -> bool {
        self.outgoing.send(Packet { message, ..Packet::default() }).await.is_ok()
    }

    /// Dropping the future loses nothing.
    async fn receive<M: Message + Default>(&mut self) -> Result<M> {
        let packet = self.incoming.message().await.map_err(|status| anyhow!("{}: {}", self.node, status.message()))?;
        Ok(M::decode(&packet.with_context(|| format!("{}: the connection has closed", self.node))?.message[..])?)
    }
}
