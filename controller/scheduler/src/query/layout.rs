//! What a request and its partitions say of sockets, cores and company.

use std::borrow::Cow;

use rota_model::request::{Grain, MAX_OVERCOMMITTED_TASKS};
use rota_model::{Company, Topology};
use rota_state::NodeRecord;

use super::Query;
use crate::stages::fit::Terms;
use crate::stages::victims::can_be_preempted;

/// Something of which a job can ask that its nodes have enough, and which it does not use up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    Sockets,
    CoresPerSocket,
    ThreadsPerCore,
    TmpDisk,
}

#[derive(Clone, Copy, Debug)]
pub struct Lack {
    pub of: Trait,
    pub wanted: u64,
    pub found: u64,
}

impl<'a> Query<'a> {
    /// A node whose agent has yet to report may have whatever is not declared.
    pub fn lack_of(&self, node: &NodeRecord) -> Option<Lack> {
        let (layout, shape) = (&self.request.layout, &node.shape);
        let Topology { sockets, cores_per_socket, threads_per_core } = shape.topology_or_flat();
        let is_measured = node.status.facts.is_some();
        let has_topology = is_measured || shape.topology.is_some();
        let traits = [
            (Trait::Sockets, layout.min_sockets.into(), sockets.into(), has_topology),
            (Trait::CoresPerSocket, layout.min_cores_per_socket.into(), cores_per_socket.into(), has_topology),
            (Trait::ThreadsPerCore, layout.threads_per_core.into(), threads_per_core.into(), has_topology),
            (Trait::TmpDisk, layout.min_tmp_disk.0, shape.tmp_disk.0, is_measured || shape.tmp_disk.0 > 0),
        ];
        let (of, wanted, found, _) =
            traits.into_iter().find(|&(_, wanted, found, is_known)| is_known && found < wanted)?;
        Some(Lack { of, wanted, found })
    }

    pub fn grain(&self, node: &NodeRecord) -> Grain {
        Grain { topology: node.shape.topology, whole_sockets: self.whole_sockets }
    }

    pub fn terms(&self, tasks: &[u32]) -> Terms<'_> {
        Terms {
            layout: &self.request.layout,
            tasks: tasks.iter().copied().map(u64::from).sum(),
            task_cpus: self.request.task_groups()[0].task_cpus(),
            whole_sockets: self.whole_sockets,
        }
    }

    /// Whether it matters which of a node's CPUs and GPUs are free, and not only how many.
    pub fn depends_on_sockets(&self) -> bool {
        !self.ignores_layout && (self.whole_sockets || self.names_sockets())
    }

    pub fn takes_whole_sockets(&self) -> bool {
        self.whole_sockets
    }

    fn names_sockets(&self) -> bool {
        let layout = &self.request.layout;
        layout.tasks_per_socket > 0 || layout.gpus_per_socket > 0 || layout.needs_cores_near_gpus
    }

    /// For a reservation, which keeps amounts. Only an empty node is then sure to have the right sockets free, unless
    /// all jobs take whole ones.
    pub fn for_later(&self) -> Cow<'_, Self> {
        let all_take_sockets = || self.state.config().partitions.iter().all(|it| it.policy.whole_sockets);
        if self.names_sockets() || (self.whole_sockets && !all_take_sockets()) {
            Cow::Owned(self.on_empty_nodes())
        } else {
            Cow::Borrowed(self)
        }
    }

    pub fn on_empty_nodes(&self) -> Self {
        Self { needs_empty_nodes: true, ..self.clone() }
    }

    pub fn without_layout(&self) -> Self {
        Self { ignores_layout: true, ..self.clone() }
    }

    /// A bound on the tasks of a group that so many CPUs hold.
    pub fn most_tasks_on(&self, cpus: u64, group: usize) -> u64 {
        match cpus / self.request.task_groups()[group].task_cpus() {
            1.. if self.request.layout.overcommit => MAX_OVERCOMMITTED_TASKS,
            tasks => tasks,
        }
    }

    /// As in a `Share`. A job that may have to give way shares nothing, since it alone could not free its CPUs.
    /// Nor does a part of a heterogeneous job.
    pub fn jobs_per_cpu(&self, partition: &str) -> u32 {
        let allowed = self.state.config().partition(partition).and_then(|it| it.policy.oversubscription);
        let is_willing = |is_forced| is_forced || self.request.layout.company == Company::OnItsCpus;
        let is_free_to = || {
            !self.request.exclusive
                && self.request.terms.het_part.is_none()
                && !can_be_preempted(self.state, &self.request, partition)
        };
        allowed.filter(|it| it.jobs > 1 && is_willing(it.is_forced) && is_free_to()).map_or(0, |it| it.jobs)
    }
}
