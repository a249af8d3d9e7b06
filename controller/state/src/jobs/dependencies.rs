//! Dependencies: news of a job's start or end travels to the conditions that wait for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rota_proto::indices::Indices;
use rota_proto::log::{Family, News, Phase};
use rota_proto::{Condition, ConditionKind, ConditionState, Dependencies, IndexRange, JobRef, JobState, Outcome};

use crate::refuse::{self, Result};
use crate::{Job, JobId, State};

/// Begins the message of a job that was cancelled for its dependency. The rest names the first
/// failure, and is handed on unchanged down a chain.
const NEVER_MET: &str = "its dependency can never be met: ";

/// What of its parent a condition waits for. The order lets news of some tasks skip the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch(u64);

impl Watch {
    const WHOLE: Self = Self(0);
    /// `aftercorr`, for a record of several tasks.
    const ANY_TASK: Self = Self(1);

    fn task(index: u32) -> Self {
        Self(u64::from(index) + 2)
    }

    fn of(condition: &Condition, job: &Job) -> Self {
        match (condition.index, condition.kind(), &job.tasks) {
            (Some(index), ..) => Self::task(index),
            (None, ConditionKind::AfterCorresponding, Some(_)) => job.index().map_or(Self::ANY_TASK, Self::task),
            _ => Self::WHOLE,
        }
    }

    /// What each of the job's conditions still waits for.
    pub fn by_condition(job: &Job) -> Vec<Option<(JobId, Self)>> {
        let is_waiting = |it: &Condition| has_parent(it) && it.state() == ConditionState::Open;
        job.conditions().map(|it| is_waiting(it).then(|| (JobId(it.job), Self::of(it, job)))).collect()
    }

    pub fn all_of(job: &Job) -> impl Iterator<Item = (JobId, Self)> {
        Self::by_condition(job).into_iter().flatten()
    }
}

fn has_parent(condition: &Condition) -> bool {
    condition.kind() != ConditionKind::Singleton
}

fn open_conditions(job: &Job) -> impl Iterator<Item = &Condition> {
    job.conditions().filter(|condition| condition.state() == ConditionState::Open)
}

fn ended(parent: u64, name: &str, outcome: &Outcome, started_ms: u64) -> News {
    let own_cause = || format!("job {parent} ({name}) ended as {}", outcome.state().name());
    let cause = outcome.message.strip_prefix(NEVER_MET).map_or_else(own_cause, str::to_owned);
    News { parent, started_ms, succeeded: Some(outcome.state() == JobState::Completed), cause, ..News::default() }
}

impl State {
    /// Every parent must be in the state, or in the command.
    pub(crate) fn require_parents(&self, dependencies: &Dependencies, ended: &[Family]) -> Result {
        let mut outside = dependencies.conditions.iter().filter(|it| has_parent(it) && !it.in_submission);
        match outside.find(|it| !self.is_unfinished(JobId(it.job)) && ended.iter().all(|family| family.id != it.job)) {
            Some(gone) => Err(refuse::look_again(format!("job {} has just ended", gone.job))),
            None => Ok(()),
        }
    }

    /// Whether a job or an array of this id has been accepted and has not ended.
    pub fn is_unfinished(&self, id: JobId) -> bool {
        let family = self.jobs.get(id).map(|job| job.family()).or(self.arrays.contains_key(&id).then_some(id));
        family.is_some_and(|family| !self.is_provisional(family))
    }

    /// Tells a job with new conditions what has already happened to its parents.
    pub(crate) fn catch_up(&mut self, id: JobId, ended: &[Family]) {
        let Some(job) = self.jobs.get(id).cloned() else { return };
        let (mut records, mut asked) = (vec![id], BTreeSet::new());
        for (parent, watch) in Watch::all_of(&job) {
            // An array's news is of all its tasks, so it is needed once, however many of them the job names.
            let by_task = watch != Watch::WHOLE;
            if !asked.insert((parent, by_task)) {
                continue;
            }
            for news in self.news_so_far(parent, by_task, ended) {
                let split_off: Vec<_> = records.iter().filter_map(|&id| self.hear(id, &news)).collect();
                records.extend(split_off);
            }
        }
        records.into_iter().for_each(|id| self.judge(id));
    }

    fn news_so_far(&self, parent: JobId, by_task: bool, ended_parents: &[Family]) -> Vec<News> {
        let started = |job: &Job| {
            let started_ms = self.ledger.attempt(job.attempt())?.allocation.started_ms;
            let indices = job.index().filter(|_| job.id != parent).map(IndexRange::single).into_iter().collect();
            Some(News { parent: parent.0, started_ms, indices, ..News::default() })
        };
        if let Some(array) = self.arrays.get(&parent) {
            let mut news = Vec::new();
            if by_task {
                let live = self.records_of(&JobRef::whole(parent.0));
                news = task_news(&array.family(), &live);
                news.extend(live.iter().filter_map(|job| started(job)));
            }
            if self.jobs.task_records(parent, false) == 0 {
                news.push(News { parent: parent.0, started_ms: array.summary.started_ms, ..News::default() });
            }
            news
        } else if let Some(job) = self.jobs.get(parent) {
            started(job).into_iter().collect()
        } else if let Some(family) = ended_parents.iter().find(|family| family.id == parent.0) {
            let mut news = if by_task { task_news(family, &[]) } else { Vec::new() };
            news.push(ended(family.id, &family.name, family.outcome(), family.started_ms));
            news
        } else {
            Vec::new()
        }
    }

    pub(crate) fn tell_of_start(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(id).cloned() else { return };
        let news = News { parent: id.0, started_ms: self.now(), ..News::default() };
        if let Some(array) = self.arrays.get_mut(&job.family()) {
            Arc::make_mut(&mut array.summary).started_ms = news.started_ms;
        }
        self.tell_of(&job, news);
    }

    pub(crate) fn tell_of_end(&mut self, job: &Job, shown: &rota_proto::Job) {
        self.tell_of(job, ended(job.id.0, &job.name, shown.outcome(), shown.allocation().started_ms));
    }

    pub(crate) fn tell_of_family(&mut self, family: &Family) {
        self.publish(ended(family.id, &family.name, family.outcome(), family.started_ms));
    }

    fn tell_of(&mut self, job: &Job, news: News) {
        if let Some(tasks) = &job.tasks {
            let parent = tasks.array.0;
            self.publish(News { parent, indices: tasks.indices.ranges().into(), ..news.clone() });
            if self.jobs.task_records(tasks.array, false) == 0 {
                self.publish(News { parent, started_ms: self.now(), ..News::default() });
            }
        }
        if job.tasks.is_none() || job.family() != job.id {
            self.publish(news);
        }
    }

    fn publish(&mut self, news: News) {
        if self.next_listener(&news).is_some() {
            self.news.push_back(news);
        }
    }

    fn next_listener(&self, news: &News) -> Option<(Watch, JobId)> {
        let heard = (Watch(news.heard_watch), JobId(news.heard_job));
        let after = |watch| self.jobs.next_dependent(JobId(news.parent), heard.max((watch, JobId::MIN)));
        let (Some(first), Some(last)) = (news.indices.first(), news.indices.last()) else { return after(Watch::WHOLE) };
        let of_several = after(Watch::ANY_TASK).filter(|(watch, _)| *watch == Watch::ANY_TASK);
        of_several.or_else(|| after(Watch::task(first.first)).filter(|(watch, _)| *watch <= Watch::task(last.last)))
    }

    pub(crate) fn spread_news(&mut self, budget: usize) {
        for _ in 0..budget {
            let Some(mut news) = self.news.pop_front() else { return };
            if let Some((watch, child)) = self.next_listener(&news) {
                let split_off = self.hear(child, &news);
                [child].into_iter().chain(split_off).for_each(|id| self.judge(id));
                (news.heard_watch, news.heard_job) = (watch.0, child.0);
                self.news.push_front(news);
            }
        }
    }

    /// Decides the conditions that the news decides. If it does so for only some of the record's
    /// tasks, these get a new record, whose id is returned.
    fn hear(&mut self, id: JobId, news: &News) -> Option<JobId> {
        let job = self.jobs.get(id)?.clone();
        let tasks = Indices::new(&news.indices).unwrap_or_default();
        let by_task = !tasks.is_empty() && news.succeeded.is_some();
        let splits = by_task && Watch::all_of(&job).any(|watched| watched == (JobId(news.parent), Watch::ANY_TASK));
        let part = if splits { self.split_off(id, &tasks) } else { None }.filter(|part| *part != id);
        for id in [id].into_iter().chain(part) {
            let now = self.now();
            self.edit_job(id, |job| decide(job, news, &tasks, now));
        }
        part
    }

    /// Meets `singleton` if it is the job's turn, and cancels the job if it can never run.
    pub(crate) fn judge(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(id).filter(|job| job.phase == Phase::Pending).cloned() else { return };
        let Some(waits) = &job.waits else { return };
        if open_conditions(&job).any(|it| !has_parent(it)) && self.singleton_in_the_way(&job).is_none() {
            self.edit_job(id, |job| {
                conditions_mut(job).filter(|it| !has_parent(it)).for_each(|it| it.set_state(ConditionState::Met));
            });
        }
        let keep = waits.dependencies().keep_if_unsatisfiable.unwrap_or(self.config.settings().keep_unsatisfiable_jobs);
        if job.dependency_state() == ConditionState::Failed && !keep {
            self.end_job(id, Outcome::new(JobState::Cancelled, format!("{NEVER_MET}{}", waits.broken_by)));
        }
    }

    /// The owner's oldest job of the same name, if that is another.
    pub fn singleton_in_the_way(&self, job: &Job) -> Option<JobId> {
        self.jobs.namesakes(job.uid(), &job.name).next().map(|(family, _)| family).filter(|&it| it != job.family())
    }

    pub(crate) fn call_next_singleton(&mut self, uid: u32, name: &Arc<str>) {
        let Some((family, id)) = self.jobs.namesakes(uid, name).next() else { return };
        if self.jobs.get(id).is_some_and(|job| open_conditions(job).any(|it| !has_parent(it))) {
            let records = self.jobs.namesakes(uid, name).take_while(|(other, _)| *other == family);
            records.map(|(_, id)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.judge(id));
        }
    }
}

fn conditions_mut(job: &mut Job) -> impl Iterator<Item = &mut Condition> {
    job.waits.iter_mut().flat_map(|waits| &mut waits.dependencies).flat_map(|it| &mut it.conditions)
}

/// `tasks` are those that the news is about; none means the whole parent.
fn decide(job: &mut Job, news: &News, tasks: &Indices, now_ms: u64) {
    let corresponds = job.tasks.as_ref().is_some_and(|own| own.indices.split(tasks).1.is_empty());
    let (mut not_before_ms, mut broken) = (job.not_before_ms, false);
    for condition in conditions_mut(job).filter(|it| it.job == news.parent && it.state() == ConditionState::Open) {
        let is_about_it = tasks.is_empty()
            || condition.index.map_or(corresponds && condition.kind() == ConditionKind::AfterCorresponding, |index| {
                tasks.contains(index)
            });
        let met = match condition.kind() {
            ConditionKind::Singleton => None,
            _ if !is_about_it => None,
            ConditionKind::After => {
                let from = if news.started_ms > 0 { news.started_ms } else { now_ms };
                not_before_ms = not_before_ms.max(from.saturating_add(condition.delay_seconds.saturating_mul(1000)));
                Some(true)
            }
            ConditionKind::AfterAny => news.succeeded.map(|_| true),
            ConditionKind::AfterCorresponding if condition.after_any_outcome => news.succeeded.map(|_| true),
            ConditionKind::AfterOk | ConditionKind::AfterCorresponding => news.succeeded,
            ConditionKind::AfterNotOk => news.succeeded.map(|succeeded| !succeeded),
        };
        if let Some(met) = met {
            condition.set_state(if met { ConditionState::Met } else { ConditionState::Failed });
            broken |= !met;
        }
    }
    if not_before_ms > now_ms && !job.is_running() {
        job.not_before_ms = not_before_ms;
    }
    if let Some(waits) = job.waits.as_mut().filter(|waits| broken && waits.broken_by.is_empty()) {
        waits.broken_by = news.cause.clone();
    }
}

/// News of an array's tasks that have ended: those that failed, then the others.
fn task_news(family: &Family, live: &[&Arc<Job>]) -> Vec<News> {
    let set = |ranges: &[IndexRange]| Indices::new(ranges).unwrap_or_default();
    let singles = |indices: Vec<u32>| set(&indices.into_iter().map(IndexRange::single).collect::<Vec<_>>());
    let mut unfinished = vec![singles(live.iter().filter_map(|job| job.index()).collect())];
    let several = live.iter().filter(|job| job.index().is_none());
    unfinished.extend(several.flat_map(|job| &job.tasks).map(|tasks| tasks.indices.clone()));
    let mut failed = vec![singles(family.failed_tasks.clone())];
    failed.extend(family.failed_ranges.iter().map(|ranges| set(&ranges.indices)));
    let succeeded = unfinished.iter().chain(&failed).fold(set(&family.indices), |rest, other| rest.split(other).1);

    let outcomes = failed.into_iter().map(|tasks| (tasks, false)).chain([(succeeded, true)]);
    let news = outcomes.filter(|(tasks, _)| !tasks.is_empty()).map(|(tasks, succeeded)| News {
        parent: family.id,
        indices: tasks.ranges().into(),
        started_ms: family.started_ms,
        succeeded: Some(succeeded),
        cause: format!(
            "a task of job {} ({}) {}",
            family.id,
            family.name,
            if succeeded { "succeeded" } else { "failed" }
        ),
        ..News::default()
    });
    news.collect()
}
