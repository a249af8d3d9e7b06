//! The cluster's status, from what each member says of itself. It needs no quorum.

use rota_proto::change_members_request::Action;
use rota_proto::{ChangeMembersRequest, ClusterStatus, Role};

use crate::raft::Consensus;

pub async fn status(consensus: &Consensus, cluster_id: &str) -> ClusterStatus {
    let descriptions = consensus.descriptions().await;
    let term = descriptions.iter().map(|description| description.term).max().unwrap_or_default();
    let (mut members, mut rotation_awaits) = (Vec::new(), String::new());
    for description in descriptions {
        let mut member = description.member.unwrap_or_default();
        // It has been replaced, and has yet to hear of it.
        if member.role() == Role::Leader && description.term < term {
            member.set_role(Role::Follower);
        }
        if member.role() == Role::Leader {
            rotation_awaits = description.rotation_awaits;
        }
        members.push(member);
    }
    let furthest = members.iter().map(|member| member.applied_index).max().unwrap_or_default();
    for member in members.iter_mut().filter(|member| member.role() != Role::Unreachable) {
        member.lag = furthest - member.applied_index;
    }
    let leader = members.iter().find(|member| member.role() == Role::Leader).map(|member| member.name.clone());
    let state = consensus.replica.state();
    ClusterStatus {
        name: state.config().name.clone(),
        cluster_id: cluster_id.into(),
        level: state.header().level,
        leader: leader.unwrap_or_default(),
        term,
        members,
        epoch: state.header().epoch,
        rotation: state.rotation().cloned(),
        rotation_awaits,
    }
}

pub fn describe(change: &ChangeMembersRequest) -> String {
    match &change.action {
        Some(Action::Add(new)) => format!("added {} at {}", new.name, new.address),
        Some(Action::Remove(old)) => format!("removed {old}"),
        Some(Action::Replace(it)) => format!("replaced {} by {}", it.old, it.new.as_ref().map_or("", |new| &new.name)),
        Some(Action::Transfer(_)) => "had the leader hand over".into(),
        Some(Action::FeignDeath(_)) | None => "began a drill".into(),
    }
}
