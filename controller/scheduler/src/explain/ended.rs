//! How a job that has started is doing, or why it ended, and what it used of what it asked for.

use rota_model::units::counted;
use rota_model::{Allocation, Bytes, Explanation, Job, JobState, Moment, Outcome, Seconds, hostlist};

use super::preemption::who_took_its_place;

pub fn explain_ended(job: Job, now: Moment) -> Explanation {
    let used = job.allocation.iter().flat_map(|allocation| use_against_request(&job, allocation, now));
    let details = who_took_its_place(&job, now).into_iter().chain(used).collect();
    Explanation { cause: cause(&job), details, remedies: Vec::new(), job }
}

fn cause(job: &Job) -> String {
    let nodes = hostlist::fold(job.nodes());
    match (job.state, &job.outcome) {
        (JobState::Suspended, _) => match job.suspension.as_ref().and_then(|suspension| suspension.by.as_ref()) {
            Some(operator) => format!("{operator} has suspended it on {nodes}"),
            None => format!("it is suspended on {nodes}, and goes on when its CPUs are free"),
        },
        (JobState::Running, _) | (_, None) => format!("it is running on {nodes}"),
        (JobState::Completing, Some(outcome)) => {
            format!("{}; its last processes on {nodes} are being ended", ending(outcome))
        }
        (_, Some(outcome)) => ending(outcome),
    }
}

fn ending(outcome: &Outcome) -> String {
    let message = outcome.message();
    match (outcome.state, outcome.signal) {
        _ if !message.is_empty() => message,
        (JobState::Completed, _) => "it succeeded".into(),
        (JobState::Timeout, _) => "it reached its time limit".into(),
        (JobState::OutOfMemory, _) => "it reached its memory limit".into(),
        (_, 0) => format!("its script exited with code {}", outcome.exit_code),
        (_, signal) => format!("its script was killed by signal {signal}"),
    }
}

fn use_against_request(job: &Job, allocation: &Allocation, now: Moment) -> Vec<String> {
    let ran = job.run_time(now).unwrap_or_default();
    let time = Seconds::from(ran);
    let mut lines = vec![match job.spec.request.time_limit.length() {
        Some(limit) => format!("time: {time} of {limit} ({}%)", percent(time.0, limit.0)),
        None => format!("time: {time}, with no limit"),
    }];
    if !job.time_suspended(now).is_zero() {
        lines.push(format!("suspended: {}", Seconds::from(job.time_suspended(now))));
    }
    if job.state.has_ended() {
        let usage = job.usage.unwrap_or_default();
        let peak = usage.peak_memory;
        lines.push(match allocation.shares.iter().map(|share| share.memory).max() {
            None | Some(Bytes(0)) => format!("memory: {peak} at the peak, with no limit"),
            Some(memory) => format!("memory: {peak} of {memory} at the peak ({}%)", percent(peak.0, memory.0)),
        });
        let busy = percent(usage.cpu().as_millis(), u128::from(allocation.cpus()) * ran.as_millis());
        let cpus = counted(allocation.cpus(), "CPU");
        lines.push(format!("CPU: {} on {cpus} ({busy}% busy)", Seconds::from(usage.cpu())));
    }
    lines
}

fn percent<T: Into<u128>>(part: T, whole: T) -> u128 {
    part.into() * 100 / whole.into().max(1)
}
