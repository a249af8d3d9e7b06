//! One agent's stream. Reports go into the log, and orders follow from the committed state.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prost::Message as _;
use rota_model::{AttemptId, Ended, JobFiles, JobState, Liveness, LoanChange, LoanOrder, NodeFacts, Outcome, Report};
use rota_model::{Power, PowerPhase};
use rota_proto::agent_message::Message;
use rota_proto::convert::{read, write};
use rota_proto::order::Order as Kind;
use rota_proto::{AgentMessage, Done, Hello, LOANS_LEVEL, NEW_LEVEL, Order, Welcome};
use rota_state::command::{Action, ChangeLoans, NodeHello, NodeLoanReport, NodeReport};
use rota_state::{Attempt, State};
use rota_transport::{Certificate, Credentials, Grant, Host};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tonic::{Status, Streaming};

use super::registry::{AgentRegistry, NodeConnection, heartbeat_ms};
use super::sent_files::SentFiles;
use crate::error::{Error, Result};
use crate::replica::Topic;

const HELLO_PATIENCE: Duration = Duration::from_secs(10);
const MAX_FACTS_BYTES: usize = 64 << 10;
const MAX_REPORT_BYTES: usize = 4 << 20;

/// A session only ever ends with a cause.
type End = Result<Infallible>;

pub struct Session {
    host: Host,
    /// The latest that the agent has shown or was sent.
    certificate: Certificate,
    credentials: Credentials,
    registry: Arc<AgentRegistry>,
    messages: Streaming<AgentMessage>,
    orders: mpsc::Sender<Result<Order, Status>>,
    /// The attempts that the agent has a record of, and the revision of each that it was sent.
    known: BTreeMap<AttemptId, Option<u64>>,
    /// The latest that the agent was sent.
    loan: LoanOrder,
    /// The number of the last that the agent was sent.
    reboot: Option<u64>,
    /// `None` if the agent keeps none.
    files: Option<SentFiles>,
    /// The last release needs every share of a job in full.
    unfolds_shares: bool,
}

impl Session {
    pub fn new(
        certificate: Certificate,
        credentials: Credentials,
        registry: Arc<AgentRegistry>,
        messages: Streaming<AgentMessage>,
        orders: mpsc::Sender<Result<Order, Status>>,
    ) -> Self {
        let host = certificate.host.clone();
        let (known, loan, reboot, files, unfolds_shares) = Default::default();
        Self { host, certificate, credentials, registry, messages, orders, known, loan, reboot, files, unfolds_shares }
    }

    pub async fn run(mut self) -> End {
        let Ok(Message::Hello(Hello { facts, attempts, build, borrower, keeps_files })) =
            timeout(HELLO_PATIENCE, self.receive()).await.map_err(|_| no_hello())?
        else {
            return Err(no_hello());
        };
        let (state, build) = (self.registry.consensus.read().await?, build.unwrap_or_default());
        within_bounds(&build)?;
        within_bounds(&borrower)?;
        // A restored backup of level 1 can meet a node that is lent.
        if !borrower.is_empty() && state.header().level < LOANS_LEVEL {
            return Err(Error::WrongState(format!(
                "the node is open in {borrower}, and the cluster is below feature level {LOANS_LEVEL}; finalize the \
                 upgrade --without-silent-nodes, or close the node there and delete the agent's file `borrower`"
            )));
        }
        build.require_level("the cluster", state.header().level).map_err(Error::WrongState)?;
        let Some(facts) = facts else {
            drop(state);
            let _listed = self.registry.connect_login(&self.host.name, build);
            return self.serve_login_host().await;
        };
        self.check(&state, &facts)?;
        self.unfolds_shares = facts.max_level >= NEW_LEVEL;
        self.files = keeps_files.then(SentFiles::default);
        self.recover_loan(&state, borrower).await?;
        let (connection, hung_up) = self.registry.connect_node(&self.host.name);
        self.known = read::<Vec<AttemptId>, _>(attempts)?.into_iter().map(|id| (id, None)).collect();
        tokio::select! {
            end = self.serve_node(&connection, state, facts) => end,
            _ = hung_up => Err(Error::unavailable("the node was silent, or has another agent")),
        }
    }

    /// A host that is no node only learns who leads, and that it still does.
    async fn serve_login_host(&mut self) -> End {
        let mut directories = self.registry.directories();
        self.welcome(&self.registry.consensus.replica.state(), Vec::new()).await?;
        loop {
            tokio::select! {
                message = self.receive() => match message? {
                    Message::Heartbeat(_) => self.answer_heartbeat().await?,
                    _ => return Err(Error::Forbidden(format!("{} is no node", self.host.name))),
                },
                _ = directories.changed() => self.send(Kind::Directory(self.registry.directory())).await?,
            }
        }
    }

    fn check(&self, state: &State, facts: &rota_proto::NodeFacts) -> Result {
        let name = &self.host.name;
        if !self.host.has(Grant::Node) {
            return Err(Error::Forbidden(format!("the certificate of {name} lacks the grant \"node\"")));
        }
        state.require_node(name)?;
        if facts.boot_id.is_empty() {
            return Err(Error::Invalid("the agent's facts lack a boot id".into()));
        }
        within_bounds(facts)
    }

    /// A restored backup may not know of a loan. The node is then reclaimed before it gets a job.
    async fn recover_loan(&self, state: &State, borrower: String) -> Result {
        let node = &self.host.name;
        if borrower.is_empty() || state.ledger().node_named(node).is_some_and(|it| it.status.loan.is_some()) {
            return Ok(());
        }
        let change = LoanChange::Reclaim(Some(borrower));
        let change = ChangeLoans { by: Some(node.clone()), nodes: vec![node.clone()], change, force: false };
        self.registry.commit(node, Action::ChangeLoans(change)).await
    }

    async fn serve_node(
        &mut self,
        connection: &NodeConnection,
        state: Arc<State>,
        mut facts: rota_proto::NodeFacts,
    ) -> End {
        let (node, registry) = (self.host.name.clone(), self.registry.clone());
        let replica = &registry.consensus.replica;
        let mut changes = replica.subscribe(vec![Topic::Node(node.clone())]);
        let mut directories = registry.directories();
        let mut told = at_level_of(&state, &facts)?;
        // After a change of leader, nearly every node is already recorded as it is, and nothing is written.
        let is_recorded = state.ledger().node_named(&node).is_some_and(|it| it.status.facts.as_ref() == Some(&told));
        if !(is_recorded && is_up(&state, &node)) {
            tracing::info!(node, "a node has come up");
            let hello = Action::Hello(NodeHello { node: node.clone(), facts: told.clone() });
            registry.commit(&node, hello).await?;
        }
        drop(state);
        self.reconcile(connection, &replica.state()).await?;
        connection.open_for_jobs();

        let mut reports = FuturesUnordered::new();
        let mut told_at_level = None;
        let mut questions = registry.consensus.sampler.connect(&node, facts.max_level);
        loop {
            tokio::select! {
                message = self.receive() => {
                    connection.note_heard();
                    match message? {
                        Message::Heartbeat(_) if is_up(&replica.state(), &node) => self.answer_heartbeat().await?,
                        Message::Heartbeat(_) => return Err(Error::unavailable("the node must say hello again")),
                        // A later version may report something that this one does not know.
                        Message::Report(report) if report.event.is_none() => {}
                        Message::Report(report) if report.encoded_len() <= MAX_REPORT_BYTES => {
                            let report = NodeReport { node: node.clone(), report: read(report)? };
                            reports.push(registry.enqueue(&node, Action::Report(report)).await);
                        }
                        Message::LoanReport(report) if report.encoded_len() <= MAX_REPORT_BYTES => {
                            let report = NodeLoanReport { node: node.clone(), report: read(report)? };
                            reports.push(registry.enqueue(&node, Action::LoanReport(report)).await);
                        }
                        Message::Facts(changed) if changed.boot_id == facts.boot_id => {
                            within_bounds(&changed)?;
                            (facts, told_at_level) = (changed, None);
                        }
                        Message::IsWanted(is_wanted) => connection.set_wanted(is_wanted && self.loan.sharing.is_some()),
                        Message::Sample(sample) if sample.encoded_len() <= MAX_REPORT_BYTES => questions.answer(sample),
                        Message::Sample(_) => {}
                        _ => return Err(Error::Invalid("the message is a second hello, or too long".into())),
                    }
                    // The facts are told again when they change, and when a new level has room for more of them.
                    let level = Some(replica.state().header().level);
                    if level != told_at_level {
                        told_at_level = level;
                        let latest = at_level_of(&replica.state(), &facts)?;
                        if latest != told {
                            told = latest.clone();
                            let hello = NodeHello { node: node.clone(), facts: latest };
                            reports.push(registry.enqueue(&node, Action::Hello(hello)).await);
                        }
                    }
                }
                // The agent sends a report again on its next stream.
                Some(committed) = reports.next() => drop(committed?),
                Some(order) = questions.next() => self.send(Kind::Sample(order)).await?,
                _ = changes.changed() => self.give_orders(connection, &replica.state()).await?,
                _ = directories.changed() => self.send(Kind::Directory(registry.directory())).await?,
            }
        }
    }

    async fn reconcile(&mut self, connection: &NodeConnection, state: &State) -> Result {
        let forget = self.take_finished(state);
        self.welcome(state, forget).await?;
        self.give_orders(connection, state).await
    }

    async fn give_orders(&mut self, connection: &NodeConnection, state: &State) -> Result {
        for id in self.take_finished(state) {
            self.send(Kind::Forget(id.into())).await?;
        }
        let held = state.ledger().node_named(&self.host.name).into_iter().flat_map(|node| &node.attempts);
        for (&id, &share) in held {
            let Some(attempt) = state.ledger().attempt(id) else { continue };
            let revision = Some(attempt.revision);
            let sent = self.known.insert(id, revision);
            if sent == Some(revision) {
                continue;
            }
            if sent.is_none() && attempt.is_restored {
                let lost =
                    Ended::new(Outcome::because(JobState::NodeFail, "how it ended was lost with the controllers"));
                let report = NodeReport { node: self.host.name.clone(), report: Report::Ended(id, lost) };
                self.registry.commit(&self.host.name, Action::Report(report)).await?;
                continue;
            }
            let order = self.assign(state, attempt, share, sent.is_none());
            self.send_order(order).await?;
        }
        // After the assignments, so that the agent knows of every attempt that the node must be empty of.
        let loan = state.ledger().node_named(&self.host.name).map(|node| node.loan_order()).unwrap_or_default();
        if loan != self.loan {
            connection.set_wanted(false);
            self.loan = loan.clone();
            self.send(Kind::Loan(loan.into())).await?;
        }
        let power = state.ledger().node_named(&self.host.name).and_then(|node| node.status.power.as_ref());
        if let Some(&Power { phase: PowerPhase::Rebooting, number, .. }) = power
            && state.config().power.reboot_program.is_none()
            && self.reboot.replace(number) != Some(number)
        {
            self.send(Kind::Reboot(number)).await?;
        }
        Ok(())
    }

    /// `position` is that of the node's share.
    fn assign(&mut self, state: &State, attempt: &Attempt, position: usize, is_new: bool) -> Order {
        let (all, mut order) = (&attempt.allocation.shares, Order::default());
        let mut in_full = &all[..];
        if self.unfolds_shares && all.len() > 1 {
            in_full = &all[position..=position];
            order.share_runs = self.registry.folded_shares.of(&attempt.allocation);
        }
        let mut assignment = state.assignment(attempt, &self.host.name, in_full);
        if is_new && position == 0 && assignment.stop.is_none() {
            (order.files_slot, assignment.files) = self.files_to_send(state, attempt.id).unwrap_or_default();
        }
        Order { order: Some(Kind::Assignment(assignment.into())), ..order }
    }

    /// Gives the order's `files_slot` too.
    fn files_to_send(&mut self, state: &State, id: AttemptId) -> Option<(u32, Option<JobFiles>)> {
        let job = state.job(id.job)?;
        let files = state.files_of(job)?;
        Some(match &mut self.files {
            Some(sent) => sent.place((job.uid(), job.file_hashes()?), files, Instant::now()),
            None => (0, Some(files)),
        })
    }

    /// Takes out the known attempts that hold nothing on this node.
    fn take_finished(&mut self, state: &State) -> Vec<AttemptId> {
        let node = state.ledger().node_named(&self.host.name);
        self.known
            .extract_if(.., |id, _| node.is_none_or(|node| !node.attempts.contains_key(id)))
            .map(|(id, _)| id)
            .collect()
    }

    async fn welcome(&mut self, state: &State, forget: Vec<AttemptId>) -> Result {
        self.send(Kind::Welcome(Welcome {
            cluster: state.config().name.clone(),
            directory: Some(self.registry.directory()),
            forget: write(forget),
            heartbeat_ms: heartbeat_ms(state),
        }))
        .await
    }

    async fn answer_heartbeat(&mut self) -> Result {
        let lifetime = self.registry.consensus.replica.state().settings().certificate_lifetime.0;
        let authority = self.credentials.authority()?;
        if authority.should_renew(&self.certificate, lifetime) {
            let (pem, certificate) = authority.renew(&self.certificate, lifetime)?;
            self.certificate = certificate;
            self.send(Kind::Certificate(pem)).await?;
        }
        if self.files.as_mut().is_some_and(|files| files.expire(Instant::now())) {
            self.send(Kind::DropFiles(Done {})).await?;
        }
        self.send(Kind::Heartbeat(Done {})).await
    }

    async fn send(&mut self, order: Kind) -> Result {
        self.send_order(Order { order: Some(order), ..Order::default() }).await
    }

    async fn send_order(&mut self, order: Order) -> Result {
        let order = Order { epoch: self.registry.epoch, term: self.registry.term, ..order };
        self.orders.send(Ok(order)).await.map_err(|_| gone())
    }

    /// Skips what a later version may send.
    async fn receive(&mut self) -> Result<Message> {
        loop {
            match self.messages.message().await?.ok_or_else(gone)?.message {
                None => {}
                Some(Message::Trust(trust)) => {
                    within_bounds(&trust)?;
                    self.registry.trusts().insert(self.host.name.clone(), trust);
                }
                Some(message) => {
                    if matches!(message, Message::Heartbeat(_)) {
                        self.registry.submit_hosts().note_heard(&self.host.name);
                    }
                    return Ok(message);
                }
            }
        }
    }
}

/// The facts that the cluster can store.
fn at_level_of(state: &State, facts: &rota_proto::NodeFacts) -> Result<NodeFacts> {
    Ok(read(if state.is_at_old_level() { facts.as_released() } else { facts.clone() })?)
}

fn within_bounds(facts: &impl prost::Message) -> Result {
    match facts.encoded_len() {
        ..=MAX_FACTS_BYTES => Ok(()),
        _ => Err(Error::Invalid(format!("an agent describes itself in at most {MAX_FACTS_BYTES} bytes"))),
    }
}

fn is_up(state: &State, node: &str) -> bool {
    state.ledger().node_named(node).is_some_and(|node| node.status.liveness == Liveness::Up)
}

fn no_hello() -> Error {
    Error::unavailable("the stream did not begin with a hello")
}

fn gone() -> Error {
    Error::unavailable("the agent has hung up")
}
