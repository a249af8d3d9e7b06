//! A job, an array or one of its tasks as PBS sees it: its id and its state's letter.

use rota_dialects::time::hours_clock;
use rota_model::{ArrayPart, Dialect, Job, JobId, JobRef, JobState, Reason, Share};

use crate::facts::JobFacts;
use crate::native;
use crate::qsub::Server;

#[derive(Clone)]
pub struct ListedJob {
    /// For an array as a whole, the first of its records that is least far along.
    pub job: Job,
    pub state: char,
    /// Set for an array as a whole: how many of its tasks wait, run, are ending and have ended.
    pub counts: Option<[u64; 4]>,
}

impl ListedJob {
    /// An array is one entry, unless `unfold` is set or `named` picks tasks of it. Then it has one for each of its
    /// records, which `each_task` unfolds while they are printed.
    pub fn all(mut jobs: Vec<Job>, dialect: Dialect, unfold: bool, named: &[JobRef]) -> Vec<Self> {
        jobs.sort_by_cached_key(|job| (job.submission_id(), job.indices().first()));
        let single = |job: Job| Self { state: letter(&job, dialect), job, counts: None };
        let mut entries = Vec::new();
        for records in jobs.chunk_by(|a, b| a.submission_id() == b.submission_id()) {
            let id = records[0].submission_id();
            let is_picked =
                |job: &JobRef| (job.id == id && !job.indices.is_empty()) || (job.id != id && job.id == records[0].id);
            let is_whole = records[0].array.is_some() && !named.iter().any(is_picked);
            if is_whole && (!unfold || dialect == Dialect::PbsPro) {
                entries.push(Self::array(records, dialect));
            }
            if unfold || !is_whole {
                entries.extend(records.iter().cloned().map(single));
            }
        }
        entries
    }

    pub fn each_task(&self) -> Box<dyn Iterator<Item = Self> + '_> {
        if self.counts.is_some() {
            return Box::new(std::iter::once(self.clone()));
        }
        Box::new(self.job.clone().into_tasks().map(|job| Self { job, state: self.state, counts: None }))
    }

    fn array(records: &[Job], dialect: Dialect) -> Self {
        let stage = |job: &Job| match job.state {
            JobState::Pending => 0,
            JobState::Running | JobState::Suspended => 1,
            JobState::Completing => 2,
            _ => 3,
        };
        let mut counts = [0; 4];
        for job in records.iter() {
            counts[stage(job)] += job.indices().len();
        }
        let job = records.iter().min_by_key(|job| stage(job)).unwrap_or(&records[0]).clone();
        let submitted = job.array_outline().map_or(0, |outline| outline.count);
        counts[3] = counts[3].max(submitted.saturating_sub(counts[..3].iter().sum()));
        let state = match (counts, dialect) {
            ([0, 0, 0, _], Dialect::PbsPro) => 'F',
            ([_, 0, 0, 0], _) => letter(&job, dialect),
            (_, Dialect::PbsPro) => 'B',
            ([_, running, _, _], _) if running > 0 => 'R',
            _ => letter(&job, dialect),
        };
        Self { job, state, counts: Some(counts) }
    }

    pub fn is_of(&self, id: JobId) -> bool {
        [self.job.id, self.job.submission_id()].contains(&id)
    }

    pub fn id(&self, server: &Server) -> String {
        let task = match self.job.array.as_ref().map(ArrayPart::index) {
            None => String::new(),
            Some(Some(index)) if self.counts.is_none() => format!("[{index}]"),
            Some(_) => "[]".into(),
        };
        format!("{}{task}.{}", self.job.submission_id(), server.config.name)
    }

    pub fn has_started(&self) -> bool {
        self.job.allocation.is_some() && self.counts.is_none()
    }

    pub fn cpu_time(&self) -> String {
        hours_clock(self.job.used().cpu().into())
    }

    /// `n1/0-3+n2/0-3` in Torque, and `n1/0*4+n2/0*4` in PBS Pro.
    pub fn hosts(&self, dialect: Dialect) -> String {
        let host = |share: &Share| match dialect {
            Dialect::PbsPro => format!("{}/0*{}", share.node, share.cpus.len()),
            _ => format!("{}/{}", share.node, crate::facts::ranges(&share.cpus)),
        };
        self.job.shares().iter().map(host).collect::<Vec<_>>().join("+")
    }

    pub fn comment(&self) -> Option<String> {
        match (self.job.state, native::reason(&self.job)) {
            (JobState::Pending, reason) if !reason.is_empty() => Some(format!("Not Running: {reason}")),
            _ => [self.job.message(), self.job.spec.comment.clone()].into_iter().find(|it| !it.is_empty()),
        }
    }
}

fn letter(job: &Job, dialect: Dialect) -> char {
    match (job.state, job.reason) {
        (JobState::Pending, _) if job.eligible().is_none() => 'H',
        (JobState::Pending, Reason::BeginTime) => 'W',
        (JobState::Pending, _) => 'Q',
        (JobState::Running, _) => 'R',
        (JobState::Suspended, _) => 'S',
        (JobState::Completing, _) => 'E',
        _ if dialect != Dialect::PbsPro => 'C',
        _ if job.array.is_some() => 'X',
        _ => 'F',
    }
}
