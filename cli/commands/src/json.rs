//! The JSON of jobs and nodes. Times are RFC 3339, and what is unset is null.

use bstr::ByteSlice;
use rota_dialects::config::DIALECTS;
use rota_dialects::dependency;
use rota_dialects::quantity::scope_name;
use rota_dialects::spelling::word_for;
use rota_proto::{Demand, Job, JobState, Loan, Node, Outcome, Reason, Request, Share, Sharing, Step, TaskGroup, Usage};
use serde_json::{Value, json};

use crate::clock;
use crate::facts::{JobFacts, NodeFacts, Stream};
use crate::output::words;

pub fn time(ms: u64) -> Option<String> {
    (ms > 0).then(|| clock::timestamp(ms).to_string())
}

fn stated<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}

pub fn job(job: &Job) -> Value {
    let (spec, launch, size) = (job.spec(), job.spec().launch(), job.size());
    let array = job.array.as_ref().map(|part| {
        let throttle = spec.array.as_ref().and_then(|array| stated(&array.throttle));
        json!({ "id": part.array_id, "index": part.index, "indices": job.indices().to_string(), "throttle": throttle })
    });
    let limits = job.limits.iter().map(|limit| {
        let origin = words(limit.origin().as_str_name(), "LIMIT_ORIGIN_");
        json!({ "name": limit.name, "soft": (limit.soft < u64::MAX).then_some(limit.soft), "origin": origin })
    });
    json!({
        "id": job.id,
        "label": job.label(),
        "name": spec.name,
        "user": job.user().name,
        "uid": job.user().uid,
        "account": stated(&spec.account),
        "comment": stated(&spec.comment),
        "state": job.state().name(),
        "reason": (job.reason() != Reason::None).then(|| job.reason().as_str_name().trim_start_matches("REASON_")),
        "array": array,
        "partitions": job.partitions(),
        "nodes": job.nodes().collect::<Vec<_>>(),
        "tasks": size.tasks,
        "cpus": size.cpus,
        "gpus": size.gpus,
        "memory_bytes": size.memory,
        "time_limit_seconds": job.time_limit(),
        "elapsed_seconds": job.elapsed_seconds(),
        "submitted": time(job.submitted_ms),
        "expected_start": time(job.expected_start_ms),
        "started": time(job.started_ms()),
        "ended": time(job.ended_ms),
        "restarts": job.restarts,
        "trace_id": format!("{:032x}", job.trace().trace),
        "nice": spec.nice,
        "dependencies": spec.dependencies().conditions.iter().map(dependency::write).collect::<Vec<_>>(),
        "outcome": job.outcome.as_ref().filter(|_| job.state() != JobState::Pending).map(outcome),
        "usage": job.usage.as_ref().map(usage),
        "dialect": word_for(launch.dialect(), DIALECTS),
        "command": stated(&launch.command).map(|command| command.to_str_lossy()),
        "work_dir": job.work_dir().to_string_lossy(),
        "stdout": job.path(Stream::Out).to_string_lossy(),
        "stderr": job.path(Stream::Err).to_string_lossy(),
        "request": request(spec.request()),
        "allocation": job.allocation().shares.iter().map(share).collect::<Vec<_>>(),
        "licences": job.allocation().licences,
        "limits": limits.collect::<Vec<_>>(),
        "steps": job.steps.iter().map(step).collect::<Vec<_>>(),
    })
}

pub fn outcome(outcome: &Outcome) -> Value {
    json!({
        "state": outcome.state().name(),
        "exit_code": outcome.exit_code,
        "signal": stated(&outcome.signal),
        "message": stated(&outcome.message),
    })
}

fn usage(usage: &Usage) -> Value {
    let Usage { peak_memory_bytes, user_cpu_ms, system_cpu_ms, .. } = usage;
    json!({ "peak_memory_bytes": peak_memory_bytes, "user_cpu_ms": user_cpu_ms, "system_cpu_ms": system_cpu_ms })
}

pub fn request(request: &Request) -> Value {
    json!({
        "groups": request.task_groups().iter().map(group).collect::<Vec<_>>(),
        "demands": request.demands.iter().map(demand).collect::<Vec<_>>(),
        "partitions": request.partitions,
        "required_nodes": request.required_nodes,
        "excluded_nodes": request.excluded_nodes,
        "reservation": stated(&request.reservation),
        "exclusive": request.exclusive,
        "arrangement": words(request.arrangement().as_str_name(), "ARRANGEMENT_"),
    })
}

fn group(group: &TaskGroup) -> Value {
    json!({
        "tasks": group.least_tasks(),
        "max_tasks": stated(&group.max_tasks),
        "cpus_per_task": group.task_cpus(),
        "min_nodes": group.node_counts().start(),
        "max_nodes": group.node_counts().end(),
        "tasks_per_node": stated(&group.tasks_per_node),
        "features": stated(&group.features),
        "hosts": group.hosts,
        "demands": group.demands.iter().map(demand).collect::<Vec<_>>(),
    })
}

fn demand(demand: &Demand) -> Value {
    json!({
        "resource": demand.resource,
        "amount": (!demand.whole_node).then_some(demand.amount),
        "scope": scope_name(demand.scope()),
        "is_default": demand.is_default,
    })
}

fn share(share: &Share) -> Value {
    json!({
        "node": share.node,
        "tasks": share.task_count(),
        "cpus": share.cpus,
        "gpus": share.gpus,
        "memory_bytes": share.memory_bytes,
        "counters": share.counters,
    })
}

fn step(step: &Step) -> Value {
    json!({
        "id": step.id,
        "name": step.name,
        "state": step.state().name(),
        "nodes": step.shares.iter().map(|share| &share.node).collect::<Vec<_>>(),
        "tasks": step.shares.iter().map(|share| share.ranks.len()).sum::<usize>(),
        "started": time(step.started_ms),
        "ended": time(step.ended_ms),
        "outcome": step.outcome.as_ref().map(outcome),
        "usage": step.usage.as_ref().map(usage),
    })
}

fn loan(loan: &Loan) -> Value {
    json!({
        "borrower": loan.borrower,
        "phase": words(loan.phase().as_str_name(), "LOAN_PHASE_"),
        "by": stated(&loan.by),
        "since": time(loan.since_ms),
        "problem": stated(&loan.problem),
    })
}

fn sharing(sharing: &Sharing) -> Value {
    json!({ "borrower": sharing.borrower, "hold_seconds": sharing.hold_seconds, "problem": stated(&sharing.problem) })
}

pub fn node(node: &Node) -> Value {
    json!({
        "name": node.name,
        "state": node.state(),
        "liveness": words(node.liveness().as_str_name(), "LIVENESS_"),
        "drain": node.drain.as_ref().map(|it| json!({ "reason": it.reason, "by": it.by, "since": time(it.since_ms) })),
        "loan": node.loan.as_ref().map(loan),
        "sharing": node.sharing.as_ref().map(sharing),
        "cpus": node.cpus,
        "used_cpus": node.used_cpus,
        "memory_bytes": node.memory_bytes,
        "used_memory_bytes": node.used_memory_bytes,
        "gpus": node.gpus,
        "used_gpus": node.used_gpus,
        "counters": node.counters,
        "used_counters": node.used_counters,
        "features": node.features,
        "partitions": node.partitions,
        "reservations": node.reservations,
        "jobs": node.jobs,
        "confinement": stated(&node.confinement()),
        "version": stated(&node.facts().version),
    })
}
