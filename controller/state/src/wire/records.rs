//! The parts of the state, as a snapshot stores them.

use std::sync::Arc;

use rota_model::{AccountName, Allocation, HoldCause, JobId, Moment, PartitionName, Uid};
use rota_proto::convert::{Convert, Form, Malformed, read, store};
use rota_proto::{convert_message, convert_structs, log};

use super::Details;
use super::commands::read_hash;
use super::conditions::{read_waits, store_waits};
use crate::accounting::{Charge, RunLengths};
use crate::attempts::Steps;
use crate::jobs::{ArchivedFile, RestoredClass, SharedLists, Staging};
use crate::site::KeptConfig;
use crate::*;

convert_structs! {
    Header = log::Header {
        cluster_id, level, format, config_revision, last_job_id, history_length, now: now_ms, steady: steady_ms,
        horizon: horizon_ms, promised, epoch, digest, cancel_sweeps, last_list, half_life: half_life_seconds,
        directory_changes, preemptors, run_lengths, reruns, archived_files,
    }
    RunLengths = log::RunLengths { mean_square, billed_ms, as_of: as_of_ms, doublings }
    Grace = log::Grace { until: until_ms, by, requeues }
    Run = log::Run { length: length_ms, limit: limit_seconds, is_whole }
    Class = log::Class { user, account, request, origin }
    NodeStatus = log::NodeStatus {
        name, liveness, drain, facts, loan, sharing, reclaimed: reclaimed_ms, power, power_request,
    }
    Staging = log::Staging { once, first_id, total, received, touched: touched_ms, tasks }
    Invitation = log::Invitation { host, terms, joined: joined_ms, public_key }
    KeptConfig = log::KeptConfig { about, config }
    EventPage = rota_proto::EventList { events, next }
    Totals = log::Totals { submitted, started, ended, waits, waited_ms, mismatches }
    Quarter = log::Quarter { start: start_ms, tallies }
}

impl Convert<log::ArchivedFile> for ArchivedFile {
    fn read(log::ArchivedFile { uid, hash, at_ms }: log::ArchivedFile) -> Result<Self, Malformed> {
        Ok(Self { key: (Uid(uid), read_hash(hash)?), at: read(at_ms)? })
    }

    fn write(self, form: Form) -> log::ArchivedFile {
        let Self { key: (Uid(uid), hash), at } = self;
        log::ArchivedFile { uid, hash: hash.into(), at_ms: at.write(form) }
    }
}

pub fn phase(phase: &JobPhase) -> log::Phase {
    match phase {
        JobPhase::Staged => log::Phase::Staged,
        JobPhase::Pending => log::Phase::Pending,
        JobPhase::Running(_) => log::Phase::Running,
    }
}

/// Without a number, it has its class in itself.
pub fn store_job(job: &JobRecord, class_number: Option<u32>) -> log::StoredJob {
    let [script, environment] = job.files.map(|hashes| hashes.map(Vec::from)).unwrap_or_default();
    log::StoredJob {
        id: job.id.0,
        class: class_number.is_none().then(|| store(job.class.clone())),
        class_number,
        name: job.name.to_string(),
        details: job.details.as_bytes().into(),
        script,
        environment,
        kind: store(job.kind),
        nice: job.nice,
        hold: store(job.hold),
        hold_cause: store(job.hold_cause),
        requeue: store(job.requeue),
        submitted_ms: store(job.submitted),
        not_before_ms: store(job.not_before),
        restarts: job.restarts,
        phase: phase(&job.phase).into(),
        waits: job.waits.as_deref().map(store_waits),
        array: store(job.array.clone()),
        wants_mail: job.wants_mail,
        recurs: job.recurs,
        first_sweep: job.first_sweep,
        preempted: store(job.preempted.clone()),
    }
}

/// The allocation of a job that runs is in its attempt's record.
pub fn read_job(
    stored: log::StoredJob,
    allocation: Option<Arc<Allocation>>,
    lists: &SharedLists,
    classes: &[RestoredClass],
) -> Result<JobRecord, Malformed> {
    let phase = match stored.phase() {
        log::Phase::Staged => JobPhase::Staged,
        log::Phase::Pending => JobPhase::Pending,
        log::Phase::Running => JobPhase::Running(allocation.ok_or(Malformed::Missing("attempt"))?),
    };
    let hash = |hash: &[u8]| Hash::try_from(hash).ok();
    Ok(JobRecord {
        id: JobId(stored.id),
        class: match stored.class_number {
            Some(number) => classes.get(number as usize).ok_or(Malformed::Missing("class"))?.class.clone(),
            None => read(stored.class)?,
        },
        name: stored.name.into(),
        kind: read(stored.kind)?,
        phase,
        nice: stored.nice,
        hold: read(stored.hold)?,
        hold_cause: read(stored.hold_cause)?,
        requeue: read(stored.requeue)?,
        submitted: read(stored.submitted_ms)?,
        not_before: read(stored.not_before_ms)?,
        restarts: stored.restarts,
        waits: stored.waits.map(|waits| read_waits(waits, lists)).transpose()?.map(Arc::new),
        array: read(stored.array)?,
        wants_mail: stored.wants_mail,
        recurs: stored.recurs,
        first_sweep: stored.first_sweep,
        preempted: read(stored.preempted)?,
        files: hash(&stored.script).zip(hash(&stored.environment)).map(Into::into),
        details: Details(stored.details.into()),
    })
}

pub fn store_attempt(attempt: &Attempt) -> log::StoredAttempt {
    let (class, allocation) = (store(attempt.class.clone()), store(attempt.allocation.clone()));
    log::StoredAttempt { id: store(attempt.id), class, allocation, progress: Some(progress(attempt)) }
}

pub fn progress(attempt: &Attempt) -> log::Progress {
    let (ending, shares) = (attempt.ending(), attempt.allocation.shares.len() as u32);
    let run_time = match attempt.state {
        AttemptState::Running(time) | AttemptState::Warned(time, _) | AttemptState::Stopping(time, _) => Some(time),
        AttemptState::Suspended(earlier, _) => Some(RunTime { earlier, since: attempt.allocation.started }),
        AttemptState::Abandoned(_) => None,
    };
    log::Progress {
        released: (0..shares).map(|position| attempt.released.contains(position)).collect(),
        outcome: ending.map(|ending| store(ending.outcome.clone())),
        requeue: store(ending.and_then(|ending| ending.requeue)),
        hold_cause: store(ending.map_or(HoldCause::Request, |ending| ending.hold_cause)),
        is_cancelled: ending.is_some_and(|ending| ending.is_cancelled),
        abandoned: attempt.is_abandoned(),
        ran_ms: run_time.map_or(0, |time| store(time.earlier)),
        running_since_ms: store(run_time.map(|time| time.since).filter(|&since| since != attempt.allocation.started)),
        usage: store(attempt.usage),
        limits: store(attempt.limits.clone()),
        signals: store(attempt.signals.clone()),
        step_count: attempt.steps.count,
        live_steps: attempt.steps.live.iter().copied().collect(),
        revision: attempt.revision,
        is_restored: attempt.is_restored,
        suspension: store(attempt.suspension().cloned()),
        suspended_ms: store(attempt.suspended),
        paused: attempt.paused.iter().collect(),
        grace: store(attempt.grace()),
    }
}

/// Without its steps, which have records of their own.
pub fn read_attempt(stored: log::StoredAttempt) -> Result<Attempt, Malformed> {
    let allocation: Arc<Allocation> = read(stored.allocation)?;
    let progress = stored.progress.ok_or(Malformed::Missing("progress"))?;
    if allocation.shares.len() != progress.released.len()
        || progress.paused.iter().any(|&at| at as usize >= allocation.shares.len())
    {
        return Err(Malformed::Has("progress for other shares than its attempt's"));
    }
    let since = read::<Option<_>, u64>(progress.running_since_ms)?.unwrap_or(allocation.started);
    let run_time = RunTime { earlier: read(progress.ran_ms)?, since };
    let (requeue, hold_cause) = (read(progress.requeue)?, read(progress.hold_cause)?);
    let ending = |outcome| Ending { outcome, requeue, hold_cause, is_cancelled: progress.is_cancelled };
    let state = match (read(progress.outcome)?, progress.abandoned) {
        (None, false) => match (read(progress.suspension)?, read(progress.grace)?) {
            (Some(suspension), _) => AttemptState::Suspended(run_time.earlier, suspension),
            (None, Some(grace)) => AttemptState::Warned(run_time, grace),
            (None, None) => AttemptState::Running(run_time),
        },
        (Some(outcome), false) => AttemptState::Stopping(run_time, ending(outcome)),
        (Some(outcome), true) => AttemptState::Abandoned(ending(outcome)),
        (None, true) => return Err(Malformed::Missing("outcome")),
    };
    Ok(Attempt {
        id: read(stored.id)?,
        class: read(stored.class)?,
        allocation,
        state,
        released: (0..).zip(progress.released).filter(|&(_, is_released)| is_released).map(|(at, _)| at).collect(),
        paused: progress.paused.into_iter().collect(),
        suspended: read(progress.suspended_ms)?,
        usage: read(progress.usage)?,
        limits: read(progress.limits)?,
        signals: read(progress.signals)?,
        revision: progress.revision,
        is_restored: progress.is_restored,
        steps: Steps::new(progress.step_count, progress.live_steps.into()),
    })
}

pub fn store_charge(payer: &Payer, charge: &Charge) -> log::Charge {
    let (account, uid, payer) = match payer {
        Payer::User(uid) => (String::new(), Some(uid.0), None),
        Payer::Account(account) => (account.to_string(), None, None),
        other => (String::new(), None, store(other.clone())),
    };
    let Charge { billed_ms: cpu_ms, spell_billed_ms: spell_cpu_ms, spent, as_of, last_runs, overdue_from } =
        charge.clone();
    let (spent, as_of_ms, last_runs) = (store(spent), store(as_of), store(last_runs));
    let store_overdue = |((account, partition), from): ((Option<AccountName>, PartitionName), Moment)| {
        log::OverdueFrom { account: store(account), partition: store(partition), from_ms: store(from) }
    };
    let overdue_from = overdue_from.into_iter().map(store_overdue).collect();
    log::Charge { account, uid, payer, cpu_ms, spell_cpu_ms, spent, as_of_ms, last_runs, overdue_from }
}

pub fn read_charge(charge: log::Charge) -> Result<(Payer, Arc<Charge>), Malformed> {
    let log::Charge { account, uid, payer, cpu_ms, spell_cpu_ms, spent, as_of_ms, last_runs, overdue_from } = charge;
    let payer = read::<Option<Payer>, _>(payer)?.or(uid.map(|uid| Payer::User(Uid(uid))));
    let (spent, as_of, last_runs) = (read(spent)?, read(as_of_ms)?, read(last_runs)?);
    let read_overdue = |it: log::OverdueFrom| -> Result<((Option<AccountName>, PartitionName), Moment), Malformed> {
        Ok(((read(it.account)?, read(it.partition)?), read(it.from_ms)?))
    };
    let overdue_from = overdue_from.into_iter().map(read_overdue).collect::<Result<_, _>>()?;
    let charge = Charge { billed_ms: cpu_ms, spell_billed_ms: spell_cpu_ms, spent, as_of, last_runs, overdue_from };
    Ok((payer.unwrap_or_else(|| Payer::Account(account.into())), charge.into()))
}

impl Convert<log::Payer> for Payer {
    fn read(log::Payer { uid, account, member, qos, partition }: log::Payer) -> Result<Self, Malformed> {
        let part = match (uid, account) {
            (Some(uid), _) => Part::User(Uid(uid)),
            (None, Some(account)) => Part::Account(account.into()),
            (None, None) => Part::All,
        };
        Ok(match (part, member, qos, read(partition)?) {
            (Part::Account(account), Some(user), _, partition) => Self::Member(account, user.into(), partition),
            (part, _, Some(qos), _) => Self::Qos(qos.into(), part),
            (part, _, _, Some(partition)) => Self::Partition(partition, part),
            (Part::User(uid), ..) => Self::User(uid),
            (Part::Account(account), ..) => Self::Account(account),
            (Part::All, ..) => return Err(Malformed::Missing("payer")),
        })
    }

    fn write(self, form: Form) -> log::Payer {
        let of = |part| match part {
            Part::All => log::Payer::default(),
            Part::User(Uid(uid)) => log::Payer { uid: Some(uid), ..Default::default() },
            Part::Account(account) => log::Payer { account: Some(account.to_string()), ..Default::default() },
        };
        match self {
            Self::User(uid) => of(Part::User(uid)),
            Self::Account(account) => of(Part::Account(account)),
            Self::Member(account, user, partition) => log::Payer {
                member: Some(user.to_string()),
                partition: partition.write(form),
                ..of(Part::Account(account))
            },
            Self::Qos(name, part) => log::Payer { qos: Some(name.to_string()), ..of(part) },
            Self::Partition(name, part) => log::Payer { partition: Some(name.to_string()), ..of(part) },
        }
    }
}
convert_message!(Payer = log::Payer);
