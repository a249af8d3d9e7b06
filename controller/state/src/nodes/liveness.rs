//! Nodes that come, fall silent, reboot, or are taken out of service.

use rota_model::config::MAX_CPUS_PER_NODE;
use rota_model::{Cause, Detail, Drain, Ended, Event, EventKind, JobState, Liveness, NodeChange, Outcome};
use rota_model::{PowerGoal, PowerPhase, PowerRequest};

use super::NodeId;
use crate::State;
use crate::command::{ChangeNodes, NodeHello};
use crate::refused::{Refused, Result};

impl State {
    pub fn require_node(&self, name: &str) -> Result<NodeId> {
        self.ledger.node_id(name).ok_or_else(|| Refused::NoSuchNode(name.into()))
    }

    pub(crate) fn require_nodes(&self, names: &[String]) -> Result<Vec<NodeId>> {
        names.iter().map(|name| self.require_node(name)).collect()
    }

    pub(crate) fn greet_node(&mut self, NodeHello { node, mut facts }: NodeHello) -> Result {
        let id = self.require_node(&node)?;
        facts.cpus = facts.cpus.min(MAX_CPUS_PER_NODE);
        let before = self.ledger.node(id);
        let (is_new_boot, was_short) = (facts.boot_id != before.boot_id(), before.shortfall.is_some());
        if is_new_boot || before.status.liveness != Liveness::Up {
            let detail = (is_new_boot && before.status.facts.is_some()).then_some(Detail::AfterReboot {});
            self.note_nodes([&node], Event::new(EventKind::NodeUp, "", detail));
        }
        if is_new_boot {
            self.free_node(id, Cause::NodeRebooted { node: node.clone() });
        }
        self.note_power_on(id, &facts);
        self.ledger.edit_status(id, |status| (status.liveness, status.facts) = (Liveness::Up, Some(facts)));
        if !was_short && let Some(shortfall) = self.ledger.node(id).shortfall {
            let detail = Some(Detail::TooLittleHardware { shortfall });
            self.note_nodes([&node], Event::new(EventKind::NodeDrained, "", detail));
        }
        Ok(())
    }

    pub(crate) fn note_silence(&mut self, id: NodeId, liveness: Liveness) {
        let before = self.ledger.node(id).status.clone();
        // Only an agent's hello makes a node more alive than it was.
        let liveness = liveness.max(before.liveness).max(Liveness::Silent);
        // Silence is no news of a node that is being stopped or rebooted.
        if liveness != before.liveness && before.power.is_none() {
            let kind = if liveness == Liveness::Lost { EventKind::NodeLost } else { EventKind::NodeSilent };
            self.note_nodes([&before.name], Event::new(kind, "", None));
        }
        self.ledger.edit_status(id, |status| status.liveness = liveness);
        if liveness == Liveness::Lost {
            self.fail_jobs_on(id, Cause::NodeFellSilent { node: before.name.clone() });
        }
    }

    pub(crate) fn change_nodes(&mut self, ChangeNodes { caller, nodes, change }: ChangeNodes) -> Result {
        let (ids, by) = (self.require_nodes(&nodes)?, &caller.user.name);
        match change {
            NodeChange::Drain(reason) => {
                self.note_nodes(&nodes, Event::new(EventKind::NodeDrained, by, Detail::text(&reason)));
                let drain = self.new_drain(reason.into(), by);
                ids.iter().for_each(|&id| self.ledger.edit_status(id, |status| status.drain = Some(drain.clone())));
            }
            NodeChange::Resume => {
                self.note_nodes(&nodes, Event::new(EventKind::NodeResumed, by, None));
                ids.iter().for_each(|&id| self.ledger.edit_status(id, |status| status.drain = None));
                // A node's own health check must not undo what an administrator has asked for.
                let is_by_node = nodes == [by.as_str()];
                let shows_as_drain = |it: &PowerRequest| it.keeps_jobs_off() && (!is_by_node || it.by == *by);
                self.cancel_power_requests(&ids, by, shows_as_drain);
            }
            NodeChange::Down(reason) => self.take_down(&ids, reason.into(), by),
            NodeChange::DeclareDead => self.declare_dead(&ids, by)?,
            NodeChange::Power(request) => self.request_power(&ids, request, by),
            NodeChange::CancelReboot => self.cancel_power_requests(&ids, by, |it| it.goal == PowerGoal::Reboot),
        }
        Ok(())
    }

    pub(crate) fn take_down(&mut self, ids: &[NodeId], reason: Cause, by: &str) {
        let names = self.names_of(ids);
        let detail = Some(Detail::TakenDown { cause: reason.clone() });
        self.note_nodes(&names, Event::new(EventKind::NodeDrained, by, detail));
        let drain = Drain { down: true, ..self.new_drain(reason.clone(), by) };
        for (&id, node) in ids.iter().zip(names) {
            self.ledger.edit_status(id, |status| status.drain = Some(drain.clone()));
            self.fail_jobs_on(id, Cause::NodeTakenDown { user: by.into(), node, reason: reason.clone().into() });
        }
    }

    fn declare_dead(&mut self, ids: &[NodeId], by: &str) -> Result {
        if let Some(up) = ids.iter().map(|&id| self.ledger.node(id)).find(|node| node.status.liveness == Liveness::Up) {
            return Err(Refused::NodeNotSilent(up.name().into()));
        }
        let names = self.names_of(ids);
        self.note_nodes(&names, Event::new(EventKind::NodeDeclaredDead, by, None));
        for (&id, node) in ids.iter().zip(names) {
            self.ledger.edit_status(id, |status| status.liveness = Liveness::Lost);
            self.free_node(id, Cause::NodeDeclaredDead { user: by.into(), node });
        }
        Ok(())
    }

    /// The reason for an earlier drain stands.
    pub(crate) fn drain_for_fault(&mut self, node: &str, fault: String) {
        // The node may have left the configuration since it sent the report.
        let Some(id) = self.ledger.node_id(node) else { return };
        if self.ledger.node(id).power_phase() == Some(PowerPhase::Rebooting) {
            self.note_run(&[id], (!fault.is_empty()).then_some(fault));
        } else if self.ledger.node(id).status.drain.is_none() && !fault.is_empty() {
            self.note_nodes([node], Event::new(EventKind::NodeDrained, "", Detail::text(&fault)));
            let drain = self.new_drain(fault.into(), node);
            self.ledger.edit_status(id, |status| status.drain = Some(drain));
        }
    }

    pub(crate) fn new_drain(&self, reason: Cause, by: &str) -> Drain {
        self.in_words_if_old_level(Drain { reason, by: by.into(), since: Some(self.now()), down: false })
    }

    pub(super) fn names_of(&self, ids: &[NodeId]) -> Vec<String> {
        ids.iter().map(|&id| self.ledger.node(id).name().into()).collect()
    }

    /// Stops the node's jobs. What they hold there stays held until the node shows them dead.
    pub(super) fn fail_jobs_on(&mut self, id: NodeId, cause: Cause) {
        for (attempt, _) in self.ledger.node(id).attempts.clone() {
            self.stop(attempt, Outcome::because(JobState::NodeFail, cause.clone()));
            self.finish_if_all_reported(attempt);
        }
    }

    /// For a node on which nothing can be running.
    fn free_node(&mut self, id: NodeId, cause: Cause) {
        for (attempt, position) in self.ledger.node(id).attempts.clone() {
            self.end_share(attempt, position, Ended::new(Outcome::because(JobState::NodeFail, cause.clone())));
        }
    }
}
