//! `scancel`.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nix::libc::SIGKILL;
use rota_dialects::array::label;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::spelling::{items, yes_or_no};
use rota_dialects::states::StateList;
use rota_dialects::{flags, signal};
use rota_model::text::printable;
use rota_model::{AccountName, Job, JobFilter, JobState, RefusalKind, SignalTarget, hostlist};

use super::steps::Target;
use super::{parse, syntax};
use crate::cluster::{Cluster, Ended, reference};
use crate::{console, users};

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("scancel", "SCANCEL"), "[JOB[_INDEX][.STEP]...]", "Cancels or signals jobs and steps.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-u, --user=USER" in "*_USER", "only this user's jobs" => { o.filter.uids = users::uids(&[v.string()])? };
    "--me", "only your own" => { o.filter.uids = vec![users::own_uid()] };
    "-n, --jobname, --name=NAME" in "*_NAME", "only jobs of this name" => { o.filter.names = vec![v.string()] };
    "-p, --partition=NAME" in "*_PARTITION", "only this partition" =>
        { o.filter.partitions = one_or_more(items(v).map(Into::into).collect())? };
    "-A, --account=NAME" in "*_ACCOUNT", "only this account" => { o.filter.accounts = vec![AccountName::new(v)] };
    "-q, --qos=NAME" in "*_QOS", "only this QOS" => { o.filter.qos = vec![v.string()] };
    "-R, --reservation=NAME", "only this reservation" => { o.filter.reservations = vec![v.string()] };
    "-t, --state=STATE" in "*_STATE", "only pending, or only running jobs"
        => { o.set_states(v)? };
    "-w, --nodelist=HOSTS", "only jobs on these nodes" => { o.filter.nodes = one_or_more(hostlist::expand(v)?)? };
    "--wckey=KEY" in "*_WCKEY", "only this wckey" => { o.wckey = Some(v.string()) };
    "-s, --signal=SIGNAL", "signals the steps, and leaves the job running" => { o.signal = Some(signal::parse(v)?) };
    "-b, --batch" in "*_BATCH", "signals only the script" => { o.target = SignalTarget::Script };
    "-f, --full" in "*_FULL", "signals the script and all else" => { o.target = SignalTarget::All };
    "-i, --interactive" in "*_INTERACTIVE", "asks about each job" => { o.asks = true };
    "-Q, --quiet", "says nothing of jobs that do not exist" => { o.quiet = true };
    "-v, --verbose" in "*_VERBOSE", "names each job, and reports those that have already ended" => { o.verbose = true };
    "-M, --cluster, --clusters=NAME" in "SLURM_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "-c, --cron", "a job of scrontab is cancelled like any other" => (Moot);
    "--ctld", "every request goes through the controllers" => (Moot);
    "-H, --hurry", "there are no burst buffers to wait for" => (Moot);
    "--sibling=CLUSTER", "there is one cluster" => (Refused);
};

#[derive(Default)]
pub(super) struct Options {
    filter: JobFilter,
    /// `--state` names only states that no job is in.
    matches_nothing: bool,
    wckey: Option<String>,
    signal: Option<i32>,
    target: SignalTarget,
    asks: bool,
    quiet: bool,
    verbose: bool,
    clusters: Vec<String>,
}

/// An empty filter, as from an unset shell variable, would let every job through.
fn one_or_more<T>(values: Vec<T>) -> Result<Vec<T>> {
    ensure!(!values.is_empty(), "is empty");
    Ok(values)
}

pub fn scancel(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = parse(&SYNTAX, arguments)?;
    let mut targets = Target::list(&operands)?;
    let has_filter = options.filter != JobFilter::default() || options.wckey.is_some() || options.matches_nothing;
    ensure!(operands.is_empty() || !targets.is_empty(), "the job id is empty");
    ensure!(has_filter || !targets.is_empty(), "name a job, or choose jobs with --me, --name or another filter");
    let cluster = Cluster::connect()?;
    cluster.require_named(&options.clusters)?;
    if options.matches_nothing {
        return Ok(ExitCode::SUCCESS);
    }
    if targets.is_empty() && options.signal.is_none() && options.wckey.is_none() && !options.asks {
        if options.verbose {
            options.announce(&options.choose(&cluster, &[])?);
        }
        return cluster.cancel_matching(options.filter).map(|()| ExitCode::SUCCESS);
    }
    if has_filter || options.asks {
        targets = options.choose(&cluster, &targets)?;
    }

    let mut has_failed = false;
    for alike in targets.chunk_by(|a, b| a.step == b.step) {
        if options.verbose {
            options.announce(alike);
        }
        for (_, refusal) in
            cluster.change(&Target::jobs(alike), alike[0].cancellation(options.signal, options.target)?)?
        {
            // Cancelling what is gone has the wanted effect, and clean-up scripts count on that.
            match (refusal.kind, options.signal.unwrap_or(SIGKILL)) {
                (RefusalKind::NotFound, SIGKILL) if !options.quiet => console::warn(refusal.message),
                (RefusalKind::AlreadyEnded, SIGKILL) if options.verbose => console::note(refusal.message),
                (RefusalKind::NotFound | RefusalKind::AlreadyEnded, SIGKILL) => {}
                _ => {
                    console::error(refusal.message);
                    has_failed = true;
                }
            }
        }
    }
    Ok(u8::from(has_failed).into())
}

impl Options {
    fn set_states(&mut self, list: &str) -> Result<()> {
        let named = StateList::parse(list)?;
        ensure!(!named.is_empty(), "is empty");
        (self.matches_nothing, self.filter.states) = (named.excludes_every_job(), named.states);
        Ok(())
    }

    fn choose(&self, cluster: &Cluster, targets: &[Target]) -> Result<Vec<Target>> {
        let mut chosen = Vec::new();
        let groups: Vec<_> = targets.chunk_by(|a, b| a.step == b.step).collect();
        for alike in if groups.is_empty() { vec![targets] } else { groups } {
            for job in cluster.jobs(JobFilter { jobs: Target::jobs(alike), ..self.filter.clone() }, Ended::None)? {
                let has_wckey = self.wckey.as_ref().is_none_or(|key| *key == job.spec.wckey);
                let can_take_it = self.signal.is_none_or(|it| it == SIGKILL) || job.state == JobState::Running;
                if has_wckey && can_take_it && (!self.asks || confirm(&job)?) {
                    chosen.push(Target { job: reference(&job), step: alike.first().and_then(|it| it.step.clone()) });
                }
            }
        }
        Ok(chosen)
    }

    /// Tools read the ids from these lines.
    fn announce(&self, targets: &[Target]) {
        let deed = match self.signal {
            None | Some(SIGKILL) => "Terminating".into(),
            Some(number) => format!("Signal {number} to"),
        };
        for Target { job, step } in targets {
            match step {
                Some(step) => console::note(format_args!("{deed} step {}.{step}", label(job))),
                None => console::note(format_args!("{deed} job {}", label(job))),
            }
        }
    }
}

fn confirm(job: &Job) -> Result<bool> {
    let (label, name, partition) = (job.label(), printable(&job.spec.name), job.partitions().join(","));
    loop {
        let mut out = console::stdout();
        write!(out, "Cancel job_id={label} name={name} partition={partition} [y/n]? ")?;
        out.flush()?;
        let mut answer = String::new();
        if std::io::stdin().read_line(&mut answer)? == 0 {
            return Ok(false);
        }
        if let Ok(answer) = yes_or_no(&answer) {
            return Ok(answer);
        }
    }
}
