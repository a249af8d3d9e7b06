//! Measures what an attempt uses at this moment. It asks no step's runner, since a suspension stops those too.

use nix::unistd::Pid;
use rota_model::live::{GUEST_STEP, SCRIPT_STEP, ShareSample, StepSample, TaskSample};
use rota_system::process::counters::{self, Counters};
use rota_system::process::tree;

use super::memory::Memory;
use super::steps::Steps;
use crate::attempt::Attempt;

pub fn of_share(attempt: &Attempt, guests: &[Pid]) -> ShareSample {
    let (usage, memory) = attempt.confinement.usage_so_far(&[&tree::descendants(&[]), guests].concat());
    let (job, node) = (attempt.assignment.id.job, attempt.share.node.clone());
    // The agent adds the GPUs.
    ShareSample { job, node, usage, memory, steps: Vec::new(), gpus: Vec::new() }
}

pub fn with_tasks(
    mut sample: ShareSample,
    script: Option<Pid>,
    memory: &Memory,
    steps: &Steps,
    guests: &[Pid],
) -> ShareSample {
    if !guests.is_empty() {
        sample.steps.push(StepSample { step: GUEST_STEP.into(), other_pids: numbers(guests), ..StepSample::default() });
    }
    if let Some(script) = script {
        let peak_memory = memory.peak_of_script().unwrap_or(sample.usage.peak_memory);
        let task = TaskSample { pids: vec![script.as_raw()], peak_memory, ..TaskSample::default() };
        let known = StepSample { step: SCRIPT_STEP.into(), tasks: vec![task], ..StepSample::default() };
        sample.steps.push(measure_step(&known, Pid::this(), steps.runners()));
    }
    sample.steps.extend(steps.running().map(|(runner, known)| measure_step(known, runner, Vec::new())));
    sample
}

/// The step has all that is below `reaper`, but for what is below `foreign`.
fn measure_step(known: &StepSample, reaper: Pid, mut foreign: Vec<Pid>) -> StepSample {
    let mut tasks = Vec::new();
    for task in &known.tasks {
        let Some(own) = task.pids.first().map(|&pid| Pid::from_raw(pid)) else { continue };
        foreign.push(own);
        let processes = tree::subtree(own, &[]);
        let (counted, (read, written)) = (Counters::of(&processes), counters::traffic(&processes));
        tasks.push(TaskSample {
            pids: numbers(&processes),
            cpu: counted.user_cpu + counted.system_cpu,
            mapped: counted.mapped,
            major_faults: counted.major_faults,
            read,
            written,
            ..task.clone()
        });
    }
    StepSample { tasks, other_pids: numbers(&tree::subtree(reaper, &foreign)[1..]), ..known.clone() }
}

fn numbers(pids: &[Pid]) -> Vec<i32> {
    pids.iter().map(|pid| pid.as_raw()).collect()
}
