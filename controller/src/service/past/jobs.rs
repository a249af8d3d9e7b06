//! The jobs that were pending or running at the moment, as they were then.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::ops::Range;

use rota_model::{ArrayPart, ArrayTasks, Hold, HoldCause, Indices, Job, JobFilter, JobId, JobRef, JobState, Moment};

use super::Past;
use crate::service::lookup::{ended_attempts, narrowed};

/// How many records are read before other readers get a turn.
const BATCH: usize = 2000;

/// Whether the job had been submitted by then, and this attempt of it had not ended.
pub fn outlasts(attempt: &Job, at: Moment) -> bool {
    attempt.submitted <= at && attempt.ended.is_none_or(|ended| ended > at)
}

/// The job without what happened after `at`. The records do not tell when it began to complete.
pub fn rewound(mut job: Job, at: Moment) -> Job {
    job.allocation.take_if(|allocation| allocation.started > at);
    job.state = if job.allocation.is_some() { JobState::Running } else { JobState::Pending };
    (job.outcome, job.ended, job.usage, job.was_requeued) = (None, None, None, false);
    (job.hold, job.hold_cause) = (Hold::None, HoldCause::Request);
    job.suspension.take_if(|suspension| suspension.since > at);
    job.preempted.take_if(|preempted| preempted.at > at);
    // The records do not tell when earlier suspensions were.
    job.suspended = Default::default();
    job.steps.clear();
    job.limits.retain(|_| job.allocation.is_some());
    job
}

/// Every attempt of the jobs that `reference` names: those in the history as they ended, and then the present ones.
pub fn attempts<'a>(past: &'a Past, reference: &'a JobRef) -> io::Result<impl Iterator<Item = io::Result<Job>>> {
    let ended = ended_attempts(&past.state, past.history(), reference, 0)?.map(|stored| stored.map(|(_, job)| job));
    let present = past.state.records_of(reference).filter(|job| !past.state.is_provisional(job.submission_id()));
    let all = ended.chain(present.filter_map(|job| narrowed(past.state.show(job), &reference.indices)).map(Ok));
    // A job that was put back in the queue after its end, and after the moment, had simply ended then.
    let without_later_reruns = |mut job: Job| {
        if job.was_requeued && past.history().rerun_time(job.attempt())?.is_some_and(|time| time > past.at) {
            job.was_requeued = false;
        }
        Ok((job.restarts == 0 || job.submitted <= past.at || !is_after_a_rerun(past, &job)?).then_some(job))
    };
    Ok(all.filter_map(move |attempt| attempt.and_then(without_later_reruns).transpose()))
}

fn is_after_a_rerun(past: &Past, job: &Job) -> io::Result<bool> {
    Ok(past.history().ends(job.id, past.history_length())?.iter().any(|(_, end)| end.restarts < job.restarts))
}

/// Picks the attempt that each job was at, if it is shown each job's attempts in their order.
#[derive(Default)]
pub struct CurrentAttempts {
    /// The jobs whose attempt has been found, and which have later ones.
    requeued: HashSet<JobId>,
}

impl CurrentAttempts {
    pub fn includes(&mut self, attempt: &Job, at: Moment) -> bool {
        let is_current = outlasts(attempt, at) && !self.requeued.contains(&attempt.id);
        if is_current && attempt.was_requeued {
            self.requeued.insert(attempt.id);
        }
        is_current
    }
}

/// Where attempts come from, and how far that has been read.
enum Source {
    History(Range<u64>),
    NamedInHistory { reference: JobRef, from: u64 },
    Named { reference: JobRef, from: JobId },
    Running,
    Queue { from: JobId },
}

/// A search for the jobs that pass a filter, a batch at a time.
pub struct Scan {
    filter: JobFilter,
    sources: VecDeque<Source>,
    current: CurrentAttempts,
    /// Two references may name one job.
    named: HashSet<String>,
}

impl Scan {
    pub fn new(past: &Past, filter: JobFilter) -> io::Result<Self> {
        let (history, length, mut sources) = (past.history(), past.history_length(), VecDeque::new());
        if !filter.jobs.is_empty() {
            for reference in &filter.jobs {
                sources.push_back(Source::NamedInHistory { reference: reference.clone(), from: 0 });
                sources.push_back(Source::Named { reference: reference.clone(), from: JobId::MIN });
            }
        } else if filter.nodes.is_empty() && filter.admits_state(JobState::Pending) {
            sources.extend(history.unfinished_at(past.at, length)?.into_iter().map(Source::History));
            sources.push_back(Source::Queue { from: JobId::MIN });
        } else {
            sources.extend(history.running_at(past.at, length)?.into_iter().map(Source::History));
            sources.push_back(Source::Running);
        }
        Ok(Self { filter, sources, current: CurrentAttempts::default(), named: HashSet::new() })
    }

    /// Hands each job to `take`, in one go.
    pub fn for_each(past: &Past, filter: JobFilter, mut take: impl FnMut(Job)) -> io::Result<()> {
        let mut scan = Self::new(past, filter)?;
        while let Some(jobs) = scan.next_batch(past)? {
            jobs.into_iter().for_each(&mut take);
        }
        Ok(())
    }

    pub fn next_batch(&mut self, past: &Past) -> io::Result<Option<Vec<Job>>> {
        if self.sources.is_empty() {
            return Ok(None);
        }
        let mut attempts = Vec::new();
        while attempts.len() < BATCH
            && let Some(source) = self.sources.pop_front()
        {
            if let Some(rest) = source.read(past, &mut attempts)? {
                self.sources.push_front(rest);
                break;
            }
        }
        let current = attempts.into_iter().filter(|attempt| self.current.includes(attempt, past.at));
        let mut jobs: Vec<_> = current.map(|job| rewound(job, past.at)).filter(|job| self.filter.admits(job)).collect();
        jobs.retain(|job| self.filter.jobs.len() < 2 || self.named.insert(job.label()));
        Ok(Some(jobs))
    }
}

impl Source {
    /// Adds about a batch to `attempts`, and gives what is left.
    fn read(self, past: &Past, attempts: &mut Vec<Job>) -> io::Result<Option<Self>> {
        let state = &past.state;
        Ok(match self {
            Self::History(Range { start, end }) => {
                let stop = end.min(start + BATCH as u64);
                for stored in past.history().attempts(start..stop) {
                    attempts.push(stored?.1);
                }
                (stop < end).then_some(Self::History(stop..end))
            }
            Self::NamedInHistory { reference, from } => {
                let stored = ended_attempts(state, past.history(), &reference, from)?.take(BATCH);
                let stored: Vec<_> = stored.collect::<io::Result<_>>()?;
                let next = stored.get(BATCH - 1).map(|(position, _)| position + 1);
                attempts.extend(stored.into_iter().map(|(_, job)| job));
                next.map(|from| Self::NamedInHistory { reference, from })
            }
            Self::Named { reference, from } => {
                let mut records: Vec<_> = state.records_of(&reference).collect();
                records.retain(|job| job.id >= from && !state.is_provisional(job.submission_id()));
                records.sort_by_key(|job| job.id);
                attempts
                    .extend(records.iter().take(BATCH).filter_map(|job| narrowed(state.show(job), &reference.indices)));
                records.get(BATCH).map(|next| Self::Named { reference, from: next.id })
            }
            Self::Running => {
                let running = state.ledger().attempts().filter(|attempt| !attempt.is_abandoned());
                let begun = running.filter(|attempt| attempt.allocation.started <= past.at);
                attempts.extend(begun.filter_map(|attempt| state.job(attempt.id.job)).map(|job| state.show(job)));
                None
            }
            Self::Queue { from } => {
                let mut submitted = state.jobs_from(from).filter(|job| job.submitted <= past.at);
                attempts.extend(submitted.by_ref().take(BATCH).map(|job| state.show(job)));
                submitted.next().map(|next| Self::Queue { from: next.id })
            }
        })
    }
}

/// Joins the tasks of an array that waited together, although each has since got a record of its own.
#[derive(Default)]
pub struct WaitingTasks(BTreeMap<JobId, WaitingArray>);

struct WaitingArray {
    /// It stands for them all.
    first: Job,
    singles: Indices,
    groups: Vec<Indices>,
}

impl WaitingTasks {
    /// Gives any other job back. A task that had run before was on its own already.
    pub fn keep_if_one(&mut self, job: Job) -> Option<Job> {
        let has_never_run = job.state == JobState::Pending && job.restarts == 0;
        let Some(ArrayPart { array_id, tasks }) = job.array.clone().filter(|_| has_never_run) else { return Some(job) };
        let new = || WaitingArray { first: job, singles: Indices::default(), groups: Vec::new() };
        let array = self.0.entry(array_id).or_insert_with(new);
        match tasks {
            ArrayTasks::One(index) => array.singles.insert(index),
            ArrayTasks::Group(indices) => array.groups.push(indices),
        }
        None
    }

    pub fn into_rows(self) -> Vec<Job> {
        let mut rows = Vec::new();
        for (array_id, WaitingArray { first, singles, mut groups }) in self.0 {
            if singles.len() == 1 && groups.is_empty() {
                rows.push(first);
                continue;
            }
            groups.extend((!singles.is_empty()).then_some(singles));
            // Very long strides that interleave cannot be joined.
            if let Ok(all) = Indices::new(&groups.iter().flat_map(Indices::ranges).collect::<Vec<_>>()) {
                groups = vec![all];
            }
            let part = |indices| Some(ArrayPart { array_id, tasks: ArrayTasks::Group(indices) });
            rows.extend(groups.into_iter().map(|indices| Job { id: array_id, array: part(indices), ..first.clone() }));
        }
        rows
    }
}
