//! How a job that has started is doing, or why it ended, and what it used of what it asked for.

use rota_proto::units::{Bytes, Seconds, counted};
use rota_proto::{Explanation, Job, JobState, hostlist};

pub fn explain_ended(job: Job, now_ms: u64) -> Explanation {
    let details = if job.allocation.is_some() { use_against_request(&job, now_ms) } else { Vec::new() };
    Explanation { cause: cause(&job), details, remedies: Vec::new(), job: Some(job) }
}

fn cause(job: &Job) -> String {
    let (outcome, nodes) = (job.outcome(), hostlist::fold(job.nodes()));
    let ending = match (outcome.state(), outcome.signal) {
        _ if !outcome.message.is_empty() => outcome.message.clone(),
        (JobState::Completed, _) => "it succeeded".into(),
        (JobState::Timeout, _) => "it reached its time limit".into(),
        (JobState::OutOfMemory, _) => "it reached its memory limit".into(),
        (_, 0) => format!("its script exited with code {}", outcome.exit_code),
        (_, signal) => format!("its script was killed by signal {signal}"),
    };
    match job.state() {
        JobState::Running => format!("it is running on {nodes}"),
        JobState::Completing => format!("{ending}; its last processes on {nodes} are being ended"),
        _ => ending,
    }
}

fn use_against_request(job: &Job, now_ms: u64) -> Vec<String> {
    let (allocation, usage) = (job.allocation(), job.usage());
    let ran_ms = if job.state().has_ended() { job.ended_ms } else { now_ms }.saturating_sub(allocation.started_ms);
    let percent = |part: u64, whole: u64| u128::from(part) * 100 / u128::from(whole.max(1));
    let mut lines = vec![match job.spec().request().time_limit() {
        Some(limit) => {
            format!("time: {} of {} ({}%)", Seconds(ran_ms / 1000), Seconds(limit), percent(ran_ms / 1000, limit))
        }
        None => format!("time: {}, with no limit", Seconds(ran_ms / 1000)),
    }];
    if job.state().has_ended() {
        let memory = allocation.shares.iter().map(|share| share.memory_bytes).max().unwrap_or(0);
        let (peak, cpu_ms) = (usage.peak_memory_bytes, usage.user_cpu_ms.saturating_add(usage.system_cpu_ms));
        lines.push(match memory {
            0 => format!("memory: {} at the peak, with no limit", Bytes(peak)),
            _ => format!("memory: {} of {} at the peak ({}%)", Bytes(peak), Bytes(memory), percent(peak, memory)),
        });
        let busy = percent(cpu_ms, allocation.cpus().saturating_mul(ran_ms));
        lines.push(format!("CPU: {} on {} ({busy}% busy)", Seconds(cpu_ms / 1000), counted(allocation.cpus(), "CPU")));
    }
    lines
}
