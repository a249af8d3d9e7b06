//! Lists of conditions that are kept and indexed once, for all the records that wait on them.
//!
//! Such a record is a member of its list. It keeps only the conditions in which an array's tasks differ, and the list's
//! verdict on the others. So a member costs the same to split or to end, however long the list is.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use rota_model::{Condition, ConditionKind, ConditionState, Dependencies, JobId, Moment};

use super::table::{FIRST_KEY, LAST_KEY};
use super::waits::{Awaited, ListMembership, Rank};
use super::{JobRecord, SHORT_LIST, TaskKey, Waits};
use crate::State;
use crate::indexing::Indexing;
use crate::previous_release::Since3;

/// The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct SharedList {
    pub id: ListId,
    pub is_for_array: bool,
    /// The conditions that are the same for every member.
    pub common: Waits,
    /// The others, as a new member gets them: `singleton`, and an array's `aftercorr`.
    pub personal: Waits,
    /// By the delays of the `after` conditions that are met.
    pub not_before: Option<Moment>,
}

fn is_per_task(condition: &Condition, is_for_array: bool) -> bool {
    is_for_array && condition.kind == ConditionKind::AfterCorresponding && condition.index.is_none()
}

impl SharedList {
    pub fn new(id: ListId, waits: &Waits, is_for_array: bool) -> Self {
        let is_personal = |condition: &Condition| condition.parent().is_none() || is_per_task(condition, is_for_array);
        let (common, personal) = (waits.part(|condition| !is_personal(condition)), waits.part(is_personal));
        Self { id, is_for_array, common, personal, not_before: None }
    }

    pub fn waits_of_new_member(&self) -> Waits {
        let mut waits = self.personal.clone();
        waits.shared = Some(ListMembership { list: self.id, verdict: ConditionState::Open });
        waits
    }

    pub fn dependencies(&self) -> Dependencies {
        self.personal.dependencies(Some(&self.common))
    }

    pub(super) fn open(&self) -> impl Iterator<Item = Rank> {
        self.common.open().chain(self.personal.open())
    }

    pub(super) fn awaited(&self, rank: Rank) -> Awaited {
        let condition = self.common.condition(rank);
        if is_per_task(condition, self.is_for_array) { Awaited::AnyTask } else { Awaited::of(condition, None) }
    }
}

/// An open condition of a list, among those on one parent.
pub type Listener = (Awaited, (ListId, Rank));

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedLists {
    by_id: OrdMap<ListId, Arc<SharedList>>,
    /// By parent.
    listeners: OrdSet<(JobId, Listener)>,
    members: OrdSet<(ListId, TaskKey)>,
    /// Those without a member.
    unused: OrdSet<ListId>,
}

impl SharedLists {
    pub fn get(&self, id: ListId) -> Option<&Arc<SharedList>> {
        self.by_id.get(&id)
    }

    pub fn known(&self, id: ListId) -> &Arc<SharedList> {
        self.get(id).expect("a list outlasts its members, its index entries and the change that brought it")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<SharedList>> {
        self.by_id.values()
    }

    pub fn insert(&mut self, list: SharedList) {
        list.open().for_each(|rank| self.index_condition(&list, rank, Indexing::Add));
        self.unused.insert(list.id);
        self.by_id.insert(list.id, list.into());
    }

    /// Decides an open condition. The caller may go on to change the list, but not its conditions.
    pub(super) fn close(&mut self, id: ListId, rank: Rank, is_met: bool) -> &mut SharedList {
        self.index_condition(&self.known(id).clone(), rank, Indexing::Remove);
        let list = Arc::make_mut(&mut self.by_id[&id]);
        match list.common.state_of(rank) {
            ConditionState::Open => list.common.close(rank, is_met),
            _ => list.personal.close(rank, is_met),
        }
        list
    }

    fn index_condition(&mut self, list: &SharedList, rank: Rank, indexing: Indexing) {
        if let Some(parent) = list.common.condition(rank).parent() {
            indexing.in_set(&mut self.listeners, (parent, (list.awaited(rank), (list.id, rank))));
        }
    }

    pub(super) fn index_member(&mut self, list: ListId, member: TaskKey, indexing: Indexing) {
        indexing.in_set(&mut self.members, (list, member));
        match self.next_member(list, FIRST_KEY) {
            Some(_) => self.unused.remove(&list),
            None => self.unused.insert(list),
        };
    }

    pub(super) fn next_member(&self, list: ListId, from: TaskKey) -> Option<JobId> {
        self.members.range((list, from)..=(list, LAST_KEY)).next().map(|&(_, (_, id))| id)
    }

    pub(super) fn next_listener(&self, parent: JobId, from: Listener) -> Option<Listener> {
        let &(found, listener) = self.listeners.range((parent, from)..).next()?;
        (found == parent).then_some(listener)
    }

    pub fn has_unused(&self) -> bool {
        !self.unused.is_empty()
    }
}

impl State {
    pub(crate) fn list_of(&self, job: &JobRecord) -> Option<&Arc<SharedList>> {
        job.list().map(|list| self.jobs.lists.known(list))
    }

    /// Whether these conditions would cost more than a job may, if it kept them itself.
    pub(super) fn needs_shared_list(&self, waits: &Waits, is_for_array: bool) -> bool {
        let is_on_tasks = |condition: &Condition| condition.index.is_some() || is_per_task(condition, is_for_array);
        self.does(Since3::ListsAreShared)
            && (waits.count() > SHORT_LIST || waits.open().any(|rank| is_on_tasks(waits.condition(rank))))
    }

    pub(super) fn add_shared_list(&mut self, waits: &Waits, is_for_array: bool) -> ListId {
        let id = ListId(self.header.last_list.0 + 1);
        self.header_mut().last_list = id;
        self.jobs.lists.insert(SharedList::new(id, waits, is_for_array));
        id
    }

    /// Takes lists without members out of the index, a condition at a time.
    pub(crate) fn drop_unused_lists(&mut self, budget: usize) {
        // A change that is under way may yet give its list members.
        if self.arrays_being_changed().next().is_some() {
            return;
        }
        let lists = &mut self.jobs.lists;
        for _ in 0..budget {
            let Some(&id) = lists.unused.get_min() else { return };
            let open = lists.known(id).open().next();
            if let Some(rank) = open {
                lists.close(id, rank, true);
            } else {
                lists.by_id.remove(&id);
                lists.unused.remove(&id);
            }
        }
    }
}
