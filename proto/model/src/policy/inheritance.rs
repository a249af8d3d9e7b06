//! What holds for one user in one account, where the nearest record that states a value gives it.

use std::collections::BTreeSet;

use super::{Account, AdminLevel, Directory, Entitlement, Membership, NORMAL_QOS, OTHERS, ROOT_ACCOUNT};
use super::{Shares, UserRecord};
use crate::AccountName;

/// A user, as rules name them.
#[derive(Clone, Copy, Debug)]
pub struct Person<'a> {
    pub name: &'a str,
    /// Each with its mark, as in `@physics`.
    pub groups: &'a [String],
}

impl Person<'_> {
    pub fn is_among(self, names: &[String]) -> bool {
        names.iter().any(|name| name == self.name || self.groups.contains(name))
    }
}

impl Directory {
    /// The user's own record, and then those of their groups.
    pub fn records_of<'a>(&'a self, person: Person<'a>) -> impl Iterator<Item = &'a UserRecord> {
        // Or a user who is called `@wheel` would be taken for that group.
        let own = Some(person.name).filter(|name| *name != OTHERS && !name.starts_with(super::GROUP_MARK));
        own.into_iter().chain(person.groups.iter().map(String::as_str)).filter_map(|name| self.user(name))
    }

    pub fn admin_level(&self, person: Person) -> AdminLevel {
        self.records_of(person).map(|record| record.admin_level).max().unwrap_or_default()
    }

    pub fn membership<'a>(&'a self, person: Person<'a>, account: &str, partition: &str) -> Option<&'a Membership> {
        self.records_of(person).find_map(|record| record.membership(account, partition))
    }

    /// In any partition.
    pub fn admits(&self, person: Person, account: &Account) -> bool {
        account.is_open || self.records_of(person).any(|record| !record.memberships_of(&account.name).is_empty())
    }

    /// The stated one, or else the first that lists them.
    pub fn default_account<'a>(&'a self, person: Person<'a>) -> Option<&'a AccountName> {
        let stated = self.records_of(person).find_map(|record| record.default_account.as_ref());
        let first = || self.records_of(person).find_map(|record| record.memberships.first()).map(|it| &it.account);
        stated.or_else(first).or_else(|| self.user(OTHERS)?.default_account.as_ref())
    }

    /// What is stated for the user in whichever account, the nearest first.
    pub fn of_user<'a>(&'a self, person: Person<'a>) -> impl Iterator<Item = &'a Entitlement> {
        self.records_of(person).chain(self.user(OTHERS)).map(|record| &record.entitlement)
    }

    /// What is stated for this one account or label, the nearest first. The root has nothing from `*`, or that would be
    /// a limit for the whole cluster.
    pub fn of_account<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Entitlement> + use<'a> {
        let own = self.account(name);
        let others = self.other_accounts().filter(|_| own.is_none() || name != ROOT_ACCOUNT);
        own.into_iter().chain(others).map(|account| &account.entitlement)
    }

    /// What the account hands down to its members, the nearest first.
    pub fn handed_down<'a>(&'a self, account: &str) -> impl Iterator<Item = &'a Entitlement> + use<'a> {
        self.lineage(account).chain(self.other_accounts()).map(|account| &account.entitlement)
    }

    /// Everything that holds for a job, the nearest first.
    pub fn entitlements<'a>(&'a self, person: Person<'a>, account: Option<&str>, partition: &str) -> Entitlements<'a> {
        let member = account.and_then(|account| self.membership(person, account, partition));
        let own = member.into_iter().map(|it| &it.entitlement).chain(self.of_user(person));
        Entitlements(own.chain(account.into_iter().flat_map(|account| self.handed_down(account))).collect())
    }

    pub fn shares_of_account(&self, name: &str) -> Shares {
        self.of_account(name).find_map(|it| it.shares).unwrap_or_default()
    }

    /// Among the members of the account, or else among those who compete without one.
    pub fn shares_of_user(&self, person: Person, account: Option<&str>) -> Shares {
        let memberships = self.records_of(person).flat_map(|it| it.memberships_of(account.unwrap_or_default()));
        let mut stated = memberships.map(|it| &it.entitlement).chain(self.of_user(person));
        stated.find_map(|it| it.shares).unwrap_or_default()
    }
}

/// The nearest comes first.
pub struct Entitlements<'a>(pub Vec<&'a Entitlement>);

impl<'a> Entitlements<'a> {
    pub fn allowed_qos(&self) -> BTreeSet<&'a str> {
        let mut allowed = BTreeSet::from([NORMAL_QOS]);
        self.0.iter().rev().for_each(|entitlement| entitlement.qos.apply_to(&mut allowed));
        allowed
    }

    pub fn default_qos(&self) -> Option<&'a str> {
        self.0.iter().find_map(|entitlement| entitlement.default_qos.as_deref())
    }

    pub fn priority(&self) -> u32 {
        self.0.iter().find_map(|entitlement| entitlement.priority).unwrap_or(0)
    }
}
