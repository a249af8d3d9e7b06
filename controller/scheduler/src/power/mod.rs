//! Which nodes to switch off, start or reboot, and when to stop waiting for one.
//!
//! What it remembers is not replicated. A new leader counts each time anew, and so only ever waits longer.

mod demand;
mod rules;

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};

use imbl::OrdSet;
use rota_model::{Liveness, Moment, Power, PowerConfig, PowerGoal, PowerPhase, Seconds};
use rota_state::command::{AdvancePower, PowerStep};
use rota_state::{Ledger, NodeId, NodeRecord, State};

use self::demand::Demand;
pub use self::demand::awaited_nodes;
use self::rules::{NodeRules, rules_of_nodes};
use crate::query::MINUTE;

/// Beyond its `stop_timeout`. A node whose power was cut is noticed only by its missing heartbeats.
const TIME_TO_FALL_SILENT: Seconds = Seconds(60);

pub struct PowerPolicy {
    led_since: Moment,
    config_revision: Option<u64>,
    /// These two are by `NodeId`.
    rules: Vec<NodeRules>,
    unchanged_since: Vec<Moment>,
    /// As it was last seen. A record that is another than this one's has changed, if only by a job that is over.
    ledger: Ledger,
    /// Of the last minute, with how many nodes took each.
    recent_steps: VecDeque<(Moment, PowerStep, usize)>,
}

/// The nodes for each step.
type Steps = BTreeMap<PowerStep, Vec<NodeId>>;

impl PowerPolicy {
    pub fn new(led_since: Moment) -> Self {
        let (config_revision, rules, unchanged_since, ledger, recent_steps) = Default::default();
        Self { led_since, config_revision, rules, unchanged_since, ledger, recent_steps }
    }

    /// Whether `decide` could have anything to do.
    pub fn is_needed(state: &State) -> bool {
        let is_concerned = |node: &NodeRecord| node.status.power.is_some() || node.status.power_request.is_some();
        state.config().power.start_program.is_some() || state.ledger().nodes().any(is_concerned)
    }

    /// `absent` names the nodes whose agents the leader cannot reach.
    pub fn decide(&mut self, state: &State, now: Moment, absent: &OrdSet<String>) -> Vec<AdvancePower> {
        self.observe(state, now);
        let mut steps = Steps::new();
        let (mut startable, mut idle) = (Vec::new(), Vec::new());
        for (position, node) in state.ledger().nodes().enumerate() {
            let (id, rules) = (NodeId(position), &self.rules[position]);
            let answers = node.status.liveness == Liveness::Up && !absent.contains(node.name());
            let step = match &node.status.power {
                Some(power) => self.step_in_phase(state, node, power, rules, answers, now),
                None => step_when_on(state, node, rules, answers),
            };
            if let Some(step) = step {
                steps.entry(step).or_default().push(id);
            } else if node.power_phase() == Some(PowerPhase::Off) && state.can_come_up(node) {
                startable.push(id);
            } else if rules.idle_time.is_some_and(|time| self.unchanged_since[position] + time <= now)
                && may_stop_unasked(state, node, rules, now)
            {
                idle.push(id);
            }
        }
        self.follow_the_queue(state, now, startable, idle, &mut steps);
        self.keep_to_rates(&state.config().power, now, &mut steps);

        let command = |(step, ids): (PowerStep, Vec<NodeId>)| {
            let nodes = ids.into_iter().map(|id| state.ledger().node(id).name().into()).collect();
            AdvancePower { nodes, step, before: state.next_event(), problem: None }
        };
        steps.into_iter().filter(|(_, ids)| !ids.is_empty()).map(command).collect()
    }

    fn observe(&mut self, state: &State, now: Moment) {
        let (ledger, revision) = (state.ledger(), Some(state.header().config_revision));
        if std::mem::replace(&mut self.config_revision, revision) != revision {
            self.rules = rules_of_nodes(state);
        }
        self.unchanged_since.resize(ledger.node_count(), now);
        let mut earlier = self.ledger.nodes();
        for (node, since) in ledger.nodes().zip(&mut self.unchanged_since) {
            if !earlier.next().is_some_and(|earlier| std::ptr::eq(earlier, node)) {
                *since = now;
            }
        }
        drop(earlier);
        self.ledger = ledger.clone();
    }

    fn step_in_phase(
        &self,
        state: &State,
        node: &NodeRecord,
        power: &Power,
        rules: &NodeRules,
        answers: bool,
        now: Moment,
    ) -> Option<PowerStep> {
        let config = &state.config().power;
        let (since, can_stop) = (power.since.max(self.led_since), config.stop_program.is_some());
        let has_run = power.has_run || config.program_for(power.phase).is_none();
        match power.phase {
            PowerPhase::Stopping if !has_run || now < since + rules.stop_timeout => None,
            PowerPhase::Stopping if !answers => Some(PowerStep::Off),
            PowerPhase::Stopping => {
                (since + rules.stop_timeout + TIME_TO_FALL_SILENT <= now).then_some(PowerStep::GiveUp)
            }
            PowerPhase::Off => {
                // Only a new boot shows that the jobs of a cloud node which has vanished are dead.
                let holds_lost_jobs = rules.is_cloud && !node.attempts.is_empty() && state.can_come_up(node);
                let is_asked_for = node.power_goal() == Some(PowerGoal::Start) && config.start_program.is_some();
                (is_asked_for || holds_lost_jobs).then_some(PowerStep::Start)
            }
            PowerPhase::Starting if has_run && can_stop && node.power_goal() == Some(PowerGoal::Stop) => {
                Some(PowerStep::Stop)
            }
            PowerPhase::Starting | PowerPhase::Rebooting => {
                (since + rules.start_timeout <= now).then_some(PowerStep::GiveUp)
            }
            PowerPhase::Failing if !has_run => None,
            PowerPhase::Failing if can_stop && state.is_free_to_stop(node) => Some(PowerStep::Stop),
            PowerPhase::Failing => Some(PowerStep::Off),
        }
    }

    /// Starts those of the `startable` nodes that jobs wait for, and stops those of the `idle` ones that none does.
    fn follow_the_queue(
        &self,
        state: &State,
        now: Moment,
        startable: Vec<NodeId>,
        idle: Vec<NodeId>,
        steps: &mut Steps,
    ) {
        let demand = LazyCell::new(|| Demand::new(state, now));
        let used_now = LazyCell::new(|| demand.used_now());
        let is_needed_within = |id: NodeId, time: Seconds| {
            state.queues().len() > 0 && (used_now.contains(&id) || demand.is_reserved_by(id, now + time))
        };
        let wanted = startable.into_iter().filter(|&id| is_needed_within(id, self.rules[id.0].start_timeout));
        steps.entry(PowerStep::Start).or_default().extend(wanted);

        let (groups, stopped) = (&state.config().power.groups, steps.entry(PowerStep::Stop).or_default());
        let mut surplus: Vec<_> = groups.iter().map(|group| -i64::from(group.keep_on)).collect();
        for (node, rules) in state.ledger().nodes().zip(&self.rules) {
            let stays_on = node.takes_jobs() && node.power_goal() != Some(PowerGoal::Stop);
            rules.kept_groups.iter().for_each(|&group| surplus[group] += i64::from(stays_on));
        }
        // The last nodes go first, since jobs prefer the first.
        for id in idle.into_iter().rev() {
            let rules = &self.rules[id.0];
            let counted_in = if state.ledger().node(id).takes_jobs() { &rules.kept_groups[..] } else { &[] };
            let off_and_on_again = Seconds(rules.stop_timeout.0 + rules.start_timeout.0);
            if counted_in.iter().all(|&group| surplus[group] > 0) && !is_needed_within(id, off_and_on_again) {
                counted_in.iter().for_each(|&group| surplus[group] -= 1);
                stopped.push(id);
            }
        }
    }

    fn keep_to_rates(&mut self, config: &PowerConfig, now: Moment, steps: &mut Steps) {
        self.recent_steps.retain(|&(time, ..)| now < time + MINUTE);
        let rates = [
            (PowerStep::Stop, config.stop_rate.unwrap_or(PowerConfig::STOP_RATE)),
            (PowerStep::Start, config.start_rate.unwrap_or(PowerConfig::START_RATE)),
        ];
        for (step, rate) in rates.into_iter().filter(|&(_, rate)| rate > 0) {
            let taken: usize = self.recent_steps.iter().filter(|it| it.1 == step).map(|it| it.2).sum();
            let ids = steps.entry(step).or_default();
            ids.truncate((rate as usize).saturating_sub(taken));
            self.recent_steps.extend((!ids.is_empty()).then_some((now, step, ids.len())));
        }
    }
}

fn step_when_on(state: &State, node: &NodeRecord, rules: &NodeRules, answers: bool) -> Option<PowerStep> {
    let config = &state.config().power;
    let step = match node.power_goal() {
        Some(PowerGoal::Stop) if config.stop_program.is_some() => PowerStep::Stop,
        _ if rules.is_cloud && node.status.liveness == Liveness::Unknown => PowerStep::Off,
        Some(PowerGoal::Reboot) if answers || config.reboot_program.is_some() => PowerStep::Reboot,
        _ => return None,
    };
    state.is_free_to_stop(node).then_some(step)
}

/// A machine that is out of service stays on, for whoever mends it. A cloud node would only cost money.
fn may_stop_unasked(state: &State, node: &NodeRecord, rules: &NodeRules, now: Moment) -> bool {
    let is_in_maintenance =
        || state.reservations().any(|it| it.maintenance && it.holds_at(now) && it.has_node(node.name()));
    let is_unused = if rules.is_cloud { state.is_free_to_stop(node) } else { node.is_idle() };
    node.status.power.is_none() && node.status.sharing.is_none() && is_unused && !is_in_maintenance()
}
