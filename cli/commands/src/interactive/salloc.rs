//! `salloc`: holds an allocation while a command runs on this host.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGWINCH};
use nix::unistd::Pid;
use rota_dialects::slurm::{Options, Tool};
use rota_launch::environment::{Environment, JobContext};
use rota_model::{JobId, JobRef, JobState, Outcome};
use rota_rpc::Client;
use rota_system::process::send_signal;

use super::allocation::{self, Allocation, Patience};
use super::signals::Signals;
use crate::cluster::Cluster;
use crate::{caller, console};

pub fn salloc(arguments: Vec<OsString>) -> Result<ExitCode> {
    let options = Options::parse(Tool::Salloc, &caller::current()?, &caller::words(arguments))?;
    options.warnings.iter().for_each(console::warn);
    let cluster = Cluster::connect()?;
    cluster.require_named(&options.clusters)?;
    cluster.block_on(async {
        let (client, patience, mut signals) = (cluster.client(), Patience::of(&options), Signals::catch()?);
        let specs = [vec![options.job_spec()], options.later_specs()].concat();
        let allocation = Allocation::acquire(client, specs, patience, &mut signals).await?;
        let id = allocation.job.id;
        patience.tell(format_args!("Granted job allocation {id}"));
        if options.run.no_shell {
            return Ok(ExitCode::SUCCESS);
        }
        let result = run_command(client, &options, &allocation, &mut signals).await;
        patience.tell(format_args!("Relinquishing job allocation {id}"));
        let failed = |error| Outcome::because(JobState::Failed, format!("{error:#}"));
        allocation.release(client, result.as_ref().map_or_else(failed, Clone::clone), &mut signals).await;
        Ok(result?.exit_status().into())
    })
}

async fn run_command(
    client: &Client,
    options: &Options,
    allocation: &Allocation,
    signals: &mut Signals,
) -> Result<Outcome> {
    let Allocation { job, parts, cluster } = allocation;
    let mut environment = Environment::parse(&options.environment()?.encode());
    environment.describe(&JobContext { job, cluster, node: None, task: None });
    environment.describe_parts(parts);
    let mut words = options.command.iter().map(|word| OsString::from_vec(word.to_vec()));
    let program = words.next().or_else(|| std::env::var_os("SHELL")).unwrap_or("/bin/sh".into());
    let mut command = tokio::process::Command::new(&program);
    command.args(words).env_clear().envs(environment.iter());
    command.current_dir(std::ffi::OsStr::from_bytes(&job.spec.launch.work_dir));
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let pid = Pid::from_raw(child.id().context("the command has no process id")? as i32);

    let mut revoked = std::pin::pin!(futures::FutureExt::fuse(await_revocation(client, job.id)));
    let status = loop {
        tokio::select! {
                    status = child.wait() => break status?,
                    why = &mut revoked => {
                        console::note(format_args!("Job allocation {} has been revoked ({why})", job.id));
                        if let Some(number) = options.run.kill_command {
        send_signal(pid, number);
        }
                    }
                    signal = signals.next() => match signal {
                        // The terminal has sent these to the command too.
                        SIGINT | SIGQUIT | SIGWINCH => {}
                        // An interactive shell ignores SIGTERM.
                        nix::sys::signal::SIGTERM if options.command.is_empty() => send_signal(pid, SIGHUP as i32),
                        signal => send_signal(pid, signal as i32),
                    }
                }
    };
    Ok(Outcome::of_exit(status.code().unwrap_or(0), status.signal().unwrap_or(0)))
}

async fn await_revocation(client: &Client, id: JobId) -> String {
    let mut watch = client.watch(vec![JobRef::whole(id)]);
    loop {
        match watch.next().await {
            Ok(Some(progress)) if matches!(progress.state, JobState::Running | JobState::Suspended) => {}
            Ok(Some(progress)) => return allocation::ending(progress.state, progress.outcome.as_ref()),
            // The job runs on without its controllers.
            Err(rota_rpc::CallError::GaveUp { .. }) => {}
            Ok(None) | Err(_) => return "it has ended".into(),
        }
    }
}
