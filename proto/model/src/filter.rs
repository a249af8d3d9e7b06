//! The two ways to name jobs: by id, and by what they are.

use crate::{AccountName, Indices, Job, JobId, JobState, PartitionName, Request, Uid};

/// A job, a whole array, some of an array's tasks, or the part of a heterogeneous job at an offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRef {
    pub id: JobId,
    /// Empty for all of it.
    pub indices: Indices,
}

impl JobRef {
    pub fn whole(id: JobId) -> Self {
        Self { id, indices: Indices::default() }
    }

    pub fn task(array: JobId, index: u32) -> Self {
        Self { id: array, indices: Indices::single(index) }
    }

    /// Whether it names all or several tasks of an array, of which it has found `job`.
    pub fn names_several_tasks(&self, job: &Job) -> bool {
        job.array.as_ref().is_some_and(|part| part.array_id == self.id) && self.indices.len() != 1
    }
}

/// A job must match every list that is not empty, in any one of its values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobFilter {
    pub jobs: Vec<JobRef>,
    pub uids: Vec<Uid>,
    pub names: Vec<String>,
    pub partitions: Vec<PartitionName>,
    /// `None` matches the jobs without an account.
    pub accounts: Vec<Option<AccountName>>,
    pub states: Vec<JobState>,
    /// Beside those, it lists a state that no job is ever in.
    pub has_unknown_state: bool,
    pub nodes: Vec<String>,
    pub reservations: Vec<String>,
    pub qos: Vec<String>,
}

impl JobFilter {
    /// Whether `job` passes every field but `jobs`, which is a matter of looking up.
    pub fn admits(&self, job: &Job) -> bool {
        let spec = &job.spec;
        self.admits_class(job.user.uid, &spec.account, &spec.request, job.partitions())
            && self.admits_state(job.state)
            && any(&self.names, [&spec.name])
            && any(&self.qos, [&spec.qos])
            && any(&self.nodes, job.nodes())
    }

    pub fn admits_state(&self, state: JobState) -> bool {
        self.states.contains(&state) || (self.states.is_empty() && !self.has_unknown_state)
    }

    /// The same for the fields that alike jobs share.
    pub fn admits_class(
        &self,
        uid: Uid,
        account: &Option<AccountName>,
        request: &Request,
        partitions: &[PartitionName],
    ) -> bool {
        any(&self.uids, [&uid])
            && any(&self.accounts, [account])
            && any(&self.reservations, [&request.reservation])
            && any(&self.partitions, partitions)
    }
}

fn any<'a, T: PartialEq + 'a>(wanted: &[T], values: impl IntoIterator<Item = &'a T>) -> bool {
    wanted.is_empty() || values.into_iter().any(|value| wanted.contains(value))
}
