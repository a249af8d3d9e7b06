//! Dependencies: news of a job's start or end travels to the conditions that wait for it.
//!
//! A job keeps a short list of conditions itself, and is indexed under each parent. Others are in `shared_lists.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::policy::Private;
use rota_model::{ArraySummary, Cause, Condition, ConditionState, Dependencies, JobId, JobRef, JobState, Outcome, Uid};

use super::waits::Awaited;
use super::{Errand, JobPhase, JobRecord, ParentNews};
use crate::State;
use crate::refused::JobRefused;

/// News on its way to the jobs that keep their own conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub news: ParentNews,
    /// The last dependent that has heard it.
    pub heard: (Awaited, JobId),
}

/// The parents that intake has found in the history, and has put into the command.
#[derive(Default)]
pub struct EndedParents(BTreeMap<JobId, ArraySummary>);

impl EndedParents {
    pub fn new(parents: Vec<ArraySummary>) -> Self {
        Self(parents.into_iter().map(|parent| (parent.id, parent)).collect())
    }
}

impl State {
    /// Every parent must be in the state, or in the command.
    pub(super) fn require_parents(&self, dependencies: &Dependencies, ended: &EndedParents) -> Result<(), JobRefused> {
        let outside = dependencies.conditions.iter().filter(|condition| !condition.in_submission);
        match outside.filter_map(Condition::parent).find(|id| !self.is_unfinished(*id) && !ended.0.contains_key(id)) {
            Some(job) => Err(JobRefused::ParentJustEnded { job }),
            None => Ok(()),
        }
    }

    /// Whether a job or an array of this id has been accepted and has not ended.
    pub fn is_unfinished(&self, id: JobId) -> bool {
        match self.jobs.get(id) {
            Some(job) => !self.is_provisional(job.submission_id()),
            None => self.arrays.contains_key(&id) && !self.is_provisional(id),
        }
    }

    /// In the order in which they were written.
    pub fn open_conditions(&self, job: &JobRecord) -> Vec<Condition> {
        let common = self.list_of(job).map(|list| &list.common);
        let conditions = job.waits.iter().flat_map(|waits| waits.dependencies(common).conditions);
        conditions.filter(|condition| condition.state == ConditionState::Open).collect()
    }

    /// Tells a job with new conditions of its own what has already happened to its parents.
    pub(super) fn catch_up(&mut self, id: JobId, ended: &EndedParents) {
        let job = self.jobs.known(id).clone();
        let (mut records, mut asked) = (vec![id], BTreeSet::new());
        for condition in self.open_conditions(&job) {
            let Some(parent) = condition.parent() else { continue };
            let is_on_tasks = Awaited::of(&condition, job.array.as_ref()) != Awaited::Whole;
            // The news of an array's tasks is needed once, however many of them the job names.
            if !asked.insert((parent, is_on_tasks)) {
                continue;
            }
            let mut news = if is_on_tasks { self.news_of_tasks(parent, ended) } else { Vec::new() };
            news.extend(self.news_of_whole(parent, ended));
            for news in news {
                let split_off: Vec<_> = records.iter().filter_map(|&id| self.hear(id, &news)).collect();
                records.extend(split_off);
            }
        }
        records.into_iter().for_each(|id| self.meet_singleton_or_cancel(id));
    }

    /// It costs as much as the array's records and failures.
    pub(super) fn news_of_tasks(&self, parent: JobId, ended: &EndedParents) -> Vec<ParentNews> {
        let array = self.array(parent).or_else(|| ended.0.get(&parent));
        let Some(array) = array.filter(|array| !array.indices.is_empty()) else { return Vec::new() };
        let unfinished: Vec<_> = self.records_of(&JobRef { id: parent, indices: array.indices.clone() }).collect();
        let started = unfinished.iter().filter_map(|job| ParentNews::of_running_task(job));
        ParentNews::of_ended_tasks(array, &unfinished).into_iter().chain(started).collect()
    }

    pub(super) fn news_of_whole(&self, parent: JobId, ended: &EndedParents) -> Option<ParentNews> {
        match (self.array(parent), self.jobs.get(parent)) {
            (Some(_), _) if self.jobs.has_unstarted_tasks(parent) => None,
            (Some(array), _) => Some(ParentNews::of_start(parent, array.started)),
            (None, Some(job)) => Some(ParentNews::of_start(parent, Some(job.allocation()?.started))),
            (None, None) => ParentNews::of_array_end(ended.0.get(&parent)?),
        }
    }

    pub(crate) fn tell_of_start(&mut self, id: JobId) {
        let (job, now) = (self.jobs.known(id).clone(), self.now());
        if let Some(array) = self.array_mut(job.submission_id()) {
            array.started = Some(now);
        }
        self.tell_of(&job, ParentNews::of_start(id, Some(now)));
    }

    pub(super) fn tell_of_end(&mut self, job: &JobRecord, outcome: &Outcome) {
        let started = job.allocation().map(|allocation| allocation.started);
        self.tell_of(job, ParentNews::of_end(job.id, &job.name, outcome, started));
    }

    pub(super) fn tell_of_array_end(&mut self, array: &ArraySummary) {
        self.publish(ParentNews::of_array_end(array).expect("an array ends with a task, which gives it an outcome"));
    }

    /// A task is known both by its index in the array and by its own id.
    fn tell_of(&mut self, job: &JobRecord, news: ParentNews) {
        if let Some(part) = &job.array {
            self.publish(ParentNews { parent: part.array_id, tasks: part.indices(), ..news.clone() });
            if !self.jobs.has_unstarted_tasks(part.array_id) {
                self.publish(ParentNews::of_start(part.array_id, Some(self.now())));
            }
        }
        if job.array.is_none() || job.submission_id() != job.id {
            self.publish(news);
        }
    }

    fn publish(&mut self, news: ParentNews) {
        self.publish_to_lists(&news);
        let mut delivery = Delivery { news, heard: (Awaited::Whole, JobId::MIN) };
        if self.next_dependent(&delivery).is_some() {
            delivery.news.cause = self.in_words_if_old_level(delivery.news.cause);
            self.deliveries.push_back(delivery);
        }
    }

    fn next_dependent(&self, Delivery { news, heard }: &Delivery) -> Option<(Awaited, JobId)> {
        news.first_concerned(|awaited| self.jobs.next_dependent(news.parent, (*heard).max((awaited, JobId::MIN))))
    }

    /// Tells the oldest news to one more dependent.
    pub(crate) fn deliver_news(&mut self) {
        if let Some(delivery) = self.deliveries.pop_front()
            && let Some(heard @ (_, child)) = self.next_dependent(&delivery)
        {
            self.hear_and_judge(child, &delivery.news);
            self.deliveries.push_front(Delivery { heard, ..delivery });
        }
    }

    pub(super) fn hear_and_judge(&mut self, id: JobId, news: &ParentNews) {
        let split_off = self.hear(id, news);
        [id].into_iter().chain(split_off).for_each(|id| self.meet_singleton_or_cancel(id));
    }

    /// Decides the conditions that the news decides. If it does so for only some of the record's tasks, these get a
    /// new record, whose id is returned.
    fn hear(&mut self, id: JobId, news: &ParentNews) -> Option<JobId> {
        // Earlier news may have split off the last of its tasks.
        let job = self.jobs.get(id)?;
        let waits = job.waits.as_ref()?;
        let watches_any_task = |rank| Awaited::of(waits.condition(rank), job.array.as_ref()) == Awaited::AnyTask;
        let splits = !news.tasks.is_empty()
            && news.succeeded.is_some()
            && waits.open_on(news.parent, true, None..=None).into_iter().any(watches_any_task);
        let part = if splits { self.split_off(id, &news.tasks).filter(|&part| part != id) } else { None };
        for id in [id].into_iter().chain(part) {
            if self.jobs.get(id).is_some() {
                self.decide(id, news);
            }
        }
        part
    }

    fn decide(&mut self, id: JobId, news: &ParentNews) {
        let (job, now) = (self.jobs.known(id), self.now());
        let waits = job.waits.as_ref().expect("only a job with conditions hears news");
        let concerned = news.concerns(job).into_iter().map(|rank| (rank, waits.condition(rank)));
        let (mut verdicts, mut not_before) = (Vec::new(), job.not_before);
        for (rank, condition) in concerned {
            verdicts.push((rank, news.meets(condition)));
            not_before = not_before.max(news.delays_until(condition, now));
        }
        let is_first_failure = waits.broken_by.is_none() && verdicts.iter().any(|&(_, is_met)| !is_met);
        let cause = if is_first_failure { self.in_words_if_old_level(self.cause_to_tell(news)) } else { None };

        self.jobs.close(id, &verdicts);
        self.edit_job(id, |job| {
            if not_before > Some(now) && !job.is_running() {
                job.not_before = not_before;
            }
            if let (Some(waits), Some(cause)) = (&mut job.waits, cause) {
                Arc::make_mut(waits).broken_by = Some(cause);
            }
        });
    }

    /// A job may depend on anyone's, so where jobs are private it does not learn its parent's name.
    pub(super) fn cause_to_tell(&self, news: &ParentNews) -> Option<Cause> {
        let mut cause = news.cause.clone()?;
        if self.config().policy.hides(Private::Jobs)
            && let Cause::ParentEnded { name, .. }
            | Cause::ParentTaskSucceeded { name, .. }
            | Cause::ParentTaskFailed { name, .. } = &mut cause
        {
            *name = "private".into();
        }
        Some(cause)
    }

    /// Meets `singleton` if it is the job's turn, and cancels the job if it can never run.
    pub(super) fn meet_singleton_or_cancel(&mut self, id: JobId) {
        // Judging another record may have ended this one.
        let Some(job) = self.jobs.get(id).filter(|job| job.phase == JobPhase::Pending).cloned() else { return };
        let Some(waits) = &job.waits else { return };
        let singletons: Vec<_> = waits.open_singletons().map(|rank| (rank, true)).collect();
        if !singletons.is_empty() && self.singleton_in_the_way(&job).is_none() {
            self.jobs.close(id, &singletons);
            self.announce(id, job.submission_id());
        }
        let keep = waits.keep_if_unsatisfiable().unwrap_or(self.config().settings.keep_unsatisfiable_jobs);
        if waits.state() == ConditionState::Failed && !keep {
            let failure = waits.broken_by.clone().unwrap_or_else(|| "".into()).into();
            self.end_job(id, Outcome::because(JobState::Cancelled, Cause::DependencyNeverMet { failure }));
        }
    }

    /// The owner's oldest job of the same name, if that is another.
    pub fn singleton_in_the_way(&self, job: &JobRecord) -> Option<JobId> {
        let (oldest, _) = self.jobs.namesakes(job.uid(), &job.name).next()?;
        (oldest != job.submission_id()).then_some(oldest)
    }

    /// An unfinished job of this user's and of this name, other than the job or array `own`.
    pub fn namesake(&self, uid: Uid, name: &str, own: JobId) -> Option<JobId> {
        self.jobs.namesakes(uid, &name.into()).map(|(submission, _)| submission).find(|&other| other != own)
    }

    pub(super) fn call_next_singleton(&mut self, uid: Uid, name: &Arc<str>) {
        let Some((oldest, id)) = self.jobs.namesakes(uid, name).next() else { return };
        let first = self.jobs.known(id);
        if first.waits.iter().all(|waits| waits.open_singletons().next().is_none()) {
            return;
        }
        if self.fits_one_entry(&JobRef::whole(oldest)) {
            let records = self.jobs.namesakes(uid, name).take_while(|(submission, _)| *submission == oldest);
            let records: Vec<_> = records.map(|(_, id)| id).collect();
            records.into_iter().for_each(|id| self.meet_singleton_or_cancel(id));
        } else if first.phase != JobPhase::Staged {
            self.walks.begin(Errand::Singleton { array: oldest });
            // So that the next call finds nothing to do.
            self.meet_singleton_or_cancel(id);
        }
    }
}
