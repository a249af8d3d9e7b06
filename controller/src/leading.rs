//! What a controller does while it leads. All of it follows from the state, so a new leader just begins.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rota_model::{Detail, Event, EventKind, Moment};
use rota_proto::log::Found;
use rota_state::command::Action;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::agents::AgentRegistry;
use crate::raft::{Consensus, Leader};
use crate::scheduling::{PASS_INTERVAL, schedule};
use crate::{blocking, power, rotation, traces};

pub async fn lead_when_elected(
    consensus: Arc<Consensus>,
    found: Found,
    registry: watch::Sender<Option<Arc<AgentRegistry>>>,
) -> Result<()> {
    let mut leaders = consensus.leaders();
    loop {
        let leader = leaders.borrow_and_update().clone();
        let Some(Leader { term, is_this_controller: true, .. }) = leader else {
            leaders.changed().await?;
            continue;
        };
        tokio::select! {
            changed = leaders.changed() => changed?,
            failure = lead(&consensus, term, &found, &registry) => failure?,
        }
        registry.send_replace(None);
    }
}

async fn lead(
    consensus: &Arc<Consensus>,
    term: u64,
    found: &Found,
    registry: &watch::Sender<Option<Arc<AgentRegistry>>>,
) -> Result<()> {
    let took_over = consensus.replica.state().header().now;
    // Once an entry of its own is applied, the state has all that earlier leaders committed.
    while consensus.decide(Action::Sweep).await.is_none() {}
    while !consensus.replica.state().is_founded() {
        let mut founding = Action::Found(found.clone().try_into()?);
        consensus.replica.state().prepare(&mut founding, Moment::now())?;
        if let Some(Err(refused)) = consensus.decide(founding).await {
            anyhow::ensure!(consensus.replica.state().is_founded(), "cannot found the cluster: {refused}");
        }
    }
    let name = consensus.leader().map(|leader| leader.controller.name).unwrap_or_default();
    let elected = Event::new(EventKind::ControllerElected, "", Detail::text(format!("{name} leads in term {term}")));
    let agents = Arc::new(AgentRegistry::new(consensus, term));
    registry.send_replace(Some(agents.clone()));
    consensus.decide(Action::Note(elected)).await;
    tokio::select! {
        failure = schedule(consensus, &agents) => failure,
        failure = sweep(consensus) => failure,
        failure = share_nodes(consensus, &agents) => failure,
        failure = power::manage(consensus, &agents) => failure,
        failure = traces::export_ended_jobs(&consensus.replica, took_over) => failure,
        () = agents.watch_heartbeats() => Ok(()),
        never = rotation::drive(consensus, &agents) => match never {},
        never = consensus.finish_member_change() => match never {},
    }
}

async fn share_nodes(consensus: &Consensus, registry: &AgentRegistry) -> Result<()> {
    loop {
        sleep(PASS_INTERVAL).await;
        let state = consensus.replica.state();
        if state.ledger().nodes().all(|node| node.status.sharing.is_none()) {
            continue;
        }
        let (absent, wanted) = (registry.absent().borrow().clone(), registry.wanted_by_borrowers());
        for change in blocking::run(move || rota_scheduler::share(&state, Moment::now(), &absent, &wanted)).await? {
            consensus.decide(Action::ChangeLoans(change)).await;
        }
    }
}

/// The state has no clock, and does deferred work only when an entry comes.
async fn sweep(consensus: &Consensus) -> Result<()> {
    let mut views = consensus.replica.views();
    loop {
        let due = views.borrow_and_update().state.next_work();
        match due.map_or(PASS_INTERVAL, |due| due - Moment::now()) {
            Duration::ZERO => {
                let began = tokio::time::Instant::now();
                consensus.decide(Action::Sweep).await;
                // Users' commands get half of the time, however much there is to sweep.
                if consensus.replica.state().next_work() == Some(Moment::EPOCH) {
                    sleep(began.elapsed()).await;
                }
            }
            wait => timeout(wait.min(PASS_INTERVAL), views.changed()).await.unwrap_or(Ok(()))?,
        }
    }
}
