//! Dependencies: news of a job's start or end travels to the conditions that wait for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::{ArraySummary, Cause, Condition, ConditionKind, ConditionState, Dependencies, Indices, JobId, JobRef};
use rota_model::{JobState, Moment, Outcome, Uid};

use super::waits::{Awaited, Rank};
use super::{JobPhase, JobRecord};
use crate::State;
use crate::previous_release::Since3;
use crate::refused::JobRefused;

/// Something that happened to a job, on its way to the jobs that depend on it.
#[derive(Clone, Debug, PartialEq)]
pub struct ParentNews {
    pub parent: JobId,
    /// Empty for the whole job or array.
    pub tasks: Indices,
    pub started: Option<Moment>,
    /// `None` if it has only started.
    pub succeeded: Option<bool>,
    /// For a job that can now never run.
    pub cause: Option<Cause>,
    /// The last dependent that has heard it.
    pub heard: (Awaited, JobId),
}

impl ParentNews {
    fn of_start(parent: JobId, started: Option<Moment>) -> Self {
        let heard = (Awaited::Whole, JobId::MIN);
        Self { parent, tasks: Indices::default(), started, succeeded: None, cause: None, heard }
    }

    fn of_end(job: JobId, name: &str, outcome: &Outcome, started: Option<Moment>) -> Self {
        let inherited = outcome.cause.as_ref().and_then(Cause::first_failure);
        let cause = inherited.unwrap_or_else(|| Cause::ParentEnded { job, name: name.into(), state: outcome.state });
        let succeeded = Some(outcome.state == JobState::Completed);
        Self { succeeded, cause: (!cause.is_empty()).then_some(cause), ..Self::of_start(job, started) }
    }

    fn of_array_end(array: &ArraySummary) -> Option<Self> {
        Some(Self::of_end(array.id, &array.name, array.outcome.as_ref()?, array.started))
    }

    /// Of those among an array's tasks that have ended: first the ones that failed, then the others.
    fn of_ended_tasks(array: &ArraySummary, among: &Indices, unfinished: &[&Arc<JobRecord>]) -> Vec<Self> {
        let failed_alone = among.ranges().flat_map(|range| array.failed_tasks.range(range.first..=range.last));
        let mut failed = vec![failed_alone.copied().filter(|&index| among.contains(index)).collect()];
        let is_all = among.len() == array.indices.len();
        failed
            .extend(array.failed_groups.iter().map(|group| if is_all { group.clone() } else { group.split(among).0 }));
        let mut not_succeeded: Vec<Indices> = vec![unfinished.iter().filter_map(|job| job.index()).collect()];
        let groups = unfinished.iter().filter(|job| job.index().is_none()).flat_map(|job| &job.array);
        not_succeeded.extend(groups.map(|part| part.indices()).chain(failed.clone()));
        let succeeded = not_succeeded.iter().fold(among.clone(), |rest, other| rest.split(other).1);

        let outcomes = failed.into_iter().map(|tasks| (tasks, false)).chain([(succeeded, true)]);
        let news = outcomes.filter(|(tasks, _)| !tasks.is_empty()).map(|(tasks, succeeded)| {
            let (job, name) = (array.id, array.name.clone());
            let cause = match succeeded {
                true => Cause::ParentTaskSucceeded { job, name },
                false => Cause::ParentTaskFailed { job, name },
            };
            Self { tasks, succeeded: Some(succeeded), cause: Some(cause), ..Self::of_start(job, array.started) }
        });
        news.collect()
    }

    /// The open conditions of `job` that it is about.
    fn concerns(&self, job: &JobRecord) -> Vec<Rank> {
        let Some(waits) = &job.waits else { return Vec::new() };
        let open_on = |tasks| waits.open_on(self.parent, self.succeeded.is_some(), tasks);
        if self.tasks.is_empty() {
            return open_on(None..=Some(u32::MAX));
        }
        let covers_the_job = || job.array.as_ref().is_some_and(|own| own.indices().split(&self.tasks).1.is_empty());
        let mut ranks = open_on(None..=None);
        ranks.retain(|&rank| waits.condition(rank).kind == ConditionKind::AfterCorresponding && covers_the_job());
        let named = open_on(self.tasks.first()..=self.tasks.last()).into_iter();
        ranks.extend(named.filter(|&rank| waits.condition(rank).index.is_some_and(|index| self.tasks.contains(index))));
        ranks
    }

    /// For a condition that it concerns.
    fn meets(&self, condition: &Condition) -> bool {
        match condition.kind {
            ConditionKind::After | ConditionKind::AfterAny | ConditionKind::Singleton => true,
            ConditionKind::AfterCorresponding if condition.after_any_outcome => true,
            ConditionKind::AfterOk | ConditionKind::AfterCorresponding => self.succeeded == Some(true),
            ConditionKind::AfterNotOk => self.succeeded == Some(false),
        }
    }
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

    /// Tells a job with new conditions what has already happened to its parents.
    pub(super) fn catch_up(&mut self, id: JobId, ended: &EndedParents) {
        let job = self.jobs.known(id).clone();
        let watch = |condition: Condition| Some((condition.parent()?, Awaited::of(&condition, job.array.as_ref())));
        let watches: Vec<_> = job.open_conditions().filter_map(watch).collect();
        let sorted: BTreeSet<_> = watches.iter().copied().collect();
        let (mut records, mut asked) = (vec![id], BTreeSet::new());
        for (parent, watch) in watches {
            // The news of an array's tasks is needed once, however many of them the job names.
            if !asked.insert((parent, watch == Awaited::Whole)) {
                continue;
            }
            let on_tasks = sorted.range((parent, Awaited::AnyTask)..=(parent, Awaited::Task(u32::MAX)));
            let mut news = match watch {
                Awaited::Whole => Vec::new(),
                _ => self.news_of_tasks(parent, on_tasks.map(|&(_, watch)| watch), ended),
            };
            news.extend(self.news_of_whole(parent, ended));
            for news in news {
                let split_off: Vec<_> = records.iter().filter_map(|&id| self.hear(id, &news)).collect();
                records.extend(split_off);
            }
        }
        records.into_iter().for_each(|id| self.meet_singleton_or_cancel(id));
    }

    fn news_of_tasks(
        &self,
        parent: JobId,
        watches: impl Iterator<Item = Awaited>,
        ended: &EndedParents,
    ) -> Vec<ParentNews> {
        let Some(array) = self.array(parent).or_else(|| ended.0.get(&parent)) else { return Vec::new() };
        let named = watches.map(|watch| if let Awaited::Task(index) = watch { Some(index) } else { None });
        let named = named.collect::<Option<Indices>>().filter(|_| self.does(Since3::NewsIsOfNamedTasks));
        let among = named.map_or_else(|| array.indices.clone(), |named| array.indices.split(&named).0);
        if among.is_empty() {
            return Vec::new();
        }
        let unfinished: Vec<_> = self.records_of(&JobRef { id: parent, indices: among.clone() }).collect();
        let started = unfinished.iter().filter_map(|job| {
            let (index, started) = (job.index()?, job.allocation()?.started);
            Some(ParentNews { tasks: Indices::single(index), ..ParentNews::of_start(parent, Some(started)) })
        });
        ParentNews::of_ended_tasks(array, &among, &unfinished).into_iter().chain(started).collect()
    }

    fn news_of_whole(&self, parent: JobId, ended: &EndedParents) -> Option<ParentNews> {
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
        if self.next_listener(&news).is_some() {
            self.news.push_back(ParentNews { cause: self.in_words_if_old_level(news.cause), ..news });
        }
    }

    fn next_listener(&self, news: &ParentNews) -> Option<(Awaited, JobId)> {
        let from = |watch| self.jobs.next_dependent(news.parent, news.heard.max((watch, JobId::MIN)));
        let (Some(first), Some(last)) = (news.tasks.first(), news.tasks.last()) else { return from(Awaited::Whole) };
        let of_any_task = from(Awaited::AnyTask).filter(|(watch, _)| *watch == Awaited::AnyTask);
        of_any_task.or_else(|| from(Awaited::Task(first)).filter(|(watch, _)| *watch <= Awaited::Task(last)))
    }

    pub(crate) fn spread_news(&mut self, budget: usize) {
        for _ in 0..budget {
            let Some(news) = self.news.pop_front() else { return };
            if let Some(heard @ (_, child)) = self.next_listener(&news) {
                let split_off = self.hear(child, &news);
                [child].into_iter().chain(split_off).for_each(|id| self.meet_singleton_or_cancel(id));
                self.news.push_front(ParentNews { heard, ..news });
            }
        }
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
            if condition.kind == ConditionKind::After {
                not_before = not_before.max(Some(news.started.unwrap_or(now) + condition.delay));
            }
        }
        let is_first_failure = waits.broken_by.is_none() && verdicts.iter().any(|&(_, is_met)| !is_met);
        let cause = if is_first_failure { self.in_words_if_old_level(news.cause.clone()) } else { None };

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

    pub(super) fn call_next_singleton(&mut self, uid: Uid, name: &Arc<str>) {
        let Some((oldest, id)) = self.jobs.namesakes(uid, name).next() else { return };
        if self.jobs.known(id).waits.iter().any(|waits| waits.open_singletons().next().is_some()) {
            let records = self.jobs.namesakes(uid, name).take_while(|(submission, _)| *submission == oldest);
            let records: Vec<_> = records.map(|(_, id)| id).collect();
            records.into_iter().for_each(|id| self.meet_singleton_or_cancel(id));
        }
    }
}
