//! The JSON of jobs and nodes. Times are RFC 3339, and what is unset is null.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bstr::ByteSlice;
use rota_dialects::config::DIALECTS;
use rota_dialects::dependency;
use rota_dialects::quantity::scope_name;
use rota_dialects::spelling::word_for;
use rota_model::policy::{BILLING_PARTS, Factors};
use rota_model::{
    Demand, Job, JobState, LimitOrigin, Liveness, Loan, LoanPhase, Moment, Node, Outcome, Reason, Request, Share,
    Sharing, Step, TaskGroup, Usage,
};
use rota_model::{Power, PowerGoal, PowerRequest};
use serde::Serialize;

use crate::clock;
use crate::facts::{JobFacts, NodeFacts, Stream, arrangement};

pub fn time(moment: impl Into<Option<Moment>>) -> Option<String> {
    moment.into().map(|moment| clock::timestamp(moment).to_string())
}

/// Of partitions or accounts.
pub fn names(names: &[impl AsRef<str>]) -> Vec<&str> {
    names.iter().map(AsRef::as_ref).collect()
}

fn stated<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}

#[derive(Serialize)]
struct ArrayJson<'a> {
    id: u64,
    index: Option<u32>,
    indices: String,
    throttle: Option<&'a u32>,
}

#[derive(Serialize)]
struct LimitJson<'a> {
    name: &'a str,
    soft: Option<u64>,
    origin: &'static str,
}

#[derive(Serialize)]
pub struct JobJson<'a> {
    id: u64,
    label: String,
    name: &'a str,
    user: &'a str,
    uid: u32,
    account: Option<&'a str>,
    qos: Option<&'a String>,
    comment: Option<&'a String>,
    state: &'static str,
    reason: Option<String>,
    array: Option<ArrayJson<'a>>,
    partitions: Vec<&'a str>,
    nodes: Vec<&'a String>,
    tasks: u64,
    cpus: u64,
    gpus: u64,
    memory_bytes: Option<u64>,
    time_limit_seconds: Option<u64>,
    elapsed_seconds: u64,
    suspended_seconds: u64,
    deadline: Option<String>,
    preempted_by: Option<u64>,
    submitted: Option<String>,
    expected_start: Option<String>,
    place_in_line: Option<u64>,
    started: Option<String>,
    ended: Option<String>,
    restarts: u32,
    trace_id: String,
    nice: i32,
    priority: Option<&'a u32>,
    factors: Option<BTreeMap<String, f64>>,
    billing_units: Option<f64>,
    dependencies: Vec<String>,
    outcome: Option<OutcomeJson<'a>>,
    usage: Option<UsageJson>,
    dialect: &'static str,
    command: Option<Cow<'a, str>>,
    work_dir: String,
    stdout: String,
    stderr: String,
    request: RequestJson<'a>,
    allocation: Vec<ShareJson<'a>>,
    licences: BTreeMap<String, u64>,
    limits: Vec<LimitJson<'a>>,
    steps: Vec<StepJson<'a>>,
}

pub fn job(job: &Job) -> JobJson<'_> {
    let (spec, launch, size) = (&job.spec, &job.spec.launch, job.size());
    let array = job.array.as_ref().map(|part| {
        let throttle = spec.array.as_ref().and_then(|array| stated(&array.throttle));
        ArrayJson { id: part.array_id.0, index: part.index(), indices: job.indices().to_string(), throttle }
    });
    let limits = job.limits.iter().map(|limit| {
        let origin = match limit.origin {
            LimitOrigin::Node => "node",
            LimitOrigin::NodeHard => "node hard",
            LimitOrigin::Submission => "submission",
            LimitOrigin::Propagated => "propagated",
        };
        LimitJson { name: &limit.name, soft: (limit.soft < u64::MAX).then_some(limit.soft), origin }
    });
    JobJson {
        id: job.id.0,
        label: job.label(),
        name: &spec.name,
        user: &job.user.name,
        uid: job.user.uid.0,
        account: spec.account.as_deref(),
        qos: stated(&spec.qos),
        comment: stated(&spec.comment),
        state: job.state.name(),
        reason: (job.reason != Reason::None).then(|| job.reason.name().to_uppercase()),
        array,
        partitions: names(job.partitions()),
        nodes: job.nodes().collect(),
        tasks: size.tasks,
        cpus: size.cpus,
        gpus: size.gpus,
        memory_bytes: size.memory.map(|memory| memory.0),
        time_limit_seconds: job.time_limit().map(|limit| limit.0),
        elapsed_seconds: job.elapsed().0,
        suspended_seconds: job.time_spent_suspended().0,
        deadline: time(spec.request.deadline),
        preempted_by: job.preempted.as_ref().map(|preempted| preempted.job.0),
        submitted: time(job.submitted),
        expected_start: time(job.expected_start),
        place_in_line: job.place_in_line,
        started: time(job.started()),
        ended: time(job.ended),
        restarts: job.restarts,
        trace_id: format!("{:032x}", job.trace().trace),
        nice: spec.nice,
        priority: stated(&job.priority),
        factors: job.factors.as_ref().map(factors),
        billing_units: job.allocation.as_ref().map(|it| it.billing().units as f64 / BILLING_PARTS as f64),
        dependencies: spec.conditions().iter().map(dependency::write).collect(),
        outcome: if job.state == JobState::Pending { None } else { job.outcome.as_ref().map(outcome) },
        usage: job.usage.as_ref().map(usage),
        dialect: word_for(launch.dialect, DIALECTS),
        command: stated(&launch.command).map(|command| command.to_str_lossy()),
        work_dir: job.work_dir().to_string_lossy().into(),
        stdout: job.path(Stream::Out).to_string_lossy().into(),
        stderr: job.path(Stream::Err).to_string_lossy().into(),
        request: request(&spec.request),
        allocation: job.shares().iter().map(share).collect(),
        licences: job.allocation.as_ref().map(|allocation| allocation.licences.clone()).unwrap_or_default(),
        limits: limits.collect(),
        steps: job.steps.iter().map(step).collect::<Vec<_>>(),
    }
}

/// Each by the name of its weight.
pub fn factors(it: &Factors) -> BTreeMap<String, f64> {
    let own = [
        ("age", it.age),
        ("fair_share", it.fair_share),
        ("job_size", it.job_size),
        ("partition", it.partition),
        ("qos", it.qos),
        ("association", it.association),
    ];
    let of_resources = it.resources.iter().map(|(resource, &factor)| (resource.to_string(), factor));
    own.into_iter().map(|(name, factor)| (name.into(), factor)).chain(of_resources).collect()
}

#[derive(Serialize)]
pub struct OutcomeJson<'a> {
    state: &'static str,
    exit_code: i32,
    signal: Option<&'a i32>,
    message: Option<String>,
}

pub fn outcome(outcome: &Outcome) -> OutcomeJson<'_> {
    OutcomeJson {
        state: outcome.state.name(),
        exit_code: outcome.exit_code,
        signal: stated(&outcome.signal),
        message: stated(&outcome.message()).cloned(),
    }
}

#[derive(Serialize)]
struct UsageJson {
    peak_memory_bytes: u64,
    user_cpu_ms: u128,
    system_cpu_ms: u128,
    gpu_busy_percent: Option<f64>,
    peak_gpu_memory_bytes: Option<u64>,
}

fn usage(usage: &Usage) -> UsageJson {
    UsageJson {
        peak_memory_bytes: usage.peak_memory.0,
        user_cpu_ms: usage.user_cpu.as_millis(),
        system_cpu_ms: usage.system_cpu.as_millis(),
        gpu_busy_percent: usage.gpu_percent(),
        peak_gpu_memory_bytes: stated(&usage.peak_gpu_memory.0).copied(),
    }
}

#[derive(Serialize)]
pub struct RequestJson<'a> {
    groups: Vec<GroupJson<'a>>,
    demands: Vec<DemandJson<'a>>,
    partitions: Vec<&'a str>,
    required_nodes: &'a [String],
    excluded_nodes: &'a [String],
    reservation: Option<&'a String>,
    exclusive: bool,
    arrangement: &'static str,
}

pub fn request(request: &Request) -> RequestJson<'_> {
    RequestJson {
        groups: request.task_groups().iter().map(group).collect(),
        demands: request.demands.iter().map(demand).collect(),
        partitions: names(&request.partitions),
        required_nodes: &request.required_nodes,
        excluded_nodes: &request.excluded_nodes,
        reservation: stated(&request.reservation),
        exclusive: request.exclusive,
        arrangement: arrangement(request),
    }
}

#[derive(Serialize)]
struct GroupJson<'a> {
    tasks: u64,
    max_tasks: Option<&'a u32>,
    cpus_per_task: u64,
    min_nodes: u64,
    max_nodes: u64,
    tasks_per_node: Option<&'a u32>,
    features: Option<&'a String>,
    hosts: &'a [String],
    demands: Vec<DemandJson<'a>>,
}

fn group(group: &TaskGroup) -> GroupJson<'_> {
    GroupJson {
        tasks: group.least_tasks(),
        max_tasks: stated(&group.max_tasks),
        cpus_per_task: group.task_cpus(),
        min_nodes: *group.node_counts().start(),
        max_nodes: *group.node_counts().end(),
        tasks_per_node: stated(&group.tasks_per_node),
        features: stated(&group.features),
        hosts: &group.hosts,
        demands: group.demands.iter().map(demand).collect::<Vec<_>>(),
    }
}

#[derive(Serialize)]
struct DemandJson<'a> {
    resource: &'a str,
    amount: Option<u64>,
    scope: &'static str,
    is_default: bool,
}

fn demand(demand: &Demand) -> DemandJson<'_> {
    DemandJson {
        resource: &demand.resource,
        amount: (!demand.whole_node).then_some(demand.amount),
        scope: scope_name(demand.scope),
        is_default: demand.is_default,
    }
}

#[derive(Serialize)]
struct ShareJson<'a> {
    node: &'a str,
    tasks: u32,
    cpus: Vec<u32>,
    gpus: Vec<u32>,
    memory_bytes: u64,
    counters: &'a BTreeMap<String, u64>,
}

fn share(share: &Share) -> ShareJson<'_> {
    ShareJson {
        node: &share.node,
        tasks: share.task_count(),
        cpus: share.cpus.iter().collect(),
        gpus: share.gpus.iter().collect(),
        memory_bytes: share.memory.0,
        counters: &share.counters,
    }
}

#[derive(Serialize)]
struct StepJson<'a> {
    id: u32,
    name: &'a str,
    state: &'static str,
    nodes: Vec<&'a String>,
    tasks: usize,
    started: Option<String>,
    ended: Option<String>,
    outcome: Option<OutcomeJson<'a>>,
    usage: Option<UsageJson>,
}

fn step(step: &Step) -> StepJson<'_> {
    StepJson {
        id: step.id,
        name: &step.name,
        state: step.state.name(),
        nodes: step.shares.iter().map(|share| &share.node).collect(),
        tasks: step.shares.iter().map(|share| share.ranks.len()).sum::<usize>(),
        started: time(step.started),
        ended: time(step.ended),
        outcome: step.outcome.as_ref().map(outcome),
        usage: step.usage.as_ref().map(usage),
    }
}

#[derive(Serialize)]
struct LoanJson<'a> {
    borrower: &'a str,
    phase: &'static str,
    by: Option<&'a String>,
    since: Option<String>,
    problem: Option<&'a String>,
}

fn loan(loan: &Loan) -> LoanJson<'_> {
    LoanJson {
        borrower: &loan.borrower,
        phase: match loan.phase {
            LoanPhase::Emptying => "emptying",
            LoanPhase::Opening => "opening",
            LoanPhase::Lent => "lent",
            LoanPhase::Closing => "closing",
        },
        by: loan.by.as_ref(),
        since: time(loan.since),
        problem: loan.problem.as_ref(),
    }
}

#[derive(Serialize)]
struct SharingJson<'a> {
    borrower: &'a str,
    hold_seconds: u64,
    problem: Option<&'a String>,
}

fn sharing(sharing: &Sharing) -> SharingJson<'_> {
    SharingJson { borrower: &sharing.borrower, hold_seconds: sharing.hold.0, problem: sharing.problem.as_ref() }
}

#[derive(Serialize)]
struct PowerJson<'a> {
    phase: &'static str,
    since: Option<String>,
    problem: Option<&'a String>,
}

fn power(power: &Power) -> PowerJson<'_> {
    PowerJson { phase: power.phase.state(), since: time(power.since), problem: power.problem.as_ref() }
}

#[derive(Serialize)]
struct PowerRequestJson<'a> {
    goal: &'static str,
    keeps_jobs_off: bool,
    reason: &'a str,
    by: &'a str,
    since: Option<String>,
}

fn power_request(request: &PowerRequest) -> PowerRequestJson<'_> {
    let goal = match request.goal {
        PowerGoal::Reboot => "reboot",
        PowerGoal::Stop => "off",
        PowerGoal::Start => "on",
    };
    let PowerRequest { reason, by, since, .. } = request;
    PowerRequestJson { goal, keeps_jobs_off: request.keeps_jobs_off(), reason, by, since: time(*since) }
}

#[derive(Serialize)]
struct DrainJson<'a> {
    reason: String,
    by: &'a str,
    since: Option<String>,
}

#[derive(Serialize)]
pub struct NodeJson<'a> {
    name: &'a str,
    state: &'static str,
    liveness: &'static str,
    drain: Option<DrainJson<'a>>,
    loan: Option<LoanJson<'a>>,
    sharing: Option<SharingJson<'a>>,
    power: Option<PowerJson<'a>>,
    power_request: Option<PowerRequestJson<'a>>,
    cpus: u32,
    used_cpus: u32,
    sockets: Option<u32>,
    cores_per_socket: Option<u32>,
    threads_per_core: Option<u32>,
    tmp_disk_bytes: u64,
    weight: u32,
    memory_bytes: u64,
    used_memory_bytes: u64,
    gpus: &'a [String],
    used_gpus: Vec<u32>,
    counters: &'a BTreeMap<String, u64>,
    used_counters: &'a BTreeMap<String, u64>,
    features: &'a [String],
    partitions: Vec<&'a str>,
    reservations: &'a [String],
    jobs: Vec<u64>,
    confinement: Option<&'static str>,
    version: Option<&'a str>,
}

pub fn node(node: &Node) -> NodeJson<'_> {
    NodeJson {
        name: &node.name,
        state: node.state(),
        liveness: match node.liveness {
            Liveness::Unknown => "unknown",
            Liveness::Up => "up",
            Liveness::Silent => "silent",
            Liveness::Lost => "lost",
        },
        drain: node.drain.as_ref().map(|it| DrainJson {
            reason: it.reason.to_string(),
            by: &it.by,
            since: time(it.since),
        }),
        loan: node.loan.as_ref().map(loan),
        sharing: node.sharing.as_ref().map(sharing),
        power: node.power.as_ref().map(power),
        power_request: node.power_request.as_ref().map(power_request),
        cpus: node.cpus,
        used_cpus: node.used_cpus,
        sockets: node.topology.map(|it| it.sockets),
        cores_per_socket: node.topology.map(|it| it.cores_per_socket),
        threads_per_core: node.topology.map(|it| it.threads_per_core),
        tmp_disk_bytes: node.tmp_disk.0,
        weight: node.weight.unwrap_or(1),
        memory_bytes: node.memory.0,
        used_memory_bytes: node.used_memory.0,
        gpus: &node.gpus,
        used_gpus: node.used_gpus.iter().collect(),
        counters: &node.counters,
        used_counters: &node.used_counters,
        features: &node.features,
        partitions: names(&node.partitions),
        reservations: &node.reservations,
        jobs: node.jobs.iter().map(|id| id.0).collect(),
        confinement: stated(&node.confinement()).copied(),
        version: stated(&node.version()).copied(),
    }
}

/// The nodes that a command has changed.
#[derive(Serialize)]
pub struct ChangedNodes<'a> {
    pub nodes: &'a [String],
}
