//! Who the controllers are, and changes to that while the cluster runs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use openraft::ChangeMembers;
use rota_model::config::check_name;
use rota_model::{HostId, Moment, Removal};
use rota_proto::change_members_request::Action;
use rota_proto::log::{AuthorityKey, Description};
use rota_proto::{ChangeMembersRequest, Controller, Done, Replacement, Role};
use rota_state::command::{self, Command};
use tokio::time::{sleep, timeout};

use super::peers::{ANY_ID, Stub};
use super::{Consensus, Leader};
use crate::error::{Error, Result};

const DESCRIBE_PATIENCE: Duration = Duration::from_secs(1);
/// A change of members should not fail for one slow answer, such as a first handshake on a busy host.
const NEWCOMER_PATIENCE: Duration = Duration::from_secs(5);
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);
const FEIGNED_DEATH: Duration = Duration::from_secs(3);
/// Agents hear of a newcomer before it votes, since all controllers that they know may leave right after.
const TIME_TO_TELL_AGENTS: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// A learner gets its vote when it is this close to the leader, in entries.
const CLOSE_ENOUGH: u64 = 100;
const MOST_MEMBERS: usize = 9;

#[derive(Clone)]
pub struct RaftMember {
    pub id: u64,
    pub controller: Controller,
    pub is_voter: bool,
}

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::WrongState(message))
}

impl Consensus {
    /// While a change is under way, the voters are those that it leads to.
    pub fn membership(&self) -> Vec<RaftMember> {
        self.with_metrics(|metrics| {
            let membership = metrics.membership_config.membership();
            let is_voter = |id| membership.get_joint_config().last().is_some_and(|voters| voters.contains(id));
            let member =
                |(id, it): (_, &Controller)| RaftMember { is_voter: is_voter(id), id: *id, controller: it.clone() };
            let mut members: Vec<_> = membership.nodes().map(member).collect();
            members.sort_by(|a, b| a.controller.name.cmp(&b.controller.name));
            members
        })
    }

    /// Where agents and clients find the cluster.
    pub fn members(&self) -> Vec<Controller> {
        let mut controllers: Vec<_> = self.membership().into_iter().map(|member| member.controller).collect();
        controllers.dedup();
        // Raft names none in its first moments.
        if controllers.is_empty() { self.peers.credentials.controllers() } else { controllers }
    }

    pub fn voters(&self) -> Vec<Controller> {
        self.membership().into_iter().filter(|member| member.is_voter).map(|member| member.controller).collect()
    }

    pub fn is_voter(&self) -> bool {
        self.membership().iter().any(|member| member.is_voter && member.id == self.peers.id)
    }

    /// What each member says of itself.
    pub async fn descriptions(&self) -> Vec<Description> {
        let describe = async |RaftMember { id, controller, .. }| {
            let mut description = self.ask_to_describe(id, &controller, DESCRIBE_PATIENCE).await.unwrap_or_default();
            let described = description.member.get_or_insert_default();
            (described.name, described.address) = (controller.name, controller.address);
            Description { id, ..description }
        };
        futures::future::join_all(self.membership().into_iter().map(describe)).await
    }

    async fn ask_to_describe(&self, id: u64, controller: &Controller, patience: Duration) -> Result<Description> {
        if id == self.peers.id {
            return Ok(self.describe());
        }
        let answer = self.peers.ask(id, controller, |mut stub| async move { stub.describe(Done {}).await });
        timeout(patience, answer).await.map_err(|_| Error::unavailable("it does not answer"))?
    }

    /// Has every member store the key of a new authority.
    pub async fn hand_out_key(&self, pem: &str) -> Result {
        for RaftMember { id, controller, .. } in self.membership() {
            let kept = if id == self.peers.id {
                self.keep_next_key(pem.into()).await
            } else {
                let keep = |mut stub: Stub| async move { stub.keep_next_key(AuthorityKey { pem: pem.into() }).await };
                self.peers.ask(id, &controller, keep).await.map(drop)
            };
            kept.or_else(|cause| {
                let name = controller.name;
                refuse(format!("controller {name} did not take the new key ({cause}); start it, or remove it first"))
            })?;
        }
        Ok(())
    }

    pub(super) async fn keep_next_key(&self, pem: String) -> Result {
        let credentials = self.peers.credentials.clone();
        Ok(crate::blocking::run(move || credentials.keep_next_key(&pem)).await??)
    }

    pub async fn change_members(&self, request: ChangeMembersRequest) -> Result {
        let ask = |leader: Leader| {
            let request = request.clone();
            async move {
                let answer = if leader.is_this_controller {
                    self.change_members_as_leader(request).await
                } else {
                    let mut stub = self.peers.stub(leader.id, &leader.controller)?;
                    stub.change_members(request).await.map(drop).map_err(Error::from)
                };
                // `ask_leader` tries again after an error, so a refusal that is final goes through it as a value.
                match answer {
                    Err(error) if error.is_transient() => Err(error),
                    final_answer => Ok(final_answer),
                }
            }
        };
        self.ask_leader(ask).await?
    }

    /// Each change is safe to repeat, also after it was broken off.
    pub(super) async fn change_members_as_leader(&self, request: ChangeMembersRequest) -> Result {
        let _alone = self.changing_members.lock().await;
        self.read_index_as_leader().await?;
        match request.action.ok_or_else(|| Error::Invalid("the request names no change".into()))? {
            Action::Add(new) => self.exchange(None, Some(new)).await,
            Action::Remove(old) => self.exchange(Some(&old), None).await,
            Action::Replace(Replacement { old, new }) => self.exchange(Some(&old), Some(new.unwrap_or_default())).await,
            Action::Transfer(name) if name == self.name => Ok(()),
            Action::Transfer(name) => self.hand_over(Some(&name)).await,
            Action::FeignDeath(term) => self.feign_death(term).await,
        }
    }

    /// Adds `new` and removes `old`, in one change of the voters.
    async fn exchange(&self, old: Option<&str>, new: Option<Controller>) -> Result {
        let members = self.membership();
        let checked = match &new {
            Some(new) => Some(self.check_newcomer(new, old, &members).await?),
            None => None,
        };
        let newcomer = checked.as_ref().map(|it| it.id);
        // A controller that is replaced by one of the same name must not take the new certificate with it.
        let namesake = checked.filter(|_| new.as_ref().map(|new| &*new.name) == old);
        let is_leaving = |member: &&RaftMember| Some(&*member.controller.name) == old && Some(member.id) != newcomer;
        let leaving: BTreeSet<_> = members.iter().filter(is_leaving).map(|member| member.id).collect();
        let staying = members.iter().filter(|member| member.is_voter && !leaving.contains(&member.id));
        let voters: BTreeSet<_> = staying.map(|member| member.id).chain(newcomer).collect();
        let up = self.answering().await.into_iter().chain(newcomer).filter(|id| voters.contains(id));
        let (up, all) = (up.collect::<BTreeSet<_>>().len(), voters.len());
        if up * 2 <= all {
            return refuse(format!("that would leave {all} controllers, of which {up} answer, and so no quorum"));
        }
        if let Some((id, new)) =
            newcomer.zip(new).filter(|(id, _)| !members.iter().any(|it| it.id == *id && it.is_voter))
        {
            self.raft.add_learner(id, new.clone(), false).await.map_err(|_| self.not_leading())?;
            let agents_are_told = sleep(TIME_TO_TELL_AGENTS);
            self.await_catching_up(id, &new).await?;
            agents_are_told.await;
            // The leader can only hand over to a voter.
            if leaving.contains(&self.peers.id) {
                self.change(ChangeMembers::AddVoterIds([id].into())).await?;
            }
        }
        if leaving.contains(&self.peers.id) {
            self.hand_over(None).await?;
            return Err(self.not_leading());
        }
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        if self.membership().iter().any(|member| leaving.contains(&member.id)) {
            self.change(ChangeMembers::RemoveNodes(leaving)).await?;
        }
        match old {
            Some(old) => self.void_certificates(old, namesake.map_or(0, |it| it.joined_ms)).await,
            None => Ok(()),
        }
    }

    async fn void_certificates(&self, name: &str, before_ms: u64) -> Result {
        let host = HostId { name: name.into(), is_controller: true };
        let action = command::Action::RemoveController(Removal { host, before: Moment::from_millis(before_ms) });
        self.commit_as_leader(vec![Command::from(action).encode()]).await.map(drop)
    }

    /// Describes a controller that may become a member, or has begun to.
    async fn check_newcomer(&self, new: &Controller, old: Option<&str>, members: &[RaftMember]) -> Result<Description> {
        let Controller { name, address } = new;
        check_name("controller", name).map_err(Error::Invalid)?;
        let this = members.iter().find(|member| member.controller == *new && member.id == self.peers.id);
        let described @ Description { id, is_new, .. } = self
            .ask_to_describe(this.map_or(ANY_ID, |member| member.id), new, NEWCOMER_PATIENCE)
            .await
            .or_else(|cause| refuse(format!("no controller {name} answers at {address} ({cause}); start it first")))?;
        if self.replica.state().unfinished_rotation().is_some() {
            return refuse("the authority is being rotated; invite the controller again after that".into());
        }
        let level = self.replica.state().header().level;
        described
            .build
            .clone()
            .unwrap_or_default()
            .require_level("the cluster", level)
            .or_else(|why| refuse(format!("{name}: {why}")))?;
        let rivals = members.iter().filter(|member| member.id != id && Some(&*member.controller.name) != old);
        match rivals.map(|member| &member.controller).find(|rival| rival.name == *name || rival.address == *address) {
            Some(rival) => {
                refuse(format!("{} is a member at {}; use `rota cluster replace`", rival.name, rival.address))
            }
            None if members.iter().any(|member| member.id == id) => Ok(described),
            None if !is_new => refuse(format!("{name} has the data of an earlier membership; give it a new folder")),
            None if members.len() >= MOST_MEMBERS => {
                refuse(format!("a cluster has at most {MOST_MEMBERS} controllers"))
            }
            None => Ok(described),
        }
    }

    async fn await_catching_up(&self, id: u64, learner: &Controller) -> Result {
        loop {
            let described = self.ask_to_describe(id, learner, NEWCOMER_PATIENCE).await?.member.unwrap_or_default();
            if described.applied_index > 0
                && Some(described.applied_index + CLOSE_ENOUGH) >= self.replica.view().applied
            {
                return Ok(());
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn answering(&self) -> Vec<u64> {
        let answers = |it: &Description| it.member.as_ref().is_some_and(|member| member.role() != Role::Unreachable);
        self.descriptions().await.into_iter().filter(answers).map(|description| description.id).collect()
    }

    async fn change(&self, change: ChangeMembers<u64, Controller>) -> Result {
        self.raft.change_membership(change, false).await.map(drop).map_err(Error::unavailable)
    }

    /// A change has two steps, and the last leader may have died between them.
    pub async fn finish_member_change(&self) -> Infallible {
        let configs = self.with_metrics(|metrics| metrics.membership_config.membership().get_joint_config().clone());
        if let [_, voters] = &configs[..] {
            let _alone = self.changing_members.lock().await;
            if self.with_metrics(|metrics| *metrics.membership_config.membership().get_joint_config() == configs) {
                drop(self.change(ChangeMembers::ReplaceAllVoters(voters.clone())).await);
            }
        }
        std::future::pending().await
    }

    /// To `name`, or else to the voter that is furthest ahead.
    pub(super) async fn hand_over(&self, name: Option<&String>) -> Result {
        let (members, mut descriptions) = (self.membership(), self.descriptions().await);
        descriptions
            .retain(|it| it.id != self.peers.id && members.iter().any(|member| member.id == it.id && member.is_voter));
        let described = descriptions.into_iter().filter_map(|description| Some((description.id, description.member?)));
        let able =
            described.filter(|(_, it)| it.role() != Role::Unreachable && name.is_none_or(|name| *name == it.name));
        let Some((successor, _)) = able.max_by_key(|(_, member)| member.applied_index) else {
            return refuse(match name {
                Some(name) => format!("{name} is no voting member that answers"),
                None => "no other voting member answers".into(),
            });
        };
        self.raft.trigger().transfer_leader(successor).await.map_err(|_| self.not_leading())?;
        let has_taken_over = |leader: &Option<Leader>| leader.as_ref().is_some_and(|leader| leader.id == successor);
        let waited = timeout(HANDOVER_PATIENCE, self.leaders().wait_for(has_taken_over)).await.map(drop);
        waited.map_err(|_| self.not_leading())
    }

    /// For a drill: the leader falls silent for a moment, so that another is elected.
    async fn feign_death(&self, term: u64) -> Result {
        if self.leader().is_none_or(|leader| leader.term != term) {
            return Ok(());
        }
        let (members, up) = (self.membership(), self.answering().await);
        let voters = members.iter().filter(|member| member.is_voter);
        if voters.clone().count() < 3 || !voters.clone().all(|member| up.contains(&member.id)) {
            return refuse("a drill needs at least 3 controllers, and all of them up".into());
        }
        let peers = self.peers.clone();
        peers.feign_death(true);
        self.leader.send_replace(None);
        tokio::spawn(async move {
            sleep(FEIGNED_DEATH).await;
            peers.feign_death(false);
        });
        Ok(())
    }
}
