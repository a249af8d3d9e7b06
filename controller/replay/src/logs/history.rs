//! rota's own history, which has each job's whole request.

use std::collections::HashMap;

use rota_model::{Condition, ConditionKind, Job, JobId, JobTerms, Moment, Request, Seconds, TimeLimit};

use super::{Log, LoggedJob};
use crate::left_out::Why;

pub fn read(jobs: &[Job]) -> Log {
    let mut log = Log::default();
    let (parents, turns) = (Parents::of(jobs), turns_under_throttles(jobs));
    for (position, job) in jobs.iter().enumerate() {
        let (Some(allocation), Some(ended)) = (&job.allocation, job.ended) else {
            let why = if job.allocation.is_some() { Why::StillRunning } else { Why::NeverRan };
            log.left_out.add(why, format_args!("job {}", job.label()), None);
            continue;
        };
        let free_to_start = [job.spec.begin, parents.release_of(job), turns.get(&position).copied()];
        let submitted = free_to_start.into_iter().flatten().fold(job.submitted, Moment::max);
        let started = in_seconds(allocation.started);
        let logged = LoggedJob {
            id: job.label(),
            name: job.spec.name.clone(),
            user: job.user.name.clone(),
            account: job.spec.account.clone(),
            request: log.shared(request(job)),
            submitted: in_seconds(submitted).min(started),
            started: Some(started),
            ran: Seconds::from(in_seconds(ended - job.suspended) - started),
            cpus: allocation.cpus(),
            line: position + 1,
        };
        log.jobs.push(logged);
    }
    log.submit_attempts_in_turn();
    log
}

fn in_seconds(moment: Moment) -> Moment {
    Moment::EPOCH + Seconds(moment.as_secs())
}

/// A replay has no reservations.
fn request(job: &Job) -> Request {
    let asked = &job.spec.request;
    let time_limit = asked.time_limit.length().map_or(TimeLimit::Unstated, TimeLimit::Of);
    // Where a QOS was only a label, the replay's configuration may declare it.
    let terms = JobTerms { qos: Some(job.spec.qos.clone()).filter(|name| !name.is_empty()), ..asked.terms.clone() };
    Request { reservation: String::new(), time_limit, terms, ..asked.clone() }
}

/// When each job or array, and each task of an array, last started and ended.
struct Parents(HashMap<(JobId, Option<u32>), (Moment, Moment)>);

impl Parents {
    fn of(jobs: &[Job]) -> Self {
        let mut times = HashMap::new();
        for job in jobs {
            let ended = job.ended.unwrap_or(Moment::EPOCH);
            let started = job.started().unwrap_or(ended);
            for key in [(job.submission_id(), None), (job.submission_id(), job.index()), (job.id, None)] {
                let (last_start, last_end) = times.entry(key).or_insert((started, ended));
                (*last_start, *last_end) = (started.max(*last_start), ended.max(*last_end));
            }
        }
        Self(times)
    }

    /// When its dependencies were met, as far as the jobs at hand tell.
    fn release_of(&self, job: &Job) -> Option<Moment> {
        let dependencies = job.spec.dependencies.as_ref()?;
        let met = dependencies.conditions.iter().map(|condition| self.met_at(condition, job));
        if dependencies.any { met.min()? } else { met.max()? }
    }

    fn met_at(&self, condition: &Condition, job: &Job) -> Option<Moment> {
        let index = if condition.kind == ConditionKind::AfterCorresponding { job.index() } else { condition.index };
        let &(started, ended) = self.0.get(&(condition.parent()?, index))?;
        Some(if condition.kind == ConditionKind::After { started + condition.delay } else { ended })
    }
}

/// By position: when enough of an array's tasks had ended for its throttle to let one more start.
fn turns_under_throttles(jobs: &[Job]) -> HashMap<usize, Moment> {
    let mut arrays = HashMap::<_, Vec<_>>::new();
    for (position, job) in jobs.iter().enumerate() {
        let throttle = job.spec.array.as_ref().map_or(0, |array| array.throttle as usize);
        if let Some(started) = job.started().filter(|_| throttle > 0) {
            let task = (started, position, job.ended.unwrap_or(Moment::NEVER));
            arrays.entry((job.submission_id(), throttle)).or_default().push(task);
        }
    }
    let mut turns = HashMap::new();
    for ((_, throttle), mut tasks) in arrays {
        tasks.sort_unstable();
        let mut ends: Vec<_> = tasks.iter().map(|&(.., ended)| ended).collect();
        ends.sort_unstable();
        turns.extend(tasks.iter().skip(throttle).map(|&(_, position, _)| position).zip(ends));
    }
    turns
}
