//! How an array's tasks stand, in one line such as `37 completed, 3 failed: 13,26,39`.

use std::collections::BTreeMap;
use std::fmt;

use rota_model::{IndexRange, Job, JobState};
use serde::Serialize;

use crate::output::words;

/// More indices or ranges would not fit a line.
const MOST_NAMED: usize = 16;

#[derive(Default, Serialize)]
pub struct TaskSummary(Vec<Tasks>);

#[derive(Serialize)]
struct Tasks {
    state: &'static str,
    count: u64,
    /// Only of those that did not succeed.
    indices: Option<String>,
    #[serde(skip)]
    abridged: Option<String>,
}

pub fn has_failed(job: &Job) -> bool {
    job.state.has_ended() && job.state != JobState::Completed
}

impl TaskSummary {
    pub fn of(records: &[Job]) -> Self {
        let mut by_state = BTreeMap::<_, Vec<_>>::new();
        for job in records {
            let order = (has_failed(job), job.state != JobState::Completed, job.state == JobState::Pending);
            by_state.entry((order, job.state)).or_default().push(job.indices());
        }
        let tasks = by_state.into_iter().map(|(((has_failed, ..), state), sets)| {
            let named = has_failed.then(|| items(sets.iter().flat_map(|set| set.ranges()).collect()));
            let abridged = named.as_ref().map(|items| match items.split_at_checked(MOST_NAMED) {
                Some((first, [_, ..])) => first.join(",") + ",...",
                _ => items.join(","),
            });
            let count = sets.iter().map(|set| set.len()).sum();
            Tasks { state: state.name(), count, indices: named.map(|items| items.join(",")), abridged }
        });
        Self(tasks.collect())
    }

    pub fn all_completed(count: u64) -> Self {
        Self(vec![Tasks { state: JobState::Completed.name(), count, indices: None, abridged: None }])
    }
}

/// Only neighbours are joined, since `13,26,39` reads better than a step.
fn items(mut ranges: Vec<IndexRange>) -> Vec<String> {
    ranges.sort_by_key(|range| range.first);
    let is_continued = |a: &IndexRange, b: &IndexRange| {
        [a, b].iter().all(|it| it.step <= 1 || it.first == it.last) && a.last.checked_add(1) == Some(b.first)
    };
    let item = |run: &[IndexRange]| match (run[0].first, run[run.len() - 1].last, run[0].step) {
        (first, last, _) if first == last => first.to_string(),
        (first, last, step @ 2..) if run.len() == 1 => format!("{first}-{last}:{step}"),
        (first, last, _) => format!("{first}-{last}"),
    };
    ranges.chunk_by(is_continued).map(item).collect()
}

impl fmt::Display for TaskSummary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut separator = "";
        for Tasks { state, count, abridged, .. } in &self.0 {
            write!(f, "{separator}{count} {}", words(state))?;
            abridged.iter().try_for_each(|indices| write!(f, ": {indices}"))?;
            separator = if abridged.is_some() { "; " } else { ", " };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rota_model::{ArrayPart, ArrayTasks, JobId, JobSpec, Moment, Uid, User};

    use super::*;

    fn summary(parts: impl IntoIterator<Item = (JobState, Vec<u32>)>) -> String {
        let user = User { uid: Uid::ROOT, gid: 0, groups: Vec::new(), name: "root".into() };
        let job = Job::pending(JobId(1), user, JobSpec::default(), Moment::EPOCH);
        let record = |(state, indices): (_, Vec<_>)| {
            let tasks = ArrayTasks::Group(indices.into_iter().collect());
            Job { state, array: Some(ArrayPart { array_id: job.id, tasks }), ..job.clone() }
        };
        TaskSummary::of(&parts.into_iter().map(record).collect::<Vec<_>>()).to_string()
    }

    #[test]
    fn only_the_tasks_that_went_wrong_are_named() {
        use JobState::*;
        let state = |index| if index % 13 == 0 { Failed } else { Completed };
        assert_eq!(summary((1..=40).rev().map(|it| (state(it), vec![it]))), "37 completed, 3 failed: 13,26,39");
        let mixed = [
            (Cancelled, vec![10, 12, 14]),
            (Timeout, vec![2]),
            (Timeout, vec![1]),
            (Pending, vec![5, 6]),
            (Running, vec![4]),
        ];
        assert_eq!(summary(mixed), "1 running, 2 pending, 3 cancelled: 10-14:2; 2 timeout: 1-2");
        assert!(summary((0..100).map(|it| (Failed, vec![2 * it]))).ends_with(",28,30,..."));
    }
}
