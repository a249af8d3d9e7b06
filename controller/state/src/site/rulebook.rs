//! The configuration and the directory, as they bear on one job or one caller.

use rota_model::policy::{AdminLevel, Directory, GROUP_MARK, Person, Qos};
use rota_model::{AccountName, Caller, Config, Request, Uid};

use crate::{Class, State};

#[derive(Clone, Copy)]
pub struct Rulebook<'a> {
    pub config: &'a Config,
    pub directory: &'a Directory,
}

impl<'a> Rulebook<'a> {
    /// Any other is only a label.
    pub fn declared_account<'c>(&self, class: &'c Class) -> Option<&'c AccountName> {
        class.account.as_ref().filter(|account| self.directory.account(account).is_some())
    }

    pub fn qos(&self, request: &Request) -> Option<&'a Qos> {
        self.directory.qos(request.terms.qos.as_ref()?)
    }

    /// What the site has made them, from whichever host they call.
    pub fn admin_level(&self, uid: Uid, person: Person) -> AdminLevel {
        if uid == Uid::ROOT || person.is_among(&self.config.administrators) {
            return AdminLevel::Administrator;
        }
        self.directory.admin_level(person)
    }

    pub fn is_coordinated_by(&self, caller: &Caller, account: &str) -> bool {
        caller.rights.coordinates.iter().any(|top| self.directory.is_within(account, top))
    }

    /// Whether they may hold, change and cancel a job of this owner's, in this account.
    pub fn may_manage(&self, caller: &Caller, owner: Uid, account: Option<&str>) -> bool {
        caller.user.uid == owner || caller.is_operator() || account.is_some_and(|it| self.is_coordinated_by(caller, it))
    }
}

impl State {
    pub fn rulebook(&self) -> Rulebook<'_> {
        Rulebook { config: self.config(), directory: self.directory() }
    }

    pub fn names_any_group(&self) -> bool {
        self.directory().has_groups() || self.listed_users().any(|name| name.starts_with(GROUP_MARK))
    }

    /// Whether any rule names this user, or this group with its mark.
    pub fn names(&self, name: &str) -> bool {
        self.directory().user(name).is_some() || self.listed_users().any(|listed| listed == name)
    }

    fn listed_users(&self) -> impl Iterator<Item = &String> {
        let of_partitions = self.config().partitions.iter().flat_map(|partition| partition.policy.users.names());
        let of_reservations = self.reservations().flat_map(|reservation| &reservation.users);
        self.config().administrators.iter().chain(of_partitions).chain(of_reservations)
    }
}
