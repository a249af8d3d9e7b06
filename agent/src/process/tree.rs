//! Finds and measures processes through `/proc`. One that has just ended is simply left out.

use std::fs;

use bstr::ByteSlice;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use rota_proto::units::KIB;

pub fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    threads.flat_map(|thread| pids(&fs::read_to_string(thread.path().join("children")).unwrap_or_default())).collect()
}

/// Everything below this process, parents first, without `skipped` and what is below those.
pub fn descendants(skipped: &[Pid]) -> Vec<Pid> {
    let mut found = vec![Pid::this()];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent).into_iter().filter(|child| !skipped.contains(child)));
        next += 1;
    }
    found.split_off(1)
}

pub fn signal_descendants(skipped: &[Pid], number: i32) {
    descendants(skipped).into_iter().for_each(|pid| super::send_signal(pid, number));
}

/// SIGTERM, and SIGCONT so that stopped processes get it too.
pub(crate) fn terminate_descendants(skipped: &[Pid]) {
    for pid in descendants(skipped) {
        super::send_signal(pid, libc::SIGTERM);
        super::send_signal(pid, libc::SIGCONT);
    }
}

pub(crate) fn pids(list: &str) -> Vec<Pid> {
    list.split_whitespace().filter_map(|word| word.parse().ok()).map(Pid::from_raw).collect()
}

/// When a running process began, in ticks since boot. With its id, that names it for good.
pub fn start_time(pid: Pid) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The fields from the third on. The second is a name, and may hold anything.
    let fields: Vec<_> = stat.rsplit_once_str(")")?.1.to_str().ok()?.split_whitespace().collect();
    let is_gone = matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1";
    fields.get(19).filter(|_| !is_gone)?.parse().ok()
}

/// The resident memory of `processes`, in bytes.
///
/// Pages that several of them share count once only if the plain sum is above `matters`, since
/// finding those pages walks every page table.
pub(crate) fn resident_bytes(processes: &[Pid], matters: u64) -> u64 {
    let field = |pid, file, name| kibibytes(&fs::read(format!("/proc/{pid}/{file}")).ok()?, name);
    let plain: Vec<_> = processes.iter().map(|&pid| field(pid, "status", "VmRSS:").unwrap_or(0)).collect();
    match plain.iter().sum() {
        sum if sum <= matters || processes.len() == 1 => sum,
        _ => (processes.iter())
            .map(|&pid| field(pid, "smaps_rollup", "Pss:").or_else(|| field(pid, "status", "VmRSS:")).unwrap_or(0))
            .sum(),
    }
}

/// The bytes that a line such as `MemTotal:  16 kB` gives.
pub(crate) fn kibibytes(text: &[u8], name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name.as_bytes()))?;
    Some(value.to_str().ok()?.split_whitespace().next()?.parse::<u64>().ok()? * KIB)
}

/// A number by which to find a job's processes once their supervisor is gone.
///
/// It is carried as the soft limit on file locks. Linux ignores that limit, yet hands it down
/// through `fork`, `exec` and `setsid`, whatever becomes of the environment.
pub(crate) fn new_mark() -> u64 {
    rand::random_range(1 << 62..1 << 63)
}

/// Marks this process and its future descendants.
pub(crate) fn carry_mark(mark: u64) -> nix::Result<()> {
    setrlimit(Resource::RLIMIT_LOCKS, mark, getrlimit(Resource::RLIMIT_LOCKS)?.1)
}

/// The running processes that carry one of `marks`.
pub(crate) fn marked(marks: &[u64]) -> Vec<Pid> {
    let mark_of = |pid: Pid| {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?.split_whitespace().next()?.parse().ok()
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    all.filter(|&pid| mark_of(pid).is_some_and(|mark| marks.contains(&mark)) && start_time(pid).is_some()).collect()
}
