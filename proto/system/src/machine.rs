//! The size of this machine.

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::process::tree;

/// The kernel's numbers for the CPUs on which this process may run.
pub fn allowed_cpus() -> nix::Result<Vec<u32>> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).map(|cpu| cpu as u32).collect())
}

/// The count of CPUs that this process may use, and the bytes of memory.
pub fn size() -> Result<(u32, u64)> {
    let memory = tree::kibibytes(&std::fs::read("/proc/meminfo")?, "MemTotal:");
    Ok((allowed_cpus()?.len() as u32, memory.context("/proc/meminfo does not give the size of memory")?))
}
