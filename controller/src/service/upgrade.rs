//! Which build each daemon runs, and whether all of them are ready for the next feature level.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::units::{MIB, counted};
use rota_model::{Detail, Event, EventKind, Liveness, hostlist};
use rota_proto::{Build, Daemon, DaemonKind, NEW_LEVEL, RaiseLevelRequest, Role, UpgradeStatus};
use rota_state::State;
use rota_state::command::Action;
use tokio::time::{Instant, sleep};

use super::{Claim, Service};
use crate::error::{Error, Result};
use crate::raft::Consensus;

const STORING_PATIENCE: Duration = Duration::from_secs(10);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

impl Service {
    pub async fn upgrade_status(&self, claim: &Claim) -> Result<UpgradeStatus> {
        self.reader(claim).await?;
        status(&self.consensus).await
    }

    /// Returns once every controller has stored the level, also if the cluster was at it already.
    pub async fn raise_level(&self, claim: &Claim, request: RaiseLevelRequest) -> Result {
        let caller = self.administrator(claim, "finalizes an upgrade").await?;
        let status = status(&self.consensus).await?;
        if request.level > status.level {
            require_ready(&status, &request)?;
            if request.level >= NEW_LEVEL {
                require_declared_sizes(&self.local_state())?;
            }
            self.commit(&caller, Action::RaiseLevel(request.level)).await?;
            let detail = format!("raised the feature level to {}", request.level);
            let event = Event::new(EventKind::ControllerChanged, &caller.user.name, Detail::text(detail));
            self.commit(&caller, Action::Note(event)).await?;
        }
        self.await_level_stored(request.level).await
    }

    /// A controller whose folder still names the old level could be started on the earlier release.
    async fn await_level_stored(&self, level: u32) -> Result {
        let deadline = Instant::now() + STORING_PATIENCE;
        loop {
            // A member tells of a level only once its `level` file has it. One that does not answer counts as at 0.
            let behind = self.consensus.descriptions().await.into_iter().filter(|member| member.level < level);
            let names: Vec<_> = behind.filter_map(|it| it.member).map(|member| member.name).collect();
            if names.is_empty() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(Error::WrongState(format!(
                    "the cluster is at feature level {level}, but controller {} has not confirmed that it has stored \
                     that; start it on this release or remove it, and finalize again",
                    hostlist::fold(&names)
                )));
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }
}

async fn status(consensus: &Consensus) -> Result<UpgradeStatus> {
    let state = consensus.read().await?;
    let (mut daemons, mut logins) = (Vec::new(), BTreeMap::new());
    for description in consensus.descriptions().await {
        let (member, build) = (description.member.unwrap_or_default(), description.build);
        let kind = if member.role() == Role::Leader { DaemonKind::Leader } else { DaemonKind::Follower }.into();
        daemons.push(Daemon { name: member.name, kind, answers: build.is_some(), build, level: description.level });
        logins.extend(description.logins);
    }
    let agent = |name, kind: DaemonKind, build, answers| Daemon { name, kind: kind.into(), build, answers, level: 0 };
    for node in state.ledger().nodes() {
        let Some(facts) = &node.status.facts else { continue };
        let build = Build { version: facts.version.clone(), min_level: facts.min_level, max_level: facts.max_level };
        daemons.push(agent(node.name().into(), DaemonKind::Node, Some(build), node.status.liveness == Liveness::Up));
    }
    daemons.extend(logins.into_iter().map(|(name, build)| agent(name, DaemonKind::Login, Some(build), true)));
    Ok(UpgradeStatus { level: state.header().level, daemons })
}

fn require_ready(status: &UpgradeStatus, request: &RaiseLevelRequest) -> Result {
    let level = request.level;
    let names = |is_meant: &dyn Fn(&Daemon) -> bool| {
        let is_ready = |daemon: &Daemon| daemon.build.as_ref().is_some_and(|build| build.works_at(level));
        let behind = status.daemons.iter().filter(|daemon| !is_ready(daemon) && is_meant(daemon));
        Some(hostlist::fold(behind.map(|daemon| &daemon.name))).filter(|names| !names.is_empty())
    };
    let is_silent_node = |daemon: &Daemon| !daemon.answers && daemon.kind() == DaemonKind::Node;
    let obstacles = [
        names(&|daemon| daemon.answers).map(|names| format!("upgrade {names} first")),
        names(&|daemon| daemon.build.is_none()).map(|names| format!("start or remove the controller {names}")),
        names(&|daemon| is_silent_node(daemon) && !request.without_silent_nodes)
            .map(|names| format!("bring back and upgrade {names}, or go on --without-silent-nodes")),
    ];
    match obstacles.into_iter().flatten().collect::<Vec<_>>().join("; ") {
        obstacles if obstacles.is_empty() => Ok(()),
        obstacles => Err(Error::WrongState(format!("not all are ready for feature level {level}: {obstacles}"))),
    }
}

/// Below the new level, a node with less hardware than declared just counts as smaller. From it on, the node is
/// drained. The administrator must hear of that while the upgrade can still be undone.
fn require_declared_sizes(state: &State) -> Result {
    let short = state.ledger().nodes().filter(|node| node.status.drain.is_none()).filter_map(|node| {
        let (found, declared) = (node.status.facts.as_ref()?, &node.group);
        let is_short = (1..declared.cpus).contains(&found.cpus) || (1..declared.memory.0).contains(&found.memory.0);
        is_short.then_some((node.name(), found))
    });
    let short: Vec<_> = short.collect();
    let Some(&(first, found)) = short.first() else { return Ok(()) };
    let names = hostlist::fold(short.iter().map(|(name, _)| name));
    Err(Error::WrongState(format!(
        "{names} would be drained for having less than the configuration declares ({} has {} and {}M); declare what \
         they have, or drain them first",
        first,
        counted(found.cpus, "CPU"),
        found.memory.0 / MIB
    )))
}
