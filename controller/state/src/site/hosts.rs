//! Which hosts may join the cluster, and whose certificates are void.

use std::time::Duration;

use imbl::OrdMap;
use rota_model::{Cause, Detail, Event, EventKind, HostId, Liveness, Moment, Removal};

use crate::State;
use crate::command::{Invite, Join, RemoveHosts, Terms};
use crate::refused::{Refused, Result};

const MAX_HOSTS: usize = 200_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hosts {
    pub invitations: OrdMap<HostId, Invitation>,
    pub removals: OrdMap<HostId, Removal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Invitation {
    pub host: HostId,
    pub terms: Terms,
    /// Once it is used: when, and by which key.
    pub joined: Option<Moment>,
    pub public_key: Vec<u8>,
}

impl State {
    pub fn removals(&self) -> impl Iterator<Item = &Removal> {
        self.hosts.removals.values()
    }

    /// The certificates of a host that joined before this time are void.
    pub fn void_before(&self, host: &HostId) -> Moment {
        // A restored backup has new controllers.
        let restored = Moment::from_millis(if host.is_controller { self.header.epoch } else { 0 });
        self.hosts.removals.get(host).map_or(restored, |removal| removal.before.max(restored))
    }

    /// The invitation that lets this key join.
    pub fn invitation_for(&self, join: &Join, now: Moment) -> Result<&Invitation> {
        let name = join.host.name.clone();
        match self.hosts.invitations.get(&join.host).filter(|invitation| invitation.terms.hash == join.hash) {
            None => Err(Refused::NotInvited(name)),
            Some(expired) if expired.terms.expires <= now => Err(Refused::InvitationExpired(name)),
            Some(used) if used.joined.is_some() && used.public_key != join.public_key => {
                Err(Refused::InvitationUsed(name))
            }
            Some(invitation) => Ok(invitation),
        }
    }

    pub(crate) fn invite(&mut self, Invite { hosts, terms, by }: Invite) -> Result {
        let expired = self.hosts.invitations.values().filter(|invitation| invitation.terms.expires <= self.now());
        let expired: Vec<_> = expired.map(|invitation| invitation.host.clone()).collect();
        if self.hosts.invitations.len() - expired.len() + hosts.len() > MAX_HOSTS {
            return Err(Refused::TooManyInvitations(MAX_HOSTS));
        }
        expired.iter().for_each(|host| _ = self.hosts.invitations.remove(host));
        let event = Event::new(EventKind::HostInvited, &by, Detail::text(terms.grants.join(", ")));
        self.note_nodes(hosts.iter().map(|host| &host.name), event);
        for host in hosts {
            // A command may be committed twice, which must not make a used invitation new.
            if self.hosts.invitations.get(&host).is_none_or(|earlier| earlier.terms != terms) {
                let invitation = Invitation { host, terms: terms.clone(), joined: None, public_key: Vec::new() };
                self.hosts.invitations.insert(invitation.host.clone(), invitation);
            }
        }
        Ok(())
    }

    /// Gives the time for the host's certificate.
    pub(crate) fn join(&mut self, join: &Join) -> Result<Moment> {
        let (host, invitation) = (&join.host, self.invitation_for(join, self.now())?.clone());
        let joined = invitation.joined.unwrap_or(self.now().max(self.void_before(host)));
        if invitation.joined.is_none() {
            let grants = Detail::text(invitation.terms.grants.join(", "));
            self.note_nodes([&host.name], Event::new(EventKind::HostJoined, "", grants));
            let used = Invitation { joined: Some(joined), public_key: join.public_key.clone(), ..invitation };
            self.hosts.invitations.insert(host.clone(), used);
        }
        if !host.is_controller
            && let Some(node) = self.ledger.node_id(&host.name)
        {
            self.ledger.edit_status(node, |status| _ = status.drain.take_if(|drain| drain.reason.is_host_removal()));
        }
        Ok(joined)
    }

    pub(crate) fn remove_hosts(&mut self, RemoveHosts { caller, names, force }: RemoveHosts) -> Result {
        if self.hosts.removals.len() + names.len() > MAX_HOSTS {
            return Err(Refused::TooManyRemovals(MAX_HOSTS));
        }
        let nodes: Vec<_> = names.iter().filter_map(|name| self.ledger.node_id(name)).collect();
        if !force
            && let Some(busy) = nodes.iter().map(|&id| self.ledger.node(id)).find(|node| !node.attempts.is_empty())
        {
            return Err(Refused::NodeHasJobs { node: busy.name().into(), jobs: busy.attempts.len() });
        }
        let by = &caller.user.name;
        self.note_nodes(&names, Event::new(EventKind::HostRemoved, by, None));
        if !nodes.is_empty() {
            self.take_down(&nodes, Cause::HostRemoved {}, by);
        }
        nodes.into_iter().for_each(|id| self.note_silence(id, Liveness::Lost));
        for name in names {
            self.void(Removal { host: HostId { name, is_controller: false }, before: Moment::EPOCH });
        }
        Ok(())
    }

    /// `Moment::EPOCH` takes in every certificate so far, and the invitation.
    pub(crate) fn void(&mut self, Removal { host, mut before }: Removal) {
        if before == Moment::EPOCH {
            let joined = self.hosts.invitations.remove(&host).and_then(|invitation| invitation.joined);
            let latest = self.now().max(self.void_before(&host)).max(joined.unwrap_or(Moment::EPOCH));
            before = latest + Duration::from_millis(1);
        }
        if before > self.void_before(&host) {
            self.hosts.removals.insert(host.clone(), Removal { host, before });
        }
    }
}
