//! Keeps up the conversation with one node of a step, through as many tunnels as it takes.

use std::time::Duration;

use rota_launch::Exchange;
use rota_model::{JobId, JobState, Outcome};
use rota_proto::convert::Malformed;
use rota_proto::from_step::Message;
use rota_proto::{FromStep, Packet, Route, ToStep, to_step};
use rota_rpc::Client;
use rota_rpc::steps_client::StepsClient;
use rota_transport::{Channel, MAX_MESSAGE_BYTES, is_transient};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::allocation;

/// The tasks go on without controllers, so a question to those must not hold up the next tunnel.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Tunnel {
    pub client: Client,
    pub agent: Channel,
    pub route: Route,
    /// The node's position in the step.
    pub node: usize,
    pub orders: mpsc::Receiver<to_step::Message>,
    pub news: mpsc::Sender<(usize, Message)>,
}

impl Tunnel {
    /// Its last news is always `Finished`.
    pub async fn keep(mut self) {
        let (mut exchange, mut undelivered) = (Exchange::default(), None);
        let mut failures = 0;
        let outcome = loop {
            let status = match self.converse(&mut exchange, &mut undelivered).await {
                Ok(outcome) => break outcome,
                Err(status) => status,
            };
            if let Some(message) = undelivered.take() {
                let _ = self.news.send((self.node, message)).await;
            }
            let is_absent = status.code() == Code::NotFound;
            if !is_absent && !is_transient(&status) {
                break Outcome::because(JobState::Failed, status.message());
            }
            failures += 1;
            // The first tries may simply be ahead of the leader's order to the node.
            if failures > 3
                && let Ok(Some(outcome)) = timeout(LOOK_UP_PATIENCE, self.recorded_end(is_absent)).await
            {
                break outcome;
            }
            sleep(Duration::from_millis(2 << failures.min(8))).await;
        };
        let _ = self.news.send((self.node, Message::Finished(outcome.into()))).await;
    }

    async fn converse(
        &mut self,
        exchange: &mut Exchange,
        undelivered: &mut Option<Message>,
    ) -> Result<Outcome, Status> {
        let (outgoing, unsent) = mpsc::channel(4);
        let _ = outgoing.try_send(Packet { route: Some(self.route.clone()), ..Packet::default() });
        let mut client = StepsClient::new(self.agent.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut incoming = client.tunnel(ReceiverStream::new(unsent)).await?.into_inner();
        let broken = || Status::unavailable("the tunnel has closed");
        let unreadable = |error: Malformed| Status::aborted(error.to_string());
        exchange.rewind();
        loop {
            tokio::select! {
                Some(order) = self.orders.recv() => exchange.push(&ToStep { message: Some(order) }),
                Ok(room) = outgoing.reserve(), if exchange.has_packet() => {
                    room.send(exchange.next_packet().unwrap_or_default());
                }
                Ok(room) = self.news.reserve(), if undelivered.is_some() => {
                    if let Some(news) = undelivered.take() {
                        room.send((self.node, news));
                    }
                }
                packet = incoming.message(), if undelivered.is_none() => {
                    match exchange.receive(&packet?.ok_or_else(broken)?).and_then(|FromStep { message }| message) {
                        Some(Message::Finished(outcome)) => return outcome.try_into().map_err(unreadable),
                        message => *undelivered = message,
                    }
                }
                else => return Err(broken()),
            }
        }
    }

    /// How the cluster says that the step has ended on this node, if nothing more can come from there.
    async fn recorded_end(&self, is_absent: bool) -> Option<Outcome> {
        let attempt = self.route.attempt?;
        let job = allocation::look_up(&self.client, JobId(attempt.job)).await.ok()?;
        if job.restarts != attempt.attempt {
            return Some(Outcome::because(JobState::Cancelled, "its job has gone back to the queue"));
        }
        let step = job.steps.iter().find(|step| step.id == self.route.step)?;
        let has_ended_here = is_absent && step.shares.iter().find(|it| it.node == self.route.node)?.ended;
        let outcome = if has_ended_here || job.outcome.is_none() { &step.outcome } else { &job.outcome };
        (has_ended_here || job.state.has_ended()).then(|| outcome.clone().unwrap_or(Outcome::new(JobState::Pending)))
    }
}
