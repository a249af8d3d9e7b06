//! Changes to more of an array's records than one entry may touch. Later entries carry them out, in order.

use std::sync::Arc;

use rota_model::{Caller, JobId};

use super::TaskKey;
use super::dependencies::EndedParents;
use crate::State;
use crate::command::Target;

#[derive(Clone, Debug, PartialEq)]
pub struct ArrayChange {
    pub array: JobId,
    pub caller: Arc<Caller>,
    pub target: Arc<Target>,
    /// The last record that it has reached.
    pub reached: Option<TaskKey>,
}

impl State {
    /// Whether a change to this array has been accepted, and has yet to reach some of its tasks.
    pub fn is_being_changed(&self, array: JobId) -> bool {
        self.array_changes.iter().any(|change| change.array == array)
    }

    /// Those arrays, oldest change first.
    pub fn arrays_being_changed(&self) -> impl Iterator<Item = JobId> {
        self.array_changes.iter().map(|change| change.array)
    }

    /// A record that is split meanwhile may get a change twice. It is a pending one, to which that does no harm.
    pub(crate) fn continue_array_changes(&mut self, budget: usize) {
        for _ in 0..budget {
            let Some(mut change) = self.array_changes.pop_front() else { return };
            let next = self.records_after(&change.target.job, change.reached).next().cloned();
            let Some(job) = next else { continue };
            let no_parents = EndedParents::default();
            if self.allows(&job, &change.target.change, &change.caller, &no_parents).is_ok() {
                self.change_record(job.id, &change.target, &change.caller, &no_parents);
            }
            change.reached = Some((job.index(), job.id));
            self.array_changes.push_front(change);
        }
    }
}
