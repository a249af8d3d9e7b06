//! Which of a job's conditions still kept it waiting at the moment, judged by its parents' attempts.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use rota_model::{ArrayTasks, Condition, ConditionKind, ConditionState, Indices, Job, JobFilter, JobRef, Moment};

use super::Past;
use super::jobs::{Scan, attempts};

/// How far a job or a task had come.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// For the first time. Of an array, when its last task did.
    started: Option<Moment>,
    has_ended: bool,
}

/// Tasks that ended without a start are as far as those that have started.
#[derive(Default)]
struct Parent {
    /// By index. A plain job has none.
    singles: BTreeMap<Option<u32>, Progress>,
    groups: Vec<(Indices, Progress)>,
}

impl Parent {
    fn read(past: &Past, reference: &JobRef) -> io::Result<Self> {
        let mut parent = Self::default();
        for attempt in attempts(past, reference)? {
            let attempt = attempt?;
            let ended = attempt.ended.filter(|&ended| ended <= past.at && !attempt.was_requeued);
            let started = attempt.started().filter(|&started| started <= past.at).or(ended);
            let progress = Progress { started, has_ended: ended.is_some() };
            match attempt.array.as_ref().map(|part| &part.tasks) {
                Some(ArrayTasks::Group(indices)) => parent.groups.push((indices.clone(), progress)),
                _ => {
                    let earlier = parent.singles.entry(attempt.index()).or_default();
                    *earlier = Progress { started: earlier.started.or(started), ..progress };
                }
            }
        }
        Ok(parent)
    }

    fn of_task(&self, index: u32) -> Option<Progress> {
        let of_group =
            || self.groups.iter().find(|(indices, _)| indices.contains(index)).map(|&(_, progress)| progress);
        self.singles.get(&Some(index)).copied().or_else(of_group)
    }

    /// `None` if it has expired, and so had ended long before.
    fn of_whole(&self) -> Option<Progress> {
        let all = self.singles.values().chain(self.groups.iter().map(|(_, progress)| progress)).copied();
        all.reduce(|a, b| Progress {
            started: a.started.zip(b.started).map(|(a, b)| a.max(b)),
            has_ended: a.has_ended && b.has_ended,
        })
    }
}

/// A sentence for each condition that stood in the way. None if the dependencies as a whole did not.
pub fn unmet(past: &Past, job: &Job) -> io::Result<Vec<String>> {
    let Some(dependencies) = &job.spec.dependencies else { return Ok(Vec::new()) };
    let (mut parents, mut unmet) = (BTreeMap::new(), Vec::new());
    for condition in &dependencies.conditions {
        let obstacle = match condition.parent().map(|id| parents.entry(id)) {
            None => earlier_namesake(past, job)?,
            Some(Entry::Occupied(known)) => obstacle(past, job, condition, known.get()),
            Some(Entry::Vacant(new)) => {
                obstacle(past, job, condition, new.insert(Parent::read(past, &JobRef::whole(condition.job))?))
            }
        };
        match obstacle {
            Some(obstacle) => unmet.push(obstacle),
            None if dependencies.any => return Ok(Vec::new()),
            None => {}
        }
    }
    Ok(unmet)
}

fn obstacle(past: &Past, job: &Job, condition: &Condition, parent: &Parent) -> Option<String> {
    let corresponding = job.indices().first().filter(|_| condition.kind == ConditionKind::AfterCorresponding);
    let task = condition.index.or(corresponding.filter(|&index| parent.of_task(index).is_some()));
    let (label, progress) = match task {
        Some(index) => (format!("{}_{index}", condition.job), parent.of_task(index)),
        None => (condition.job.to_string(), parent.of_whole()),
    };
    match (condition.kind, progress) {
        (ConditionKind::After, Some(Progress { started: None, .. })) => Some(format!("job {label} had not started")),
        (ConditionKind::After, Some(Progress { started: Some(started), .. })) => {
            let delay = condition.delay;
            (started + delay > past.at).then(|| format!("job {label} had started less than {delay} before"))
        }
        (_, Some(Progress { has_ended: false, .. })) => Some(format!("job {label} had not ended")),
        _ => (condition.state == ConditionState::Failed).then(|| format!("job {label} had ended in the wrong way")),
    }
}

fn earlier_namesake(past: &Past, job: &Job) -> io::Result<Option<String>> {
    let filter = JobFilter { uids: vec![job.user.uid], names: vec![job.spec.name.clone()], ..JobFilter::default() };
    let mut oldest = job.submission_id();
    Scan::for_each(past, filter, |namesake| oldest = oldest.min(namesake.submission_id()))?;
    Ok((oldest != job.submission_id()).then(|| format!("job {oldest} of the same name had not ended")))
}
