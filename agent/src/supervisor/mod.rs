//! The process that runs one attempt of a job on one node, and needs no agent or controller to do so.
//!
//! It is the subreaper of all that the job starts, so it has children for as long as any of that lives.

mod attempt;
mod door;
pub mod remains;
mod script;
mod steps;

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags};
use nix::sys::prctl;
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use rota_proto::report::Event;
use rota_proto::units::{Bytes, Seconds};
use rota_proto::{AppliedLimit, AttemptId, Ended, Instruction, JobKind, JobState, Outcome, SignalTarget, Started};

pub use self::attempt::{Attempt, Site};
use self::door::Door;
use self::script::Script;
use self::steps::Steps;
use crate::process::{self, Reaped, limits, tree, user};
use crate::spool::RecordFile;

/// How often memory is sampled: often at first, so that short jobs are measured too.
const EARLY_TICK: Duration = Duration::from_millis(100);
const EARLY: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);
/// Lets what the script left behind, such as a `tee`, finish by itself.
const LINGER: Duration = Duration::from_millis(200);
/// The longest that a stop waits for the job's own command that asked for it.
const SPARE_AT_MOST: Duration = Duration::from_secs(3);
/// The nodes without the script reach the time limit this much later, so that it is told first.
const SCRIPT_LEAD: Duration = Duration::from_secs(1);

pub fn run(site: &Site, id: AttemptId, listener: UnixListener) -> Result<()> {
    nix::unistd::setsid()?;
    prctl::set_name(c"rota-supervisor")?;
    prctl::set_child_subreaper(true)?;
    let signals = process::signals_as_events()?;
    let Some((mut door, first)) = Door::open(id, listener)? else { return Ok(()) };
    let record = site.plan(id, first.assignment.as_ref().context("the first instruction has no job")?.job());
    let record_file = site.spool.attempt(id).create_record(&record).context("cannot record the attempt")?;

    let node = first.node.clone();
    let ended = match user::check_servable(record.uid).map(|()| Attempt::prepare(site, first, &record)) {
        Ok(Ok(attempt)) => between_hooks(attempt, &mut door, &signals, &record_file)?,
        Ok(Err(error)) => node_fault(&node, format!("{error:#}")),
        Err(error) => failure(&node, &error),
    };
    remains::remove_files(&record);
    let recorded = record_file.finish(&ended);
    door.report(Event::Ended(ended));
    recorded.context("cannot record the attempt's end")
}

fn failure(node: &str, error: &anyhow::Error) -> Ended {
    let outcome = Outcome { exit_code: 1, ..Outcome::new(JobState::Failed, format!("on {node}: {error:#}")) };
    Ended { outcome: Some(outcome), ..Ended::default() }
}

/// For what would befall any job here. Unless it is drained, such a node fails the whole queue in turn.
fn node_fault(node: &str, fault: String) -> Ended {
    let outcome = Some(Outcome::new(JobState::NodeFail, format!("on {node}: {fault}")));
    Ended { outcome, fault, unstarted: true, ..Ended::default() }
}

fn between_hooks(attempt: Attempt, door: &mut Door, signals: &SignalFd, record: &RecordFile) -> Result<Ended> {
    if let Err(fault) = attempt.run_hook("prolog") {
        return Ok(node_fault(&attempt.share.node, fault));
    }
    let mut supervisor = Supervisor::new(attempt);
    let ended = match supervisor.start(door) {
        Ok(()) => {
            let launched_ms = rota_proto::units::now_ms();
            Ended { launched_ms, ..supervisor.see_through(door, signals, record)? }
        }
        Err(error) => failure(&supervisor.attempt.share.node, &error),
    };
    Ok(Ended { fault: supervisor.attempt.run_hook("epilog").err().unwrap_or_default(), ..ended })
}

enum Phase {
    Running,
    /// A stop has come, and waits for these processes of the job, which asked for it.
    Sparing {
        changers: Vec<Pid>,
        until: Instant,
    },
    Terminating {
        kill_at: Instant,
    },
    Killing,
}

struct Supervisor<'a> {
    attempt: Attempt<'a>,
    began: Instant,
    next_tick: Instant,
    phase: Phase,
    limits: Vec<AppliedLimit>,
    runs_script: bool,
    script: Option<Script>,
    exit: Option<Outcome>,
    steps: Steps,
    /// Why the job was ended, unless it ended by itself. The first cause stands.
    verdict: Option<Outcome>,
    signals_delivered: u64,
    /// The time limit of which the job has been warned.
    warned_of: Option<Duration>,
}

impl<'a> Supervisor<'a> {
    fn new(attempt: Attempt<'a>) -> Self {
        let began = Instant::now();
        Self {
            runs_script: attempt.is_first() && attempt.job().spec().kind() == JobKind::Batch,
            attempt,
            began,
            next_tick: began + EARLY_TICK,
            phase: Phase::Running,
            limits: Vec::new(),
            script: None,
            exit: None,
            steps: Steps::default(),
            verdict: None,
            signals_delivered: 0,
            warned_of: None,
        }
    }

    fn start(&mut self, door: &mut Door) -> Result<()> {
        let files = self.attempt.assignment.files.take().context("its script did not arrive");
        let instructions = door.listen().0;
        // The job may have been stopped while the prolog ran.
        let is_stopped = instructions.iter().any(|it| it.kill || it.assignment.iter().any(|it| it.stop.is_some()));
        if self.attempt.is_first() {
            self.limits = limits::resolve(&self.attempt.job().spec().launch().limits)?;
        }
        if self.runs_script && !is_stopped {
            self.script = Some(Script::start(&self.attempt, &files?, &self.limits)?);
        }
        self.follow_assignment();
        instructions.into_iter().for_each(|instruction| self.obey(instruction));
        Ok(())
    }

    /// Returns once the attempt's last process is gone.
    fn see_through(&mut self, door: &mut Door, signals: &SignalFd, record: &RecordFile) -> Result<Ended> {
        let mut owes_start = !self.limits.is_empty();
        loop {
            let (instructions, is_new_agent) = door.listen();
            instructions.into_iter().for_each(|instruction| self.obey(instruction));
            while let Some(signal) = signals.read_signal()? {
                if signal.ssi_signo as i32 == libc::SIGTERM {
                    self.kill(JobState::NodeFail, format!("{} was shut down", self.attempt.share.node));
                }
            }
            let has_children = self.reap();
            self.tick(record);
            let wake_at = self.advance();
            if !has_children && matches!(self.phase, Phase::Terminating { .. } | Phase::Killing) {
                return Ok(self.conclude());
            }

            owes_start |= is_new_agent && !self.limits.is_empty();
            // The end tells the same, so a job that is over within a tick costs the log one report.
            if owes_start && self.began.elapsed() >= EARLY_TICK {
                owes_start = false;
                door.report(Event::Started(Started { limits: self.limits.clone() }));
            }
            self.steps.take_ends(is_new_agent).into_iter().for_each(|ended| door.report(Event::StepEnded(ended)));
            door.answer_tunnels(|request| self.steps.admit(&self.attempt, request));

            let mut interests: Vec<_> = door.interests().chain(self.steps.interests()).collect();
            interests.push(PollFd::new(signals.as_fd(), PollFlags::POLLIN));
            process::wait_for(&mut interests, wake_at.min(self.next_tick))?;
        }
    }

    fn obey(&mut self, instruction: Instruction) {
        if instruction.kill {
            self.kill(JobState::NodeFail, "the cluster had given up this run of the job".into());
        }
        let Some(assignment) = instruction.assignment else { return };
        if let (Some(stop), Phase::Running) = (&assignment.stop, &self.phase) {
            self.verdict = Some(Outcome::new(JobState::Cancelled, &stop.why));
            let mut changers = if instruction.changers.is_empty() { Vec::new() } else { tree::descendants(&[]) };
            changers.retain(|pid| instruction.changers.contains(&pid.as_raw()));
            let wait = if changers.is_empty() { Duration::ZERO } else { SPARE_AT_MOST };
            self.phase = Phase::Sparing { changers, until: Instant::now() + wait };
        }
        if assignment.job.is_some() {
            self.attempt.assignment = assignment;
            self.follow_assignment();
        }
    }

    fn follow_assignment(&mut self) {
        // While the job is stopping, its steps are told together with the rest of it.
        if !matches!(self.phase, Phase::Sparing { .. }) {
            self.steps.follow(&self.attempt);
        }
        for numbered in std::mem::take(&mut self.attempt.assignment.signals) {
            if let Some(signal) = numbered.signal.filter(|_| numbered.number > self.signals_delivered) {
                self.signals_delivered = numbered.number;
                self.signal(signal.number, signal.target(), signal.step);
            }
        }
    }

    fn signal(&mut self, number: i32, target: SignalTarget, step: Option<u32>) {
        match (target, step, &self.script) {
            (SignalTarget::Steps, ..) | (_, Some(_), _) => self.steps.signal(step, number),
            (SignalTarget::Script, _, Some(script)) => process::send_signal(script.pid, number),
            (SignalTarget::Script, _, None) => {}
            (SignalTarget::All, ..) => {
                self.steps.signal(None, number);
                tree::signal_descendants(&self.steps.shepherds(), number);
            }
        }
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::reap() {
                Reaped::Child(pid, status) => match self.script.take_if(|script| script.pid == pid) {
                    Some(script) => self.exit = Some(script.outcome(status)),
                    None => self.steps.reaped(pid, &self.attempt, self.verdict.as_ref()),
                },
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    fn tick(&mut self, record: &RecordFile) {
        if Instant::now() < self.next_tick {
            return;
        }
        self.check_memory();
        if record.was_removed() {
            // The agent will call this a reboot, so it had better be like one.
            self.kill(JobState::NodeFail, "the node has lost its record of the job".into());
        }
        self.next_tick = Instant::now() + if self.began.elapsed() < EARLY { EARLY_TICK } else { TICK };
    }

    fn check_memory(&mut self) {
        if self.attempt.confinement.is_out_of_memory() {
            let (limit, node) = (Bytes(self.attempt.share.memory_bytes), &self.attempt.share.node);
            self.kill(JobState::OutOfMemory, format!("stopped at its memory limit of {limit} on {node}"));
        }
    }

    /// Does what is due, and returns when more will be.
    fn advance(&mut self) -> Instant {
        let now = Instant::now();
        match &mut self.phase {
            Phase::Running if self.exit.is_some() => self.stop_steps("its job's script has ended"),
            Phase::Running => return self.watch_time_limit(now),
            Phase::Sparing { until, .. } if now >= *until => self.terminate(),
            Phase::Sparing { changers, until } => {
                changers.retain(|&pid| tree::start_time(pid).is_some());
                if changers.is_empty() {
                    *until = (*until).min(now + LINGER);
                }
                return (*until).min(now + EARLY_TICK);
            }
            Phase::Terminating { kill_at } if now >= *kill_at => self.phase = Phase::Killing,
            Phase::Terminating { kill_at } => {
                if self.script.is_none() && self.steps.shepherds().is_empty() {
                    *kill_at = (*kill_at).min(now + LINGER);
                }
                return *kill_at;
            }
            Phase::Killing => {
                self.attempt.confinement.kill_all();
                return now + EARLY_TICK;
            }
        }
        now
    }

    fn watch_time_limit(&mut self, now: Instant) -> Instant {
        let spec = self.attempt.job().spec();
        let Some(limit) = spec.request().time_limit().map(Duration::from_secs) else { return now + TICK };
        let elapsed = now - self.began;
        let lag = if self.runs_script || spec.kind() != JobKind::Batch { Duration::ZERO } else { SCRIPT_LEAD };
        let left = limit.saturating_add(lag).saturating_sub(elapsed);
        if left.is_zero() {
            let message = format!("stopped at its time limit of {}", Seconds(limit.as_secs()));
            self.verdict = Some(Outcome::new(JobState::Timeout, message));
            self.terminate();
        } else if let Some(warning) = spec.warning.filter(|_| self.warned_of != Some(limit)) {
            // At the very start, the script would have no handler yet.
            let due = limit.checked_sub(Duration::from_secs(warning.seconds_before)).filter(|due| !due.is_zero());
            if elapsed >= due.unwrap_or(limit / 2) {
                self.warned_of = Some(limit);
                self.signal(warning.signal, warning.target(), None);
            }
        }
        now + left.min(TICK)
    }

    fn terminate(&mut self) {
        let why = self.verdict.as_ref().map(|verdict| verdict.message.clone()).unwrap_or_default();
        self.stop_steps(&why);
        tree::terminate_descendants(&self.steps.shepherds());
    }

    fn stop_steps(&mut self, why: &str) {
        self.steps.stop_all(why);
        self.steps.follow(&self.attempt);
        // Shepherds kill their own tasks after the same wait, and then need a moment to say so.
        let slack = if self.steps.shepherds().is_empty() { Duration::ZERO } else { SCRIPT_LEAD };
        let wait = Duration::from_secs(self.attempt.assignment.kill_wait_seconds) + slack;
        self.phase = Phase::Terminating { kill_at: Instant::now() + wait };
    }

    fn kill(&mut self, state: JobState, message: String) {
        let succeeded = self.exit.as_ref().is_some_and(|exit| exit.state() == JobState::Completed);
        let has_ended_by_itself = self.exit.is_some() && (succeeded || state != JobState::OutOfMemory);
        if !has_ended_by_itself || matches!(self.phase, Phase::Running) {
            self.verdict.get_or_insert(Outcome::new(state, message));
        }
        self.steps.stop_all("");
        self.phase = Phase::Killing;
    }

    fn conclude(&mut self) -> Ended {
        // The kernel may have killed for memory since the last tick.
        self.check_memory();
        let usage = self.attempt.confinement.usage();
        let exit = self.exit.take().unwrap_or_default();
        let mut outcome = match self.verdict.take() {
            Some(verdict) => Outcome { exit_code: exit.exit_code, signal: exit.signal, ..verdict },
            None => exit,
        };
        if matches!(outcome.state(), JobState::Timeout | JobState::OutOfMemory) {
            outcome.message += &format!("; its memory peaked at {}", Bytes(usage.peak_memory_bytes));
        }
        if self.runs_script && !outcome.message.is_empty() {
            script::write_last_line(self.attempt.job(), &outcome.message);
        }
        let (limits, steps) = (std::mem::take(&mut self.limits), self.steps.take_ends(true));
        Ended { outcome: Some(outcome), usage: Some(usage), limits, steps, ..Ended::default() }
    }
}
