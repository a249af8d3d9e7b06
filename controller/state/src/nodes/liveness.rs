//! Nodes that come, fall silent, reboot, or are taken out of service.

use rota_proto::change_nodes_request::Action;
use rota_proto::config::MAX_CPUS_PER_NODE;
use rota_proto::log::{ChangeNodes, NodeHello, NodeSilence};
use rota_proto::{Drain, Ended, Event, EventKind, JobState, Liveness, Outcome};

use crate::refuse::{self, Result};
use crate::{NodeId, State};

impl State {
    pub fn require_node(&self, name: &str) -> Result<NodeId> {
        self.ledger.node_id(name).ok_or_else(|| refuse::not_found(format!("the configuration has no node {name:?}")))
    }

    pub(crate) fn greet_node(&mut self, NodeHello { node, facts }: NodeHello) -> Result {
        let id = self.require_node(&node)?;
        let mut facts = facts.unwrap_or_default();
        facts.cpus = facts.cpus.min(MAX_CPUS_PER_NODE);
        let before = self.ledger.node(id).status.clone();
        let is_new_boot = facts.boot_id != before.facts().boot_id;
        if is_new_boot || before.liveness() != Liveness::Up {
            let detail = if is_new_boot && before.facts.is_some() { "after a reboot" } else { "" };
            self.note_nodes([&node], Event::new(EventKind::NodeUp, "", detail));
        }
        if is_new_boot {
            self.free_node(id, &format!("node {node} rebooted"));
        }
        let was_short = self.ledger.node(id).shortfall.is_some();
        self.ledger.edit_status(id, |status| (status.liveness, status.facts) = (Liveness::Up.into(), Some(facts)));
        if let Some(shortfall) = self.ledger.node(id).shortfall.clone().filter(|_| !was_short) {
            self.note_nodes([&node], Event::new(EventKind::NodeDrained, "", shortfall));
        }
        Ok(())
    }

    pub(crate) fn note_silence(&mut self, silence: &NodeSilence) -> Result {
        let id = self.require_node(&silence.node)?;
        // Only an agent's hello makes a node more alive than it was.
        let liveness = silence.liveness().max(self.ledger.node(id).status.liveness()).max(Liveness::Silent);
        if liveness != self.ledger.node(id).status.liveness() {
            let kind = if liveness == Liveness::Lost { EventKind::NodeLost } else { EventKind::NodeSilent };
            self.note_nodes([&silence.node], Event::new(kind, "", ""));
        }
        self.ledger.edit_status(id, |status| status.set_liveness(liveness));
        if liveness == Liveness::Lost {
            self.fail_jobs_on(id, &format!("node {} fell silent", silence.node));
        }
        Ok(())
    }

    pub(crate) fn change_nodes(&mut self, change: &ChangeNodes) -> Result {
        let request = change.request();
        let action = request.action.as_ref().ok_or_else(|| refuse::invalid("the request names no change"))?;
        let ids = request.nodes.iter().map(|name| self.require_node(name)).collect::<Result<Vec<_>>>()?;
        let mut nodes = ids.iter().map(|&id| self.ledger.node(id));
        if let (Action::DeclareDead(_), Some(node)) = (action, nodes.find(|it| it.status.liveness() == Liveness::Up)) {
            let name = node.name();
            return Err(refuse::wrong_state(format!("node {name} is not silent; drain it, or cancel its jobs")));
        }
        let statuses = || ids.iter().map(|&id| &self.ledger.node(id).status);
        if let (Action::Resume(_), Some(lent)) = (action, statuses().find(|it| it.loan.is_some()))
            && statuses().all(|it| it.drain.is_none())
        {
            let name = &lent.name;
            return Err(refuse::wrong_state(format!("node {name} has a loan, which `rota nodes reclaim {name}` ends")));
        }
        let mut nodes = ids.iter().map(|&id| self.ledger.node(id));
        if let (Action::Resume(_), Some(short)) = (action, nodes.find(|node| node.shortfall.is_some()))
            && statuses().all(|it| it.drain.is_none())
        {
            let (name, shortfall) = (short.name(), short.unfitness().unwrap_or_default());
            return Err(refuse::wrong_state(format!(
                "node {name} returns by itself once it or the configuration is mended: {shortfall}"
            )));
        }
        let by = &change.caller().user().name;
        let event = match action {
            Action::Resume(_) => Event::new(EventKind::NodeResumed, by, ""),
            Action::Drain(reason) => Event::new(EventKind::NodeDrained, by, reason),
            Action::Down(reason) => Event::new(EventKind::NodeDrained, by, format!("{reason} (jobs stopped)")),
            Action::DeclareDead(_) => Event::new(EventKind::NodeDeclaredDead, by, ""),
        };
        self.note_nodes(&request.nodes, event);
        let down = matches!(action, Action::Down(_));
        let drain = |reason: &String, since_ms| {
            Some(Drain { reason: reason.clone(), by: by.clone(), since_ms, down, cause: None })
        };
        for (id, name) in ids.into_iter().zip(&request.nodes) {
            let now = self.now();
            match action {
                Action::Resume(_) => self.ledger.edit_status(id, |status| status.drain = None),
                Action::Drain(reason) => self.ledger.edit_status(id, |status| status.drain = drain(reason, now)),
                Action::Down(reason) => {
                    self.ledger.edit_status(id, |status| status.drain = drain(reason, now));
                    self.fail_jobs_on(id, &format!("{by} took node {name} down: {reason}"));
                }
                Action::DeclareDead(_) => {
                    self.ledger.edit_status(id, |status| status.set_liveness(Liveness::Lost));
                    self.free_node(id, &format!("{by} declared node {name} dead"));
                }
            }
        }
        Ok(())
    }

    /// An empty `fault` is none. The reason for an earlier drain stands.
    pub(crate) fn drain_for_fault(&mut self, node: &str, fault: &str) {
        let Some(id) = self.ledger.node_id(node).filter(|_| !fault.is_empty()) else { return };
        if self.ledger.node(id).status.drain.is_none() {
            let drain = Drain { reason: fault.into(), by: node.into(), since_ms: self.now(), ..Drain::default() };
            self.ledger.edit_status(id, |status| status.drain = Some(drain));
            self.note_nodes([node], Event::new(EventKind::NodeDrained, "", fault));
        }
    }

    /// Stops the node's jobs. What they hold there stays held until the node shows them dead.
    fn fail_jobs_on(&mut self, id: NodeId, cause: &str) {
        for (attempt, _) in self.ledger.node(id).attempts.clone() {
            self.stop(attempt, Outcome::new(JobState::NodeFail, cause));
            self.settle(attempt);
        }
    }

    /// For a node on which nothing can be running.
    fn free_node(&mut self, id: NodeId, cause: &str) {
        for (attempt, position) in self.ledger.node(id).attempts.clone() {
            let outcome = Some(Outcome::new(JobState::NodeFail, cause));
            self.end_share(attempt, position, Ended { outcome, ..Ended::default() });
        }
    }
}
