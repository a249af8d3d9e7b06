//! Heterogeneous jobs: several jobs with consecutive ids, which start and end together.

use crate::{Indices, Job, JobId};

pub const MAX_HET_PARTS: u32 = 128;

/// A job's place in a heterogeneous job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HetPart {
    /// The first part, which has the script. The cluster sets it when it gives the ids.
    pub leader: JobId,
    pub offset: u32,
    pub count: u32,
}

impl HetPart {
    /// Of every part, in order.
    pub fn ids(self) -> impl Iterator<Item = JobId> {
        (0..self.count.min(MAX_HET_PARTS)).map(move |offset| self.leader.plus(offset.into()))
    }

    /// Those of the parts at these offsets. No offsets mean all.
    pub fn ids_at(self, offsets: &Indices) -> impl Iterator<Item = JobId> {
        (0..).zip(self.ids()).filter(|&(offset, _)| offsets.is_empty() || offsets.contains(offset)).map(|(_, id)| id)
    }

    pub fn is_leader(self) -> bool {
        self.offset == 0
    }
}

impl Job {
    pub fn het_part(&self) -> Option<HetPart> {
        self.spec.request.terms.het_part
    }

    /// The id by which its processes know it: that of its first part, or else its own.
    pub fn leader_id(&self) -> JobId {
        self.het_part().map_or(self.id, |part| part.leader)
    }
}
