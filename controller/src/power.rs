//! The leader's part in switching nodes off and on: it commits each step, and runs the site's programs.
//!
//! A program runs once its phase is in the log, and its end goes there too. So it runs at least once, and again only if
//! the leader changes meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rota_model::{Moment, Seconds, hostlist};
use rota_scheduler::PowerPolicy;
use rota_state::State;
use rota_state::command::{Action, AdvancePower, PowerStep};
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::agents::AgentRegistry;
use crate::blocking;
use crate::raft::Consensus;

const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// Bounds a log entry, and a program's argument.
const NODES_AT_ONCE: usize = 500;
const PROGRAMS_AT_ONCE: usize = 64;
const PROGRAM_PATIENCE: Seconds = Seconds(30 * 60);

pub async fn manage(consensus: &Arc<Consensus>, registry: &AgentRegistry) -> Result<()> {
    let (mut policy, mut programs) = (PowerPolicy::new(Moment::now()), Programs::default());
    let mut pause = LOOK_AGAIN;
    loop {
        sleep(pause).await;
        let state = consensus.replica.state();
        if !PowerPolicy::is_needed(&state) {
            continue;
        }
        let (absent, began) = (registry.absent().borrow().clone(), Instant::now());
        let steps;
        (steps, policy) = blocking::run(move || (policy.decide(&state, Moment::now(), &absent), policy)).await?;
        // A long queue takes time, and the passes that start jobs come first.
        pause = LOOK_AGAIN.max(4 * began.elapsed());
        for step in steps {
            for nodes in step.nodes.chunks(NODES_AT_ONCE) {
                let part = AdvancePower { nodes: nodes.into(), problem: None, ..step };
                consensus.decide(Action::AdvancePower(part)).await;
            }
        }
        programs.run_those_due(consensus).await;
    }
}

/// Dropping it kills those that run.
#[derive(Default)]
struct Programs {
    running: JoinSet<Vec<(String, u64)>>,
    /// Each of their nodes, with the number of its phase.
    covered: BTreeSet<(String, u64)>,
}

impl Programs {
    async fn run_those_due(&mut self, consensus: &Arc<Consensus>) {
        while let Some(Ok(ended)) = self.running.try_join_next() {
            ended.iter().for_each(|node| _ = self.covered.remove(node));
        }
        if self.due(&consensus.replica.state()).is_empty() {
            return;
        }
        // A leader that was deposed while it was frozen must not switch off what has jobs again.
        let Ok(state) = consensus.read().await else { return };
        for (program, nodes) in self.due(&state) {
            for nodes in nodes.chunks(NODES_AT_ONCE).take(PROGRAMS_AT_ONCE.saturating_sub(self.running.len())) {
                self.covered.extend(nodes.iter().cloned());
                self.running.spawn(run_and_record(
                    consensus.clone(),
                    program.clone(),
                    nodes.into(),
                    state.next_event(),
                ));
            }
        }
    }

    fn due<'a>(&self, state: &'a State) -> BTreeMap<&'a String, Vec<(String, u64)>> {
        let mut by_program = BTreeMap::<_, Vec<_>>::new();
        for node in state.ledger().nodes() {
            let Some(power) = node.status.power.as_ref().filter(|power| !power.has_run) else { continue };
            let Some(program) = state.config().power.program_for(power.phase) else { continue };
            let node = (node.name().to_owned(), power.number);
            if !self.covered.contains(&node) {
                by_program.entry(program).or_default().push(node);
            }
        }
        by_program
    }
}

async fn run_and_record(
    consensus: Arc<Consensus>,
    program: String,
    nodes: Vec<(String, u64)>,
    before: u64,
) -> Vec<(String, u64)> {
    let names: Vec<_> = nodes.iter().map(|(name, _)| name.clone()).collect();
    let list = hostlist::fold(&names);
    tracing::info!(program, nodes = list, "runs a program for power");
    let problem = run(&program, &list).await.err().map(|error| format!("{program}: {error}"));
    if let Some(problem) = &problem {
        tracing::warn!(nodes = list, problem, "a program for power has failed");
    }
    let ran = AdvancePower { nodes: names, step: PowerStep::Ran, before, problem };
    while consensus.decide(Action::AdvancePower(ran.clone())).await.is_none() {}
    nodes
}

/// What it prints goes where the controller's own log does.
async fn run(program: &str, nodes: &str) -> Result<()> {
    let mut child = Command::new(program).arg(nodes).stdin(Stdio::null()).kill_on_drop(true).spawn()?;
    let Ok(status) = timeout(PROGRAM_PATIENCE.duration(), child.wait()).await else {
        anyhow::bail!("did not finish within {PROGRAM_PATIENCE}");
    };
    let status = status?;
    anyhow::ensure!(status.success(), "{status}");
    Ok(())
}
