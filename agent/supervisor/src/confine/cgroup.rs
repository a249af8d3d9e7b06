//! One cgroup (version 2) for each attempt, below the one that the agent was given.

use std::fmt::Display;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::{Pid, Uid};
use rota_model::gpu::GpuGrant;
use rota_model::{Assignment, Bytes, Share, Usage};
use rota_system::process::{self, bpf, tree};

use super::devices;
use super::memory::KernelKills;

const CONTROLLERS: [&str; 3] = ["cpuset", "memory", "pids"];
/// The unit `rota-jobs` makes these within its cgroup: one for its own process, and one before it stops.
const KEEPER: &str = "keeper";
const STOPPING: &str = "stopping";
/// Above the unit's `TimeoutStopSec`.
const RESTART_PATIENCE: Duration = Duration::from_secs(40);

/// Makes `base` ready to hold the cgroups of jobs.
pub fn prepare(base: &Path) -> Result<()> {
    let existing = base.ancestors().find(|dir| dir.exists()).unwrap_or(base);
    let is_cgroup = statfs(existing).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC);
    ensure!(is_cgroup, "{} is not in a cgroup v2 file system", base.display());
    if existing != base {
        make(base)?;
    }
    let offered = fs::read_to_string(base.join("cgroup.controllers"))?;
    for name in CONTROLLERS {
        ensure!(
            offered.split_whitespace().any(|word| word == name),
            "the cgroup {} lacks the {name} controller; write +{name} to cgroup.subtree_control in its parent",
            base.display()
        );
        set(base, "cgroup.subtree_control", format_args!("+{name}"))?;
    }
    Ok(())
}

/// Prepares `base` again if it has been made anew. A unit that is restarting gets its time.
fn prepare_again(base: &Path) -> Result<()> {
    let is_unit = base.extension().is_some_and(|extension| extension == "service");
    let try_once = || {
        ensure!(!base.join(STOPPING).exists(), "{} is being stopped", base.display());
        let enabled = fs::read_to_string(base.join("cgroup.subtree_control")).unwrap_or_default();
        if CONTROLLERS.iter().all(|name| enabled.split_whitespace().any(|word| word == *name)) {
            return Ok(());
        }
        // The unit fails to start if its cgroup hands controllers down before its process has moved.
        let is_running = fs::read(base.join(KEEPER).join("cgroup.procs")).is_ok_and(|pids| !pids.is_empty());
        ensure!(!is_unit || is_running, "the unit of {} is not running", base.display());
        prepare(base)
    };
    let began = Instant::now();
    loop {
        match try_once() {
            Err(_) if is_unit && began.elapsed() < RESTART_PATIENCE => std::thread::sleep(Duration::from_millis(100)),
            result => return result,
        }
    }
}

pub struct Cgroup {
    path: PathBuf,
    filters_devices: bool,
}

impl Cgroup {
    pub fn create(path: &Path, share: &Share, cpus: &[u32], assignment: &Assignment, gpus: &GpuGrant) -> Result<Self> {
        path.parent().map_or(Ok(()), prepare_again)?;
        make(path)?;
        if share.memory > Bytes(0) {
            set(path, "memory.max", share.memory.0)?;
            if path.join("memory.swap.max").exists() {
                set(path, "memory.swap.max", 0)?;
            }
        }
        if assignment.max_processes > 0 {
            set(path, "pids.max", assignment.max_processes)?;
        }
        if !cpus.is_empty() {
            set(path, "cpuset.cpus", cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(","))?;
        }
        // Only root may load a filter. Every job gets one, since the driver may make its devices at any time.
        let mut filters_devices = false;
        if Uid::effective().is_root() {
            let attached = bpf::attach_device_filter(File::open(path)?.as_fd(), &devices::filter(&share.gpus, gpus));
            filters_devices = attached.is_ok();
            // A node without GPUs may be a container that forbids filters.
            if assignment.node_has_gpus || Path::new("/dev/nvidiactl").exists() {
                attached.context("cannot keep the job from the other GPUs")?;
            }
        }
        Ok(Self { path: path.into(), filters_devices })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn filters_devices(&self) -> bool {
        self.filters_devices
    }

    pub fn enter(&self) -> Result<()> {
        set(&self.path, "cgroup.procs", 0)
    }

    pub fn take_in(&self, pid: Pid) -> Result<()> {
        set(&self.path, "cgroup.procs", pid)
    }

    pub fn members(&self) -> Vec<Pid> {
        tree::pids(&fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default())
    }

    pub fn is_being_stopped(&self) -> bool {
        self.path.with_file_name(STOPPING).exists() || !self.path.exists()
    }

    pub fn kernel_kills(&self) -> KernelKills {
        let count = |event| self.number("memory.events", event).unwrap_or(0);
        KernelKills { killed: count("oom_kill "), at_limit: count("oom ") }
    }

    /// `reaped` stands in for what this kernel does not count.
    pub fn usage(&self, reaped: Usage) -> Usage {
        let time = |name| self.number("cpu.stat", name).map(Duration::from_micros);
        Usage {
            peak_memory: self.number("memory.peak", "").map_or(reaped.peak_memory, Bytes),
            user_cpu: time("user_usec ").unwrap_or(reaped.user_cpu),
            system_cpu: time("system_usec ").unwrap_or(reaped.system_cpu),
            ..reaped
        }
    }

    /// Without the files that the kernel has only cached.
    pub fn resident(&self) -> Option<Bytes> {
        Some(Bytes(self.number("memory.stat", "anon ")? + self.number("memory.stat", "file_mapped ")?))
    }

    fn number(&self, file: &str, prefix: &str) -> Option<u64> {
        fs::read_to_string(self.path.join(file)).ok()?.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok())
    }
}

pub fn kill(path: &Path) {
    // Kernels before 5.14 lack the file that kills all at once.
    if set(path, "cgroup.kill", 1).is_err() {
        let members = tree::pids(&fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default());
        for pid in members {
            process::send_signal(pid, libc::SIGKILL);
        }
    }
}

/// Removes the cgroup and any that the job made in it. False while a process is left there.
pub fn remove(path: &Path) -> bool {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).all(|entry| remove(&entry.path()))
        && !fs::remove_dir(path).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
}

/// Anyone may read it, since runtimes such as Java's size themselves by their cgroup.
fn make(cgroup: &Path) -> Result<()> {
    (fs::create_dir(cgroup).and_then(|()| fs::set_permissions(cgroup, Permissions::from_mode(0o755))))
        .with_context(|| format!("cannot create the cgroup {}", cgroup.display()))
}

fn set(cgroup: &Path, file: &str, value: impl Display) -> Result<()> {
    let (path, value) = (cgroup.join(file), value.to_string());
    (OpenOptions::new().write(true).open(&path).and_then(|mut file| file.write_all(value.as_bytes())))
        .with_context(|| format!("cannot write {value} to {}", path.display()))
}
