//! Nodes as readers see them.

use rota_model::{Config, Drain, Licence, Moment, Node, NodeList, Partition, Reservation};

use super::{NodeId, NodeRecord, NodeStatus};
use crate::State;

impl State {
    /// A cluster that has only these, and no jobs. It serves to show nodes as they once were.
    pub fn of_nodes(config: Config, statuses: Vec<NodeStatus>, reservations: Vec<Reservation>) -> Self {
        let mut state = Self::default();
        state.ledger = state.ledger.reconfigured(&config);
        state.config = config.into();
        for status in statuses {
            if let Some(id) = state.ledger.node_id(&status.name) {
                state.ledger.edit_status(id, |unseen| *unseen = status);
            }
        }
        state.reservations.extend(reservations.into_iter().map(|it| (it.name.clone(), it)));
        state
    }

    pub fn show_nodes(&self, now: Moment) -> NodeList {
        let (config, mut partitions) = (self.config(), Vec::new());
        let mut nodes: Vec<_> = self.ledger.nodes().map(NodeRecord::show).collect();
        for partition in &config.partitions {
            let members = self.ledger.partition(&partition.name);
            members.iter().for_each(|&NodeId(i)| nodes[i].partitions.push(partition.name.clone()));
            let names = members.iter().map(|&NodeId(i)| nodes[i].name.clone()).collect();
            let is_default = config.default_partition().is_some_and(|default| default.name == partition.name);
            partitions.push(Partition { nodes: names, is_default, ..partition.clone() });
        }
        for reservation in self.reservations().filter(|it| it.holds_at(now) && it.cpus_per_node.is_none()) {
            for NodeId(i) in reservation.nodes.iter().filter_map(|name| self.ledger.node_id(name)) {
                nodes[i].reservations.push(reservation.name.clone());
                nodes[i].in_maintenance |= reservation.maintenance;
            }
        }
        config
            .power
            .cloud_nodes()
            .filter_map(|name| self.ledger.node_id(name))
            .for_each(|NodeId(i)| nodes[i].is_cloud = true);
        let licence =
            |(name, &total): (&String, _)| Licence { name: name.clone(), total, used: self.ledger.licences_used(name) };
        let licences = config.licences.iter().map(licence).collect();
        NodeList { nodes, partitions, licences, reservations: self.reservations().cloned().collect() }
    }
}

impl NodeRecord {
    /// What keeps jobs off it for as long as it lasts, and needs no `rota resume`.
    pub fn unfitness(&self) -> Option<String> {
        match self.shortfall {
            Some(shortfall) => Some(shortfall.to_string()),
            None => (self.awaits_health_check() && self.status.power.is_none())
                .then(|| "its first health check is running".into()),
        }
    }

    /// A node that is unfit shows as drained by itself.
    pub fn drain(&self) -> Option<Drain> {
        match (self.status.drain.clone(), self.unfitness()) {
            (drain, None) => drain.or_else(|| self.drain_for_power()),
            (Some(drain), Some(unfitness)) => {
                Some(Drain { reason: format!("{}; {unfitness}", drain.reason).into(), ..drain })
            }
            (None, Some(unfitness)) => {
                Some(Drain { reason: unfitness.into(), by: self.name().into(), since: None, down: false })
            }
        }
    }

    /// Slurm's commands know no loans, so a loan shows as a drain too.
    fn drain_or_loan(&self) -> Option<Drain> {
        let Some(loan) = &self.status.loan else { return self.drain() };
        Some(match self.drain() {
            Some(drain) => Drain { reason: format!("{}; {}", loan.describe(), drain.reason).into(), ..drain },
            None => {
                let by = loan.by.as_deref().unwrap_or("sharing").into();
                Drain { reason: loan.describe().into(), by, since: Some(loan.since), down: false }
            }
        })
    }

    fn show(&self) -> Node {
        let (status, group) = (&self.status, &self.group);
        Node {
            name: status.name.clone(),
            liveness: status.liveness,
            drain: self.drain_or_loan(),
            facts: status.facts.clone(),
            cpus: self.shape.cpu_count(),
            topology: self.shape.topology,
            memory: self.shape.memory,
            tmp_disk: self.shape.tmp_disk,
            weight: group.weight,
            gpus: group.gpus.clone(),
            counters: group.counters.clone(),
            features: group.features.clone(),
            partitions: Vec::new(),
            used_cpus: self.used_cpus.len() as u32,
            used_memory: self.used.memory,
            used_gpus: self.used_gpus.clone(),
            used_counters: group.counters.keys().map(|name| (name.clone(), self.used.counter(name))).collect(),
            jobs: self.attempts.keys().map(|attempt| attempt.job).collect(),
            reservations: Vec::new(),
            in_maintenance: false,
            loan: status.loan.clone(),
            sharing: status.sharing.clone(),
            load: None,
            power: status.power.clone(),
            power_request: status.power_request.clone(),
            is_cloud: false,
        }
    }
}
