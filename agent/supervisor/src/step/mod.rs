//! Steps on a node. Each has a runner: a process that starts its tasks and connects them to `srun`.
//!
//! The runner is the subreaper of its tasks, and keeps their output until `srun` has confirmed it.

mod attached;
mod binding;
mod launch;
mod lines;
mod pmi;
mod pmix;
mod streams;
mod tasks;
mod world;

use std::iter::from_fn;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags};
use nix::sys::prctl;
use nix::unistd::Pid;
use rota_launch::Exchange;
use rota_model::live::{StepSample, TaskSample};
use rota_model::{JobState, Launch, Outcome, Step, StepEnded};
use rota_proto::convert::read;
use rota_proto::{FromShepherd, FromStep, Packet, StepLaunch, ToShepherd, ToStep};
use rota_proto::{from_shepherd, from_step, to_shepherd, to_step};
use rota_system::process::{self, limits, tree};

pub(crate) use self::attached::Attached;
use self::launch::Plan;
pub(crate) use self::pmix::serve as serve_pmix;
use self::tasks::Tasks;
use crate::attempt::Attempt;
use crate::confine::memory::{KernelKills, MemoryWatch, killed_at_limit};
use crate::outcome;
use crate::wire::Wire;

/// Output is not read while this much of it is on its way, so a slow reader slows the tasks.
const MAX_BACKLOG_BYTES: usize = 2 << 20;
/// How long a step waits for `srun`: for its first word, and later while an agent on the way is down.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(60);
const TUNNEL_PATIENCE: Duration = Duration::from_secs(600);
/// The same for a step that the cluster has stopped, whose job may be waiting to end.
const STOPPED_PATIENCE: Duration = Duration::from_secs(2);
/// `srun` may be stopping because a task asked for the job to be. That task's command gets to finish.
const STOP_DELAY: Duration = Duration::from_millis(200);
/// What tasks that end by themselves leave behind has this long between SIGTERM and SIGKILL.
const LINGER: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(250);

pub(crate) fn run(
    attempt: &Attempt,
    step: &Step,
    listener: UnixListener,
    attached: Attached,
    supervisor: UnixStream,
) -> Result<()> {
    prctl::set_name(c"rota-shepherd")?;
    prctl::set_child_subreaper(true)?;
    let signals = process::signals_as_events()?;
    listener.set_nonblocking(true)?;
    let node_number = step.shares.iter().position(|share| share.node == attempt.share.node).context("no share")?;
    let mut runner = StepRunner {
        attempt,
        step,
        node_number,
        supervisor: Wire::new(supervisor)?,
        tunnel: None,
        exchange: Exchange::default(),
        give_up_at: Some(Instant::now() + LAUNCH_PATIENCE),
        patience: TUNNEL_PATIENCE,
        attached,
        tasks: None,
        told_tasks: Vec::new(),
        memory: MemoryWatch::new(step.shares[node_number].memory),
        kernel_kills_before: attempt.confinement.kernel_kills(),
        memory_kill: None,
        next_tick: Instant::now() + TICK,
        verdict: None,
        terminate_at: None,
        kill_at: None,
        ended: None,
        has_finished: false,
    };
    loop {
        while signals.read_signal()?.is_some() {}
        if let Some(wire) = from_fn(|| Wire::new(listener.accept().ok()?.0).ok()).last() {
            runner.tunnel = Some(wire);
            runner.exchange.rewind();
        }
        if runner.advance() {
            runner.attached.finish(runner.ended.unwrap_or(Outcome::new(JobState::Cancelled)));
            return Ok(());
        }
        let mut interests = runner.interests();
        interests.extend([listener.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        process::wait_for(&mut interests, runner.next_due())?;
    }
}

struct StepRunner<'a> {
    attempt: &'a Attempt<'a>,
    step: &'a Step,
    node_number: usize,
    supervisor: Wire,
    tunnel: Option<Wire>,
    exchange: Exchange,
    /// When `srun` counts as gone, unless a tunnel comes. Unset once it does count as gone.
    give_up_at: Option<Instant>,
    patience: Duration,
    attached: Attached,
    tasks: Option<Tasks>,
    /// What the supervisor knows of them.
    told_tasks: Vec<TaskSample>,
    memory: MemoryWatch,
    kernel_kills_before: KernelKills,
    /// The first kill for memory by this runner or its supervisor, in words.
    memory_kill: Option<String>,
    next_tick: Instant,
    /// Why the step was ended, unless it ended by itself. The first cause stands.
    verdict: Option<Outcome>,
    terminate_at: Option<Instant>,
    kill_at: Option<Instant>,
    /// Set once the last process is gone.
    ended: Option<Outcome>,
    /// The last message is in the exchange.
    has_finished: bool,
}

impl StepRunner<'_> {
    /// Does all that can be done now, and says whether the runner's work is over.
    fn advance(&mut self) -> bool {
        self.read_supervisor();
        self.read_srun();
        self.attached.listen(self.tasks.as_mut().map(|tasks| &mut tasks.streams.inputs));
        let has_processes = self.tasks.as_mut().is_some_and(|tasks| tasks.reap(self.attempt));
        self.run_timers(has_processes);
        if self.ended.is_none() && !has_processes && (self.tasks.is_some() || self.verdict.is_some()) {
            self.conclude();
        }

        let (room, is_over) = (self.room(), self.ended.is_some());
        let copy = |output| self.attached.show(output);
        let mut messages = self.tasks.as_mut().map(|tasks| tasks.transfer(room, is_over, copy)).unwrap_or_default();
        if !self.has_finished && self.tasks.as_ref().is_none_or(Tasks::is_drained) {
            messages.extend(self.ended.clone().map(|outcome| from_step::Message::Finished(outcome.into())));
            self.has_finished = is_over;
        }
        if self.give_up_at.is_none() {
            return is_over;
        }
        for message in messages {
            self.exchange.push(&FromStep { message: Some(message) });
        }
        if let Some(tunnel) = &mut self.tunnel {
            from_fn(|| self.exchange.next_packet()).for_each(|packet| tunnel.send(&packet));
        }
        self.has_finished && self.exchange.backlog() == 0
    }

    /// How much more output may be taken. Once `srun` is gone, all of it is taken and dropped.
    fn room(&self) -> usize {
        MAX_BACKLOG_BYTES.saturating_sub(self.give_up_at.map_or(0, |_| self.exchange.backlog()))
    }

    fn interests(&self) -> Vec<PollFd<'_>> {
        let wires =
            self.tunnel.iter().chain([&self.supervisor]).filter_map(Wire::interest).chain(self.attached.interests());
        wires.chain(self.tasks.iter().flat_map(|tasks| tasks.interests(self.room() > 0))).collect()
    }

    fn next_due(&self) -> Instant {
        let ahead = [self.terminate_at, self.kill_at].into_iter().flatten().filter(|at| *at > Instant::now());
        ahead.fold(self.next_tick, Instant::min)
    }

    fn read_supervisor(&mut self) {
        self.supervisor.exchange();
        while let Some(ToShepherd { message }) = self.supervisor.receive() {
            match message {
                Some(to_shepherd::Message::Signal(number)) => self.tasks.iter().for_each(|tasks| tasks.signal(number)),
                Some(to_shepherd::Message::Stop(why)) => {
                    self.patience = STOPPED_PATIENCE;
                    self.give_up_at = self.give_up_at.map(|at| at.min(Instant::now() + STOPPED_PATIENCE));
                    self.stop(Outcome::because(JobState::Cancelled, why), Duration::ZERO);
                }
                Some(to_shepherd::Message::MemoryKill(words)) => _ = self.memory_kill.get_or_insert(words),
                None => {}
            }
        }
        if self.supervisor.is_closed() {
            self.lose_srun();
            self.kill_at = Some(Instant::now());
        }
    }

    fn read_srun(&mut self) {
        let Some(tunnel) = &mut self.tunnel else {
            if self.give_up_at.is_some_and(|at| at <= Instant::now()) {
                self.lose_srun();
            }
            return;
        };
        tunnel.exchange();
        let packets: Vec<Packet> = from_fn(|| tunnel.receive()).collect();
        self.give_up_at = self.give_up_at.map(|_| Instant::now() + self.patience);
        self.tunnel.take_if(|tunnel| tunnel.is_closed());
        for packet in packets {
            if let Some(ToStep { message: Some(message) }) = self.exchange.receive(&packet) {
                self.obey(message);
            }
            if packet.gone {
                self.lose_srun();
            }
        }
    }

    fn obey(&mut self, message: to_step::Message) {
        match (message, &mut self.tasks) {
            (to_step::Message::Launch(launch), None) if self.verdict.is_none() => {
                if let Err(error) = self.launch(&launch) {
                    let message = format!("on {}: {error:#}", self.attempt.share.node);
                    self.stop(Outcome { exit_code: 1, ..Outcome::because(JobState::Failed, message) }, Duration::ZERO);
                }
            }
            (to_step::Message::Stop(_), _) => self.stop(Outcome::new(JobState::Cancelled), STOP_DELAY),
            (to_step::Message::Signal(number), Some(tasks)) => tasks.signal(number),
            (to_step::Message::Input(piece), Some(tasks)) => {
                let is_within_window = tasks.streams.inputs.push(piece);
                if !is_within_window {
                    self.lose_srun();
                }
            }
            (to_step::Message::Resize(size), Some(tasks)) => tasks.resize(size),
            (to_step::Message::Release(pairs), Some(tasks)) => tasks.release(pairs),
            (to_step::Message::Parcel(parcel), Some(tasks)) => tasks.deliver(&parcel),
            _ => {}
        }
    }

    fn launch(&mut self, launch: &StepLaunch) -> Result<()> {
        let circumstances: Launch = read(launch.launch.clone().unwrap_or_default())?;
        let wishes = [&self.attempt.job().spec.launch.limits[..], &circumstances.limits].concat();
        let limits = limits::resolve(&wishes)?;
        limits::allow_many_files()?;
        let own = &self.step.shares[self.node_number];
        let widened = launch.world.as_ref().map(|world| world::widened(self.step, own, world)).transpose()?;
        let plan = Plan {
            attempt: self.attempt,
            step: widened.as_ref().unwrap_or(self.step),
            node_number: launch.world.as_ref().map_or(self.node_number, |world| world.own as usize),
            launch,
            circumstances,
            limits,
        };
        let started = self.tasks.insert(Tasks::new(&plan)).start(&plan);
        self.tell_of_tasks();
        started
    }

    /// For the supervisor's samples. A supervisor that is behind gets them at a later tick.
    fn tell_of_tasks(&mut self) {
        let tasks = self.tasks.as_ref().map(|tasks| tasks.outline(&self.memory)).unwrap_or_default();
        if tasks != self.told_tasks && self.supervisor.unsent_bytes() == 0 {
            self.told_tasks = tasks.clone();
            let step = StepSample { step: self.step.id.to_string(), tasks, ..StepSample::default() };
            self.supervisor.send(&FromShepherd { message: Some(from_shepherd::Message::Tasks(step.into())) });
        }
    }

    fn lose_srun(&mut self) {
        (self.tunnel, self.give_up_at) = (None, None);
        self.stop(Outcome::because(JobState::Cancelled, "its srun is gone"), STOP_DELAY);
    }

    fn stop(&mut self, verdict: Outcome, after: Duration) {
        if self.verdict.is_none() && self.tasks.as_ref().is_none_or(Tasks::any_is_running) || verdict.exit_code != 0 {
            self.verdict = Some(verdict);
            self.terminate_at = Some(Instant::now() + after);
        }
    }

    /// Each child counts as a task, with all that is below it.
    fn check_memory(&mut self) {
        let tasks: Vec<_> = tree::children(Pid::this()).into_iter().map(|task| tree::subtree(task, &[])).collect();
        for greedy in self.memory.sample(&tasks) {
            process::send_signal(greedy.pid, libc::SIGKILL);
            let limit = self.step.shares[self.node_number].memory;
            self.memory_kill.get_or_insert_with(|| killed_at_limit(limit, &self.attempt.share.node));
        }
    }

    /// The kernel does not say in which step it has killed, so a task must show it.
    fn kernel_kill(&self) -> Option<String> {
        if !self.tasks.as_ref().is_some_and(Tasks::shows_a_kill) {
            return None;
        }
        let (limit, node) = (self.attempt.share.memory, &self.attempt.share.node);
        self.attempt.confinement.kernel_kills().since(self.kernel_kills_before, limit, node)
    }

    fn run_timers(&mut self, has_processes: bool) {
        let now = Instant::now();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            if has_processes {
                self.check_memory();
                self.tell_of_tasks();
            }
        }
        if !has_processes {
            return;
        }
        let Some(tasks) = &self.tasks else { return };
        let is_stopped = self.verdict.is_some();
        let wait = if is_stopped { self.attempt.assignment.kill_wait.duration() } else { LINGER };
        let is_due = self.terminate_at.take_if(|at| *at <= now).is_some() || !tasks.any_is_running();
        if is_due && self.kill_at.is_none() {
            tasks.terminate();
        }
        if is_due {
            self.kill_at = Some(self.kill_at.map_or(now + wait, |at| at.min(now + wait)));
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            tree::signal_descendants(&[], libc::SIGKILL);
        }
    }

    /// The step's resources are free from here on, though its output may still be on its way.
    fn conclude(&mut self) {
        // The supervisor tells of a kill before it kills, but perhaps since it was last heard.
        self.read_supervisor();
        let exit = self.tasks.as_ref().and_then(Tasks::worst_exit).unwrap_or(Outcome::of_exit(0, 0));
        let memory_kill = self.memory_kill.take().or_else(|| self.kernel_kill());
        let outcome = outcome::judge(exit, self.verdict.clone(), memory_kill);
        let usage = Some(self.memory.usage());
        let ended = StepEnded { step: self.step.id, outcome: outcome.clone(), usage };
        self.supervisor.send(&FromShepherd { message: Some(from_shepherd::Message::Ended(ended.into())) });
        self.ended = Some(outcome);
    }
}
