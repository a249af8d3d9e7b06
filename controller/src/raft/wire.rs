//! openraft's types, fixed once, and their form on the wire and on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;

use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult, VoteRequest, VoteResponse};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use rota_proto::Controller;
use rota_proto::log::{self, append_reply, entry::Payload};
use rota_state::command::Reply;

openraft::declare_raft_types!(pub Types: D = Commands, R = Vec<Reply>, Node = Controller);

pub type RaftEntry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Membership = openraft::Membership<u64, Controller>;
pub type StoredMembership = StoredMembershipOf<Types>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;
pub type Snapshot = SnapshotOf<Types, File>;

/// The payload of an entry. It is shown by its size alone, since it holds users' scripts and secrets.
#[derive(Clone)]
pub struct Commands(pub log::LogEntry);

impl fmt::Display for Commands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} commands", self.0.commands.len())
    }
}

impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub trait Wire {
    type Form;
    fn to_wire(self) -> Self::Form;
    fn from_wire(form: Self::Form) -> Self;
}

impl<T: Wire> Wire for Option<T> {
    type Form = Option<T::Form>;
    fn to_wire(self) -> Self::Form {
        self.map(T::to_wire)
    }
    fn from_wire(form: Self::Form) -> Self {
        form.map(T::from_wire)
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Form = Vec<T::Form>;
    fn to_wire(self) -> Self::Form {
        self.into_iter().map(T::to_wire).collect()
    }
    fn from_wire(form: Self::Form) -> Self {
        form.into_iter().map(T::from_wire).collect()
    }
}

/// For a field that every sender sets.
pub fn required<T: Wire<Form: Default>>(form: Option<T::Form>) -> T {
    T::from_wire(form.unwrap_or_default())
}

impl Wire for LogId {
    type Form = log::LogId;
    fn to_wire(self) -> log::LogId {
        log::LogId { term: self.leader_id.term, leader: self.leader_id.node_id, index: self.index }
    }
    fn from_wire(log::LogId { term, leader, index }: log::LogId) -> Self {
        Self::new(LeaderId { term, node_id: leader }, index)
    }
}

impl Wire for Vote {
    type Form = log::Ballot;
    fn to_wire(self) -> log::Ballot {
        log::Ballot { term: self.leader_id.term, leader: self.leader_id.node_id, committed: self.committed }
    }
    fn from_wire(log::Ballot { term, leader, committed }: log::Ballot) -> Self {
        Self { leader_id: LeaderId { term, node_id: leader }, committed }
    }
}

impl Wire for Membership {
    type Form = log::Membership;
    fn to_wire(self) -> log::Membership {
        let voters = |ids: &BTreeSet<u64>| log::Voters { ids: ids.iter().copied().collect() };
        let members = self.nodes().map(|(id, member)| (*id, member.clone())).collect();
        log::Membership { configs: self.get_joint_config().iter().map(voters).collect(), members }
    }
    fn from_wire(log::Membership { configs, members }: log::Membership) -> Self {
        let configs = configs.into_iter().map(|voters| voters.ids.into_iter().collect()).collect();
        // Only the empty membership, of a log that has none yet, is not valid.
        Self::new(configs, BTreeMap::from_iter(members)).unwrap_or_default()
    }
}

impl Wire for RaftEntry {
    type Form = log::Entry;
    fn to_wire(self) -> log::Entry {
        let payload = match self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(Commands(commands)) => Some(Payload::Commands(commands)),
            EntryPayload::Membership(membership) => Some(Payload::Membership(membership.to_wire())),
        };
        log::Entry { id: Some(self.log_id.to_wire()), payload }
    }
    fn from_wire(entry: log::Entry) -> Self {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(Payload::Commands(commands)) => EntryPayload::Normal(Commands(commands)),
            Some(Payload::Membership(membership)) => EntryPayload::Membership(Wire::from_wire(membership)),
        };
        Self { log_id: required(entry.id), payload }
    }
}

impl Wire for SnapshotMeta {
    type Form = log::SnapshotHeader;
    fn to_wire(self) -> log::SnapshotHeader {
        log::SnapshotHeader {
            last: self.last_log_id.to_wire(),
            membership_id: (*self.last_membership.log_id()).to_wire(),
            membership: Some(self.last_membership.membership().clone().to_wire()),
        }
    }
    fn from_wire(header: log::SnapshotHeader) -> Self {
        let last_membership = StoredMembership::new(Wire::from_wire(header.membership_id), required(header.membership));
        Self { last_log_id: Wire::from_wire(header.last), last_membership }
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Form = log::AppendRequest;
    fn to_wire(self) -> log::AppendRequest {
        log::AppendRequest {
            vote: Some(self.vote.to_wire()),
            previous: self.prev_log_id.to_wire(),
            entries: self.entries.to_wire(),
            commit: self.leader_commit.to_wire(),
            acknowledged: None,
        }
    }
    fn from_wire(request: log::AppendRequest) -> Self {
        Self {
            vote: required(request.vote),
            prev_log_id: Wire::from_wire(request.previous),
            entries: Wire::from_wire(request.entries),
            leader_commit: Wire::from_wire(request.commit),
        }
    }
}

impl Wire for StreamAppendResult<Types> {
    type Form = log::AppendReply;
    fn to_wire(self) -> log::AppendReply {
        let result = match self {
            Ok(matched) => matched.to_wire().map(append_reply::Result::Matched),
            Err(StreamAppendError::Conflict(id)) => Some(append_reply::Result::Conflict(id.to_wire())),
            Err(StreamAppendError::HigherVote(vote)) => Some(append_reply::Result::HigherVote(vote.to_wire())),
        };
        log::AppendReply { result }
    }
    fn from_wire(reply: log::AppendReply) -> Self {
        match reply.result {
            None => Ok(None),
            Some(append_reply::Result::Matched(id)) => Ok(Some(Wire::from_wire(id))),
            Some(append_reply::Result::Conflict(id)) => Err(StreamAppendError::Conflict(Wire::from_wire(id))),
            Some(append_reply::Result::HigherVote(vote)) => Err(StreamAppendError::HigherVote(Wire::from_wire(vote))),
        }
    }
}

impl Wire for VoteRequest<Types> {
    type Form = log::VoteRequest;
    fn to_wire(self) -> log::VoteRequest {
        let Self { vote, last_log_id, leadership_transfer } = self;
        log::VoteRequest { vote: Some(vote.to_wire()), last: last_log_id.to_wire(), leadership_transfer }
    }
    fn from_wire(log::VoteRequest { vote, last, leadership_transfer }: log::VoteRequest) -> Self {
        Self { vote: required(vote), last_log_id: Wire::from_wire(last), leadership_transfer }
    }
}

impl Wire for VoteResponse<Types> {
    type Form = log::VoteReply;
    fn to_wire(self) -> log::VoteReply {
        log::VoteReply { vote: Some(self.vote.to_wire()), granted: self.vote_granted, last: self.last_log_id.to_wire() }
    }
    fn from_wire(reply: log::VoteReply) -> Self {
        Self { vote: required(reply.vote), vote_granted: reply.granted, last_log_id: Wire::from_wire(reply.last) }
    }
}
