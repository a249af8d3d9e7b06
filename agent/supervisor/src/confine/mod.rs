//! Keeps a job within its share of the node: by a cgroup where the agent has one, else by watching.

pub mod cgroup;
mod devices;
pub mod memory;
pub mod oom_score;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use rota_model::gpu::GpuGrant;
use rota_model::{Assignment, BitSet, Bytes, Share, Usage};
use rota_system::process::counters::Counters;
use rota_system::process::tree;
use rota_system::processors::{Processor, Processors};

use self::cgroup::Cgroup;
use self::memory::{KernelKills, Measured, MemoryWatch};

/// The kernel's numbers for CPUs as a share counts them. Empty if jobs are not pinned, or the node lacks one of them.
pub fn kernel_numbers(numbered: &[Vec<Processor>], cpus: &BitSet) -> Vec<u32> {
    let all: Option<Vec<_>> = cpus.iter().map(|cpu| numbered.get(cpu as usize)).collect();
    all.into_iter().flatten().flatten().map(|processor| processor.number).collect()
}

/// Pins this process to `cpus`, if there are any.
pub fn pin(cpus: &[u32]) -> Result<()> {
    pin_process(Pid::from_raw(0), cpus)
}

fn pin_process(pid: Pid, cpus: &[u32]) -> Result<()> {
    if cpus.is_empty() {
        return Ok(());
    }
    let pinned = cpu_set(cpus).and_then(|set| sched_setaffinity(pid, &set));
    pinned.with_context(|| format!("cannot bind to the CPUs {cpus:?}"))
}

pub fn cpu_set(cpus: &[u32]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu as usize)).map(|()| set)
}

pub struct Confinement {
    cgroup: Option<Cgroup>,
    cpus: Vec<u32>,
    watch: MemoryWatch,
}

impl Confinement {
    pub fn new(
        cgroup: Option<&Path>,
        share: &Share,
        cpus: &Processors,
        assignment: &Assignment,
        gpus: &GpuGrant,
    ) -> Result<Self> {
        let cpus = kernel_numbers(&cpus.numbered_by(share.topology), &share.cpus);
        let cgroup = cgroup.map(|path| Cgroup::create(path, share, &cpus, assignment, gpus)).transpose()?;
        Ok(Self { cgroup, cpus, watch: MemoryWatch::new(share.memory) })
    }

    /// For a child of the supervisor, before it becomes the user.
    pub fn enter(&self) -> Result<()> {
        self.cgroup.as_ref().map_or(Ok(()), Cgroup::enter)?;
        oom_score::raise("self");
        pin(&self.cpus)
    }

    /// The kernel's numbers. Empty if jobs are not pinned.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// The file by which a process enters the cgroup, if there is one.
    pub fn cgroup_entrance(&self) -> Option<PathBuf> {
        self.cgroup.as_ref().map(|cgroup| cgroup.path().join("cgroup.procs"))
    }

    pub fn has_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    /// As `enter`, for a process that is no child of the supervisor.
    pub fn take_in(&self, pid: Pid) -> Result<()> {
        self.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.take_in(pid))?;
        oom_score::raise(pid);
        pin_process(pid, &self.cpus)
    }

    /// `None` without a cgroup.
    pub fn members(&self) -> Option<Vec<Pid>> {
        self.cgroup.as_ref().map(Cgroup::members)
    }

    /// Whether the job can open only its own GPUs.
    pub fn hides_other_gpus(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::filters_devices)
    }

    /// Whether systemd is ending every job of the node.
    pub fn is_being_stopped(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::is_being_stopped)
    }

    /// For a job without a cgroup. See [`MemoryWatch::sample`].
    pub fn sample(&mut self, tasks: &[Vec<Pid>]) -> Vec<Measured> {
        self.watch.sample(tasks)
    }

    pub fn kernel_kills(&self) -> KernelKills {
        self.cgroup.as_ref().map_or_else(KernelKills::of_the_node, Cgroup::kernel_kills)
    }

    pub fn kill_all(&self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup::kill(cgroup.path());
        }
        tree::signal_descendants(&[], libc::SIGKILL);
    }

    pub fn usage(&self) -> Usage {
        let watched = self.watch.usage();
        self.cgroup.as_ref().map_or(watched, |cgroup| cgroup.usage(watched))
    }

    /// The same while these processes still run, and what is resident now.
    pub fn usage_so_far(&self, processes: &[Pid]) -> (Usage, Bytes) {
        let mut usage = self.usage();
        let resident = self.cgroup.as_ref().and_then(Cgroup::resident).unwrap_or_else(|| {
            let running = Counters::of(processes);
            usage.user_cpu += running.user_cpu;
            usage.system_cpu += running.system_cpu;
            // In the sum, a shared page counts for each process. In the peak, it counts once.
            running.resident.min(usage.peak_memory)
        });
        (Usage { peak_memory: usage.peak_memory.max(resident), ..usage }, resident)
    }
}
