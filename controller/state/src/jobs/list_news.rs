//! News on its way to shared lists, a condition at a time, and from there to their members.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::Vector;
use rota_model::{ConditionKind, ConditionState, Indices, JobId};

use super::dependencies::EndedParents;
use super::shared_lists::Listener;
use super::waits::{Awaited, Rank};
use super::{Errand, ListId, ParentNews};
use crate::State;

const FIRST_LISTENER: Listener = (Awaited::Whole, (ListId(0), 0));

#[derive(Clone, Debug, PartialEq)]
pub struct ListDelivery {
    pub news: ParentNews,
    /// Other sets of tasks, of which the same is told afterwards.
    pub further_tasks: Vector<Indices>,
    pub audience: Audience,
    /// Where it goes on.
    pub next: Listener,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// The lists that there were when it happened. Later ones catch up, and must hear of tasks before the whole.
    UpTo(ListId),
    /// A new list that catches up.
    Only(ListId),
}

impl ListDelivery {
    fn new(news: ParentNews, audience: Audience) -> Self {
        Self { news, further_tasks: Vector::new(), audience, next: FIRST_LISTENER }
    }
}

impl State {
    pub(super) fn publish_to_lists(&mut self, news: &ParentNews) {
        let delivery = ListDelivery::new(news.clone(), Audience::UpTo(self.header.last_list));
        if self.next_listener(&delivery).is_some() {
            self.list_deliveries.push_back(delivery);
        }
    }

    /// Has a new list told what has already happened to its parents.
    pub(super) fn catch_up_list(&mut self, id: ListId, ended: &EndedParents) {
        let list = self.jobs.lists.known(id).clone();
        let mut is_on_tasks_of = BTreeMap::new();
        for rank in list.open() {
            let condition = list.common.condition(rank);
            let Some(parent) = condition.parent() else { continue };
            *is_on_tasks_of.entry(parent).or_default() |= list.awaited(rank) != Awaited::Whole;
            let task = condition.index.and_then(|index| self.jobs.single_task(parent, index));
            if let Some(news) = task.and_then(|task| ParentNews::of_running_task(task)) {
                self.tell_list(id, rank, &news);
            }
        }
        for (parent, is_on_tasks) in is_on_tasks_of {
            if is_on_tasks {
                self.retell_ended_tasks(parent, id, ended);
            }
            let of_whole = self.news_of_whole(parent, ended);
            self.list_deliveries.extend(of_whole.map(|news| ListDelivery::new(news, Audience::Only(id))));
        }
    }

    fn retell_ended_tasks(&mut self, parent: JobId, list: ListId, ended: &EndedParents) {
        let to_list = |news| ListDelivery::new(news, Audience::Only(list));
        let (Some(array), Some(tasks)) = (self.arrays.get(&parent), self.ended_tasks.get(&parent)) else {
            // The entry carries this parent, or it is from before the upgrade.
            return self.list_deliveries.extend(self.news_of_tasks(parent, ended).into_iter().map(to_list));
        };
        let mut failed = array.failed_groups.clone();
        failed.push_front(tasks.failed_alone.clone());
        for (mut sets, succeeded) in [(failed, false), (Vector::unit(tasks.succeeded.clone()), true)] {
            // News without tasks would be of the whole array. Only the first set can be empty.
            if let Some(first) = sets.pop_front().filter(|tasks| !tasks.is_empty()).or_else(|| sets.pop_front()) {
                let delivery = to_list(ParentNews::of_tasks(array, first, succeeded));
                self.list_deliveries.push_back(ListDelivery { further_tasks: sets, ..delivery });
            }
        }
    }

    fn next_listener(&self, delivery: &ListDelivery) -> Option<Listener> {
        let (ListDelivery { news, next, .. }, lists) = (delivery, &self.jobs.lists);
        match delivery.audience {
            Audience::UpTo(_) => {
                news.first_concerned(|awaited| lists.next_listener(news.parent, (*next).max((awaited, (ListId(0), 0)))))
            }
            Audience::Only(id) => {
                let (list, &(_, (_, from))) = (lists.get(id)?, next);
                let parts = [&list.common, &list.personal].into_iter();
                let rank = parts.filter_map(|part| part.next_open_on(news.parent, from)).min()?;
                Some((list.awaited(rank), (id, rank)))
            }
        }
    }

    /// Tells the oldest news to one more condition.
    pub(crate) fn deliver_news_to_lists(&mut self) {
        let Some(mut delivery) = self.list_deliveries.pop_front() else { return };
        if let Some((awaited, (list, rank))) = self.next_listener(&delivery) {
            if !matches!(delivery.audience, Audience::UpTo(newest) if list > newest) {
                self.tell_list(list, rank, &delivery.news);
            }
            delivery.next = (awaited, (list, rank + 1));
            self.list_deliveries.push_front(delivery);
        } else if let Some(tasks) = delivery.further_tasks.pop_front() {
            (delivery.news.tasks, delivery.next) = (tasks, FIRST_LISTENER);
            self.list_deliveries.push_front(delivery);
        }
    }

    /// Decides one open condition on the news's parent, if the news does.
    fn tell_list(&mut self, id: ListId, rank: Rank, news: &ParentNews) {
        let (list, now) = (self.jobs.lists.known(id), self.now());
        let (condition, was_open) = (*list.common.condition(rank), list.common.state() == ConditionState::Open);
        if news.succeeded.is_none() && condition.kind != ConditionKind::After {
            return;
        }
        let is_concerned = match list.awaited(rank) {
            Awaited::AnyTask => return self.walks.begin(Errand::News { list: id, news: news.clone() }),
            Awaited::Whole => news.tasks.is_empty(),
            Awaited::Task(index) => news.tasks.is_empty() || news.tasks.contains(index),
        };
        if !is_concerned {
            return;
        }
        let (is_met, cause) = (news.meets(&condition), self.cause_to_tell(news));
        let list = self.jobs.lists.close(id, rank, is_met);
        list.not_before = list.not_before.max(news.delays_until(&condition, now));
        if !is_met && list.common.broken_by.is_none() {
            list.common.broken_by = cause;
        }
        if was_open && list.common.state() != ConditionState::Open {
            self.walks.begin(Errand::Verdict { list: id });
        }
    }

    /// Tells a member what its list has come to.
    pub(super) fn tell_verdict(&mut self, id: JobId) {
        let (list, now) = (self.list_of(self.jobs.known(id)).expect("it is a member").clone(), self.now());
        let verdict = list.common.state();
        if verdict != ConditionState::Open {
            self.edit_job(id, |job| {
                if list.not_before > Some(now) && !job.is_running() {
                    job.not_before = job.not_before.max(list.not_before);
                }
                let waits = Arc::make_mut(job.waits.as_mut().expect("it is a member"));
                waits.shared.iter_mut().for_each(|shared| shared.verdict = verdict);
                waits.broken_by = waits.broken_by.take().or_else(|| list.common.broken_by.clone());
            });
        }
        self.meet_singleton_or_cancel(id);
    }
}
