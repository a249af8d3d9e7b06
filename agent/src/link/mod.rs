//! The stream to the leader: finds it, carries orders and reports, and notices when it falls silent.

mod attempts;
mod controllers;
mod launcher;
mod tolerance;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rota_model::{NodeFacts, Report};
use rota_proto::agent_message::Message;
use rota_proto::convert::write;
use rota_proto::{AgentMessage, Controller, Directory, Done, Hello, Order, Welcome, order};
use rota_rpc::agents_client::AgentsClient;
pub use rota_supervisor::spool::Term;
use rota_transport::{Channel, LEADER_METADATA, MAX_MESSAGE_BYTES, is_transient};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tracing::{debug, info, warn};

use self::attempts::{Action, AttemptTable};
use self::controllers::ChosenController;
pub use self::controllers::Controllers;
pub use self::launcher::{Launcher, NodeNews};
use self::tolerance::{MISSED_AT_MOST, Tolerance};

/// The wait for a welcome starts as short as that for a heartbeat's answer, and doubles after each timeout. So a frozen
/// controller is left quickly, yet one that is busy with thousands of handshakes gets its time.
const LONGEST_PATIENCE: Duration = Duration::from_secs(30);
/// Above what the largest node reports at once. A stream that falls further behind is replaced.
const MAX_UNSENT: usize = 1 << 18;
/// For this long the agent reconnects quickly, since most outages are failovers.
const FAILOVER: Duration = Duration::from_secs(3);

/// Returns only with an error that the agent cannot go on from.
pub async fn keep(
    controllers: &Controllers,
    node: &str,
    facts: Option<NodeFacts>,
    mut launcher: impl Launcher,
) -> Result<()> {
    let started = launcher.adopt_all()?;
    let boot_id = facts.as_ref().map(|facts| facts.boot_id.clone()).unwrap_or_default();
    let table = AttemptTable::new(node.into(), boot_id, launcher.term(), &started);
    let (last_heard, patience) = (Instant::now(), Duration::from_secs(2));
    let (tolerance, must_report_trust, channels) = Default::default();
    let mut link =
        Link { controllers, facts, table, launcher, last_heard, patience, tolerance, must_report_trust, channels };

    let (mut position, mut was_referred, mut complaint) = (0, false, String::new());
    // After it has lost a leader, the agent goes round once without a handshake with any follower.
    let mut tries_for_leader = 0;
    loop {
        let (controller, heard_before) = (controllers.at(position), link.last_heard);
        let status = link.hold_stream(&controller, tries_for_leader > 0).await?;
        if link.last_heard != heard_before {
            tries_for_leader = controllers.count();
        } else if tries_for_leader > 0 {
            tries_for_leader -= 1;
            if tries_for_leader > 0 && is_transient(&status) && !status.metadata().contains_key(LEADER_METADATA) {
                position = position.wrapping_add(1);
                continue;
            }
            tries_for_leader = 0;
        }
        let is_failover = link.last_heard.elapsed() < FAILOVER && is_transient(&status);
        if !is_failover && link.is_new_complaint(&mut complaint, &status) {
            warn!(controller = controller.name, cause = status.message(), "the leader cannot be reached");
        }
        let leader =
            status.metadata().get(LEADER_METADATA).and_then(|it| controllers.follow_referral(it.to_str().ok()?));
        debug!(controller = controller.name, cause = status.message(), "trying another controller");
        if leader.is_some() {
            link.channels.retain(|(name, ..), _| *name != controller.name);
        }
        // Two referrals in a row may be a circle, or lead to a leader that has died.
        was_referred = leader.is_some() && !was_referred;
        position = match leader {
            Some(leader) if was_referred => leader,
            _ => position.wrapping_add(1),
        };
        if !was_referred {
            let pause = Duration::from_millis(if is_failover { 60 } else { 400 });
            sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        }
    }
}

struct Link<'a, L> {
    controllers: &'a Controllers,
    facts: Option<NodeFacts>,
    table: AttemptTable,
    launcher: L,
    last_heard: Instant,
    patience: Duration,
    tolerance: Tolerance,
    /// The leader waits to hear whom this host trusts now.
    must_report_trust: bool,
    /// By name, address and whether only a leader is to take it. They outlast a try, so that a busy controller's
    /// handshake is not begun anew, but not the search: followers would each hold a connection for every agent.
    channels: BTreeMap<(String, String, bool), Channel>,
}

impl<L: Launcher> Link<'_, L> {
    /// Keeps one outage to a few lines of the log: one for itself, and one for each refusal.
    fn is_new_complaint(&self, last: &mut String, status: &Status) -> bool {
        let outage = format!("{:?}", self.last_heard);
        let complaint = if is_transient(status) { outage } else { outage + status.message() };
        let is_new = !last.starts_with(&complaint);
        if is_new {
            *last = complaint;
        }
        is_new
    }

    fn channel_to(&mut self, controller: &ChosenController, only_if_it_leads: bool) -> Result<Channel> {
        let ChosenController { name, address, .. } = controller;
        let key = (name.clone(), address.clone(), only_if_it_leads);
        if !self.channels.contains_key(&key) {
            let controller = Controller { name: name.clone(), address: address.clone() };
            self.channels
                .insert(key.clone(), self.controllers.credentials.stream_channel(&controller, only_if_it_leads)?);
        }
        Ok(self.channels[&key].clone())
    }

    /// Holds one stream for as long as it lasts, and returns why it ended.
    async fn hold_stream(&mut self, controller: &ChosenController, only_if_it_leads: bool) -> Result<Status> {
        let (outbox, unsent) = mpsc::channel(MAX_UNSENT);
        let send = |message| outbox.try_send(AgentMessage { message: Some(message) }).is_ok();
        let (mut build, borrower) = (rota_proto::Build::of_this_binary(), self.launcher.borrower()?);
        if !borrower.is_empty() {
            // A cluster below that level cannot record the loan, and would give the node jobs.
            build.min_level = build.min_level.max(rota_proto::LOANS_LEVEL);
        }
        send(Message::Hello(Hello {
            facts: write(self.facts.clone()),
            attempts: write(self.table.list_for_hello()),
            build: Some(build),
            borrower,
            keeps_files: true,
        }));
        let channel = self.channel_to(controller, only_if_it_leads)?;
        let mut client = AgentsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let open = async {
            let mut orders = client.attend(ReceiverStream::new(unsent)).await?.into_inner();
            Ok((orders.message().await?.ok_or_else(hung_up)?, orders))
        };
        let (welcome, mut orders) = match timeout(self.patience, open).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(status)) => return Ok(status),
            Err(_) => {
                self.patience = LONGEST_PATIENCE.min(2 * self.patience);
                return Ok(silent());
            }
        };

        let Some(order::Order::Welcome(Welcome { heartbeat_ms, .. })) = welcome.order else { return Ok(hung_up()) };
        self.channels.retain(|(name, _, kind), _| *name == controller.name && *kind == only_if_it_leads);
        let mut heartbeats = interval(Duration::from_millis(heartbeat_ms.max(1)));
        self.patience = heartbeats.period() * MISSED_AT_MOST;
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut missed = 0;
        self.tolerance.welcomed_in(welcome.term);
        let mut next = self.obey(welcome, controller);
        loop {
            let actions = match next {
                Ok(actions) => actions,
                Err(status) => return Ok(status),
            };
            let mut keeps_up = true;
            for action in actions {
                match action {
                    Action::SaveTerm(term) => {
                        if let Err(error) = self.launcher.save_term(term) {
                            warn!(%error, "cannot record the term");
                            let fault = Report::Fault(format!("cannot write to the agent's folder: {error}"));
                            keeps_up &= send(Message::Report(fault.into()));
                        }
                    }
                    Action::Send(report) => keeps_up &= send(Message::Report(report.into())),
                    Action::Start(assignment) => self.launcher.start(assignment)?,
                    Action::Instruct(assignment) => self.launcher.instruct(assignment),
                    Action::Drop(id) if self.launcher.dismiss(id) => {}
                    Action::Drop(id) => self.table.dropped(id),
                    Action::Reboot(number) => self.launcher.reboot(number),
                }
            }
            if std::mem::take(&mut self.must_report_trust) {
                keeps_up &= send(Message::Trust(self.controllers.credentials.trust()));
            }
            if let Some(order) = self.table.take_loan_order() {
                self.launcher.lend(order);
            }
            if !keeps_up || self.tolerance.gives_up_after(missed) {
                return Ok(silent());
            }
            next = tokio::select! {
                order = orders.message() => {
                    missed = 0;
                    order.and_then(|order| self.obey(order.ok_or_else(hung_up)?, controller))
                }
                news = self.launcher.news() => {
                    let pass_on = |message| send(message).then(Vec::new).ok_or_else(silent);
                    match news {
                        NodeNews::Report(report) => Ok(self.table.reported(report)),
                        NodeNews::Dropped(id) => {
                            self.table.dropped(id);
                            Ok(Vec::new())
                        }
                        NodeNews::Facts(facts) => {
                            self.facts = Some(facts.clone());
                            pass_on(Message::Facts(facts.into()))
                        }
                        NodeNews::Loan(report) => pass_on(Message::LoanReport(report.into())),
                        NodeNews::Wanted(is_wanted) => pass_on(Message::IsWanted(is_wanted)),
                        NodeNews::Sample(sample) => pass_on(Message::Sample(sample)),
                    }
                }
                _ = heartbeats.tick() => {
                    missed += 1;
                    send(Message::Heartbeat(Done {}));
                    Ok(Vec::new())
                }
            };
        }
    }

    fn obey(&mut self, order: Order, from: &ChosenController) -> Result<Vec<Action>, Status> {
        let term = order.term;
        let news = match &order.order {
            Some(order::Order::Assignment(_)) => None,
            other => other.clone(),
        };
        let actions = self.table.obey(order).map_err(|error| Status::failed_precondition(error.to_string()))?;
        self.last_heard = Instant::now();
        match news {
            Some(order::Order::Welcome(welcome)) => {
                info!(leader = from.name, term, "following the leader");
                self.launcher.set_cluster(welcome.cluster);
                self.learn(welcome.directory.unwrap_or_default(), from);
            }
            Some(order::Order::Directory(directory)) => self.learn(directory, from),
            Some(order::Order::Sample(order)) => self.launcher.sample(order),
            Some(order::Order::Certificate(pem)) => match self.controllers.credentials.renew(pem) {
                Ok(()) => {
                    info!("renewed this host's certificate");
                    self.must_report_trust = true;
                }
                Err(error) => warn!(%error, "cannot renew this host's certificate"),
            },
            _ => {}
        }
        Ok(actions)
    }

    fn learn(&mut self, directory: Directory, leader: &ChosenController) {
        self.must_report_trust |= !directory.authorities.is_empty();
        if let Err(error) = self.controllers.update(directory) {
            warn!(%error, "cannot keep the list of controllers and authorities");
        }
        self.controllers.prefer(&leader.name);
    }
}

fn hung_up() -> Status {
    Status::unavailable("it has ended the stream")
}

fn silent() -> Status {
    Status::unavailable("it does not answer")
}
