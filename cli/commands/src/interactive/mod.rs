//! The commands that stay with their job: `srun`, `rota run`, `salloc`, and the shell of `qsub -I`.

mod allocation;
mod heterogeneous;
mod launch;
mod salloc;
mod signals;
mod step_driver;
pub mod streams;
mod tunnel;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use rota_dialects::Environment;
use rota_dialects::slurm::{Options, Tool};
use rota_model::{Container, Job, JobId, JobKind, JobSpec, JobState, Outcome, Step, StepRequest};
use rota_proto::{StartStepRequest, convert};
use rota_rpc::{CallError, Client, IdempotencyKey};
use tonic::Code;

use self::allocation::{Allocation, Patience};
use self::launch::Plan;
pub use self::salloc::salloc;
use self::signals::Signals;
use self::step_driver::StepDriver;
use crate::cluster::Cluster;
use crate::{caller, console};

/// A step that has waited this long for others says so.
const TELL_AFTER: Duration = Duration::from_secs(2);

pub fn srun(arguments: Vec<OsString>) -> Result<ExitCode> {
    run(Tool::Srun, arguments)
}

pub fn run(tool: Tool, arguments: Vec<OsString>) -> Result<ExitCode> {
    let caller = caller::current()?;
    let options = Options::parse(tool, &caller, &caller::words(arguments))?;
    options.warnings.iter().for_each(console::warn);
    let mut plan = Plan::of_srun(&options, &caller)?;
    let cluster = connect_through_agent()?;
    cluster.require_named(&options.clusters)?;
    if !options.run.task_prolog.is_empty() || !options.run.task_epilog.is_empty() {
        // A node of the last release would leave them out.
        let level = cluster.status()?.level;
        ensure!(
            level >= rota_proto::NEW_LEVEL,
            "task prologs and epilogs need `rota upgrade finalize`, from level {level}"
        );
    }
    // No controller sees how a step is launched.
    if options.run.job_id.is_some() && options.parts().any(|part| part.job_spec().launch.container.is_some()) {
        ensure!(cluster.config()?.settings.container_runtime.is_some(), Container::NO_RUNTIME);
    }
    let (client, patience) = (cluster.client(), Patience::of(&options));
    if options.test_only {
        return cluster.block_on(allocation::check(client, [vec![options.job_spec()], options.later_specs()].concat()));
    }
    if options.parts().count() > 1 || !options.run.het_groups.is_empty() {
        return cluster.block_on(heterogeneous::run(client, &options, &caller));
    }
    cluster.block_on(async {
        let mut signals = Signals::catch()?;
        let Some(id) = options.run.job_id else {
            let mut spec = options.job_spec();
            plan.shape_job(&mut spec);
            let allocation = Allocation::acquire(client, vec![spec], patience, &mut signals).await?;
            plan.follow_job(&allocation.job);
            return run_and_release(client, allocation, plan, &mut signals).await;
        };
        if let Some(skipped) = options.run.relative {
            plan.skip_nodes(&allocation::look_up(client, id).await?, skipped)?;
        }
        let (job, step) = signals.unless_interrupted(start_step(client, id, &plan.request, patience)).await?;
        plan.within(&job, &options);
        Ok(StepDriver::run(client, &job, &step, plan, &mut signals).await?.exit_status().into())
    })
}

/// Gets a job, and runs `command` or else the user's shell on its first node, in place of a script.
pub fn shell(mut spec: JobSpec, environment: Environment, command: Vec<BString>) -> Result<ExitCode> {
    spec.kind = JobKind::Interactive;
    let cluster = connect_through_agent()?;
    cluster.block_on(async {
        let (client, mut signals) = (cluster.client(), Signals::catch()?);
        let allocation = Allocation::acquire(client, vec![spec], Patience::default(), &mut signals).await?;
        let plan = Plan::of_shell(&allocation.job, &environment, command);
        run_and_release(client, allocation, plan, &mut signals).await
    })
}

pub fn connect_through_agent() -> Result<Cluster> {
    let cluster = Cluster::connect()?;
    ensure!(
        cluster.client().socket().is_some(),
        "tasks are reached through this host's agent, which ROTA_TOKEN bypasses"
    );
    Ok(cluster)
}

/// Runs the one step of a job that is the command's own.
async fn run_and_release(
    client: &Client,
    allocation: Allocation,
    plan: Plan,
    signals: &mut Signals,
) -> Result<ExitCode> {
    let job = &allocation.job;
    let result = async {
        let start = start_step(client, job.id, &plan.request, Patience::default());
        let (_, step) = signals.unless_interrupted(start).await?;
        StepDriver::run(client, job, &step, plan, signals).await
    };
    let result = result.await;
    let outcome =
        result.as_ref().map_or_else(|error| Outcome::because(JobState::Failed, format!("{error:#}")), Clone::clone);
    allocation.release(client, outcome, signals).await;
    Ok(result?.exit_status().into())
}

async fn start_step(client: &Client, job: JobId, request: &StepRequest, patience: Patience) -> Result<(Job, Step)> {
    let key = IdempotencyKey::generate();
    let ask = |immediate| {
        client.call_waiting(move |mut stub| {
            let request = StartStepRequest {
                idempotency: Some(key.idempotency()),
                job: job.0,
                step: convert::write(request.clone()),
                immediate,
            };
            async move { stub.start_step(request).await }
        })
    };
    let wait = async {
        let mut reply = std::pin::pin!(ask(false));
        if let Ok(reply) = tokio::time::timeout(TELL_AFTER, &mut reply).await {
            return reply;
        }
        patience
            .tell(format_args!("job {job}: the step waits for others that hold its resources; --overlap shares them"));
        reply.await
    };
    // Asking for it at once tells a step that has to wait from a cluster that is slow to answer.
    let mut reply = ask(true).await;
    if reply.as_ref().is_err_and(|error| error.code() == Code::FailedPrecondition) {
        reply = match tokio::time::timeout(patience.at_most.unwrap_or(Duration::MAX), wait).await {
            Ok(reply) => reply,
            // Under the same key, so that a step which has just started is not lost.
            Err(_) => ask(true).await,
        };
    }
    match reply {
        Err(error) if error.code() == Code::NotFound => bail!("{error}; check --jobid or SLURM_JOB_ID"),
        Err(CallError::Refused(refusal)) => match allocation::look_up(client, job).await {
            Ok(ended) if ended.outcome.is_some() => {
                bail!("job {job} has ended as {}", allocation::ending(ended.state, ended.outcome.as_ref()))
            }
            _ => bail!("{}", refusal.message()),
        },
        reply => {
            let reply = reply?.into_inner();
            let (job, step) = reply.job.zip(reply.step).context("the cluster's answer lacks the step")?;
            Ok((job.try_into()?, step.try_into()?))
        }
    }
}
