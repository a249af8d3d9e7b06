//! Which hosts may join the cluster, and whose certificates are void.

use imbl::OrdMap;
use rota_proto::change_nodes_request::Action;
use rota_proto::log::{ChangeNodes, Invitation, Invite, Join, NodeSilence, RemoveHosts};
use rota_proto::units::counted;
use rota_proto::{ChangeNodesRequest, Event, EventKind, HostId, Liveness, Removal};

use crate::State;
use crate::refuse::{self, Result};

const MAX_HOSTS: usize = 200_000;
/// The reason for the drain of a removed node. Joining again lifts it.
const REMOVED: &str = "removed from the cluster";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hosts {
    pub invitations: OrdMap<HostId, Invitation>,
    pub removals: OrdMap<HostId, Removal>,
}

impl State {
    pub fn removals(&self) -> impl Iterator<Item = &Removal> {
        self.hosts.removals.values()
    }

    /// The certificates of a host that joined before this time are void.
    pub fn void_before_ms(&self, host: &HostId) -> u64 {
        let epoch = if host.is_controller { self.header.epoch } else { 0 };
        self.hosts.removals.get(host).map_or(0, |removal| removal.before_ms).max(epoch)
    }

    /// The invitation that lets this key join.
    pub fn invitation_for(&self, join: &Join, now_ms: u64) -> Result<&Invitation> {
        let name = &join.host().name;
        let refuse = |why: &str| Err(refuse::forbidden(format!("{why}; `rota host invite {name}` makes a new token")));
        match self.hosts.invitations.get(join.host()).filter(|it| it.terms().hash == join.hash) {
            None => refuse("the token does not invite this host, or has been withdrawn or replaced"),
            Some(it) if it.terms().expires_ms <= now_ms => refuse("the token has expired"),
            Some(it) if it.joined_ms > 0 && it.public_key != join.public_key => {
                refuse(&format!("{name} has already joined with this token"))
            }
            Some(invitation) => Ok(invitation),
        }
    }

    pub(crate) fn invite(&mut self, Invite { hosts, terms, by }: Invite) -> Result {
        let mut invitations: OrdMap<_, _> =
            self.hosts.invitations.clone().into_iter().filter(|(_, it)| it.terms().expires_ms > self.now()).collect();
        if invitations.len() + hosts.len() > MAX_HOSTS {
            return Err(refuse::over_limit(format!("at most {MAX_HOSTS} hosts are invited at a time")));
        }
        let grants = terms.iter().map(|terms| terms.grants.join(", ")).collect::<String>();
        self.note_nodes(hosts.iter().map(|host| &host.name), Event::new(EventKind::HostInvited, &by, grants));
        for host in hosts {
            // A command may be committed twice, which must not make a used invitation new.
            if invitations.get(&host).is_none_or(|earlier: &Invitation| earlier.terms != terms) {
                invitations
                    .insert(host.clone(), Invitation { host: Some(host), terms: terms.clone(), ..Default::default() });
            }
        }
        self.hosts.invitations = invitations;
        Ok(())
    }

    /// Gives the time for the host's certificate.
    pub(crate) fn join(&mut self, join: &Join) -> Result<u64> {
        let (host, mut invitation) = (join.host(), self.invitation_for(join, self.now())?.clone());
        if invitation.joined_ms == 0 {
            invitation.joined_ms = self.now().max(self.void_before_ms(host));
            invitation.public_key.clone_from(&join.public_key);
            self.hosts.invitations.insert(host.clone(), invitation.clone());
            self.note_nodes([&host.name], Event::new(EventKind::HostJoined, "", invitation.terms().grants.join(", ")));
        }
        if let Some(node) = self.ledger.node_id(&host.name).filter(|_| !host.is_controller) {
            self.ledger.edit_status(node, |status| drop(status.drain.take_if(|drain| drain.reason == REMOVED)));
        }
        Ok(invitation.joined_ms)
    }

    pub(crate) fn remove_hosts(&mut self, RemoveHosts { caller, request }: RemoveHosts) -> Result {
        let request = request.unwrap_or_default();
        if self.hosts.removals.len() + request.names.len() > MAX_HOSTS {
            return Err(refuse::over_limit(format!("a cluster remembers at most {MAX_HOSTS} removed hosts")));
        }
        let nodes = || request.names.iter().filter_map(|name| self.ledger.node_named(name));
        if let Some(busy) = nodes().find(|node| !node.attempts.is_empty() && !request.force) {
            let (name, jobs) = (busy.name(), counted(busy.attempts.len(), "job"));
            return Err(refuse::wrong_state(format!("node {name} has {jobs}; drain it and wait, or give --force")));
        }
        let nodes: Vec<String> = nodes().map(|node| node.name().into()).collect();
        let by = caller.as_ref().map(|caller| caller.user().name.clone()).unwrap_or_default();
        self.note_nodes(&request.names, Event::new(EventKind::HostRemoved, &by, ""));
        let down = ChangeNodesRequest { nodes: nodes.clone(), action: Some(Action::Down(REMOVED.into())) };
        if !nodes.is_empty() {
            self.change_nodes(&ChangeNodes { caller, request: Some(down) })?;
        }
        for node in nodes {
            self.note_silence(&NodeSilence { node, liveness: Liveness::Lost.into() })?;
        }
        for name in request.names {
            self.void(Removal { host: Some(HostId { name, is_controller: false }), before_ms: 0 });
        }
        Ok(())
    }

    /// A time of 0 takes in every certificate so far, and the invitation.
    pub(crate) fn void(&mut self, mut removal: Removal) {
        let host = removal.host().clone();
        if removal.before_ms == 0 {
            let joined_ms = self.hosts.invitations.remove(&host).map_or(0, |invitation| invitation.joined_ms);
            removal.before_ms = self.now().max(joined_ms).max(self.void_before_ms(&host)) + 1;
        }
        if removal.before_ms > self.void_before_ms(&host) {
            self.hosts.removals.insert(host, removal);
        }
    }
}
