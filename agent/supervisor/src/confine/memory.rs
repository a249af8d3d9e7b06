//! Measures the memory of a job's processes, and tells why one of them was killed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::time::Instant;

use nix::unistd::Pid;
use rota_model::{Bytes, Usage};
use rota_system::process::{self, tree};

/// Finding shared pages walks every page table. Below the limit, that gets only this part of the time.
const CLOSE_LOOK_ONE_IN: u32 = 20;

/// Samples the resident memory of some tasks. A page that several processes share counts once.
pub struct MemoryWatch {
    /// 0 is none.
    limit: u64,
    peak: u64,
    task_peak: u64,
    /// By the first process of each task that is still there.
    peaks: BTreeMap<Pid, u64>,
    next_close_look: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured {
    /// A position among the tasks of the sample.
    pub task: usize,
    pub pid: Pid,
    bytes: u64,
}

impl MemoryWatch {
    pub fn new(Bytes(limit): Bytes) -> Self {
        Self { limit, peak: 0, task_peak: 0, peaks: BTreeMap::new(), next_close_look: Instant::now() }
    }

    /// For processes that were measured in another way so far.
    pub fn continuing_from(Bytes(peak): Bytes) -> Self {
        Self { peak, task_peak: peak, ..Self::new(Bytes(0)) }
    }

    pub fn peak(&self) -> Bytes {
        Bytes(self.peak)
    }

    pub fn peak_of(&self, task: Pid) -> Bytes {
        Bytes(self.peaks.get(&task).copied().unwrap_or(0))
    }

    /// Takes the processes of each task. Gives those that must die for the rest to fit the limit.
    pub fn sample(&mut self, tasks: &[Vec<Pid>]) -> Vec<Measured> {
        let limit = if self.limit == 0 { u64::MAX } else { self.limit };
        let mut processes = Vec::new();
        for (task, pids) in tasks.iter().enumerate() {
            processes.extend(pids.iter().map(|&pid| Measured { task, pid, bytes: tree::resident_bytes(pid) }));
        }
        let mut doubt = 0;
        if processes.len() > 1 {
            let began = Instant::now();
            let may_be_peak = total(&processes) > self.peak
                || each_task(&processes).any(|(task, bytes)| bytes > self.peak_of(task).0);
            let is_due = may_be_peak && began >= self.next_close_look;
            if total(&processes) <= limit && !is_due {
                return Vec::new();
            }
            doubt = divide_shared_pages(&mut processes);
            self.next_close_look = began + began.elapsed() * CLOSE_LOOK_ONE_IN;
        }
        let resident = total(&processes).saturating_sub(doubt);
        self.peak = self.peak.max(resident);
        let peak = |(task, bytes): (Pid, u64)| (task, self.peak_of(task).0.max(bytes.saturating_sub(doubt)));
        self.peaks = each_task(&processes).map(peak).collect();
        self.task_peak = self.peaks.values().copied().fold(self.task_peak, u64::max);
        largest_first(processes, resident.saturating_sub(limit))
    }

    /// Whole once every descendant has been reaped. The kernel's figure for the largest process catches short peaks.
    pub fn usage(&self) -> Usage {
        let reaped = process::reaped_usage();
        Usage {
            peak_memory: reaped.peak_memory.max(Bytes(self.peak)),
            peak_task_memory: reaped.peak_memory.max(Bytes(self.task_peak)),
            ..reaped
        }
    }
}

fn total(processes: &[Measured]) -> u64 {
    processes.iter().map(|process| process.bytes).sum()
}

/// Its first process, and the sum of all.
fn each_task(processes: &[Measured]) -> impl Iterator<Item = (Pid, u64)> {
    processes.chunk_by(|a, b| a.task == b.task).map(|task| (task[0].pid, total(task)))
}

/// Leaves each process its part of the pages that it shares.
///
/// A page that is mapped or unmapped meanwhile may count more than once. The result is how much has changed so.
fn divide_shared_pages(processes: &mut [Measured]) -> u64 {
    let parts: Vec<_> = processes.iter().map(|process| tree::proportional_bytes(process.pid)).collect();
    let mut changed = 0;
    for (process, part) in processes.iter_mut().zip(parts) {
        let resident = tree::resident_bytes(process.pid);
        changed += resident.abs_diff(process.bytes);
        process.bytes = part.unwrap_or(resident);
    }
    changed
}

/// As few as free `excess` bytes. The kernel chooses in the same way.
fn largest_first(mut processes: Vec<Measured>, mut excess: u64) -> Vec<Measured> {
    processes.sort_by_key(|process| Reverse(process.bytes));
    let mut chosen = Vec::new();
    for process in processes {
        if excess == 0 {
            break;
        }
        excess = excess.saturating_sub(process.bytes);
        chosen.push(process);
    }
    chosen
}

/// The kernel's counts, for a job's cgroup or else for the whole node.
#[derive(Clone, Copy, Default)]
pub struct KernelKills {
    pub killed: u64,
    /// How often the job's own limit was the cause.
    pub at_limit: u64,
}

impl KernelKills {
    pub fn of_the_node() -> Self {
        // With room for all of it, since the file tells no size and would be read in ten small parts.
        let mut counts = String::with_capacity(16 << 10);
        let _ = File::open("/proc/vmstat").and_then(|mut file| file.read_to_string(&mut counts));
        let killed = counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
        Self { killed: killed.unwrap_or(0), at_limit: 0 }
    }

    /// What has happened since `before`, in words, to a job with this `limit`.
    pub fn since(self, before: Self, limit: Bytes, node: &str) -> Option<String> {
        if self.killed <= before.killed {
            return None;
        }
        if self.at_limit > before.at_limit {
            return Some(killed_at_limit(limit, node));
        }
        let within = if limit == Bytes(0) { String::new() } else { format!(", with the job within its {limit}") };
        Some(format!("node {node} ran out of memory and killed a process{within}"))
    }
}

pub fn killed_at_limit(limit: Bytes, node: &str) -> String {
    format!("a process was stopped at its memory limit of {limit} on {node}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_processes_die_than_must() {
        let processes = [5, 300, 80].map(|bytes| Measured { task: 0, pid: Pid::this(), bytes });
        let killed = |excess| largest_first(processes.into(), excess).iter().map(|it| it.bytes).collect::<Vec<_>>();
        assert_eq!([killed(0), killed(300), killed(301)], [vec![], vec![300], vec![300, 80]]);
    }

    #[test]
    fn a_kill_within_the_limit_is_the_nodes() {
        let told =
            |killed, at_limit| KernelKills { killed, at_limit }.since(KernelKills::default(), Bytes(1 << 30), "n1");
        assert_eq!(told(0, 3), None);
        assert_eq!(told(1, 1).unwrap(), "a process was stopped at its memory limit of 1G on n1");
        assert_eq!(told(1, 0).unwrap(), "node n1 ran out of memory and killed a process, with the job within its 1G");
    }
}
