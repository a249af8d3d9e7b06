//! Runs a step from `srun`'s side: launches it on each node, feeds it, signals it, and judges its end.

use std::collections::BTreeSet;
use std::io::{ErrorKind, IsTerminal, stderr, stdin};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal::{self, *};
use rota_launch::INPUT_WINDOW;
use rota_model::{Job, JobState, Outcome, Seconds, Step};
use rota_proto::convert::Malformed;
use rota_proto::to_step::Message as Order;
use rota_proto::{Done, Parcel, PmiPairs, Route, StepLaunch, TaskExit, from_step::Message};
use rota_rpc::Client;
use rota_system::process::terminal;
use rota_transport::socket;
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::time::{Instant, sleep_until};

use super::launch::Plan;
use super::signals::Signals;
use super::streams::{Event, RawTerminal, Streams};
use super::tunnel::Tunnel;
use crate::console;

/// Input has a window of its own, so only a flood of signals for an unreachable node fills this.
const MAX_ORDERS: usize = 256;
/// A node may have a parcel waiting from each rank and from each other node, and as many again with its own answers.
const PARCELS_PER_RANK: usize = 4;
/// A second Ctrl-C within this time interrupts the tasks.
const DOUBLE_PRESS: Duration = Duration::from_secs(1);

pub struct StepDriver<'a> {
    label: String,
    step: &'a Step,
    plan: Plan,
    nodes: Vec<Node>,
    fence: PmiPairs,
    /// The worst end of a task or a node, among those that came before the step was being stopped.
    worst: Option<Outcome>,
    is_stopping: bool,
    /// When the step is to be stopped, and why. If that names a signal, it is sent in place of a stop.
    deadline: Option<(Instant, Outcome)>,
    interrupted_at: Option<Instant>,
    /// How often a signal has asked for the step to end.
    stop_signals: u32,
    said: BTreeSet<String>,
}

struct Node {
    orders: mpsc::Sender<Order>,
    reads_input: bool,
    untaken_input: usize,
    at_fence: bool,
    /// Its ranks have all come as far as their MPI program's first fence.
    has_joined: bool,
    /// The first of its tasks to fail.
    failure: Option<TaskExit>,
    has_finished: bool,
}

impl<'a> StepDriver<'a> {
    pub async fn run(
        client: &Client,
        job: &Job,
        step: &'a Step,
        mut plan: Plan,
        signals: &mut Signals,
    ) -> Result<Outcome> {
        plan.note_own_address(step);
        let launches = plan.launches(job, step);
        match launches.and_then(|launches| Ok((launches, Streams::open(&plan.own_files(job, step))?))) {
            Ok((launches, streams)) => Self::drive(client, job, step, plan, launches, streams, signals).await,
            Err(error) => {
                super::allocation::cancel_step(client, job.id, step.id).await;
                Err(error)
            }
        }
    }

    /// `launches` has one for each of the step's shares.
    pub async fn drive(
        client: &Client,
        job: &Job,
        step: &'a Step,
        plan: Plan,
        launches: Vec<(Route, StepLaunch)>,
        mut streams: Streams,
        signals: &mut Signals,
    ) -> Result<Outcome> {
        let agent = socket::channel(client.socket().context("there is no agent")?.into());
        let _raw = plan.has_terminal().then(RawTerminal::enter).transpose()?;
        let mut input = step.shares.iter().any(|share| plan.feeds(share)).then(|| streams.read_input());
        let (news, mut events) = streams.write_output();

        let ranks: usize = step.shares.iter().map(|share| share.ranks.len()).sum();
        let connect = |(node, (share, (route, launch))): (usize, (&rota_model::StepShare, _))| {
            let (sender, orders) = mpsc::channel(MAX_ORDERS + PARCELS_PER_RANK * ranks);
            let _ = sender.try_send(Order::Launch(launch));
            tokio::spawn(
                Tunnel { client: client.clone(), agent: agent.clone(), route, node, orders, news: news.clone() }.keep(),
            );
            Node {
                orders: sender,
                reads_input: plan.feeds(share),
                untaken_input: 0,
                at_fence: false,
                has_joined: false,
                failure: None,
                has_finished: false,
            }
        };
        let nodes = step.shares.iter().zip(launches).enumerate().map(connect).collect();
        let timeout = |limit: Seconds| {
            let message = format!("stopped at its time limit of {limit}");
            Some((Instant::now().checked_add(limit.duration())?, Outcome::because(JobState::Timeout, message)))
        };
        let mut driver = Self {
            label: format!("{}.{}", job.id, step.id),
            step,
            deadline: plan.time_limit.and_then(timeout),
            plan,
            nodes,
            fence: PmiPairs::default(),
            worst: None,
            is_stopping: false,
            interrupted_at: None,
            stop_signals: 0,
            said: BTreeSet::new(),
        };

        while driver.unfinished().next().is_some() {
            let wants_input = driver.unfinished().all(|node| node.untaken_input < INPUT_WINDOW);
            let deadline = driver.deadline.as_ref().map(|(at, _)| *at);
            tokio::select! {
                Some(event) = events.recv() => driver.hear(event),
                Some(piece) = async { input.as_mut()?.recv().await }, if wants_input => driver.feed(&piece),
                signal = signals.next() => driver.take_signal(signal)?,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    let cause = driver.deadline.take().map(|(_, cause)| cause);
                    let signal = cause.as_ref().map(|cause| cause.signal).filter(|&signal| signal != 0);
                    driver.stop(cause, signal.map_or(Order::Stop(Done {}), Order::Signal));
                }
            }
        }
        Ok(driver.worst.unwrap_or_else(|| Outcome::new(JobState::Completed)))
    }

    fn unfinished(&mut self) -> impl Iterator<Item = &mut Node> {
        self.nodes.iter_mut().filter(|node| !node.has_finished)
    }

    fn tell_all(&mut self, order: Order) {
        self.unfinished().for_each(|node| drop(node.orders.try_send(order.clone())));
    }

    fn feed(&mut self, piece: &[u8]) {
        for node in self.unfinished().filter(|node| node.reads_input) {
            node.untaken_input += 1;
            let _ = node.orders.try_send(Order::Input(piece.into()));
        }
    }

    /// With a `cause`, that is the step's outcome, whatever the stop does to the other tasks.
    fn stop(&mut self, cause: Option<Outcome>, order: Order) {
        if let Some(cause) = cause
            && !self.is_stopping
        {
            self.explain(&cause);
            (self.worst, self.is_stopping) = (Some(cause), true);
        }
        self.tell_all(order);
    }

    fn explain(&mut self, outcome: &Outcome) {
        if !outcome.message().is_empty() && self.said.insert(outcome.message()) {
            console::error(format_args!("step {}: {}", self.label, outcome.message()));
        }
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::CannotWrite(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.tell_all(Order::Signal(SIGPIPE as i32))
            }
            Event::CannotWrite(error) => {
                let cause = Outcome::because(JobState::Failed, format!("cannot write its output: {error}"));
                self.stop(Some(cause), Order::Stop(Done {}));
            }
            Event::Node(node, Message::InputTaken(_)) => {
                self.nodes[node].untaken_input = self.nodes[node].untaken_input.saturating_sub(1);
            }
            Event::Node(node, Message::Exit(exit)) => self.note_exit(node, exit),
            Event::Node(_, Message::Abort(exit)) => self.abort(exit),
            Event::Node(node, Message::Parcel(parcel)) => {
                self.note_joined(node);
                self.pass_on(node, parcel);
            }
            Event::Node(node, Message::Fence(mut pairs)) => {
                self.note_joined(node);
                self.fence.pairs.append(&mut pairs.pairs);
                self.nodes[node].at_fence = true;
                if self.nodes.iter().all(|node| node.at_fence) {
                    for node in &mut self.nodes {
                        node.at_fence = false;
                    }
                    let pairs = std::mem::take(&mut self.fence);
                    self.tell_all(Order::Release(pairs));
                }
            }
            Event::Node(node, Message::Finished(outcome)) => {
                let unreadable = |error: Malformed| Outcome::because(JobState::Failed, error.to_string());
                self.note_end(node, outcome.try_into().unwrap_or_else(unreadable));
            }
            Event::Node(_, Message::Stdout(_) | Message::Stderr(_)) => {}
        }
    }

    fn abort(&mut self, TaskExit { rank, exit_code, signal }: TaskExit) {
        let cause = Outcome::because(JobState::Failed, format!("rank {rank} has aborted the MPI program"));
        self.stop(Some(Outcome { exit_code, signal, ..cause }), Order::Signal(SIGKILL as i32));
    }

    fn pass_on(&mut self, sender: usize, Parcel { nodes, piece }: Parcel) {
        let order = Order::Parcel(Parcel { nodes: vec![sender as u32], piece });
        let mut recipients = nodes.iter().filter_map(|&node| self.nodes.get(node as usize));
        if recipients.any(|node| matches!(node.orders.try_send(order.clone()), Err(TrySendError::Full(_)))) {
            let cause = Outcome::because(JobState::Failed, "its ranks send more through PMIx than a node takes in");
            self.stop(Some(Outcome { exit_code: 1, ..cause }), Order::Stop(Done {}));
        }
    }

    fn note_joined(&mut self, node: usize) {
        if !std::mem::replace(&mut self.nodes[node].has_joined, true) {
            self.abort_if_incomplete();
        }
    }

    /// Ranks would wait for ever for one that has failed before it could join them.
    fn abort_if_incomplete(&mut self) {
        if let Some(exit) = self.nodes.iter().filter(|node| !node.has_joined).find_map(|node| node.failure)
            && self.nodes.iter().any(|node| node.has_joined)
            && !self.is_stopping
            && self.stop_signals == 0
        {
            self.abort(exit);
        }
    }

    fn note_exit(&mut self, node: usize, exit: TaskExit) {
        let TaskExit { rank, exit_code, signal } = exit;
        let has_failed = (exit_code, signal) != (0, 0);
        if has_failed
            && !self.is_stopping
            && self.stop_signals == 0
            && !self.plan.has_terminal()
            && signal != SIGPIPE as i32
        {
            let how = match Signal::try_from(signal) {
                _ if signal == 0 => format!("Exited with exit code {exit_code}"),
                Ok(name) => format!("Ended by {name}"),
                Err(_) => format!("Ended by signal {signal}"),
            };
            console::error(format_args!("{}: task {rank}: {how}", self.step.shares[node].node));
        }
        if has_failed && self.nodes[node].failure.is_none() {
            self.nodes[node].failure = Some(exit);
            self.abort_if_incomplete();
        }
        if has_failed && self.plan.run.kill_on_bad_exit {
            self.stop(None, Order::Stop(Done {}));
        }
        if let Some(wait) = self.plan.run.wait {
            let message = format!("stopped {wait} after its first task had exited");
            let at = Instant::now() + wait.min(Seconds(u32::MAX.into())).duration();
            if self.deadline.as_ref().is_none_or(|(earlier, _)| at < *earlier) {
                self.deadline =
                    Some((at, Outcome { signal: SIGKILL as i32, ..Outcome::because(JobState::Failed, message) }));
            }
        }
    }

    fn note_end(&mut self, node: usize, outcome: Outcome) {
        self.nodes[node].has_finished = true;
        self.explain(&outcome);
        // Where the cluster and not its tasks has ended a part of the step, the rest cannot succeed.
        // A kill for memory ends only the greedy process.
        if !outcome.message().is_empty() && outcome.state != JobState::OutOfMemory {
            self.tell_all(Order::Stop(Done {}));
        }
        let rank = |it: &Outcome| (it.state == JobState::OutOfMemory, it.exit_status());
        if !self.is_stopping && self.worst.as_ref().is_none_or(|worst| rank(&outcome) > rank(worst)) {
            self.worst = Some(outcome);
        }
    }

    fn take_signal(&mut self, signal: Signal) -> Result<()> {
        let is_repeat = |at: Option<Instant>| at.is_some_and(|at| at.elapsed() < DOUBLE_PRESS);
        match signal {
            SIGWINCH => {
                if self.plan.has_terminal()
                    && let Ok(size) = terminal::size(stdin().as_fd())
                {
                    self.tell_all(Order::Resize(size));
                }
            }
            SIGUSR1 | SIGUSR2 => self.tell_all(Order::Signal(signal as i32)),
            SIGINT
                if stderr().is_terminal()
                    && !self.plan.run.quit_on_interrupt
                    && !is_repeat(self.interrupted_at.replace(Instant::now())) =>
            {
                console::note(format_args!(
                    "step {} is running; interrupt again within a second to end it",
                    self.label
                ));
            }
            _ => {
                self.stop_signals += 1;
                match (signal, self.stop_signals) {
                    (_, 3..) => bail!("step {} was left before its end", self.label),
                    (SIGQUIT, _) | (SIGINT, 2) => self.tell_all(Order::Signal(SIGKILL as i32)),
                    (SIGINT, _) => self.tell_all(Order::Signal(SIGINT as i32)),
                    _ => self.tell_all(Order::Stop(Done {})),
                }
            }
        }
        Ok(())
    }
}
