//! `srun a : b` and `--het-group`: a step in each of several parts of a job, whose tasks are numbered as one program.

use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use rota_dialects::Caller;
use rota_dialects::slurm::{Options, Route};
use rota_launch::environment::Environment;
use rota_model::units::counted;
use rota_model::{Job, JobState, Outcome, Step, hostlist};
use rota_proto::{HetWorld, PmixNode, StepLaunch, TaskStream, task_stream};
use rota_rpc::Client;
use tokio::time::{Instant, timeout_at};

use super::allocation::{self, Allocation, Patience};
use super::launch::Plan;
use super::signals::Signals;
use super::step_driver::StepDriver;
use super::step_start::start_step;
use super::streams::Streams;

/// A node gives up on a step that is not launched within a minute, so steps wait for each other for less.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(30);

/// The tasks of one part.
struct Part {
    job: Job,
    plan: Plan,
}

pub async fn run(client: &Client, options: &Options, caller: &Caller) -> Result<ExitCode> {
    let (mut signals, patience) = (Signals::catch()?, Patience::of(options));
    if let Some(id) = options.run.job_id {
        let jobs = signals.unless_interrupted(allocation::look_up_parts(client, id)).await?;
        let parts = within(&jobs, options, caller)?;
        return Ok(run_steps(client, parts, patience, &mut signals).await?.exit_status().into());
    }
    let mut plans = options.parts().map(|part| Plan::of_srun(part, caller)).collect::<Result<Vec<_>>>()?;
    let mut specs = [vec![options.job_spec()], options.later_specs()].concat();
    plans.iter_mut().zip(&mut specs).for_each(|(plan, spec)| plan.shape_job(spec));
    let allocation = Allocation::acquire(client, specs, patience, &mut signals).await?;

    let mut variables = Environment::default();
    variables.describe_parts(&allocation.parts);
    let parts = allocation.parts.iter().zip(plans).map(|(job, mut plan)| {
        plan.follow_job(job);
        variables.iter().for_each(|(name, value)| plan.set_variable(&name.to_string_lossy(), value.as_bytes()));
        Part { job: job.clone(), plan }
    });
    let result = run_steps(client, parts.collect(), Patience::default(), &mut signals).await;
    let failed = |error| Outcome::because(JobState::Failed, format!("{error:#}"));
    allocation.release(client, result.as_ref().map_or_else(failed, Clone::clone), &mut signals).await;
    Ok(result?.exit_status().into())
}

/// Without `--het-group`, the Nth command runs in the Nth part. In a job without parts, all run in that.
fn within(jobs: &[Job], options: &Options, caller: &Caller) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for (position, options) in (0..).zip(options.parts()) {
        let implied = [if jobs.len() == 1 { 0 } else { position }];
        for &offset in if options.run.het_groups.is_empty() { &implied[..] } else { &options.run.het_groups } {
            let has = || format!("job {} has {}, counted from 0", jobs[0].id, counted(jobs.len(), "part"));
            let job = jobs.get(offset as usize).with_context(|| format!("there is no part {offset}: {}", has()))?;
            let mut plan = Plan::of_srun(options, caller)?;
            options.run.relative.map(|skipped| plan.skip_nodes(job, skipped)).transpose()?;
            plan.within(job, options);
            parts.push(Part { job: job.clone(), plan });
        }
    }
    Ok(parts)
}

async fn run_steps(
    client: &Client,
    mut parts: Vec<Part>,
    patience: Patience,
    signals: &mut Signals,
) -> Result<Outcome> {
    let mut steps = vec![None; parts.len()];
    let started = signals.unless_interrupted(start_all(client, &parts, &mut steps, patience)).await;
    let prepared = started.and_then(|()| prepare(&mut parts, steps.iter().flatten().cloned().collect()));
    let Prepared { whole, launches, streams } = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            cancel(client, &parts, &mut steps).await;
            return Err(error);
        }
    };
    let Part { job, plan } = parts.swap_remove(0);
    StepDriver::drive(client, &job, &whole, plan, launches, streams, signals).await
}

/// If one step has to wait for long, the others are given up, and that one goes first.
async fn start_all(client: &Client, parts: &[Part], steps: &mut [Option<Step>], patience: Patience) -> Result<()> {
    let mut next = 0;
    loop {
        steps[next] = Some(start_beside(client, &parts[next], steps, patience).await?);
        let deadline = Instant::now() + WAIT_FOR_OTHERS;
        loop {
            let Some(missing) = steps.iter().position(Option::is_none) else { return Ok(()) };
            next = missing;
            match timeout_at(deadline, start_beside(client, &parts[next], steps, patience)).await {
                Ok(step) => steps[next] = Some(step?),
                Err(_) => break,
            }
        }
        cancel(client, parts, steps).await;
    }
}

/// A node has one server for a program's ranks, so the step keeps off the nodes of the others.
async fn start_beside(client: &Client, part: &Part, others: &[Option<Step>], patience: Patience) -> Result<Step> {
    let taken = others.iter().flatten().flat_map(|step| &step.shares).map(|share| &share.node);
    let taken: Vec<_> = taken.filter(|node| part.job.nodes().any(|own| own == *node)).cloned().collect();
    let mut request = part.plan.request.clone();
    request.excluded_nodes.extend_from_slice(&taken);
    let started = start_step(client, part.job.id, &request, patience).await.map(|(_, step)| step);
    if taken.is_empty() {
        return started;
    }
    started.with_context(|| format!("no two parts of a step share a node, and others have {}", hostlist::fold(&taken)))
}

async fn cancel(client: &Client, parts: &[Part], steps: &mut [Option<Step>]) {
    for (part, step) in parts.iter().zip(steps) {
        if let Some(step) = step.take() {
            allocation::cancel_step(client, part.job.id, step.id).await;
        }
    }
}

struct Prepared {
    /// The first step, with the shares of all.
    whole: Step,
    launches: Vec<(rota_proto::Route, StepLaunch)>,
    streams: Streams,
}

fn prepare(parts: &mut [Part], mut steps: Vec<Step>) -> Result<Prepared> {
    let mut first_rank = 0;
    for step in &mut steps {
        let ranks = step.shares.iter_mut().flat_map(|share| &mut share.ranks);
        first_rank += ranks.map(|rank| *rank += first_rank).count() as u32;
    }
    let whole = Step { shares: steps.iter().flat_map(|step| step.shares.clone()).collect(), ..steps[0].clone() };
    let mut nodes: Vec<_> = parts.iter().flat_map(|part| part.job.nodes()).cloned().collect();
    nodes.sort_by(|a, b| hostlist::natural_order(a, b));
    nodes.dedup();
    let (first, later) = parts.split_first_mut().expect("a command has a part");
    later.iter_mut().for_each(|part| part.plan.join(&first.plan));
    let (streams, shared) = (Streams::open(&first.plan.own_files(&first.job, &whole))?, first.plan.run.clone());

    let mut launches = Vec::new();
    for (Part { job, plan }, step) in parts.iter_mut().zip(&steps) {
        plan.note_own_address(step);
        for (names, value) in [
            ("SLURM_STEP_ID SLURM_STEPID", whole.id.to_string()),
            ("SLURM_JOB_NODELIST SLURM_NODELIST", hostlist::fold(&nodes)),
            ("SLURM_JOB_NUM_NODES", nodes.len().to_string()),
        ] {
            names.split(' ').for_each(|name| plan.set_variable(name, &value));
        }
        for (route, mut launch) in plan.launches(job, step)? {
            // `srun` has only the first part's files, so the nodes open any others.
            open_on_node(&mut launch.stdin, Some(&plan.run.input), Some(&shared.input));
            open_on_node(&mut launch.stdout, Some(&plan.run.output), Some(&shared.output));
            open_on_node(&mut launch.stderr, plan.run.error.as_ref(), shared.error.as_ref());
            launches.push((route, launch));
        }
    }
    let nodes = whole.shares.iter().map(|share| PmixNode { name: share.node.clone(), ranks: share.ranks.clone() });
    let world = HetWorld { name: format!("{}.{}", parts[0].job.id, whole.id), nodes: nodes.collect(), own: 0 };
    for (own, (_, launch)) in (0..).zip(&mut launches).filter(|_| parts.len() > 1) {
        launch.world = Some(HetWorld { own, ..world.clone() });
    }
    Ok(Prepared { whole, launches, streams })
}

fn open_on_node(stream: &mut Option<TaskStream>, own: Option<&Route>, of_first: Option<&Route>) {
    if let Some(Route::File(pattern)) = own.filter(|_| own != of_first) {
        *stream = Some(TaskStream { route: Some(task_stream::Route::File(pattern.to_vec())) });
    }
}
