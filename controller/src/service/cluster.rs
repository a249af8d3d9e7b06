//! The calls about the controllers themselves: their status, members, backups and certificate authority.

use std::time::Duration;

use futures::Stream;
use rota_model::{Detail, Event, EventKind, JobState};
use rota_proto::change_members_request::Action as Change;
use rota_proto::log::Description;
use rota_proto::{
    BackupPiece, ChangeMembersRequest, ClusterStatus, Role, RotateAuthorityRequest, Statistics, Verification,
};
use rota_state::command::Action;
use tokio::time::timeout;

use super::{Claim, Service};
use crate::error::{Error, Result};
use crate::raft::{Consensus, Leader};
use crate::rotation;

/// How long a health check, or the web page, waits for a current state.
pub(super) const READY_PATIENCE: Duration = Duration::from_secs(1);

impl Service {
    /// A host with a certificate passes no claim, since verifying a user can take the quorum that is in doubt.
    pub async fn cluster_status(&self, claim: Option<&Claim>) -> Result<ClusterStatus> {
        if let Some(claim) = claim {
            self.user(claim).await?;
        }
        self.consensus.require_membership()?;
        Ok(self.public_status().await)
    }

    /// It names no user and no job, so the metrics may show it to anyone.
    pub async fn public_status(&self) -> ClusterStatus {
        status(&self.consensus, self.credentials.cluster_id()).await
    }

    /// They name no user and no job, like the metrics.
    pub async fn statistics(&self, claim: &Claim) -> Result<Statistics> {
        self.reader(claim).await?;
        let state = self.consensus.read().await?;
        let (totals, (pending, running)) = (&state.journal().totals, state.census());
        let ended_as = |state: JobState| totals.ended.get(state as usize).copied().unwrap_or(0);
        let (completed, cancelled) = (ended_as(JobState::Completed), ended_as(JobState::Cancelled));
        let failed = totals.ended.iter().sum::<u64>() - completed - cancelled;
        let leads = |it: &Description| it.member.as_ref().is_some_and(|member| member.role() == Role::Leader);
        let leader = self.consensus.descriptions().await.into_iter().filter(leads).max_by_key(|it| it.term);
        let (submitted, started, passes) = (totals.submitted, totals.started, leader.and_then(|it| it.passes));
        Ok(Statistics { submitted, started, completed, cancelled, failed, pending, running, passes })
    }

    pub fn leader(&self) -> Option<Leader> {
        self.consensus.leader()
    }

    pub fn controller_name(&self) -> String {
        self.credentials.host().name.clone()
    }

    /// Whether this controller can answer a linearizable read.
    pub async fn is_ready(&self) -> bool {
        matches!(timeout(READY_PATIENCE, self.consensus.read()).await, Ok(Ok(_)))
    }

    pub async fn change_members(&self, claim: &Claim, request: ChangeMembersRequest) -> Result {
        let caller = self.administrator(claim, "changes the controllers").await?;
        tracing::info!(by = caller.user.name, change = ?request.action, "changing the controllers");
        let event = Event::new(EventKind::ControllerChanged, &caller.user.name, Detail::text(describe(&request)));
        self.consensus.change_members(request).await?;
        // The change stands even if the event is lost, as it is when this controller was the one removed.
        drop(self.commit(&caller, Action::Note(event)).await);
        Ok(())
    }

    pub async fn backup(&self, claim: &Claim) -> Result<impl Stream<Item = Result<BackupPiece>> + use<>> {
        self.administrator(claim, "takes a backup").await?;
        self.consensus.backup().await
    }

    /// Has every controller audit its state at the same entry of the log.
    pub async fn verify(&self, claim: &Claim) -> Result<Verification> {
        let caller = self.administrator(claim, "verifies the controllers").await?;
        let number = rand::random();
        self.commit(&caller, Action::Audit(number)).await?;
        Ok(Verification { audits: self.consensus.audits(number).await })
    }

    pub async fn rotate_authority(&self, claim: &Claim, request: RotateAuthorityRequest) -> Result {
        if !claim.may_create_tokens() {
            return Err(Error::Forbidden("a rotation voids all tokens, so begin it from a login host".into()));
        }
        let caller = self.administrator(claim, "rotates the authority").await?;
        let rotation = rotation::prepare(&self.consensus, &self.credentials, &caller, request).await?;
        self.commit(&caller, Action::Rotate(rotation)).await
    }
}

/// It is made from what each member says of itself, and so needs no quorum.
async fn status(consensus: &Consensus, cluster_id: &str) -> ClusterStatus {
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
        rotation: state.rotation().cloned().map(Into::into),
        rotation_awaits,
    }
}

fn describe(change: &ChangeMembersRequest) -> String {
    match &change.action {
        Some(Change::Add(new)) => format!("added {} at {}", new.name, new.address),
        Some(Change::Remove(old)) => format!("removed {old}"),
        Some(Change::Replace(it)) => format!("replaced {} by {}", it.old, it.new.as_ref().map_or("", |new| &new.name)),
        Some(Change::Transfer(_)) => "had the leader hand over".into(),
        Some(Change::FeignDeath(_)) | None => "began a drill".into(),
    }
}
