//! Switches nodes off, starts them and reboots them, a step at a time.
//!
//! The leader decides each step, and runs a phase's program only once the phase is in the log. No job is given to a
//! node before its agent has said hello, so a node that never comes up has none to lose.

use std::collections::BTreeMap;

use rota_model::{AfterReboot, Cause, Detail, Drain, Event, EventKind, Liveness, NodeFacts, Refusal, Urgency};
use rota_model::{Power, PowerGoal, PowerPhase, PowerRequest};
use rota_proto::NEW_LEVEL;

use super::{NodeId, NodeRecord};
use crate::command::{AdvancePower, PowerStep};
use crate::{Effect, State};

const MAX_TEXT_BYTES: usize = 512;
/// In whose name a node that did not come up is drained.
const BY_POWER: &str = "power";

impl NodeRecord {
    pub fn power_phase(&self) -> Option<PowerPhase> {
        self.status.power.as_ref().map(|power| power.phase)
    }

    pub fn power_goal(&self) -> Option<PowerGoal> {
        self.status.power_request.as_ref().map(|request| request.goal)
    }

    pub(super) fn is_closed_for_power(&self) -> bool {
        self.status.power.is_some() || self.status.power_request.as_ref().is_some_and(PowerRequest::keeps_jobs_off)
    }

    /// A request that keeps jobs off a node that is on shows as a drain.
    pub(super) fn drain_for_power(&self) -> Option<Drain> {
        let request = self.status.power_request.as_ref().filter(|it| it.keeps_jobs_off())?;
        let (reason, by, since) = (request.describe().into(), request.by.clone(), Some(request.since));
        self.status.power.is_none().then_some(Drain { reason, by, since, down: false })
    }
}

impl State {
    /// For `AdvancePower::before`.
    pub fn next_event(&self) -> u64 {
        self.journal.next()
    }

    /// Whether the node takes jobs once it has come up, and either is on its way or can be started.
    pub fn can_come_up(&self, node: &NodeRecord) -> bool {
        let status = &node.status;
        let Some(power) = &status.power else { return false };
        let is_to_stay_out = |it: &PowerRequest| it.goal == PowerGoal::Stop || it.after_reboot == AfterReboot::Down;
        let is_on_its_way = matches!(power.phase, PowerPhase::Rebooting | PowerPhase::Starting);
        (is_on_its_way || self.config().power.start_program.is_some())
            && !status.power_request.as_ref().is_some_and(is_to_stay_out)
            && (status.drain.is_none() && status.loan.is_none() && node.shortfall.is_none())
    }

    /// Whether nothing runs there that the cluster still waits for.
    pub fn is_free_to_stop(&self, node: &NodeRecord) -> bool {
        node.status.loan.is_none() && node.attempts.keys().all(|&id| self.ledger.known(id).is_abandoned())
    }

    pub(crate) fn validate_power_request(&self, names: &[String], request: &PowerRequest) -> Result<(), Refusal> {
        self.require_level(NEW_LEVEL, "switching or rebooting nodes")?;
        let nodes: Vec<_> = self.require_nodes(names)?.into_iter().map(|id| self.ledger.node(id)).collect();
        let config = &self.config().power;
        let lacks_hook = |node: &&&NodeRecord| node.status.facts.as_ref().is_some_and(|facts| !facts.has_reboot_hook);
        let problem = match request.goal {
            PowerGoal::Start if config.start_program.is_none() => "set power.start_program to start nodes".into(),
            PowerGoal::Start => return Ok(()),
            _ if let Some(node) = nodes.iter().find(|node| node.status.loan.is_some()) => {
                format!("node {} has a loan, and the other scheduler may have jobs there", node.name())
            }
            PowerGoal::Stop if config.stop_program.is_none() => "set power.stop_program to switch nodes off".into(),
            PowerGoal::Reboot
                if config.reboot_program.is_none()
                    && let Some(node) = nodes.iter().find(lacks_hook) =>
            {
                format!("node {} has no hook `reboot`; install it, or set power.reboot_program", node.name())
            }
            PowerGoal::Stop | PowerGoal::Reboot => return Ok(()),
        };
        Err(Refusal::wrong_state(problem))
    }

    pub(crate) fn request_power(&mut self, ids: &[NodeId], mut request: PowerRequest, by: &str) {
        request.reason.truncate(request.reason.floor_char_boundary(MAX_TEXT_BYTES));
        (request.by, request.since) = (by.into(), self.now());
        self.note_power(ids, by, Detail::PowerRequested { request: request.clone() });
        for &id in ids {
            let node = self.ledger.node(id);
            let is_off =
                matches!(node.power_phase(), Some(PowerPhase::Off | PowerPhase::Stopping | PowerPhase::Failing));
            let (name, earlier) = (node.name().to_owned(), node.status.power_request.clone());
            let open = match request.goal {
                PowerGoal::Stop if is_off => None,
                PowerGoal::Start if !is_off => earlier.filter(|it| it.goal != PowerGoal::Stop),
                _ => Some(request.clone()),
            };
            self.ledger.edit_status(id, |status| status.power_request = open);
            if request.urgency == Urgency::Now && request.keeps_jobs_off() {
                let reason = Box::new(Cause::from(request.reason.as_str()));
                self.fail_jobs_on(id, Cause::NodeTakenDown { user: by.into(), node: name, reason });
            }
        }
    }

    /// A reboot that has begun goes on.
    pub(crate) fn cancel_power_requests(&mut self, ids: &[NodeId], by: &str, is_meant: impl Fn(&PowerRequest) -> bool) {
        let has_one = |id: &NodeId| {
            let node = self.ledger.node(*id);
            node.power_phase() != Some(PowerPhase::Rebooting) && node.status.power_request.iter().any(&is_meant)
        };
        let ids: Vec<_> = ids.iter().copied().filter(has_one).collect();
        ids.iter().for_each(|&id| self.ledger.edit_status(id, |status| status.power_request = None));
        self.note_power(&ids, by, Detail::PowerRequestCancelled {});
    }

    pub(crate) fn advance_power(&mut self, AdvancePower { nodes, step, before, problem }: AdvancePower) {
        let mut by_phase = BTreeMap::<_, Vec<NodeId>>::new();
        // A node may have left the configuration.
        for id in nodes.iter().filter_map(|name| self.ledger.node_id(name)) {
            let node = self.ledger.node(id);
            if node.status.power.as_ref().is_none_or(|power| power.number < before) && self.can_take(node, step) {
                by_phase.entry(node.power_phase()).or_default().push(id);
            }
        }
        for (phase, ids) in by_phase {
            match (step, phase) {
                (PowerStep::Ran, _) => self.note_run(&ids, problem.clone()),
                (PowerStep::Stop, _) => self.begin_power_phase(&ids, PowerPhase::Stopping),
                (PowerStep::Off, _) => self.begin_power_phase(&ids, PowerPhase::Off),
                (PowerStep::Start, _) => self.begin_power_phase(&ids, PowerPhase::Starting),
                (PowerStep::Reboot, _) => self.begin_power_phase(&ids, PowerPhase::Rebooting),
                (PowerStep::GiveUp, Some(PowerPhase::Stopping)) => self.end_power_phase(&ids, Detail::StayedOn {}),
                (PowerStep::GiveUp, _) => ids.into_iter().for_each(|id| self.give_up_on(id)),
            }
        }
    }

    /// The leader has decided by an earlier state.
    fn can_take(&self, node: &NodeRecord, step: PowerStep) -> bool {
        use PowerPhase::*;
        match (step, node.power_phase()) {
            (PowerStep::Ran, phase) => phase.is_some(),
            (PowerStep::Stop, None | Some(Starting | Failing)) => self.is_free_to_stop(node),
            (PowerStep::Off, None) => node.status.liveness == Liveness::Unknown,
            (PowerStep::Off, Some(Stopping | Failing)) | (PowerStep::Start, Some(Off)) => true,
            (PowerStep::Reboot, None) => node.power_goal() == Some(PowerGoal::Reboot) && self.is_free_to_stop(node),
            (PowerStep::GiveUp, Some(Stopping | Starting | Rebooting)) => true,
            _ => false,
        }
    }

    fn begin_power_phase(&mut self, ids: &[NodeId], phase: PowerPhase) {
        let power = Power { phase, since: self.now(), number: self.journal.next(), has_run: false, problem: None };
        self.note_power(ids, "", Detail::PowerChanged { power: power.clone() });
        let met = match phase {
            PowerPhase::Stopping | PowerPhase::Off => Some(PowerGoal::Stop),
            PowerPhase::Starting => Some(PowerGoal::Start),
            PowerPhase::Failing | PowerPhase::Rebooting => None,
        };
        for &id in ids {
            self.ledger.edit_status(id, |status| {
                status.power = Some(power.clone());
                status.power_request.take_if(|request| Some(request.goal) == met);
                // So an agent that lives after all must say hello again.
                if phase == PowerPhase::Off && status.liveness != Liveness::Unknown {
                    status.liveness = Liveness::Lost;
                }
            });
        }
    }

    fn end_power_phase(&mut self, ids: &[NodeId], detail: Detail) {
        self.note_power(ids, "", detail);
        for &id in ids {
            self.ledger.edit_status(id, |status| {
                status.power = None;
                status.power_request.take_if(|request| request.goal == PowerGoal::Start);
            });
        }
    }

    /// Also for a fault of a node that is rebooting, which may only be its hook being killed by the shutdown.
    pub(super) fn note_run(&mut self, ids: &[NodeId], mut problem: Option<String>) {
        problem.iter_mut().for_each(|text| text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES)));
        for &id in ids {
            self.ledger.edit_status(id, |status| {
                status.power = status.power.take().map(|it| Power { has_run: true, problem: problem.clone(), ..it });
            });
        }
        if let Some(power) = self.ledger.node(ids[0]).status.power.clone().filter(|_| problem.is_some()) {
            self.note_power(ids, "", Detail::PowerChanged { power });
        }
    }

    fn give_up_on(&mut self, id: NodeId) {
        let status = self.ledger.node(id).status.clone();
        let Some(Power { phase, problem, .. }) = status.power.clone() else { return };
        if status.drain.is_none() {
            let reason = Box::new(problem.unwrap_or_default().into());
            self.take_down(&[id], Cause::DidNotComeUp { reason }, BY_POWER);
        }
        if phase == PowerPhase::Starting {
            self.begin_power_phase(&[id], PowerPhase::Failing);
        } else {
            self.ledger.edit_status(id, |status| _ = status.power_request.take_if(|it| it.goal == PowerGoal::Reboot));
            self.end_power_phase(&[id], Detail::PoweredOn {});
        }
    }

    /// For a hello, before its facts are stored.
    pub(super) fn note_power_on(&mut self, id: NodeId, facts: &NodeFacts) {
        let node = self.ledger.node(id);
        let (is_new_boot, request) = (facts.boot_id != node.boot_id(), node.status.power_request.clone());
        match node.power_phase() {
            // Its agent has yet to be stopped.
            Some(PowerPhase::Stopping) => return,
            Some(PowerPhase::Rebooting) if !is_new_boot => return,
            Some(_) => self.end_power_phase(&[id], Detail::PoweredOn {}),
            None => {}
        }
        let Some(request) = request.filter(|it| is_new_boot && it.goal == PowerGoal::Reboot) else { return };
        self.ledger.edit_status(id, |status| status.power_request = None);
        let status = self.ledger.node(id).status.clone();
        match request.after_reboot {
            AfterReboot::Resume if status.drain.as_ref().is_some_and(|drain| drain.since <= Some(request.since)) => {
                self.note_nodes([&status.name], Event::new(EventKind::NodeResumed, &request.by, None));
                self.ledger.edit_status(id, |status| status.drain = None);
            }
            AfterReboot::Down => self.take_down(&[id], request.reason.into(), &request.by),
            AfterReboot::Resume | AfterReboot::AsBefore => {}
        }
    }

    fn note_power(&mut self, ids: &[NodeId], by: &str, detail: Detail) {
        let names = self.names_of(ids);
        if !names.is_empty() {
            self.note_nodes(&names, Event::new(EventKind::NodePower, by, Some(detail)));
            self.effects.extend(names.into_iter().map(Effect::NodeChanged));
        }
    }
}
