//! Changes the cluster's certificate authority while it runs.
//!
//! The new key goes straight to each controller's folder, so no log, snapshot or backup holds it. The log has only
//! the phase, and the leader moves that on when every host says that its folder is ready.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use rota_model::{Caller, HostId, Liveness, Moment, Rotation, RotationPhase, hostlist};
use rota_proto::{NEW_LEVEL, RotateAuthorityRequest, Trust};
use rota_state::command::Action;
use rota_state::{NodeRecord, State};
use rota_transport::{Credentials, SetupError, authority_name};
use tokio::time::sleep;

use crate::agents::AgentRegistry;
use crate::error::{Error, Result};
use crate::raft::Consensus;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The leader knows a login host only while it is connected, so a new leader gives them this long to come.
const LOGINS_RETURN_WITHIN: Duration = Duration::from_secs(5);

/// Gives the command that begins the rotation, once every controller has the new key.
pub async fn prepare(
    consensus: &Consensus,
    credentials: &Credentials,
    caller: &Caller,
    RotateAuthorityRequest { number, without_silent_nodes }: RotateAuthorityRequest,
) -> Result<Rotation> {
    let state = consensus.replica.state();
    state.require_level(NEW_LEVEL, "rotating the authority")?;
    let (phase, by, (old_authority, new_authority)) =
        (RotationPhase::Trusting, caller.user.name.clone(), Default::default());
    let rotation = Rotation { number, phase, old_authority, new_authority, without_silent_nodes, by };
    if state.rotation().is_some_and(|begun| begun.number >= number) {
        return Ok(rotation);
    }
    let silent = hostlist::fold(members(&state).filter(|node| !is_up(node)).map(|node| &node.status.name));
    if !silent.is_empty() && !without_silent_nodes {
        return Err(Error::WrongState(format!(
            "{silent} would be locked out; bring them back, or go on --without-silent-nodes and invite them again"
        )));
    }
    let old = credentials.authority()?;
    let new = old.successor()?;
    consensus.hand_out_key(&new.key()).await?;
    Ok(Rotation { old_authority: old.certificate().into(), new_authority: new.certificate().into(), ..rotation })
}

/// Brings this controller's folder to the rotation's phase.
///
/// It goes by the authority that the folder has, and never back: a controller that catches up on the log passes
/// through phases, and whole rotations, that it is already beyond.
pub fn follow(credentials: &Credentials, rotation: &Rotation) -> Result<(), SetupError> {
    let signs_as = |certificate: &str| credentials.authority().map(|it| it.certificate() == certificate);
    if signs_as(&rotation.old_authority)? {
        credentials.trust_only(&Rotation { phase: RotationPhase::Trusting, ..rotation.clone() }.trusted())?;
        if rotation.phase != RotationPhase::Trusting {
            credentials.become_authority(&rotation.new_authority)?;
        }
    }
    if rotation.phase == RotationPhase::Finished && signs_as(&rotation.new_authority)? {
        credentials.trust_only(&rotation.trusted())?;
    }
    Ok(())
}

/// The leader's part: begins each phase when no host is behind in the one before.
pub async fn drive(consensus: &Consensus, registry: &AgentRegistry) -> Infallible {
    consensus.rotation_awaits.send_replace(String::new());
    sleep(LOGINS_RETURN_WITHIN).await;
    loop {
        sleep(LOOK_EVERY).await;
        let Some(rotation) = consensus.replica.state().unfinished_rotation().cloned() else { continue };
        let behind = hosts_behind(consensus, registry, &rotation).await;
        consensus.rotation_awaits.send_replace(hostlist::fold(&behind));
        if behind.is_empty() {
            let next = match rotation.phase {
                RotationPhase::Trusting => RotationPhase::Issuing,
                RotationPhase::Issuing | RotationPhase::Finished => RotationPhase::Finished,
            };
            consensus.decide(Action::Rotate(Rotation { phase: next, ..rotation })).await;
        }
    }
}

async fn hosts_behind(consensus: &Consensus, registry: &AgentRegistry, rotation: &Rotation) -> BTreeSet<String> {
    let new = authority_name(&rotation.new_authority).unwrap_or_default();
    let is_ready = |trust: Option<&Trust>| {
        trust.is_some_and(|trust| {
            trust.authorities.contains(&new) && (rotation.phase == RotationPhase::Trusting || trust.issuer == new)
        })
    };
    let controllers = consensus.descriptions().await.into_iter().filter(|it| !is_ready(it.trust.as_ref()));
    let mut behind: BTreeSet<_> = controllers.filter_map(|it| Some(it.member?.name)).collect();

    let (state, trusts) = (consensus.replica.state(), registry.trusts());
    let nodes = members(&state).filter(|node| is_up(node) || !rotation.without_silent_nodes);
    let logins = consensus.logins.borrow();
    // A login host that has been heard in this rotation is waited for even while it connects anew.
    let heard = trusts.iter().filter(|(name, trust)| {
        trust.authorities.contains(&new) && !rotation.without_silent_nodes && state.ledger().node_id(name).is_none()
    });
    let agents = nodes.map(|node| &node.status.name).chain(logins.keys()).chain(heard.map(|(name, _)| name));
    behind.extend(agents.filter(|name| !is_ready(trusts.get(*name))).cloned());
    behind
}

/// The nodes that have ever connected, apart from those that were removed since.
fn members(state: &State) -> impl Iterator<Item = &NodeRecord> {
    let was_removed = |node: &NodeRecord| {
        !is_up(node) && state.void_before(&HostId { name: node.name().into(), is_controller: false }) > Moment::EPOCH
    };
    state.ledger().nodes().filter(move |node| node.status.facts.is_some() && !was_removed(node))
}

fn is_up(node: &NodeRecord) -> bool {
    node.status.liveness == Liveness::Up
}
