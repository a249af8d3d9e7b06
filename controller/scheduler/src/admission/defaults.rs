//! What a partition fills in for a job, and what it makes of too much memory for each CPU.

use rota_model::request::MEMORY;
use rota_model::{Bytes, Demand, Partition, Request, Scope};
use rota_state::State;

use super::MAX_TASKS;

pub fn max_memory<'a>(state: &'a State, partition: &'a Partition) -> Option<&'a Demand> {
    partition.policy.max_memory.as_ref().or(state.config().policy.max_memory.as_ref())
}

/// All but the time limit. Gives a warning.
pub fn fill_in(state: &State, request: &mut Request, partition: &Partition) -> Option<String> {
    request.demands.retain(|demand| !demand.is_default);
    let gpus = request.demands.iter().find(|demand| demand.is_gpu() && !demand.whole_node).cloned();
    let names_cpus = request.groups.iter().any(|group| group.cpus_per_task > 0 && !group.cpus_per_task_is_implied);
    if gpus.is_some() && !names_cpus && request.cpus_per_gpu == 0 {
        request.cpus_per_gpu = partition.policy.cpus_per_gpu;
    }
    if request.all_demands().all(|demand| demand.resource != MEMORY) {
        let default = default_memory(state, partition, gpus.as_ref());
        request.demands.extend(default.map(|it| Demand { resource: MEMORY.into(), is_default: true, ..it }));
    }
    spread_gpu_total(state, request, partition);
    if state.is_at_old_level() {
        request.imply_enough_cpus_per_task();
    } else {
        request.imply_cpus_per_task();
    }
    let most = max_memory(state, partition).filter(|most| most.scope == Scope::Cpu)?;
    let before = request.clone();
    pay_for_memory_in_cpus(request, most.amount);
    let cpus = if request.exclusive { "whole nodes".into() } else { format!("{} CPUs", request.least().cpus) };
    let is_larger = (request.exclusive, request.least().cpus) != (before.exclusive, before.least().cpus);
    let (name, most) = (&partition.name, Bytes(most.amount));
    is_larger.then(|| format!("partition {name} gives at most {most} for each CPU, so the job gets {cpus}"))
}

fn default_memory(state: &State, partition: &Partition, gpus: Option<&Demand>) -> Option<Demand> {
    let Bytes(each) = partition.policy.memory_per_gpu;
    if let Some(gpus) = gpus.filter(|_| each > 0) {
        return Some(Demand {
            amount_per_gpu: each,
            ..Demand::new(MEMORY, each.saturating_mul(gpus.amount), gpus.scope)
        });
    }
    let stated = partition.default_memory.as_ref().or(state.config().default_memory.as_ref());
    match (stated, max_memory(state, partition)) {
        (Some(stated), Some(most)) if stated.scope == most.scope && stated.amount > most.amount => Some(most.clone()),
        (stated, most) => stated.or(most).cloned(),
    }
}

/// A job that asks only for a total of GPUs takes as many nodes as it must.
fn spread_gpu_total(state: &State, request: &mut Request, partition: &Partition) {
    let total = request.demands.iter().find(|demand| demand.is_gpu() && demand.scope == Scope::Job);
    if let (Some(total), [group]) = (total, &mut request.groups[..])
        && (group.tasks, group.min_nodes, group.max_nodes) == (0, 0, 0)
    {
        let nodes = state.ledger().partition(&partition.name).iter().map(|&id| state.ledger().node(id));
        let most = nodes.map(|node| node.size.counter(&total.resource)).max().unwrap_or(0);
        if (1..total.amount).contains(&most) {
            group.min_nodes = total.amount.div_ceil(most).min(MAX_TASKS) as u32;
        }
    }
}

/// Adds CPUs until none has more than `most` bytes. The job's memory stays as it is.
pub fn pay_for_memory_in_cpus(request: &mut Request, most: u64) {
    let cpus_for = |bytes: u64| u32::try_from(bytes.div_ceil(most)).unwrap_or(u32::MAX);
    let all_tasks = request.least().tasks;
    let Request { groups, demands, exclusive, min_cpus_per_node, cpus_per_gpu, .. } = request;
    // Gives the CPUs that a task needs for it, and by what factor a task's CPUs must grow.
    let mut meet = |demand: &mut Demand, tasks: u64| {
        match demand.scope {
            _ if demand.resource != MEMORY => {}
            _ if demand.whole_node => *exclusive = true,
            _ if demand.amount_per_gpu > 0 => *cpus_per_gpu = cpus_for(demand.amount_per_gpu).max(*cpus_per_gpu),
            Scope::Node if demand.amount > most => *min_cpus_per_node = cpus_for(demand.amount).max(*min_cpus_per_node),
            Scope::Node => {}
            Scope::Task => return (cpus_for(demand.amount), 1),
            Scope::Job => return (cpus_for(demand.amount.div_ceil(tasks.max(1))), 1),
            Scope::Cpu => {
                let factor = cpus_for(demand.amount).max(1);
                demand.amount = demand.amount.div_ceil(factor.into());
                return (0, factor);
            }
        }
        (0, 1)
    };
    let larger = |a: (u32, u32), b: (u32, u32)| (a.0.max(b.0), a.1.max(b.1));
    let for_all = demands.iter_mut().map(|demand| meet(demand, all_tasks)).fold((0, 1), larger);
    for group in groups {
        let tasks = group.least_tasks();
        let (least, factor) = group.demands.iter_mut().map(|demand| meet(demand, tasks)).fold(for_all, larger);
        let cpus = group.cpus_per_task.max(1).saturating_mul(factor).max(least);
        if u64::from(cpus) > group.task_cpus() {
            (group.cpus_per_task, group.cpus_per_task_is_implied) = (cpus, false);
        }
    }
}
