//! Jobs, times and amounts in the words of Slurm's listings.

use std::sync::LazyLock;

use rota_dialects::time::{short_clock, slurm_clock};
use rota_model::request::{GPU, MEMORY};
use rota_model::units::MIB;
use rota_model::{
    Bytes, Company, Demand, Hold, Job, JobState, Mail, Moment, Outcome, Reason, Scope, Seconds, TaskGroup,
};

use super::cell::Cell;
use super::limit_reasons;
use crate::clock;
use crate::facts::JobFacts;

pub const NULL: &str = "(null)";
pub const NOT_APPLICABLE: &str = "N/A";

pub fn or<'a>(text: &'a str, if_empty: &'a str) -> &'a str {
    if text.is_empty() { if_empty } else { text }
}

pub fn nullable(text: &str) -> String {
    or(text, NULL).into()
}

/// In the form that `SLURM_TIME_FORMAT` names.
pub fn moment(moment: impl Into<Option<Moment>>, if_unset: &str) -> Cell {
    const STANDARD: &str = "%FT%T";
    static FORMAT: LazyLock<String> = LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").unwrap_or_default());
    let unset = || Cell::ranked(u64::MAX, if_unset);
    let Some(moment) = moment.into() else { return unset() };
    let format = match &**FORMAT {
        "relative" => match (clock::local(moment).date() - clock::local(clock::now()).date()).get_days() {
            0 => "%T",
            -1 => "Ystday %R",
            1 => "Tomorr %R",
            2..=6 => "%a %R",
            -365..=365 => "%-d %b %R",
            _ => "%-d %b %Y",
        },
        custom if custom.contains('%') => custom,
        _ => STANDARD,
    };
    let text = clock::written(moment, format).or_else(|| clock::written(moment, STANDARD));
    text.map_or_else(unset, |text| Cell::ranked(moment.as_millis(), text))
}

pub fn length(seconds: Option<Seconds>, if_unset: &str) -> Cell {
    Cell::ranked(seconds.map_or(u64::MAX, |seconds| seconds.0), seconds.map_or(if_unset.into(), short_clock))
}

/// `300M`, `1.50G` or `2G`: a larger unit is taken only where halves of it are exact.
pub fn memory(Bytes(bytes): Bytes) -> Cell {
    Cell::ranked(bytes, if bytes == 0 { "0".into() } else { scaled(bytes.div_ceil(MIB), "MGTP") })
}

pub fn scaled(amount: u64, units: &str) -> String {
    let (mut amount, mut units) = (amount as f64, units);
    while units.len() > 1 && amount >= 1024.0 && amount % 512.0 == 0.0 {
        (amount, units) = (amount / 1024.0, &units[1..]);
    }
    format!("{amount:.*}{}", if amount.fract() == 0.0 { 0 } else { 2 }, &units[..1])
}

/// The code and the signal.
pub fn exit_status(outcome: Option<&Outcome>) -> (i32, i32) {
    outcome.map_or((0, 0), |it| (if it.signal == 0 { it.exit_code } else { 0 }, it.signal))
}

pub fn exit_code(outcome: Option<&Outcome>) -> String {
    let (code, signal) = exit_status(outcome);
    format!("{code}:{signal}")
}

pub fn state(job: &Job) -> &'static str {
    if job.is_held_by_exit_code() { "SPECIAL_EXIT" } else { job.state.name() }
}

pub fn reason(job: &Job) -> String {
    match &job.limit {
        Some(limit) if job.state == JobState::Pending => limit_reasons::name(limit, |name| has_licence(job, name)),
        _ => plain_reason(job).into(),
    }
}

fn plain_reason(job: &Job) -> &'static str {
    match (job.state, job.reason) {
        (JobState::Failed, _) if job.outcome.as_ref().is_some_and(|outcome| outcome.signal != 0) => "JobLaunchFailure",
        (JobState::Failed, _) => "NonZeroExitCode",
        (JobState::Timeout, _) => "TimeLimit",
        (JobState::OutOfMemory, _) => "OutOfMemory",
        (JobState::Deadline, _) => "DeadLine",
        (JobState::NodeFail, _) => "NodeDown",
        (_, Reason::None) => "None",
        (_, Reason::Resources) => "Resources",
        (_, Reason::Priority) => "Priority",
        (_, Reason::Dependency) => "Dependency",
        (_, Reason::DependencyNeverSatisfied) => "DependencyNeverSatisfied",
        (_, Reason::HeldByUser) => "JobHeldUser",
        (_, Reason::HeldByAdministrator) => "JobHeldAdmin",
        (_, Reason::HeldAfterRestore) => "JobHeldAfterRestore",
        (_, Reason::BeginTime) => "BeginTime",
        (_, Reason::ArrayThrottle) => "JobArrayTaskLimit",
        (_, Reason::Licences) => "Licenses",
        (_, Reason::PartitionDown) => "PartitionDown",
        (_, Reason::NodesUnavailable) => "ReqNodeNotAvail",
        (_, Reason::Reservation) => "Reservation",
        (_, Reason::UserLimit) => "AssocJobLimit",
        (_, Reason::AccountLimit) => "AssocGrpJobsLimit",
        (_, Reason::QosLimit) => "QOSResourceLimit",
        (_, Reason::PartitionLimit) => "PartitionConfig",
        (_, Reason::InvalidAccount) => "InvalidAccount",
        (_, Reason::InvalidQos) => "InvalidQOS",
        (_, Reason::UserNotAllowed) => "PartitionConfig",
        (_, Reason::AccountNotAllowed) => "AccountNotAllowed",
        (_, Reason::QosNotAllowed) => "QOSNotAllowed",
        (_, Reason::EarlierAttempt) => "Cleaning",
        (_, Reason::Impossible) => "BadConstraints",
    }
}

/// Tools read 0 as held.
pub fn priority(job: &Job) -> u32 {
    if job.hold == Hold::None { job.priority.max(1) } else { 0 }
}

/// When it started, or else when it is expected to.
pub fn start(job: &Job) -> Option<Moment> {
    match job.state {
        JobState::Pending if job.reason == Reason::BeginTime => job.spec.begin,
        JobState::Pending => job.expected_start,
        _ => job.started().or(job.ended),
    }
}

/// `3`, or `4-9%2` for tasks that wait together.
pub fn array_tasks(job: &Job) -> Option<String> {
    Some(job.label().split_once('_')?.1.replace(['[', ']'], ""))
}

/// `7-9`, for any part of a heterogeneous job.
pub fn het_ids(job: &Job) -> Option<String> {
    let part = job.het_part()?;
    Some(format!("{}-{}", part.leader, part.ids().last()?))
}

pub fn group(job: &Job) -> &TaskGroup {
    &job.spec.request.task_groups()[0]
}

pub fn cpus_per_node(job: &Job) -> u64 {
    let for_tasks = group(job).task_cpus() * u64::from(group(job).tasks_per_node.max(1));
    for_tasks.max(job.spec.request.min_cpus_per_node.into())
}

/// The memory asked for, and whether that is per CPU. Otherwise it is per node.
pub fn least_memory(job: &Job) -> (Bytes, bool) {
    let size = job.size();
    let per_node = |total: Option<Bytes>| Bytes(total.unwrap_or_default().0 / size.nodes.max(1));
    match job.spec.request.all_demands().find(|demand| demand.resource == MEMORY) {
        Some(demand) if demand.whole_node => (Bytes(0), false),
        Some(demand) if demand.scope == Scope::Cpu => (Bytes(demand.amount), true),
        Some(_) => (per_node(job.asked().memory), false),
        None => (per_node(size.memory), false),
    }
}

/// The GPUs and counters that it asks for in one scope, as in `gres:gpu:2`.
pub fn gres(job: &Job, scope: Scope) -> String {
    gres_with(job, scope, ':')
}

/// The JSON has `gres/gpu:2`.
pub fn gres_with(job: &Job, scope: Scope, separator: char) -> String {
    let is_gres = |it: &&Demand| it.resource != MEMORY && it.scope == scope && !is_licence(job, it);
    let each = job.spec.request.all_demands().filter(is_gres).map(|it| format!("gres{separator}{}", as_written(it)));
    each.collect::<Vec<_>>().join(",")
}

pub fn licences(job: &Job) -> String {
    let demands = job.spec.request.all_demands().filter(|demand| is_licence(job, demand));
    demands.map(as_written).collect::<Vec<_>>().join(",")
}

fn as_written(demand: &Demand) -> String {
    match demand.amount {
        1 if demand.amount_is_implied => demand.resource.clone(),
        amount => format!("{}:{amount}", demand.resource),
    }
}

pub fn has_licence(job: &Job, name: &str) -> bool {
    job.spec.request.all_demands().any(|demand| demand.resource == name && is_licence(job, demand))
}

fn is_licence(job: &Job, demand: &Demand) -> bool {
    let is_builtin = demand.resource == MEMORY || demand.resource.starts_with(GPU);
    let looks_like_one = demand.scope == Scope::Job && !is_builtin;
    looks_like_one
        || demand.spelling == "--licenses"
        || job.allocation.as_ref().is_some_and(|allocation| allocation.licences.contains_key(&demand.resource))
}

pub fn dependency(job: &Job) -> String {
    match (job.state, &job.spec.dependencies) {
        (JobState::Pending, Some(dependencies)) => nullable(&rota_dialects::dependency::describe(dependencies)),
        _ => NULL.into(),
    }
}

pub fn command(job: &Job) -> String {
    let launch = &job.spec.launch;
    let words = [&launch.command].into_iter().chain(&launch.arguments).map(|word| String::from_utf8_lossy(word));
    nullable(&words.collect::<Vec<_>>().join(" "))
}

/// The outcome with the highest exit code.
pub fn worst_step(job: &Job) -> Option<&Outcome> {
    job.steps.iter().flat_map(|step| &step.outcome).max_by_key(|outcome| (outcome.exit_code, outcome.signal))
}

pub fn derived_exit_code(job: &Job) -> String {
    exit_code(worst_step(job))
}

pub fn mail_types(mail: &Mail) -> Vec<&'static str> {
    let Mail { on_begin, on_end, on_fail, on_requeue, per_task, .. } = *mail;
    let types = [on_begin, on_end, on_fail, on_requeue, per_task].into_iter();
    types.zip(["BEGIN", "END", "FAIL", "REQUEUE", "ARRAY_TASKS"]).filter(|it| it.0).map(|it| it.1).collect()
}

/// As `scontrol` and `sacct` write it.
pub fn time_limit(seconds: Option<Seconds>) -> String {
    seconds.map_or("UNLIMITED".into(), slurm_clock)
}

/// For a count that a job may leave open.
pub fn or_any(count: u32) -> String {
    if count == 0 { "*".into() } else { count.to_string() }
}

pub fn tmp_disk(job: &Job) -> String {
    match job.spec.request.layout.min_tmp_disk {
        Bytes(0) => "0".into(),
        size => memory(size).text,
    }
}

/// What the job lets other jobs have of its nodes.
pub fn sharing(job: &Job) -> &'static str {
    match job.spec.request.layout.company {
        _ if job.spec.request.exclusive => "NO",
        Company::OfItsOwner => "USER",
        _ if job.shares().iter().any(|share| share.jobs_per_cpu > 1) => "YES",
        Company::OnItsCpus if job.allocation.is_none() => "YES",
        Company::OnItsCpus | Company::OnItsNodes => "OK",
    }
}
