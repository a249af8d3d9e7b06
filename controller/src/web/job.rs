//! The page's data about one job or one array.

use rota_model::live::JobSample;
use rota_model::text::printable;
use rota_model::{Indices, Job, JobId, JobState, Moment, Step, Usage, hostlist};
use serde::Serialize;

use super::jobs::{JobRow, job_row, words};
use crate::error::{Error, Result};
use crate::service::{TaskCensus, Viewer};

/// Of more, the first and the last half of this are shown.
const STEPS_SHOWN: usize = 100;
const ATTEMPTS_SHOWN: usize = 20;
const TASKS_SHOWN: u64 = 1000;
const RANGES_SHOWN: usize = 12;

#[derive(Serialize)]
pub struct JobDetails {
    /// Of an array, the task that `cause` is about.
    job: JobRow,
    now: u64,
    cause: String,
    details: Vec<String>,
    remedies: Vec<String>,
    place_in_line: Option<u64>,
    restarts: u32,
    comment: String,
    trace: String,
    /// Of the array that it is, or is a task of.
    array_id: Option<u64>,
    /// Unless one task was asked for.
    array: Option<Array>,
    earlier_attempts: Vec<AttemptRow>,
    steps: Vec<StepRow>,
    steps_left_out: usize,
    used: Option<Used>,
    /// The job and the count of its nodes, if those can be asked what it uses.
    #[serde(skip)]
    pub running: Option<(JobId, usize)>,
}

#[derive(Serialize)]
struct Array {
    states: Vec<TasksInState>,
    /// Each index with its state, if there are few enough.
    tasks: Vec<(u32, String)>,
    partial: bool,
}

#[derive(Serialize)]
struct TasksInState {
    state: String,
    count: u64,
    indices: String,
}

#[derive(Serialize)]
struct AttemptRow {
    /// From 1.
    number: u32,
    state: String,
    cause: String,
    nodes: String,
    submitted: u64,
    started: Option<u64>,
    ended: Option<u64>,
}

#[derive(Serialize)]
struct StepRow {
    name: String,
    state: String,
    started: u64,
    ended: Option<u64>,
}

#[derive(Serialize)]
struct Used {
    cpu: u64,
    peak_memory: u64,
    gpu_percent: Option<f64>,
    peak_gpu_memory: u64,
    /// These two are of this moment, and only while it runs.
    memory: Option<u64>,
    gpu_percent_now: Option<f64>,
}

impl Used {
    fn of(usage: Usage) -> Self {
        Self {
            cpu: usage.cpu().as_millis() as u64,
            peak_memory: usage.peak_memory.0,
            gpu_percent: usage.gpu_percent(),
            peak_gpu_memory: usage.peak_gpu_memory.0,
            memory: None,
            gpu_percent_now: None,
        }
    }
}

impl JobDetails {
    /// A sum that lacks a node would look like a fall in its use, and so is left out.
    pub fn with_sample(self, sample: &JobSample) -> Self {
        if self.running.is_none_or(|(_, nodes)| sample.shares.len() < nodes) {
            return self;
        }
        let gpus = sample.shares.iter().flat_map(|share| &share.gpus);
        let busy: Vec<f64> = gpus.filter_map(|gpu| gpu.busy_percent).map(f64::from).collect();
        let gpu_percent_now = (!busy.is_empty()).then(|| busy.iter().sum::<f64>() / busy.len() as f64);
        let used = Used { memory: Some(sample.memory().0), gpu_percent_now, ..Used::of(sample.usage()) };
        Self { used: Some(used), now: Moment::now().as_millis(), ..self }
    }
}

pub fn details(viewer: &Viewer, label: &str) -> Result<JobDetails> {
    let no_id = |_| Error::NotFound(format!("there is no job \"{:.80}\"", printable(label)));
    let reference = rota_dialects::array::job_ref(label).map_err(no_id)?;
    let why = viewer.explain(&reference)?;
    let job = &why.job;
    let array = reference.names_several_tasks(job).then(|| viewer.task_census(&reference)).transpose()?.map(array);
    let earlier = if job.restarts > 0 { viewer.earlier_attempts(job, ATTEMPTS_SHOWN)? } else { Vec::new() };

    let mut steps: Vec<_> = job.steps.iter().chain(viewer.state.steps_of(job.id)).collect();
    let steps_left_out = steps.len().saturating_sub(STEPS_SHOWN);
    if steps_left_out > 0 {
        steps.drain(STEPS_SHOWN / 2..STEPS_SHOWN / 2 + steps_left_out);
    }
    let is_measured = array.is_none() && matches!(job.state, JobState::Running | JobState::Suspended);
    Ok(JobDetails {
        job: job_row(job),
        now: Moment::now().as_millis(),
        cause: printable(&why.cause).into(),
        details: why.details.iter().map(|line| printable(line).into()).collect(),
        remedies: why.remedies.iter().map(|line| printable(line).into()).collect(),
        place_in_line: job.place_in_line,
        restarts: job.restarts,
        comment: printable(&job.spec.comment).into(),
        trace: format!("{:032x}", job.trace().trace),
        array_id: job.array.as_ref().map(|part| part.array_id.0),
        array,
        earlier_attempts: earlier.iter().map(attempt_row).collect(),
        steps: steps.into_iter().map(step_row).collect(),
        steps_left_out,
        used: job.usage.map(Used::of),
        running: is_measured.then_some((job.id, job.shares().len())),
    })
}

fn array(TaskCensus { by_state, is_partial }: TaskCensus) -> Array {
    let (mut states, mut all) = (Vec::new(), Vec::new());
    for (state, ranges) in by_state {
        let count = ranges.iter().filter_map(|&range| Indices::new(&[range]).ok()).map(|it| it.len()).sum();
        // Very long strides that interleave cannot be joined, and then only their count is shown.
        let (state, indices) = (words(state.name()), Indices::new(&ranges).unwrap_or_default());
        states.push(TasksInState { state: state.clone(), count, indices: in_words(&indices) });
        all.push((state, indices));
    }
    let mut tasks = Vec::new();
    if states.iter().map(|it| it.count).sum::<u64>() <= TASKS_SHOWN {
        tasks.extend(all.iter().flat_map(|(state, indices)| indices.iter().map(|index| (index, state.clone()))));
        tasks.sort();
    }
    Array { states, tasks, partial: is_partial }
}

/// A few are easier to read as `7,14,21` than as a stride.
fn in_words(indices: &Indices) -> String {
    if indices.len() > RANGES_SHOWN as u64 {
        return indices.abridged(RANGES_SHOWN);
    }
    indices.iter().map(|index| index.to_string()).collect::<Vec<_>>().join(",")
}

fn attempt_row(attempt: &Job) -> AttemptRow {
    AttemptRow {
        number: attempt.restarts + 1,
        state: words(attempt.state.name()),
        cause: printable(&attempt.outcome.as_ref().map(|it| it.message()).unwrap_or_default()).into(),
        nodes: hostlist::fold(attempt.nodes()),
        submitted: attempt.submitted.as_millis(),
        started: attempt.started().map(Moment::as_millis),
        ended: attempt.ended.map(Moment::as_millis),
    }
}

fn step_row(step: &Step) -> StepRow {
    StepRow {
        name: format!("Step {}: {}", step.id, printable(&step.name)),
        state: words(step.state.name()),
        started: step.started.as_millis(),
        ended: step.ended.map(Moment::as_millis),
    }
}
