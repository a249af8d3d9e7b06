//! A step's PMIx server on this node, as the runner and the tasks see it.
//!
//! The library has threads, and reads what tasks send. So it gets a program of its own, which runs as the job's user
//! and within the job's confinement.

mod letters;
mod server;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags};
use nix::unistd::{self, Pid};
use rota_launch::environment::Environment;
use rota_proto::from_step::Message;
use rota_proto::{FromPmix, Parcel, PmixAbort, PmixNode, PmixWorld, TaskExit, from_pmix};
use rota_system::process::{self, user};

pub use self::server::serve;
use super::launch::{Plan, Streams};
use super::lines::Lines;
use crate::wire::Wire;

/// How long a task waits for the server to start.
const PATIENCE: Duration = Duration::from_secs(60);
/// A server that leaves this much unread is cut off.
const MAX_UNREAD_BYTES: usize = 256 << 20;
/// How the names of the job's variables begin that choose or configure the library.
const SETTINGS: &[&str] = &["PMIX_MCA_", "PMIX_INSTALL_PREFIX", "LD_LIBRARY_PATH", "HWLOC_", "HOME"];

pub struct Pmix {
    /// Until it has ended.
    pub pid: Option<Pid>,
    /// The server ends when this is dropped.
    wire: Option<Wire>,
    connected: BTreeSet<u32>,
    finalized: BTreeSet<u32>,
}

/// By which a task learns of the server.
pub struct Invitation {
    /// It ends when the server is ready, or has failed.
    pub readiness: OwnedFd,
    dir: PathBuf,
    is_required: bool,
}

impl Pmix {
    /// Unless it `is_required`, a server that cannot start says nothing, and the tasks run without it.
    pub fn start(plan: &Plan, is_required: bool, streams: &mut Streams) -> Result<(Self, Invitation)> {
        let dir = plan.attempt.node().tmp_dir.join(format!(".pmix.{}", plan.step.id));
        let (socket, stdin) = UnixStream::pair()?;
        let (readiness, stdout) = unistd::pipe2(OFlag::O_CLOEXEC)?;
        let stderr = if is_required {
            let (ours, theirs) = unistd::pipe2(OFlag::O_CLOEXEC)?;
            streams.outputs.add(ours, Lines::new(String::new(), true), Message::Stderr)?;
            theirs
        } else {
            File::options().write(true).open("/dev/null")?.into()
        };
        let keep = [stdin.as_raw_fd(), stdout.as_raw_fd(), stderr.as_raw_fd()];
        let pid = process::fork(&keep, || {
            unistd::dup2_stdin(&stdin).and(unistd::dup2_stdout(&stdout)).and(unistd::dup2_stderr(&stderr))?;
            let Err(error) = become_server(plan, &dir);
            Err(error)
        })?;

        let nodes =
            plan.step.shares.iter().map(|share| PmixNode { name: share.node.clone(), ranks: share.ranks.clone() });
        let (namespace, own) = (plan.launch.pmix_namespace.clone(), plan.node_number as u32);
        let mut wire = Wire::new(socket)?;
        wire.send(&PmixWorld { namespace, nodes: nodes.collect(), own });
        let pmix = Self { pid: Some(pid), wire: Some(wire), connected: BTreeSet::new(), finalized: BTreeSet::new() };
        Ok((pmix, Invitation { readiness, dir, is_required }))
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        self.wire.as_ref()?.interest()
    }

    pub fn deliver(&mut self, parcel: &Parcel) {
        self.wire.iter_mut().for_each(|wire| wire.send(parcel));
        self.wire.take_if(|wire| wire.unsent_bytes() > MAX_UNREAD_BYTES);
    }

    /// What it has for `srun`.
    pub fn collect(&mut self) -> Vec<Message> {
        let Some(wire) = &mut self.wire else { return Vec::new() };
        wire.exchange();
        let mut news = Vec::new();
        while let Some(FromPmix { message }) = wire.receive() {
            match message {
                Some(from_pmix::Message::Parcel(parcel)) => news.push(Message::Parcel(parcel)),
                Some(from_pmix::Message::Connected(rank)) => {
                    self.connected.insert(rank);
                    self.finalized.remove(&rank);
                }
                Some(from_pmix::Message::Finalized(rank)) => _ = self.finalized.insert(rank),
                Some(from_pmix::Message::Abort(PmixAbort { rank, exit_code })) => {
                    news.push(Message::Abort(TaskExit { rank, exit_code, signal: 0 }));
                }
                None => {}
            }
        }
        news
    }

    /// Whether the tasks are an MPI program, which has not let this rank go.
    pub fn is_needed(&self, rank: u32) -> bool {
        !self.connected.is_empty() && !self.finalized.contains(&rank)
    }

    pub fn dismiss(&mut self) {
        self.wire = None;
    }
}

/// A new program, so that the user's libraries find nothing of the runner's memory. Its signals stay blocked.
fn become_server(plan: &Plan, dir: &Path) -> Result<Infallible> {
    unistd::setsid()?;
    plan.attempt.confinement.enter()?;
    user::assume(&plan.attempt.job().user)?;
    // The library looks at the node's hardware, and needs none of the devices that plugins would be slow to find.
    let mut environment = Environment::parse(b"HWLOC_PLUGINS_PATH=\0HWLOC_COMPONENTS=-linuxio,-x86\0");
    let of_job = Environment::parse(&plan.launch.environment);
    let settings =
        of_job.iter().filter(|(name, _)| SETTINGS.iter().any(|it| name.as_bytes().starts_with(it.as_bytes())));
    environment.add_all(settings.map(|(name, value)| (name.clone(), value.clone())).collect());
    // Unlike a path, this is the runner's own version also after an upgrade.
    let error = environment.execute("/proc/self/exe".as_ref(), &["pmix".into(), dir.into()]);
    Err(error).context("cannot start the PMIx server")
}

impl Invitation {
    /// For a task, as the job's user. It waits for the server.
    pub fn variables(&self, rank: u32) -> Result<Environment> {
        process::wait_for(&mut [PollFd::new(self.readiness.as_fd(), PollFlags::POLLIN)], Instant::now() + PATIENCE)?;
        match fs::read(variables_of(&self.dir, rank)) {
            Ok(entries) => Ok(Environment::parse(&entries)),
            Err(_) if !self.is_required => Ok(Environment::default()),
            Err(_) => anyhow::bail!(
                "there is no PMIx server; the node needs OpenPMIx (libpmix2 on Debian, pmix on Red Hat), or use --mpi=pmi2"
            ),
        }
    }
}

fn variables_of(dir: &Path, rank: u32) -> PathBuf {
    dir.join(format!("variables.{rank}"))
}
