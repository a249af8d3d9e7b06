//! The processes that were put into the job from outside, as those of an `ssh` session are.
//!
//! They are not below the supervisor, so it finds them by the job's cgroup, or else by its mark.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::unistd::Pid;
use rota_launch::environment::Environment;
use rota_system::process::{self, tree};

use crate::attempt::Attempt;

/// A search by the mark reads of every process on the node.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Guests {
    /// Those that were put in, each with its start time.
    admitted: Vec<(Pid, u64)>,
    known: Vec<Pid>,
    /// `None` until the first has come.
    looked: Option<Instant>,
    are_stopped: bool,
}

impl Guests {
    pub fn admit(&mut self, attempt: &Attempt, pid: Pid) -> Result<()> {
        let started = tree::start_time(pid).context("the process is gone")?;
        attempt.confinement.take_in(pid)?;
        tree::pass_mark_to(pid).context("cannot mark the process")?;
        self.admitted.push((pid, started));
        self.known.push(pid);
        self.looked = Some(Instant::now());
        Ok(())
    }

    /// As of a moment ago.
    pub fn known(&self) -> &[Pid] {
        &self.known
    }

    pub fn tick(&mut self, attempt: &Attempt) {
        if self.looked.is_some_and(|looked| looked.elapsed() >= LOOK_EVERY) {
            self.find(attempt);
        }
    }

    /// As they are now.
    pub fn find(&mut self, attempt: &Attempt) -> &[Pid] {
        if self.looked.is_none() {
            return &[];
        }
        let by_mark = || tree::marked(tree::mark_of(Pid::this()).as_slice());
        let mut all: BTreeSet<_> = attempt.confinement.members().unwrap_or_else(by_mark).into_iter().collect();
        self.admitted.retain(|&(pid, started)| tree::start_time(pid) == Some(started));
        all.extend(self.admitted.iter().flat_map(|&(pid, _)| tree::subtree(pid, &[])));
        // Last, so that a process which the job itself has just started is not taken for one.
        for own in tree::subtree(Pid::this(), &[]) {
            all.remove(&own);
        }
        (self.known, self.looked) = (all.into_iter().collect(), Some(Instant::now()));
        &self.known
    }

    pub fn signal(&mut self, attempt: &Attempt, number: i32) {
        self.find(attempt).iter().for_each(|&pid| process::send_signal(pid, number));
    }

    /// While the job is suspended, each call stops them again.
    pub fn follow_suspension(&mut self, attempt: &Attempt, is_suspended: bool) {
        if std::mem::replace(&mut self.are_stopped, is_suspended) || is_suspended {
            self.signal(attempt, if is_suspended { libc::SIGSTOP } else { libc::SIGCONT });
        }
    }
}

/// Those that describe the job, and not a process of it.
pub fn variables(attempt: &Attempt) -> Environment {
    let mut environment = Environment::default();
    environment.describe(&attempt.context());
    ["PATH", "ENVIRONMENT", "SLURM_TASK_PID"].into_iter().for_each(|name| environment.remove(name));
    environment
}
