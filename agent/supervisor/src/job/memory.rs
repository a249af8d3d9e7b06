//! Keeps an attempt within its memory. Only the greedy process dies, and the job's outcome tells of it.

use nix::unistd::Pid;
use rota_model::{Bytes, Outcome, Usage};
use rota_system::process::{self, tree};

use super::steps::Steps;
use crate::attempt::Attempt;
use crate::confine::memory::{KernelKills, MemoryWatch, killed_at_limit};

pub struct Memory {
    kernel_kills_before: KernelKills,
    /// The first kill by the supervisor itself, in words.
    own_kill: Option<String>,
    /// Of the script alone, from its first step on.
    script: Option<MemoryWatch>,
}

impl Memory {
    pub fn new(attempt: &Attempt) -> Self {
        Self { kernel_kills_before: attempt.confinement.kernel_kills(), own_kill: None, script: None }
    }

    /// For when the script has a step. All that the job has used before the first was the script's.
    pub fn measure_script_apart(&mut self, attempt: &Attempt) {
        self.script.get_or_insert_with(|| {
            let mut watch = MemoryWatch::continuing_from(attempt.confinement.usage().peak_memory);
            watch.sample(&[tree::descendants(&[])]);
            watch
        });
    }

    pub fn check(&mut self, attempt: &mut Attempt, steps: &mut Steps, guests: &[Pid]) {
        if attempt.confinement.has_cgroup() && self.script.is_none() {
            return;
        }
        let runners = steps.runners();
        let mut parts = vec![tree::descendants(&runners)];
        if let Some(script) = &mut self.script {
            script.sample(&parts);
        }
        if attempt.confinement.has_cgroup() {
            return;
        }
        parts.extend(runners.iter().map(|&runner| tree::subtree(runner, &[]).split_off(1)));
        parts.push(guests.into());
        for greedy in attempt.confinement.sample(&parts) {
            let words = killed_at_limit(attempt.share.memory, &attempt.share.node);
            // Part 0 is the script, and the last is the guests.
            if let Some(&runner) = greedy.task.checked_sub(1).and_then(|step| runners.get(step)) {
                steps.tell_of_memory_kill(runner, &words);
            }
            process::send_signal(greedy.pid, libc::SIGKILL);
            self.own_kill.get_or_insert(words);
        }
    }

    /// Why a process of the job was killed for memory, if one was. `exit` is the script's.
    pub fn kill(&self, attempt: &Attempt, exit: &Outcome) -> Option<String> {
        // Without a cgroup the kernel's count is the node's, so it only explains a script that was killed.
        let is_the_jobs = attempt.confinement.has_cgroup() || exit.shows_a_kill();
        if self.own_kill.is_some() || !is_the_jobs {
            return self.own_kill.clone();
        }
        let (limit, node) = (attempt.share.memory, &attempt.share.node);
        attempt.confinement.kernel_kills().since(self.kernel_kills_before, limit, node)
    }

    /// `None` while the script is all that has run.
    pub fn peak_of_script(&self) -> Option<Bytes> {
        self.script.as_ref().map(MemoryWatch::peak)
    }

    pub fn usage(&self, attempt: &Attempt) -> Usage {
        let peak_task_memory = self.peak_of_script().unwrap_or_default();
        Usage { peak_task_memory, ..attempt.confinement.usage() }
    }
}
