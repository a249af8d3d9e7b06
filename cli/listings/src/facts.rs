//! What listings of every dialect work out from a job or a node.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rota_model::PowerPhase;
use rota_model::output::{Writer, expand};
use rota_model::policy::{BILLING_PARTS, Resource, Resources};
use rota_model::request::{GPU, MEMORY};
use rota_model::units::MIB;
use rota_model::{
    Arrangement, ArrayPart, ArrayTasks, BitSet, Bytes, Confinement, Indices, Job, JobRef, JobState, Liveness, Moment,
    Node, Outcome, Request, Seconds, Usage,
};

use crate::{clock, users};

/// What a job holds, or else the least that it asks for.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub nodes: u64,
    pub tasks: u64,
    pub cpus: u64,
    pub gpus: u64,
    pub memory: Option<Bytes>,
}

impl Size {
    /// Billed by its CPUs.
    pub fn resources(self) -> Resources {
        let amounts = [
            (Resource::Cpus, self.cpus),
            (Resource::Memory, self.memory.map_or(0, |bytes| bytes.0.div_ceil(MIB))),
            (Resource::Nodes, self.nodes),
            (Resource::Billing, self.cpus.saturating_mul(BILLING_PARTS)),
            (Resource::gpus(), self.gpus),
        ];
        amounts.into_iter().collect()
    }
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
    /// The same two with billing, types of GPUs, counters and licences. A job's price is known once it has started.
    fn resources(&self) -> Resources;
    fn asked_resources(&self) -> Resources;

    /// Without the time for which it was suspended.
    fn elapsed(&self) -> Seconds;
    fn time_spent_suspended(&self) -> Seconds;
    /// From its submission until it left the queue, or until now.
    fn waited(&self) -> Seconds;
    /// When it ended, or else when its time limit will end it.
    fn end(&self) -> Option<Moment>;
    /// When it became free to start. `None` while a hold or a dependency stands.
    fn eligible(&self) -> Option<Moment>;
    fn time_limit(&self) -> Option<Seconds>;
    /// Nothing, until it has been measured.
    fn used(&self) -> Usage;
    /// Why it ended, where its state and its exit code do not tell. Else empty.
    fn message(&self) -> String;
    fn node_list(&self) -> String;
    /// As the job's first node names it.
    fn work_dir(&self) -> PathBuf;
    fn path(&self, stream: Stream) -> PathBuf {
        self.path_given(stream, Path::is_dir)
    }
    /// For a host that may not look at users' files.
    fn path_given(&self, stream: Stream, is_directory: fn(&Path) -> bool) -> PathBuf;
    /// A record for each of its array tasks, or itself.
    fn into_tasks(self) -> Box<dyn Iterator<Item = Job> + Send>;
}

impl JobFacts for Job {
    fn size(&self) -> Size {
        let Some(allocation) = &self.allocation else { return self.asked() };
        Size {
            nodes: allocation.shares.len() as u64,
            tasks: allocation.shares.iter().map(|share| u64::from(share.task_count())).sum(),
            cpus: allocation.cpus(),
            gpus: allocation.gpus(),
            memory: Some(allocation.memory()),
        }
    }

    fn asked(&self) -> Size {
        let (request, least) = (&self.spec.request, self.spec.request.least());
        let (gpus, memory) = (request.least_total(GPU).unwrap_or(0), request.least_total(MEMORY).map(Bytes));
        Size { nodes: least.nodes, tasks: least.tasks, cpus: least.cpus, gpus, memory }
    }

    fn resources(&self) -> Resources {
        self.allocation.as_ref().map_or_else(|| self.asked_resources(), |allocation| allocation.resources())
    }

    fn asked_resources(&self) -> Resources {
        let (request, mut all) = (&self.spec.request, self.asked().resources());
        for name in request.all_demands().map(|demand| &demand.resource).filter(|name| *name != MEMORY) {
            all.set(Resource::Named(name.clone()), request.least_total(name).unwrap_or(0));
        }
        Resources { billing: self.allocation.as_ref().map_or(all.billing, |it| it.billing().units), ..all }
    }

    fn elapsed(&self) -> Seconds {
        // While it is suspended its clock stands still, which whole seconds of both would not show.
        let end = self.suspension.as_ref().map(|suspension| suspension.since).or(self.ended);
        self.started().map_or(Seconds(0), |started| seconds_between(started + self.suspended, end))
    }

    fn time_spent_suspended(&self) -> Seconds {
        self.time_suspended(clock::now()).into()
    }

    fn waited(&self) -> Seconds {
        seconds_between(self.submitted, self.started().or(self.ended))
    }

    fn end(&self) -> Option<Moment> {
        let start = if self.state == JobState::Pending { self.expected_start } else { self.started() };
        match start.zip(self.time_limit()) {
            Some((start, limit)) if !self.state.has_ended() => Some(start + self.time_suspended(clock::now()) + limit),
            _ => self.ended,
        }
    }

    fn eligible(&self) -> Option<Moment> {
        use rota_model::Reason::*;
        let is_kept_back = matches!(
            self.reason,
            HeldByUser | HeldByAdministrator | HeldAfterRestore | Dependency | DependencyNeverSatisfied
        );
        self.spec.begin.max(Some(self.submitted)).filter(|_| !is_kept_back)
    }

    fn time_limit(&self) -> Option<Seconds> {
        self.spec.request.time_limit.length()
    }

    fn used(&self) -> Usage {
        self.usage.unwrap_or_default()
    }

    fn message(&self) -> String {
        self.outcome.as_ref().map(Outcome::message).unwrap_or_default()
    }

    fn node_list(&self) -> String {
        rota_model::hostlist::fold(self.nodes())
    }

    fn work_dir(&self) -> PathBuf {
        match &self.spec.launch.work_dir[..] {
            [] => users::home(self.user.uid),
            path => OsStr::from_bytes(path).into(),
        }
    }

    fn path_given(&self, stream: Stream, is_directory: fn(&Path) -> bool) -> PathBuf {
        let launch = &self.spec.launch;
        let (pattern, inside) = match stream {
            Stream::In => (&launch.stdin, &[][..]),
            Stream::Err if !launch.stderr.is_empty() => (&launch.stderr, &launch.stderr_in_directory[..]),
            Stream::Out | Stream::Err => (&launch.stdout, &launch.stdout_in_directory[..]),
        };
        if pattern.is_empty() {
            return "/dev/null".into();
        }
        // Tasks that wait together have no one index.
        let expand = |pattern: &[u8]| match self.array.as_ref().is_some_and(|part| part.index().is_none()) {
            true => expand(&pattern.replace("%a", "%%a"), self, Writer::default()),
            false => expand(pattern, self, Writer::default()),
        };
        let path = self.work_dir().join(expand(pattern));
        let path = match !inside.is_empty() && (pattern.ends_with(b"/") || is_directory(&path)) {
            true => path.join(expand(inside)),
            false => path,
        };
        path.components().collect()
    }

    fn into_tasks(self) -> Box<dyn Iterator<Item = Job> + Send> {
        let Some(ArrayPart { array_id, tasks: ArrayTasks::Group(indices) }) = self.array.clone() else {
            return Box::new(std::iter::once(self));
        };
        let blank = Job { array: None, turns: Vec::new(), ..self.clone() };
        let ranges: Vec<_> = indices.ranges().collect();
        let indices = ranges.into_iter().flat_map(|it| (it.first..=it.last).step_by(it.step as usize));
        Box::new(indices.map(move |index| {
            let mut task = Job { array: Some(ArrayPart { array_id, tasks: ArrayTasks::One(index) }), ..blank.clone() };
            task.show_turn(self.turn_of(index));
            task
        }))
    }
}

/// Names exactly the tasks, or the part, that `job` stands for.
pub fn reference(job: &Job) -> JobRef {
    if let Some(part) = job.het_part() {
        return JobRef::task(part.leader, part.offset);
    }
    JobRef { id: job.submission_id(), indices: job.indices() }
}

/// As the two read on a clock. An unset end is now.
pub fn seconds_between(start: Moment, end: Option<Moment>) -> Seconds {
    Seconds(end.unwrap_or_else(clock::now).as_secs().saturating_sub(start.as_secs()))
}

pub fn arrangement(request: &Request) -> &'static str {
    match request.arrangement {
        Arrangement::Free => "free",
        Arrangement::Scatter => "scatter",
        Arrangement::Pack => "pack",
    }
}

/// `0-3,6`.
pub fn ranges(numbers: &BitSet) -> Indices {
    numbers.iter().collect()
}

pub trait NodeFacts {
    fn is_up(&self) -> bool;
    /// Lost, rebooting, or taken down by an administrator.
    fn is_down(&self) -> bool;
    /// If need be, it is started for them.
    fn takes_jobs(&self) -> bool;
    /// The numbers of its GPUs, by type.
    fn gpus_by_type(&self) -> BTreeMap<&str, Vec<u32>>;
    /// Why it takes no jobs.
    fn trouble(&self) -> Option<String>;
    /// These two are empty until its agent has connected.
    fn confinement(&self) -> &'static str;
    fn version(&self) -> &str;
}

impl NodeFacts for Node {
    fn is_up(&self) -> bool {
        self.liveness == Liveness::Up
    }

    fn is_down(&self) -> bool {
        let is_gone =
            self.power.as_ref().map_or(self.liveness == Liveness::Lost, |it| it.phase == PowerPhase::Rebooting);
        is_gone || self.drain.as_ref().is_some_and(|drain| drain.down)
    }

    fn takes_jobs(&self) -> bool {
        (self.is_up() || self.power.is_some()) && !self.is_down() && self.drain.is_none()
    }

    fn gpus_by_type(&self) -> BTreeMap<&str, Vec<u32>> {
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        self.gpus.iter().zip(0..).for_each(|(kind, number)| by_type.entry(&**kind).or_default().push(number));
        by_type
    }

    fn confinement(&self) -> &'static str {
        self.facts.as_ref().map_or("", |facts| match facts.confinement {
            Confinement::Subreaper => "subreaper",
            Confinement::Cgroup => "cgroup",
        })
    }

    fn version(&self) -> &str {
        self.facts.as_ref().map_or("", |facts| &facts.version)
    }

    fn trouble(&self) -> Option<String> {
        let drain = self.drain.as_ref().map(|drain| drain.reason.to_string());
        let request = || self.power_request.as_ref().map(|it| it.reason.clone()).filter(|reason| !reason.is_empty());
        drain.or_else(request).or((!self.is_up() && self.power.is_none()).then(|| "Not responding".into()))
    }
}
