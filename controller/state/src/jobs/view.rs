//! Jobs, nodes and orders as the world outside sees them.

use std::sync::Arc;

use rota_proto::{Allocation, ArrayPart, Assignment, Drain, JobState, Licence, NodeList, Partition, Stop};

use crate::{Attempt, Job, JobId, Node, NodeId, State};

impl State {
    /// Every job whose submission has taken effect, by id.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs_from(JobId::MIN)
    }

    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.from(first).filter(|job| !self.is_provisional(job.family()))
    }

    /// The job without its steps and without the reason why it waits.
    pub fn show(&self, job: &Job) -> rota_proto::Job {
        let mut spec = job.details();
        spec.name = job.name.to_string();
        spec.account = job.class.account.clone();
        spec.request = job.class.request.clone();
        spec.dependencies = job.waits.as_ref().and_then(|waits| waits.dependencies.clone());
        (spec.nice, spec.requeue) = (job.nice, job.requeue.into());
        if let (Some(spec), Some(array)) = (&mut spec.array, self.array(job.family())) {
            spec.throttle = array.throttle;
        }
        let mut shown = rota_proto::Job {
            id: job.id.0,
            user: job.class.user.clone(),
            spec: Some(spec),
            hold: job.hold.into(),
            hold_cause: job.hold_cause.into(),
            submitted_ms: job.submitted_ms,
            restarts: job.restarts,
            array: job.array_part(),
            ..rota_proto::Job::default()
        };
        if let Some(attempt) = self.ledger.attempt(job.attempt()) {
            shown.set_state(if attempt.is_stopping() { JobState::Completing } else { JobState::Running });
            shown.allocation = Some(Allocation::clone(&attempt.allocation));
            shown.outcome = attempt.progress.outcome.clone();
            shown.usage = attempt.progress.usage;
            shown.limits = attempt.progress.limits.clone();
        }
        shown
    }

    /// What a node is to do about an attempt. The script and environment are the caller's to add.
    pub fn assignment(&self, attempt: &Attempt, node: &str) -> Assignment {
        let job = self.jobs.get(JobId(attempt.id.job)).filter(|_| !attempt.progress.abandoned).map(|job| {
            let here = |step: &&rota_proto::Step| step.shares.iter().any(|share| share.node == node && !share.ended);
            rota_proto::Job { steps: self.live_steps(attempt).filter(here).cloned().collect(), ..self.show(job) }
        });
        let (progress, settings) = (&attempt.progress, self.settings());
        Assignment {
            id: Some(attempt.id),
            job,
            stop: progress
                .outcome
                .as_ref()
                .map(|it| Stop { why: it.message.clone(), requeue: progress.requeue.is_some() }),
            signals: progress.signals.clone(),
            kill_wait_seconds: settings.kill_wait_seconds,
            max_processes: settings.max_processes,
            origin: attempt.class.origin.clone(),
            level: self.header.level,
            node_has_gpus: self.ledger.node_named(node).is_some_and(|node| !node.kind.gpus.is_empty()),
            ..Assignment::default()
        }
    }

    pub fn show_nodes(&self, now_ms: u64) -> NodeList {
        let mut nodes: Vec<_> = self.ledger.nodes().map(show_node).collect();
        let mut partitions = Vec::new();
        for partition in &self.config.partitions {
            let members = self.ledger.partition(&partition.name);
            members.iter().for_each(|&NodeId(i)| nodes[i].partitions.push(partition.name.clone()));
            let names = members.iter().map(|&NodeId(i)| nodes[i].name.clone()).collect();
            let is_default = self.config.default_partition().is_some_and(|default| default.name == partition.name);
            partitions.push(Partition { nodes: names, is_default, ..partition.clone() });
        }
        for reservation in self.reservations().filter(|reservation| reservation.overlaps(now_ms, now_ms + 1)) {
            for NodeId(i) in reservation.nodes.iter().filter_map(|name| self.ledger.node_id(name)) {
                nodes[i].reservations.push(reservation.name.clone());
                nodes[i].in_maintenance |= reservation.maintenance;
            }
        }
        let licence =
            |(name, &total): (&String, _)| Licence { name: name.clone(), total, used: self.ledger.licences_used(name) };
        let licences = self.config.licences.iter().map(licence).collect();
        NodeList { nodes, partitions, licences, reservations: self.reservations().cloned().collect() }
    }
}

impl Job {
    pub(crate) fn array_part(&self) -> Option<ArrayPart> {
        let (tasks, index) = (self.tasks.as_ref()?, self.index());
        let indices = if index.is_some() { Vec::new() } else { tasks.indices.ranges().into() };
        Some(ArrayPart { array_id: tasks.array.0, index, indices })
    }
}

impl Node {
    /// A node that is unfit shows as drained by itself.
    pub fn drain(&self) -> Option<Drain> {
        let Some(unfitness) = self.unfitness() else { return self.status.drain.clone() };
        Some(match self.status.drain.clone() {
            Some(drain) => Drain { reason: format!("{}; {unfitness}", drain.reason), ..drain },
            None => Drain { reason: unfitness.into(), by: self.name().into(), ..Drain::default() },
        })
    }

    /// To commands that know no loans, be they Slurm's or an earlier release's, a loan is a drain.
    fn closure(&self) -> Option<Drain> {
        let Some(loan) = &self.status.loan else { return self.drain() };
        Some(match self.drain() {
            Some(drain) => Drain { reason: format!("{}; {}", loan.describe(), drain.reason), ..drain },
            None => {
                let by = if loan.by.is_empty() { "sharing" } else { &loan.by };
                Drain { reason: loan.describe(), by: by.into(), since_ms: loan.since_ms, ..Drain::default() }
            }
        })
    }
}

fn show_node(node: &Node) -> rota_proto::Node {
    rota_proto::Node {
        name: node.name().into(),
        liveness: node.status.liveness,
        drain: node.closure(),
        loan: node.status.loan.clone(),
        sharing: node.status.sharing.clone(),
        facts: node.status.facts.clone(),
        cpus: node.size.cpus as u32,
        memory_bytes: node.size.memory,
        gpus: node.kind.gpus.clone(),
        counters: node.kind.counters.clone(),
        features: node.kind.features.clone(),
        used_cpus: node.used.cpus as u32,
        used_memory_bytes: node.used.memory,
        used_gpus: node.used_gpus.iter().copied().collect(),
        used_counters: node.kind.counters.keys().map(|name| (name.clone(), node.used.counter(name))).collect(),
        jobs: node.attempts.keys().map(|attempt| attempt.job).collect(),
        ..rota_proto::Node::default()
    }
}
