//! The directory as Slurm sees it: an association for each account, and one for each user in each of theirs.

use rota_dialects::accounting::tree;
use rota_model::policy::{Account, Directory, Entitlement, Entitlements, Limits, Membership, OTHERS, ROOT_ACCOUNT};
use rota_model::policy::{Extent, Record, Shares, UserRecord, parent_of};

#[derive(Clone, Copy)]
pub struct Association<'a> {
    pub directory: &'a Directory,
    pub account: &'a Account,
    pub member: Option<(&'a UserRecord, &'a Membership)>,
}

/// Puts in what Slurm always has, so that it is listed. Such a copy must not be sent back.
pub fn with_implicit_records(mut directory: Directory) -> anyhow::Result<Directory> {
    directory.put(Record::Account(tree::account(&directory, ROOT_ACCOUNT)?));
    if directory.user("root").is_none() {
        directory.put(Record::User(tree::implicit_root()));
    }
    Ok(directory)
}

impl<'a> Association<'a> {
    /// Each account comes before its members, and those before the accounts below it.
    pub fn all(directory: &'a Directory) -> Vec<Self> {
        let accounts =
            directory.account(ROOT_ACCOUNT).into_iter().flat_map(|root| tree::subtree(directory, root.clone()));
        accounts
            .filter_map(|(account, _)| directory.account(&account.name))
            .flat_map(|it| Self::within(directory, it))
            .collect()
    }

    /// The account's own, and its members'.
    pub fn within(directory: &'a Directory, account: &'a Account) -> impl Iterator<Item = Self> {
        let members = directory.members(&account.name).filter(|user| user.name != OTHERS);
        let members =
            members.flat_map(|user| user.memberships_of(&account.name).iter().map(move |it| Some((user, it))));
        [None].into_iter().chain(members).map(move |member| Self { directory, account, member })
    }

    pub fn of_user(directory: &'a Directory, user: &'a UserRecord) -> impl Iterator<Item = Self> {
        let of = move |it: &'a Membership| {
            Some(Self { directory, account: directory.account(&it.account)?, member: Some((user, it)) })
        };
        user.memberships.iter().filter_map(of)
    }

    pub fn partition(self) -> &'a str {
        self.member.and_then(|(_, it)| it.partition.as_deref()).unwrap_or_default()
    }

    /// Only an account has one.
    pub fn parent(self) -> &'a str {
        parent_of(self.account).filter(|_| self.member.is_none()).unwrap_or_default()
    }

    /// How many associations are above it.
    pub fn depth(self) -> usize {
        self.directory.lineage(&self.account.name).count() - usize::from(self.member.is_none())
    }

    pub fn own(self) -> &'a Entitlement {
        self.member.map_or(&self.account.entitlement, |(_, it)| &it.entitlement)
    }

    pub fn shares(self) -> Shares {
        match self.member {
            Some((user, it)) => it.entitlement.shares.or(user.entitlement.shares).unwrap_or_default(),
            None => self.directory.shares_of_account(&self.account.name),
        }
    }

    /// Its own values, and those that are handed down to it.
    pub fn entitlements(self) -> Entitlements<'a> {
        let of_member = self.member.into_iter().flat_map(|(user, it)| [&it.entitlement, &user.entitlement]);
        Entitlements(of_member.chain(self.directory.handed_down(&self.account.name)).collect())
    }

    pub fn limits_in_force(self) -> Limits {
        let is_handed_down =
            |extent: Extent| extent.is_of_one_job() || matches!(extent, Extent::RunningPerUser | Extent::QueuedPerUser);
        let handed_down = self.entitlements().0.into_iter().rev().flat_map(|it| it.limits.iter());
        let all = handed_down.filter(|limit| is_handed_down(limit.0)).chain(self.own().limits.iter());
        all.map(|(extent, resource, amount)| (extent, resource.clone(), amount)).collect()
    }
}
