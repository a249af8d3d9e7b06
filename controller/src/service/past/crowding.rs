//! What the cluster had for a waiting job at the moment, and who held the rest.
//!
//! It compares sums, which can show that a job did not fit, and never that it did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use rota_model::request::{GPU, MEMORY};
use rota_model::units::counted;
use rota_model::{Allocation, Bytes, Job, Liveness, Node, Partition, PartitionState, hostlist};
use rota_state::Rulebook;

use super::nodes::Cluster;

const JOBS_NAMED: usize = 5;
const OBSTACLES_NAMED: usize = 8;

/// A sentence for each thing that is known to have kept the job from starting, and then what there was to see.
#[derive(Default)]
pub struct Findings {
    pub causes: Vec<String>,
    pub details: Vec<String>,
}

impl Cluster {
    pub fn judge(&self, job: &Job, findings: &mut Findings) {
        findings.causes.extend(self.reached_limit(job));
        findings.causes.extend(self.missing_licence(job));
        let is_asked = |partition: &&Partition| job.spec.request.partitions.contains(&partition.name);
        let mut shortages = Vec::new();
        for partition in self.list.partitions.iter().filter(is_asked) {
            let nodes: Vec<_> =
                self.list.nodes.iter().filter(|node| node.partitions.contains(&partition.name)).collect();
            let (usable, unusable): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| obstacle(node, job).is_none());
            shortages.push(shortage(job, partition, &usable).filter(|_| self.config.is_some()));
            findings.details.push(format!("partition {} {}", partition.name, use_of(&usable)));
            findings.details.extend(obstacles(&unusable, job));
            findings.details.extend(self.holders(&nodes));
        }
        // One partition with room would have been enough.
        let shortages: Option<Vec<_>> = shortages.into_iter().collect();
        findings.causes.extend(shortages.filter(|it| !it.is_empty()).map(|it| it.join("; ")));
        if self.config.is_none() {
            findings
                .details
                .push("the configuration of that time is no longer kept, so sizes are a later one's".into());
        }
    }

    fn reached_limit(&self, job: &Job) -> Option<String> {
        let config = self.config.as_ref()?;
        rota_scheduler::limit_reached(Rulebook { config, directory: &config.directory }, job, &self.running)
    }

    fn missing_licence(&self, job: &Job) -> Option<String> {
        self.list.licences.iter().filter(|_| self.config.is_some()).find_map(|licence| {
            let (name, free) = (&licence.name, licence.total.saturating_sub(licence.used));
            let needed = job.spec.request.least_total(name).filter(|&needed| needed > free)?;
            Some(format!("it needed {needed} of the licence {name}, which had {free} of {} free", licence.total))
        })
    }

    /// The largest first.
    fn holders(&self, nodes: &[&Node]) -> Vec<String> {
        let ids: HashSet<_> = nodes.iter().flat_map(|node| &node.jobs).collect();
        let jobs = self.running.iter().filter(|job| ids.contains(&job.id));
        let mut held: Vec<_> = jobs.filter_map(|job| Some((job, job.allocation.as_ref()?))).collect();
        held.sort_by_key(|(_, allocation)| Reverse((allocation.gpus(), allocation.cpus())));
        let describe = |&(job, allocation): &(&Job, &Allocation)| {
            let gpus =
                if allocation.gpus() > 0 { format!(", {}", counted(allocation.gpus(), "GPU")) } else { String::new() };
            let (cpus, nodes) = (counted(allocation.cpus(), "CPU"), hostlist::fold(allocation.nodes()));
            format!("job {} of {} held {cpus}{gpus} and {} on {nodes}", job.label(), job.user.name, allocation.memory())
        };
        let mut lines: Vec<_> = held.iter().take(JOBS_NAMED).map(describe).collect();
        if held.len() > JOBS_NAMED {
            lines.push(format!("{} held the rest", counted(held.len() - JOBS_NAMED, "other job")));
        }
        lines
    }
}

/// Why the job could not have this node, as in `drained: a fan`.
fn obstacle(node: &Node, job: &Job) -> Option<String> {
    let own = &job.spec.request.reservation;
    match (&node.drain, node.reservations.first()) {
        _ if node.liveness != Liveness::Up => Some(node.state().into()),
        (Some(drain), _) => Some(format!("{}: {}", node.state(), drain.reason)),
        _ if node.reservations.contains(own) => None,
        _ if !own.is_empty() => Some(format!("not reserved for {own}")),
        (_, other) => other.map(|name| format!("reserved for {name}")),
    }
}

fn obstacles(nodes: &[&Node], job: &Job) -> Vec<String> {
    let mut by_obstacle = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        by_obstacle.entry(obstacle(node, job).unwrap_or_default()).or_default().push(&node.name);
    }
    let mut groups: Vec<_> = by_obstacle.into_iter().collect();
    groups.sort_by_key(|(_, names)| Reverse(names.len()));
    let describe = |(obstacle, names): &(String, Vec<&String>)| {
        format!("{} {} {obstacle}", hostlist::fold(names), if names.len() == 1 { "was" } else { "were" })
    };
    let mut lines: Vec<_> = groups.iter().take(OBSTACLES_NAMED).map(describe).collect();
    let others: Vec<_> = groups.iter().skip(OBSTACLES_NAMED).flat_map(|(_, names)| names.iter().copied()).collect();
    lines.extend((!others.is_empty()).then(|| describe(&("out of reach for other reasons".into(), others))));
    lines
}

/// What is allocated of something, and what there is.
fn sums(nodes: &[&Node], of_node: fn(&Node) -> (u64, u64)) -> (u64, u64) {
    nodes.iter().map(|node| of_node(node)).fold((0, 0), |sum, (used, all)| (sum.0 + used, sum.1 + all))
}

fn cpus(node: &Node) -> (u64, u64) {
    (node.used_cpus.into(), node.cpus.into())
}

fn gpus(node: &Node) -> (u64, u64) {
    (node.used_gpus.len() as u64, node.gpus.len() as u64)
}

fn memory(node: &Node) -> (u64, u64) {
    (node.used_memory.0, node.memory.0)
}

fn use_of(nodes: &[&Node]) -> String {
    if nodes.is_empty() {
        return "had no node that it could use".into();
    }
    let [cpus, gpus, memory] = [cpus, gpus, memory].map(|of_node| sums(nodes, of_node));
    let gpus = if gpus.1 > 0 { format!(", {} of {}", gpus.0, counted(gpus.1, "GPU")) } else { String::new() };
    let (cpus, memory) = (format!("{} of {}", cpus.0, counted(cpus.1, "CPU")), [memory.0, memory.1].map(Bytes));
    let nodes = counted(nodes.len(), "node");
    format!("had {cpus}{gpus} and {} of {} allocated, on the {nodes} that it could use", memory[0], memory[1])
}

fn shortage(job: &Job, partition: &Partition, usable: &[&Node]) -> Option<String> {
    let (request, name) = (&job.spec.request, &partition.name);
    if matches!(partition.state, PartitionState::Down | PartitionState::Inactive) {
        return Some(format!("partition {name} started no jobs"));
    }
    // What is free on a node without a free CPU is of no use.
    let open: Vec<_> = usable.iter().copied().filter(|node| node.used_cpus < node.cpus).collect();
    let free = |of_node| {
        let (used, all) = sums(&open, of_node);
        all.saturating_sub(used)
    };
    // A default may be another partition's.
    let is_stated = !partition.ignores_memory && !request.all_demands().any(|demand| demand.is_default);
    let (least, bytes) = (request.least(), request.least_total(MEMORY).filter(|_| is_stated).unwrap_or(0));
    let needed_gpus = request.least_total(GPU).unwrap_or(0);
    let shortages = [
        (least.cpus > free(cpus), counted(least.cpus, "CPU"), free(cpus).to_string()),
        (needed_gpus > free(gpus), counted(needed_gpus, "GPU"), free(gpus).to_string()),
        (bytes > free(memory), format!("{} of memory", Bytes(bytes)), Bytes(free(memory)).to_string()),
        (least.nodes > open.len() as u64, counted(least.nodes, "node"), format!("{} with a CPU", open.len())),
    ];
    let (_, needed, free) = shortages.into_iter().find(|(is_short, ..)| *is_short)?;
    Some(format!("it needed {needed}, and partition {name} had {free} free for it"))
}
