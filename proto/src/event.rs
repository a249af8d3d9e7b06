//! Questions about events, and sums of use.

use crate::{Event, EventKind, JobUpdate, Tally};

impl EventKind {
    /// As in `job_started`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("EVENT_KIND_").to_lowercase()
    }

    pub fn is_about_jobs(self) -> bool {
        self < Self::NodeUp
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..=i32::from(u8::MAX)).filter_map(|number| Self::try_from(number).ok())
    }
}

impl Event {
    /// The others are for their owner and administrators.
    pub fn is_public(&self) -> bool {
        !matches!(self.kind(), EventKind::TokenCreated | EventKind::TokenRevoked)
    }

    pub fn new(kind: EventKind, by: &str, detail: impl Into<String>) -> Self {
        Self { kind: kind.into(), by: by.into(), detail: detail.into(), ..Self::default() }
    }

    pub fn job_ids(&self) -> std::ops::Range<u64> {
        self.first_job..self.first_job + u64::from(self.jobs)
    }

    /// The jobs as users write them, or else the nodes.
    pub fn subject(&self) -> String {
        let Self { first_job, tasks, .. } = self;
        match self.jobs {
            0 => self.nodes.clone(),
            1 if tasks.is_empty() => first_job.to_string(),
            1 if tasks.bytes().all(|byte| byte.is_ascii_digit()) => format!("{first_job}_{tasks}"),
            1 => format!("{first_job}_[{tasks}]"),
            _ => format!("{first_job}-{}", self.job_ids().end - 1),
        }
    }

    /// The nodes where they are not the subject, and the detail.
    pub fn remarks(&self) -> String {
        match self.jobs > 0 && !self.nodes.is_empty() {
            true => format!("{} on {}", self.detail, self.nodes).trim_start().into(),
            false => self.detail.clone(),
        }
    }
}

impl JobUpdate {
    pub fn changed_fields(&self) -> Vec<&'static str> {
        let fields = [
            ("name", self.name.is_some()),
            ("comment", self.comment.is_some()),
            ("account", self.account.is_some()),
            ("nice", self.nice.is_some()),
            ("begin", self.begin_ms.is_some()),
            ("requeue", self.requeue.is_some()),
            ("throttle", self.throttle.is_some()),
            ("dependencies", self.dependencies.is_some()),
            ("mail", self.mail.is_some()),
            ("request", self.request.is_some()),
            ("time limit", self.time_limit_seconds.is_some()),
            ("output", self.stdout.is_some() || self.stderr.is_some()),
        ];
        fields.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    }
}

impl Tally {
    /// Leaves the user and the account as they are.
    pub fn add(&mut self, other: &Self) {
        let sums = [
            (&mut self.attempts, other.attempts),
            (&mut self.cpu_ms, other.cpu_ms),
            (&mut self.gpu_ms, other.gpu_ms),
            (&mut self.memory_mib_seconds, other.memory_mib_seconds),
            (&mut self.used_cpu_ms, other.used_cpu_ms),
            (&mut self.used_memory_mib_seconds, other.used_memory_mib_seconds),
            (&mut self.limit_ms, other.limit_ms),
            (&mut self.used_limit_ms, other.used_limit_ms),
        ];
        sums.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }
}
