//! The commands that stay with their job: `srun`, `rota run`, `salloc`, and the shell of `qsub -I` and `qrsh`.

mod allocation;
mod heterogeneous;
mod launch;
mod salloc;
mod signals;
mod step_driver;
mod step_start;
pub mod streams;
mod tunnel;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use bstr::BString;
use rota_dialects::slurm::{Options, Tool};
use rota_dialects::{Caller, Environment};
use rota_model::{Container, JobKind, JobSpec, JobState, Outcome};
use rota_rpc::Client;

use self::allocation::{Allocation, Patience};
use self::launch::Plan;
pub use self::salloc::salloc;
use self::signals::Signals;
use self::step_driver::StepDriver;
use self::step_start::{EarlyStep, start_step};
use crate::cluster::Cluster;
use crate::{caller, console};

pub fn srun(arguments: Vec<OsString>) -> Result<ExitCode> {
    run(Tool::Srun, arguments)
}

pub fn run(tool: Tool, arguments: Vec<OsString>) -> Result<ExitCode> {
    run_for(caller::current()?, tool, &caller::words(arguments))
}

/// Runs one task on each of `hosts`, which may repeat, within the present job and beside its other steps.
pub fn run_on_hosts(hosts: &[&str], reads_stdin: bool, command: Vec<BString>) -> Result<ExitCode> {
    let caller = caller::current()?;
    ensure!(caller.environment.get("SLURM_JOB_ID").is_some(), "this works only within a job");
    let options = [
        format!("--ntasks={}", hosts.len()),
        format!("--nodelist={}", hosts.join(",")),
        format!("--input={}", if reads_stdin { "all" } else { "none" }),
    ];
    let fixed = ["--distribution=arbitrary", "--overlap", "--overcommit", "--cpu-bind=none", "--mpi=none", "--"];
    let arguments = options.into_iter().map(BString::from).chain(fixed.map(BString::from)).chain(command);
    run_for(caller, Tool::Srun, &arguments.collect::<Vec<_>>())
}

fn run_for(caller: Caller, tool: Tool, arguments: &[BString]) -> Result<ExitCode> {
    let options = Options::parse(tool, &caller, arguments)?;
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
            let mut early = None;
            let ask_early = |id| early = plan.is_settled().then(|| EarlyStep::ask(client, id, &plan.request));
            let allocation =
                Allocation::acquire_and_tell(client, vec![spec], patience, &mut signals, ask_early).await?;
            plan.follow_job(&allocation.job);
            return run_and_release(client, allocation, plan, early, &mut signals).await;
        };
        if let Some(skipped) = options.run.relative {
            plan.skip_nodes(&allocation::look_up(client, id).await?, skipped)?;
        }
        let (job, step) = signals.unless_interrupted(start_step(client, id, &plan.request, patience)).await?;
        plan.within(&job, &options);
        Ok(StepDriver::run(client, &job, &step, plan, &mut signals).await?.exit_status().into())
    })
}

/// What runs on a job's first node in place of a script.
pub struct Shell {
    /// Empty is the user's shell.
    pub command: Vec<BString>,
    /// It gets one only if this command has one.
    pub wants_terminal: bool,
    pub reads_stdin: bool,
    /// It fails in place of waiting its turn.
    pub is_immediate: bool,
}

/// Gets a job, and runs `shell` in it.
pub fn shell(mut spec: JobSpec, environment: Environment, shell: Shell) -> Result<ExitCode> {
    spec.kind = JobKind::Interactive;
    let cluster = connect_through_agent()?;
    cluster.block_on(async {
        let (client, mut signals) = (cluster.client(), Signals::catch()?);
        let mut patience = Patience::default();
        patience.at_most = shell.is_immediate.then_some(Duration::from_secs(5));
        let allocation = Allocation::acquire(client, vec![spec], patience, &mut signals).await?;
        let plan = Plan::of_shell(&allocation.job, &environment, shell);
        run_and_release(client, allocation, plan, None, &mut signals).await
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
    early: Option<EarlyStep>,
    signals: &mut Signals,
) -> Result<ExitCode> {
    let job = &allocation.job;
    let result = async {
        let start = async {
            match early {
                Some(early) => early.finish(client, job.id, &plan.request).await,
                None => start_step(client, job.id, &plan.request, Patience::default()).await,
            }
        };
        let (_, step) = signals.unless_interrupted(start).await?;
        StepDriver::run(client, job, &step, plan, signals).await
    };
    let result = result.await;
    let outcome =
        result.as_ref().map_or_else(|error| Outcome::because(JobState::Failed, format!("{error:#}")), Clone::clone);
    allocation.release(client, outcome, signals).await;
    Ok(result?.exit_status().into())
}
