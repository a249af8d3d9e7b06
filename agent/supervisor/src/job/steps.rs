//! The supervisor's side of its job's steps: it starts, instructs and reaps a runner process for each.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use nix::poll::PollFd;
use nix::unistd::Pid;
use rota_model::live::StepSample;
use rota_model::{BitSet, Bytes, JobState, Outcome, Refusal, Share, Step, StepEnded, Uid};
use rota_proto::to_shepherd::Message;
use rota_proto::{FromShepherd, ToShepherd, TunnelRequest, errand, from_shepherd};
use rota_system::process;

use crate::attempt::Attempt;
use crate::step::Attached;
use crate::wire::Wire;
use crate::{spool, step};

#[derive(Default)]
pub struct Steps {
    by_id: BTreeMap<u32, LocalStep>,
    /// Why the job is ending, once it is. No step starts after that.
    stopped: Option<String>,
    /// The first kill for memory in a step that had its full part of the job's, in words.
    pub memory_kill: Option<String>,
}

/// Kept while the step is assigned or its runner lives.
#[derive(Default)]
struct LocalStep {
    runner: Option<(Pid, Wire)>,
    /// As its runner has last told them.
    tasks: StepSample,
    origin: String,
    has_less_memory: bool,
    assigned: bool,
    stopped: bool,
    ended: Option<StepEnded>,
    reported: bool,
}

impl LocalStep {
    fn tell(&mut self, message: Message) {
        if let Some((_, wire)) = &mut self.runner {
            wire.send(&ToShepherd { message: Some(message) });
        }
    }

    fn stop(&mut self, why: &str) {
        if !self.stopped {
            self.stopped = true;
            self.tell(Message::Stop(why.into()));
        }
    }

    fn listen(&mut self) {
        let Some((_, wire)) = &mut self.runner else { return };
        wire.exchange();
        while let Some(FromShepherd { message }) = wire.receive() {
            match message {
                Some(from_shepherd::Message::Ended(told)) => self.ended = self.ended.take().or(told.try_into().ok()),
                Some(from_shepherd::Message::Tasks(told)) => self.tasks = told.try_into().unwrap_or_default(),
                None => {}
            }
        }
    }
}

impl Steps {
    /// Starts the steps that are new in the assignment, and stops those that it has ended.
    pub fn follow(&mut self, attempt: &Attempt) {
        self.by_id.values_mut().for_each(|entry| entry.assigned = false);
        let is_here = |step: &&Step| step.shares.iter().any(|share| share.node == attempt.share.node && !share.ended);
        for step in attempt.job().steps.iter().filter(is_here) {
            let cancelled = (step.state != JobState::Running).then_some("cancelled");
            let stop = self.stopped.as_deref().or(cancelled);
            let entry = self.by_id.entry(step.id).or_insert_with(|| {
                let started = match stop {
                    Some(why) => Err(ended(step.id, JobState::Cancelled, why)),
                    None => start_runner(attempt, step)
                        .map_err(|error| ended(step.id, JobState::Failed, &format!("{error:#}"))),
                };
                let (runner, ended) = match started {
                    Ok(runner) => (Some(runner), None),
                    Err(ended) => (None, Some(ended)),
                };
                let has_less_memory = has_less_memory(step, &attempt.share);
                LocalStep { runner, ended, origin: step.origin.clone(), has_less_memory, ..LocalStep::default() }
            });
            entry.assigned = true;
            if let Some(why) = stop {
                entry.stop(why);
            }
        }
        // An ended step is not assigned, while its runner may still have output to deliver.
        let given_up = self.by_id.values_mut().filter(|entry| !entry.assigned && entry.ended.is_none());
        given_up.for_each(|entry| entry.stop("cancelled"));
        self.by_id.retain(|_, entry| entry.assigned || entry.runner.is_some());
    }

    pub fn stop_all(&mut self, why: &str) {
        self.stopped.get_or_insert_with(|| why.into());
        self.by_id.values_mut().for_each(|entry| entry.stop(why));
    }

    /// To the tasks of `only` that step, or of all.
    pub fn signal(&mut self, only: Option<u32>, number: i32) {
        let chosen = self.by_id.iter_mut().filter(|(id, _)| only.is_none_or(|only| only == **id));
        chosen.for_each(|(_, entry)| entry.tell(Message::Signal(number)));
    }

    pub fn tell_of_memory_kill(&mut self, runner: Pid, words: &str) {
        let own = self.by_id.values_mut().find(|entry| entry.runner.as_ref().is_some_and(|it| it.0 == runner));
        if let Some(entry) = own {
            entry.tell(Message::MemoryKill(words.into()));
        }
    }

    pub fn runners(&self) -> Vec<Pid> {
        self.by_id.values().filter_map(|entry| Some(entry.runner.as_ref()?.0)).collect()
    }

    /// The runner and the tasks of each step that has been launched, and has not ended.
    pub fn running(&self) -> impl Iterator<Item = (Pid, &StepSample)> {
        let launched = self.by_id.values().filter(|entry| entry.ended.is_none() && !entry.tasks.step.is_empty());
        launched.filter_map(|entry| Some((entry.runner.as_ref()?.0, &entry.tasks)))
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.by_id.values().filter_map(|entry| entry.runner.as_ref()?.1.interest())
    }

    /// Notes that `pid` has exited, if it is a runner. `verdict` is why the job is being killed.
    pub fn reaped(&mut self, pid: Pid, attempt: &Attempt, verdict: Option<&Outcome>) {
        let mut entries = self.by_id.iter_mut();
        let Some((&id, entry)) = entries.find(|(_, it)| it.runner.as_ref().is_some_and(|it| it.0 == pid)) else {
            return;
        };
        entry.listen();
        entry.runner = None;
        let state = if entry.stopped { JobState::Cancelled } else { JobState::Failed };
        let killed = verdict.cloned().unwrap_or_else(|| Outcome::because(state, "its shepherd process was killed"));
        let outcome = Outcome { signal: libc::SIGKILL, ..killed };
        let ended = entry.ended.get_or_insert(StepEnded { step: id, outcome, usage: None });
        if ended.outcome.state == JobState::OutOfMemory && !entry.has_less_memory {
            self.memory_kill.get_or_insert_with(|| ended.outcome.message());
        }
        let _ = fs::remove_file(attempt.folder.step_socket(id));
        let _ = fs::remove_file(attempt.folder.attach_socket(id));
    }

    /// The ends that the agent has not been told, or with `again` all that the leader has not.
    pub fn take_ends(&mut self, again: bool) -> Vec<StepEnded> {
        let unreported = self.by_id.values_mut().filter_map(|entry| {
            entry.listen();
            if !entry.assigned || (entry.reported && !again) {
                return None;
            }
            let ended = entry.ended.clone()?;
            entry.reported = true;
            Some(ended)
        });
        unreported.collect()
    }

    /// Whether the tunnel may go through. `None` if the step has not been assigned here, so far.
    pub fn admit(&self, attempt: &Attempt, request: &TunnelRequest) -> Option<Result<(), Refusal>> {
        let (job, errand) = (attempt.job(), request.errand.and_then(|errand| errand.kind));
        if Uid(request.uid) != job.user.uid {
            let deed = if errand.is_some() { "reaches into" } else { "runs steps in" };
            return Some(Err(Refusal::forbidden(format!("only its owner {deed} job {}", job.id))));
        }
        let entry = match errand {
            None => Some(self.by_id.get(&request.step)?),
            Some(errand::Kind::Attach(step)) => Some(self.by_id.get(&step)?),
            Some(errand::Kind::WriteFile(_)) => None,
        };
        let has_part = entry.is_some_and(|it| it.origin == request.host) || job.nodes().any(|it| *it == request.host);
        if !(has_part || errand.is_some() && request.is_from_login_host) {
            return Some(Err(Refusal::forbidden(format!("{} has no part in this step", request.host))));
        }
        Some(match entry.map(|entry| (&entry.runner, &entry.ended)) {
            Some((None, Some(ended))) => Err(Refusal::already_ended(ended.outcome.message())),
            None if self.stopped.is_some() => Err(Refusal::already_ended(format!("job {} is ending", job.id))),
            _ => Ok(()),
        })
    }
}

/// Whether the step asked for less memory for each CPU than its job has. If that is too little, it fails alone.
fn has_less_memory(step: &Step, job: &Share) -> bool {
    let Some(own) = step.shares.iter().find(|share| share.node == job.node) else { return false };
    let times = |memory: Bytes, cpus: &BitSet| u128::from(memory.0) * cpus.len() as u128;
    let is_less = times(own.memory, &job.cpus) < times(job.memory, &own.cpus);
    own.memory > Bytes(0) && (is_less || job.memory == Bytes(0))
}

fn ended(step: u32, state: JobState, message: &str) -> StepEnded {
    StepEnded { step, outcome: Outcome::because(state, message), usage: None }
}

fn start_runner(attempt: &Attempt, step: &Step) -> Result<(Pid, Wire)> {
    let listener = spool::listen(&attempt.folder.step_socket(step.id))?;
    let attached = Attached::new(spool::listen(&attempt.folder.attach_socket(step.id))?)?;
    let (ours, theirs) = UnixStream::pair()?;
    let wire = Wire::new(ours)?;
    let keep = [listener.as_raw_fd(), attached.listener.as_raw_fd(), theirs.as_raw_fd()];
    Ok((process::fork(&keep, || step::run(attempt, step, listener, attached, theirs).map(|()| 0))?, wire))
}
