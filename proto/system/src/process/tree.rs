//! Finds and measures processes through `/proc`. One that has just ended is simply left out.

use std::collections::BTreeSet;
use std::fs;

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use rota_model::units::KIB;

/// Bounds the search for a job's processes while some of them keep forking.
const MAX_LISTINGS: usize = 16;

pub fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    threads.flat_map(|thread| pids(&fs::read_to_string(thread.path().join("children")).unwrap_or_default())).collect()
}

/// `root` and everything below it, parents first, without `skipped` and what is below those.
pub fn subtree(root: Pid, skipped: &[Pid]) -> Vec<Pid> {
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent).into_iter().filter(|child| !skipped.contains(child)));
        next += 1;
    }
    found
}

/// The same for this process, without itself.
pub fn descendants(skipped: &[Pid]) -> Vec<Pid> {
    subtree(Pid::this(), skipped).split_off(1)
}

pub fn signal_descendants(skipped: &[Pid], number: i32) {
    for pid in descendants(skipped) {
        super::send_signal(pid, number);
    }
}

/// Gives those that it has stopped, parents first.
pub fn stop_descendants(skipped: &[Pid]) -> Vec<Pid> {
    let (mut seen, mut stopped) = (BTreeSet::new(), Vec::new());
    for _ in 0..MAX_LISTINGS {
        let new: Vec<_> = descendants(skipped).into_iter().filter(|&pid| seen.insert(pid)).collect();
        if new.is_empty() {
            break;
        }
        for &pid in new.iter() {
            super::send_signal(pid, libc::SIGSTOP);
        }
        stopped.extend(new);
    }
    stopped
}

/// Takes parents first, and begins with the children, so that no parent finds its child stopped.
pub fn continue_all(stopped: &[Pid]) {
    stopped.iter().rev().for_each(|&pid| super::send_signal(pid, libc::SIGCONT));
}

/// Sends the signal that announces their end. They are stopped first, so that none forks a child which misses it.
pub fn terminate_descendants(skipped: &[Pid], number: i32) {
    let stopped = stop_descendants(skipped);
    for &pid in stopped.iter() {
        super::send_signal(pid, number);
    }
    continue_all(&stopped);
}

pub fn pids(list: &str) -> Vec<Pid> {
    list.split_whitespace().filter_map(|word| word.parse().ok()).map(Pid::from_raw).collect()
}

/// When a running process began, in ticks since boot. With its id, that names it for good.
pub fn start_time(pid: Pid) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The fields from the third on. The second is a name, and may hold anything.
    let fields: Vec<_> = stat.rsplit_once_str(")")?.1.to_str().ok()?.split_whitespace().collect();
    let is_gone = matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1";
    if is_gone { None } else { fields.get(19)?.parse().ok() }
}

pub fn resident_bytes(pid: Pid) -> u64 {
    kibibytes(&fs::read(format!("/proc/{pid}/status")).unwrap_or_default(), "VmRSS:").unwrap_or(0)
}

/// The same, with each shared page divided among the processes that have it. This is slow.
pub fn proportional_bytes(pid: Pid) -> Option<u64> {
    kibibytes(&fs::read(format!("/proc/{pid}/smaps_rollup")).ok()?, "Pss:")
}

/// The bytes that a line such as `MemTotal:  16 kB` gives.
pub fn kibibytes(text: &[u8], name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name.as_bytes()))?;
    Some(value.to_str().ok()?.split_whitespace().next()?.parse::<u64>().ok()? * KIB)
}

/// A number by which to find a job's processes once their supervisor is gone.
///
/// It is carried as the soft limit on file locks. Linux ignores that limit, yet hands it down
/// through `fork`, `exec` and `setsid`, whatever becomes of the environment.
pub fn new_mark() -> u64 {
    rand::random_range(1 << 62..1 << 63)
}

/// Marks this process and its future descendants.
pub fn carry_mark(mark: u64) -> nix::Result<()> {
    setrlimit(Resource::RLIMIT_LOCKS, mark, getrlimit(Resource::RLIMIT_LOCKS)?.1)
}

/// Gives another process, and its future descendants, the mark of this one.
pub fn pass_mark_to(pid: Pid) -> nix::Result<()> {
    let (rlim_cur, rlim_max) = getrlimit(Resource::RLIMIT_LOCKS)?;
    let limit = libc::rlimit { rlim_cur, rlim_max };
    // SAFETY: the kernel only reads `limit`, which outlives the call.
    Errno::result(unsafe { libc::prlimit(pid.as_raw(), libc::RLIMIT_LOCKS, &limit, std::ptr::null_mut()) }).map(drop)
}

pub fn mark_of(pid: Pid) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?.split_whitespace().next()?.parse().ok()
}

/// The running processes that carry one of `marks`.
pub fn marked(marks: &[u64]) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    all.filter(|&pid| mark_of(pid).is_some_and(|mark| marks.contains(&mark)) && start_time(pid).is_some()).collect()
}
