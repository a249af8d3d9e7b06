//! What listings of every dialect work out from a job or a node.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rota_proto::indices::Indices;
use rota_proto::output::{Writer, expand};
use rota_proto::request::{GPU, MEMORY};
use rota_proto::{ArrayPart, IndexRange, Job, JobState, Liveness, Node, Usage};

use crate::clock::now_ms;
use crate::output::words;

/// What a job holds, or else the least that it asks for.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub nodes: u64,
    pub tasks: u64,
    pub cpus: u64,
    pub gpus: u64,
    pub memory: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    In,
    Out,
    Err,
}

pub trait JobFacts {
    fn size(&self) -> Size;
    fn asked(&self) -> Size;
    fn started_ms(&self) -> u64;
    fn elapsed_seconds(&self) -> u64;
    /// From its submission until it left the queue, or until now.
    fn waited_seconds(&self) -> u64;
    /// When it ended, or else when its time limit will end it. 0 if neither is known.
    fn end_ms(&self) -> u64;
    /// When it became free to start. 0 while a hold or a dependency stands.
    fn eligible_ms(&self) -> u64;
    fn time_limit(&self) -> Option<u64>;
    fn node_list(&self) -> String;
    /// As the job's first node names it.
    fn work_dir(&self) -> PathBuf;
    fn path(&self, stream: Stream) -> PathBuf;
    /// A record for each of its array tasks, or itself.
    fn each_task(&self) -> Box<dyn Iterator<Item = Job> + '_>;
}

impl JobFacts for Job {
    fn size(&self) -> Size {
        let Some(allocation) = &self.allocation else { return self.asked() };
        Size {
            nodes: allocation.shares.len() as u64,
            tasks: allocation.shares.iter().map(|share| u64::from(share.task_count())).sum(),
            cpus: allocation.cpus(),
            gpus: allocation.gpus(),
            memory: Some(allocation.shares.iter().map(|share| share.memory_bytes).sum()),
        }
    }

    fn asked(&self) -> Size {
        let (request, least) = (self.spec().request(), self.spec().request().least());
        let (gpus, memory) = (request.least_total(GPU).unwrap_or(0), request.least_total(MEMORY));
        Size { nodes: least.nodes, tasks: least.tasks, cpus: least.cpus, gpus, memory }
    }

    fn started_ms(&self) -> u64 {
        self.allocation().started_ms
    }

    fn elapsed_seconds(&self) -> u64 {
        seconds_between(self.started_ms(), self.ended_ms)
    }

    fn waited_seconds(&self) -> u64 {
        seconds_between(self.submitted_ms, if self.allocation.is_some() { self.started_ms() } else { self.ended_ms })
    }

    fn end_ms(&self) -> u64 {
        let start = if self.state() == JobState::Pending { self.expected_start_ms } else { self.started_ms() };
        match self.time_limit() {
            Some(limit) if !self.state().has_ended() && start > 0 => start.saturating_add(limit.saturating_mul(1000)),
            _ => self.ended_ms,
        }
    }

    fn eligible_ms(&self) -> u64 {
        use rota_proto::Reason::*;
        match self.reason() {
            HeldByUser | HeldByAdministrator | HeldAfterRestore | Dependency | DependencyNeverSatisfied => 0,
            _ => self.submitted_ms.max(self.spec().begin_ms),
        }
    }

    fn time_limit(&self) -> Option<u64> {
        self.spec().request().time_limit()
    }

    fn node_list(&self) -> String {
        rota_proto::hostlist::fold(self.nodes())
    }

    fn work_dir(&self) -> PathBuf {
        match &self.spec().launch().work_dir[..] {
            [] => {
                nix::unistd::User::from_uid(self.user().uid.into()).ok().flatten().map_or("~".into(), |user| user.dir)
            }
            path => OsStr::from_bytes(path).into(),
        }
    }

    fn path(&self, stream: Stream) -> PathBuf {
        let launch = self.spec().launch();
        let (pattern, inside) = match stream {
            Stream::In => (&launch.stdin, &[][..]),
            Stream::Err if !launch.stderr.is_empty() => (&launch.stderr, &launch.stderr_in_directory[..]),
            Stream::Out | Stream::Err => (&launch.stdout, &launch.stdout_in_directory[..]),
        };
        if pattern.is_empty() {
            return "/dev/null".into();
        }
        // Tasks that wait together have no one index.
        let expand = |pattern: &[u8]| match self.array.as_ref().is_some_and(|part| part.index.is_none()) {
            true => expand(&pattern.replace("%a", "%%a"), self, Writer::default()),
            false => expand(pattern, self, Writer::default()),
        };
        let path = self.work_dir().join(expand(pattern));
        let is_directory = |path: &Path| pattern.ends_with(b"/") || path.is_dir();
        let path = match !inside.is_empty() && is_directory(&path) {
            true => path.join(expand(inside)),
            false => path,
        };
        path.components().collect()
    }

    fn each_task(&self) -> Box<dyn Iterator<Item = Job> + '_> {
        match &self.array {
            Some(ArrayPart { array_id, index: None, indices }) => {
                let each = indices.iter().flat_map(|it| (it.first..=it.last).step_by(it.step.max(1) as usize));
                let blank = Job { array: None, ..self.clone() };
                Box::new(each.map(move |index| {
                    let part = ArrayPart { array_id: *array_id, index: Some(index), indices: Vec::new() };
                    Job { array: Some(part), ..blank.clone() }
                }))
            }
            _ => Box::new(std::iter::once(self.clone())),
        }
    }
}

/// An unset start gives 0, and an unset end is now.
pub fn seconds_between(start_ms: u64, end_ms: u64) -> u64 {
    let end_ms = if end_ms == 0 { now_ms() } else { end_ms };
    if start_ms == 0 { 0 } else { (end_ms / 1000).saturating_sub(start_ms / 1000) }
}

/// `0-3,6`.
pub fn ranges(numbers: &[u32]) -> Indices {
    Indices::new(&numbers.iter().copied().map(IndexRange::single).collect::<Vec<_>>()).unwrap_or_default()
}

pub fn cpu_ms(usage: &Usage) -> u64 {
    usage.user_cpu_ms.saturating_add(usage.system_cpu_ms)
}

pub trait NodeFacts {
    fn is_up(&self) -> bool;
    /// Lost, or taken down by an administrator.
    fn is_down(&self) -> bool;
    fn takes_jobs(&self) -> bool;
    /// The numbers of its GPUs, by type.
    fn gpus_by_type(&self) -> BTreeMap<&str, Vec<u32>>;
    /// Why it takes no jobs.
    fn trouble(&self) -> Option<&str>;
    /// Empty until its agent has connected.
    fn confinement(&self) -> String;
}

impl NodeFacts for Node {
    fn is_up(&self) -> bool {
        self.liveness() == Liveness::Up
    }

    fn is_down(&self) -> bool {
        self.liveness() == Liveness::Lost || self.drain.as_ref().is_some_and(|drain| drain.down)
    }

    fn takes_jobs(&self) -> bool {
        self.is_up() && self.drain.is_none()
    }

    fn gpus_by_type(&self) -> BTreeMap<&str, Vec<u32>> {
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        self.gpus.iter().zip(0..).for_each(|(kind, number)| by_type.entry(&**kind).or_default().push(number));
        by_type
    }

    fn confinement(&self) -> String {
        self.facts.as_ref().map(|facts| words(facts.confinement().as_str_name(), "CONFINEMENT_")).unwrap_or_default()
    }

    fn trouble(&self) -> Option<&str> {
        self.drain.as_ref().map(|drain| &*drain.reason).or((!self.is_up()).then_some("Not responding"))
    }
}
