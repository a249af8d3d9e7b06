//! The supervisor's loop: it follows instructions, keeps the time limit, and stops the job in phases.

use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use rota_model::{
    AppliedLimit, Dialect, Ended, JobKind, JobState, NumberedSignal, Outcome, Report, Seconds, SignalTarget,
};
use rota_system::process::{self, Reaped, limits, tree};

use super::control_socket::ControlSocket;
use super::guests::Guests;
use super::memory::Memory;
use super::pause::Pause;
use super::script::{self, Script};
use super::steps::Steps;
use crate::Instruction;
use crate::attempt::Attempt;
use crate::outcome::{judge, node_fault, requeue_asked_by};
use crate::spool::RecordFile;

/// How often memory is sampled: often at first, so that short jobs are measured too.
const EARLY_TICK: Duration = Duration::from_millis(100);
const EARLY: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);
/// Lets what the script left behind, such as a `tee`, finish by itself.
const LINGER: Duration = Duration::from_millis(200);
/// The longest that a stop waits for the job's own command that asked for it.
const LONGEST_WAIT_FOR_REQUESTERS: Duration = Duration::from_secs(3);
/// The nodes without the script reach the time limit this much later, so that the script is signalled first.
const SCRIPT_LEAD: Duration = Duration::from_secs(1);
/// Step runners kill their own tasks after the same wait as the job's, and then need this long to say so.
const STEP_RUNNERS_SLACK: Duration = Duration::from_secs(1);

enum AttemptPhase {
    Running,
    /// A stop has come, and waits for these processes of the job, which asked for it.
    AwaitingRequesters {
        requesters: Vec<Pid>,
        until: Instant,
    },
    Terminating {
        kill_at: Instant,
    },
    Killing,
}

pub struct Supervisor<'a> {
    pub attempt: Attempt<'a>,
    began: Instant,
    next_tick: Instant,
    phase: AttemptPhase,
    limits: Vec<AppliedLimit>,
    runs_script: bool,
    pub script: Option<Script>,
    /// The process of the script's task epilog, and the exit that counts once that is over.
    task_epilog: Option<(Pid, Outcome)>,
    exit: Option<Outcome>,
    /// What kept the script from starting, if the node is to blame.
    fault: Option<String>,
    pub steps: Steps,
    pub guests: Guests,
    pub memory: Memory,
    pause: Pause,
    /// Why the job was ended, unless it ended by itself. The first cause stands.
    verdict: Option<Outcome>,
    signals_delivered: u64,
    /// The time limit of which the job has been warned.
    warned_of: Option<Duration>,
}

impl<'a> Supervisor<'a> {
    pub fn new(attempt: Attempt<'a>) -> Self {
        let began = Instant::now();
        Self {
            runs_script: attempt.is_first() && attempt.job().spec.kind == JobKind::Batch,
            memory: Memory::new(&attempt),
            attempt,
            began,
            next_tick: began + EARLY_TICK,
            phase: AttemptPhase::Running,
            limits: Vec::new(),
            script: None,
            task_epilog: None,
            exit: None,
            fault: None,
            steps: Steps::default(),
            guests: Guests::default(),
            pause: Pause::default(),
            verdict: None,
            signals_delivered: 0,
            warned_of: None,
        }
    }

    /// The error is the node's fault.
    pub fn start(&mut self, control: &mut ControlSocket) -> Result<()> {
        let files = self.attempt.assignment.files.take();
        let instructions = control.listen().0;
        // The job may have been stopped while the prolog ran.
        let is_stopped = instructions.iter().any(Instruction::is_stop);
        if self.attempt.is_first() {
            self.limits = limits::resolve(&self.attempt.job().spec.launch.limits)?;
        }
        if self.runs_script && !is_stopped {
            match files {
                Some(files) => self.script = Some(Script::start(&self.attempt, files, &self.limits)?),
                None => {
                    let failure = Outcome::because(JobState::Failed, "its script did not arrive");
                    script::write_last_line(&self.attempt, &failure.message());
                    self.exit = Some(failure);
                }
            }
        }
        self.follow_assignment();
        for instruction in instructions {
            self.obey(instruction);
        }
        Ok(())
    }

    /// Returns once the attempt's last process is gone.
    pub fn run_to_end(
        &mut self,
        control: &mut ControlSocket,
        signals: &SignalFd,
        record: &RecordFile,
    ) -> Result<Ended> {
        let id = self.attempt.assignment.id;
        let mut must_report_start = !self.limits.is_empty();
        loop {
            let (instructions, is_new_agent) = control.listen();
            for instruction in instructions {
                self.obey(instruction);
            }
            while let Some(signal) = signals.read_signal()? {
                if signal.ssi_signo as i32 == libc::SIGTERM && matches!(self.phase, AttemptPhase::Running) {
                    let message = format!("{} was shut down", self.attempt.share.node);
                    self.verdict = Some(Outcome::because(JobState::NodeFail, message));
                    self.terminate(self.stop_signal());
                }
            }
            let has_children = self.reap();
            self.tick(record);
            let wake_at = self.advance();
            let is_ending = matches!(self.phase, AttemptPhase::Terminating { .. } | AttemptPhase::Killing);
            if !has_children && is_ending && self.guests.find(&self.attempt).is_empty() {
                return Ok(self.conclude());
            }

            must_report_start |= is_new_agent && !self.limits.is_empty();
            // The report of the end has the limits too. So a job that ends within a tick sends only that one.
            if must_report_start && self.began.elapsed() >= EARLY_TICK {
                must_report_start = false;
                control.report(Report::Started(id, self.limits.clone()));
            }
            for ended in self.steps.take_ends(is_new_agent) {
                control.report(Report::StepEnded(id, ended));
            }
            if let Some(number) = self.pause.take_news(is_new_agent) {
                control.report(Report::Suspended(id, number));
            }
            self.answer_callers(control);

            let mut interests: Vec<_> = control.interests().chain(self.steps.interests()).collect();
            interests.push(PollFd::new(signals.as_fd(), PollFlags::POLLIN));
            process::wait_for(&mut interests, wake_at.min(self.next_tick))?;
        }
    }

    pub fn goes_on(&self) -> bool {
        matches!(self.phase, AttemptPhase::Running) && !self.pause.is_on()
    }

    fn obey(&mut self, instruction: Instruction) {
        if instruction.kill {
            self.kill("the cluster had given up this run of the job");
        }
        let Some(mut assignment) = instruction.assignment else { return };
        if let (Some(stop), AttemptPhase::Running) = (&assignment.stop, &self.phase) {
            self.verdict = Some(Outcome::because(JobState::Cancelled, stop.why.clone()));
            let mut requesters = if instruction.requesters.is_empty() { Vec::new() } else { tree::descendants(&[]) };
            requesters.retain(|pid| instruction.requesters.contains(&pid.as_raw()));
            let wait =
                if requesters.is_empty() || self.pause.is_on() { Duration::ZERO } else { LONGEST_WAIT_FOR_REQUESTERS };
            self.phase = AttemptPhase::AwaitingRequesters { requesters, until: Instant::now() + wait };
        }
        if let Some(job) = assignment.job.take() {
            self.attempt.assign(assignment, job);
            self.follow_assignment();
        }
    }

    fn follow_assignment(&mut self) {
        if matches!(self.phase, AttemptPhase::Running) {
            self.pause.follow(self.attempt.job().suspension.as_ref().map(|suspension| suspension.number));
            self.guests.follow_suspension(&self.attempt, self.pause.is_on());
        }
        // New steps and signals wait until the job goes on.
        if self.pause.is_on() {
            return;
        }
        if self.runs_script && !self.attempt.job().steps.is_empty() {
            self.script.iter_mut().for_each(Script::settle);
            self.memory.measure_script_apart(&self.attempt);
        }
        // While the job is stopping, its steps are told together with the rest of it.
        if !matches!(self.phase, AttemptPhase::AwaitingRequesters { .. }) {
            self.steps.follow(&self.attempt);
        }
        for NumberedSignal { number, signal } in std::mem::take(&mut self.attempt.assignment.signals) {
            if number > self.signals_delivered {
                self.signals_delivered = number;
                self.signal(signal.number, signal.target, signal.step);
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
                tree::signal_descendants(&self.steps.runners(), number);
            }
        }
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::reap() {
                Reaped::Child(pid, status) => match self.script.take_if(|script| script.pid == pid) {
                    Some(script) => self.script_has_exited(script, status),
                    None => match self.task_epilog.take_if(|(epilog, _)| *epilog == pid) {
                        Some((_, exit)) => self.exit = Some(exit),
                        None => self.steps.reaped(pid, &self.attempt, self.verdict.as_ref()),
                    },
                },
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    fn script_has_exited(&mut self, mut script: Script, status: ExitStatus) {
        self.notice_stop_of_all_jobs();
        let mut outcome = script.outcome(status);
        let has_exited_by_itself = outcome.as_ref().is_ok_and(|it| it.signal == 0 && it.cause.is_none());
        if has_exited_by_itself && matches!(self.phase, AttemptPhase::Running) {
            match script.start_if_skipped(&self.attempt, &self.limits) {
                Some(Ok(started)) => {
                    self.script = Some(started);
                    return;
                }
                Some(Err(error)) => outcome = Err(format!("{error:#}")),
                None => {}
            }
        }
        self.fault = outcome.as_ref().err().cloned();
        let exit = outcome.unwrap_or(Outcome::new(JobState::NodeFail));
        match script.start_epilog(&self.attempt) {
            Some(epilog) => self.task_epilog = Some((epilog, exit)),
            None => self.exit = Some(exit),
        }
    }

    fn tick(&mut self, record: &RecordFile) {
        if Instant::now() < self.next_tick {
            return;
        }
        self.script.iter_mut().for_each(Script::settle);
        self.pause.enforce();
        self.guests.tick(&self.attempt);
        self.guests.follow_suspension(&self.attempt, self.pause.is_on());
        self.memory.check(&mut self.attempt, &mut self.steps, self.guests.known());
        self.notice_stop_of_all_jobs();
        if record.was_removed() {
            // The agent takes a lost record for a reboot, after which nothing of the job may run.
            self.kill("the node has lost its record of the job");
        }
        self.next_tick = Instant::now() + if self.began.elapsed() < EARLY { EARLY_TICK } else { TICK };
    }

    /// systemd sends the signals itself. Without this, the job would seem to have failed, or even succeeded.
    fn notice_stop_of_all_jobs(&mut self) {
        if matches!(self.phase, AttemptPhase::Running) && self.attempt.confinement.is_being_stopped() {
            let message = format!("all jobs on {} were stopped", self.attempt.share.node);
            self.stop_steps(&message);
            self.verdict = Some(Outcome::because(JobState::NodeFail, message));
        }
    }

    /// Does what is due, and returns when more will be.
    fn advance(&mut self) -> Instant {
        let now = Instant::now();
        match &mut self.phase {
            AttemptPhase::Running if self.exit.is_some() => self.stop_steps("its job's script has ended"),
            AttemptPhase::Running if self.pause.is_on() => return now + TICK,
            AttemptPhase::Running => return self.watch_time_limit(now),
            AttemptPhase::AwaitingRequesters { until, .. } if now >= *until => self.terminate(self.stop_signal()),
            AttemptPhase::AwaitingRequesters { requesters, until } => {
                requesters.retain(|&pid| tree::start_time(pid).is_some());
                if requesters.is_empty() {
                    *until = (*until).min(now + LINGER);
                }
                return (*until).min(now + EARLY_TICK);
            }
            AttemptPhase::Terminating { kill_at } if now >= *kill_at => self.phase = AttemptPhase::Killing,
            AttemptPhase::Terminating { kill_at } => {
                // A job that is being stopped has all of its time, since any of its processes may be saving its work.
                if self.verdict.is_none() && self.script.is_none() && self.steps.runners().is_empty() {
                    *kill_at = (*kill_at).min(now + LINGER);
                }
                return *kill_at;
            }
            AttemptPhase::Killing => {
                self.attempt.confinement.kill_all();
                self.guests.signal(&self.attempt, libc::SIGKILL);
                return now + EARLY_TICK;
            }
        }
        now
    }

    fn watch_time_limit(&mut self, now: Instant) -> Instant {
        let spec = &self.attempt.job().spec;
        let Some(limit) = spec.request.time_limit.length().map(Seconds::duration) else { return now + TICK };
        let elapsed = (now - self.began).saturating_sub(self.pause.earlier);
        let lag = if self.runs_script || spec.kind != JobKind::Batch { Duration::ZERO } else { SCRIPT_LEAD };
        let left = limit.saturating_add(lag).saturating_sub(elapsed);
        if left.is_zero() {
            let message = format!("stopped at its time limit of {}", Seconds(limit.as_secs()));
            self.verdict = Some(Outcome::because(JobState::Timeout, message));
            // Grid Engine's soft limit, where it is the only one, is announced by its own signal.
            let is_grid_engine = spec.launch.dialect == Dialect::GridEngine;
            let soft_limit = spec.warning.filter(|warning| is_grid_engine && warning.before == Seconds(0));
            self.terminate(soft_limit.map_or(self.stop_signal(), |warning| warning.signal));
        } else if let Some(warning) = spec.warning
            && self.warned_of != Some(limit)
        {
            // At the very start, the script would have no handler yet.
            let due = limit.checked_sub(warning.before.duration()).filter(|due| !due.is_zero());
            if elapsed >= due.unwrap_or(limit / 2) {
                self.warned_of = Some(limit);
                self.signal(warning.signal, warning.target, None);
            }
        }
        now + left.min(TICK)
    }

    fn stop_signal(&self) -> i32 {
        if self.attempt.job().spec.launch.notifies { libc::SIGUSR2 } else { libc::SIGTERM }
    }

    fn terminate(&mut self, signal: i32) {
        let why = self.verdict.as_ref().map(Outcome::message).unwrap_or_default();
        self.stop_steps(&why);
        if !self.pause.is_on() {
            tree::terminate_descendants(&self.steps.runners(), signal);
            self.guests.signal(&self.attempt, signal);
        }
    }

    fn stop_steps(&mut self, why: &str) {
        self.steps.stop_all(why);
        self.steps.follow(&self.attempt);
        // Another job may have its CPUs, so it gets no time to save its work.
        if self.pause.is_on() {
            self.phase = AttemptPhase::Killing;
            return;
        }
        let slack = if self.steps.runners().is_empty() { Duration::ZERO } else { STEP_RUNNERS_SLACK };
        let wait = self.attempt.assignment.kill_wait.duration() + slack;
        self.phase = AttemptPhase::Terminating { kill_at: Instant::now() + wait };
    }

    fn kill(&mut self, why: &str) {
        if self.exit.is_none() || matches!(self.phase, AttemptPhase::Running) {
            self.verdict.get_or_insert(Outcome::because(JobState::NodeFail, why));
        }
        self.steps.stop_all("");
        self.phase = AttemptPhase::Killing;
    }

    fn conclude(&mut self) -> Ended {
        if let Some(fault) = self.fault.take() {
            return node_fault(&self.attempt.share.node, fault);
        }
        // A node without the script has no exit of its own.
        let (exit, usage) = (self.exit.take().unwrap_or(Outcome::of_exit(0, 0)), self.memory.usage(&self.attempt));
        let requeue = requeue_asked_by(self.attempt.job().spec.launch.dialect, &exit);
        let memory_kill = self.memory.kill(&self.attempt, &exit).or(self.steps.memory_kill.take());
        // Why a script could not start is in its stderr already.
        let written = exit.cause.clone();
        let mut outcome = judge(exit, self.verdict.take(), memory_kill);
        if matches!(outcome.state, JobState::Timeout | JobState::OutOfMemory) {
            outcome.cause = Some(format!("{}; its memory peaked at {}", outcome.message(), usage.peak_memory).into());
        }
        if self.runs_script && outcome.cause.is_some() && outcome.cause != written {
            script::write_last_line(&self.attempt, &outcome.message());
        }
        let (limits, steps) = (std::mem::take(&mut self.limits), self.steps.take_ends(true));
        Ended { usage: Some(usage), limits, steps, requeue, ..Ended::new(outcome) }
    }
}
