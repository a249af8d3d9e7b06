//! The site's accounts, users and QOS. A copy costs a few pointers, and a change costs the same at any size.

use std::collections::BTreeSet;
use std::iter::successors;
use std::sync::{Arc, LazyLock};

use imbl::{OrdMap, OrdSet};

use super::{Account, Edit, GROUP_MARK, NORMAL_QOS, OTHERS, Qos, ROOT_ACCOUNT, Record, RecordName, UserRecord};
use crate::AccountName;

/// The most accounts from the root to a leaf.
pub const MAX_DEPTH: usize = 32;

static ROOT: LazyLock<Account> = LazyLock::new(|| Account::named(ROOT_ACCOUNT));
static NORMAL: LazyLock<Qos> = LazyLock::new(|| Qos::named(NORMAL_QOS));

/// An account, with the name of something that belongs to it.
type Pairs = OrdSet<(AccountName, Arc<str>)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directory {
    accounts: OrdMap<AccountName, Arc<Account>>,
    users: OrdMap<Arc<str>, Arc<UserRecord>>,
    qos: OrdMap<Arc<str>, Arc<Qos>>,
    children: Pairs,
    members: Pairs,
    coordinators: Pairs,
    /// How many memberships each account has, with those below it.
    sizes: OrdMap<AccountName, u64>,
}

impl Directory {
    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty() && self.users.is_empty() && self.qos.is_empty()
    }

    /// Without any, an account is only a label.
    pub fn has_accounts(&self) -> bool {
        self.accounts.len() > usize::from(self.accounts.contains_key(OTHERS))
    }

    /// Without any, a QOS is only a label.
    pub fn has_qos(&self) -> bool {
        !self.qos.is_empty()
    }

    pub fn has_groups(&self) -> bool {
        let mark = GROUP_MARK.to_string();
        self.users.get_next(mark.as_str()).is_some_and(|(name, _)| name.starts_with(GROUP_MARK))
    }

    pub fn account(&self, name: &str) -> Option<&Account> {
        match self.accounts.get(name) {
            _ if name == OTHERS => None,
            None if name == ROOT_ACCOUNT && self.has_accounts() => Some(&ROOT),
            found => found.map(Arc::as_ref),
        }
    }

    pub fn other_accounts(&self) -> Option<&Account> {
        self.accounts.get(OTHERS).map(Arc::as_ref)
    }

    /// Also a group's record, and that of [`OTHERS`].
    pub fn user(&self, name: &str) -> Option<&UserRecord> {
        self.users.get(name).map(Arc::as_ref)
    }

    pub fn qos(&self, name: &str) -> Option<&Qos> {
        match self.qos.get(name) {
            None if name == NORMAL_QOS && self.has_qos() => Some(&NORMAL),
            found => found.map(Arc::as_ref),
        }
    }

    /// These three are by name, and give the records that were put in. So they may lack `root` and `normal`.
    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.accounts.values().map(Arc::as_ref)
    }

    pub fn users(&self) -> impl Iterator<Item = &UserRecord> {
        self.users.values().map(Arc::as_ref)
    }

    pub fn all_qos(&self) -> impl Iterator<Item = &Qos> {
        self.qos.values().map(Arc::as_ref)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        let (accounts, users) =
            (self.accounts().cloned().map(Record::Account), self.users().cloned().map(Record::User));
        accounts.chain(users).chain(self.all_qos().cloned().map(Record::Qos))
    }

    /// As it was put in.
    pub fn record(&self, name: RecordName) -> Option<Record> {
        match name {
            RecordName::Account(name) => self.accounts.get(name).map(|it| Record::Account(Account::clone(it))),
            RecordName::User(name) => self.user(name).cloned().map(Record::User),
            RecordName::Qos(name) => self.qos.get(name).map(|it| Record::Qos(Qos::clone(it))),
        }
    }

    /// The account, its parent, and so on to the root. Nothing for a label.
    pub fn lineage<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Account> + use<'a> {
        successors(self.account(name), |account| self.account(parent_of(account)?)).take(MAX_DEPTH)
    }

    /// Whether `name` is `top`, or below it.
    pub fn is_within(&self, name: &str, top: &str) -> bool {
        self.lineage(name).any(|account| *account.name == *top)
    }

    pub fn children<'a>(&'a self, account: &str) -> impl Iterator<Item = &'a Account> + use<'a> {
        paired(&self.children, account, "").filter_map(|name| self.account(name))
    }

    /// Those with a membership of this very account.
    pub fn members<'a>(&'a self, account: &str) -> impl Iterator<Item = &'a UserRecord> + use<'a> {
        paired(&self.members, account, "").filter_map(|name| self.user(name))
    }

    pub fn has_group_as_member(&self, account: &str) -> bool {
        paired(&self.members, account, &GROUP_MARK.to_string()).next().is_some_and(|name| name.starts_with(GROUP_MARK))
    }

    pub fn coordinators<'a>(&'a self, account: &str) -> impl Iterator<Item = &'a UserRecord> + use<'a> {
        paired(&self.coordinators, account, "").filter_map(|name| self.user(name))
    }

    /// How many memberships it has, with the accounts below it.
    pub fn size(&self, account: &str) -> u64 {
        self.sizes.get(account).copied().unwrap_or(0)
    }

    /// Adds a record, or replaces the one of its name. [`Self::check_references`] tells whether that has left it whole.
    pub fn put(&mut self, record: Record) {
        self.remove(record.name());
        match record {
            Record::Account(mut account) => {
                account.parent.take_if(|parent| **parent == *ROOT_ACCOUNT);
                let account = Arc::new(account);
                self.accounts.insert(account.name.clone(), account.clone());
                self.index_account(&account, Change::Add);
            }
            Record::User(mut user) => {
                user.memberships.sort_by(|a, b| (&a.account, &a.partition).cmp(&(&b.account, &b.partition)));
                user.memberships.dedup_by(|a, b| (&a.account, &a.partition) == (&b.account, &b.partition));
                user.coordinates.sort();
                user.coordinates.dedup();
                self.index_user(&user, Change::Add);
                self.users.insert(user.name.as_str().into(), user.into());
            }
            Record::Qos(qos) => _ = self.qos.insert(qos.name.as_str().into(), qos.into()),
        }
    }

    pub fn remove(&mut self, name: RecordName) {
        match name {
            RecordName::Account(name) => {
                if let Some(account) = self.accounts.remove(name) {
                    self.index_account(&account, Change::Remove);
                }
            }
            RecordName::User(name) => {
                if let Some(user) = self.users.remove(name) {
                    self.index_user(&user, Change::Remove);
                }
            }
            RecordName::Qos(name) => _ = self.qos.remove(name),
        }
    }

    /// Takes out what the edits replace, and then puts in what they bring. So no account is ever its own ancestor on the
    /// way from one tree to another.
    pub fn edit(&mut self, edits: &[Edit]) {
        edits.iter().for_each(|edit| self.remove(edit.name()));
        edits.iter().filter_map(Edit::after).for_each(|record| self.put(record.clone()));
    }

    /// The edits that make `other` of this one.
    pub fn edits_to(&self, other: &Self) -> Vec<Edit> {
        let gone = self.records().filter(|record| other.record(record.name()).is_none()).map(Edit::Remove);
        let changed = other.records().filter_map(|after| match self.record(after.name()) {
            None => Some(Edit::Add(after)),
            Some(before) if before != after => Some(Edit::Replace { before, after }),
            Some(_) => None,
        });
        changed.chain(gone).collect()
    }

    /// A part that holds these users and accounts, every QOS, and all the accounts that those name or are under.
    pub fn excerpt<'a>(
        &'a self,
        users: impl IntoIterator<Item = &'a UserRecord>,
        accounts: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut part = Self { qos: self.qos.clone(), ..Self::default() };
        let mut named: BTreeSet<&str> = accounts.into_iter().collect();
        for user in users {
            named.extend(user.memberships.iter().map(|it| &it.account).chain(&user.coordinates).map(|it| it.as_str()));
            part.put(Record::User(user.clone()));
        }
        let above: BTreeSet<&str> = named.iter().flat_map(|name| self.lineage(name)).map(|it| &*it.name).collect();
        let records = named.union(&above).filter_map(|name| self.record(RecordName::Account(name)));
        records.for_each(|record| part.put(record));
        part
    }

    fn index_account(&mut self, account: &Account, change: Change) {
        let Some(parent) = parent_of(account) else { return };
        change.in_pairs(&mut self.children, &parent.into(), &account.name);
        self.resize(parent.into(), self.size(&account.name), change);
    }

    fn index_user(&mut self, user: &UserRecord, change: Change) {
        for membership in &user.memberships {
            change.in_pairs(&mut self.members, &membership.account, &user.name);
            self.resize(membership.account.clone(), 1, change);
        }
        user.coordinates.iter().for_each(|account| change.in_pairs(&mut self.coordinators, account, &user.name));
    }

    /// It goes up as far as the records are there. One that comes later takes its size further, so any order will do.
    fn resize(&mut self, first: AccountName, by: u64, change: Change) {
        let above = |name: &AccountName| parent_of(self.accounts.get(name)?).map(AccountName::from);
        let path: Vec<_> = successors(Some(first), above).take(MAX_DEPTH).collect();
        for name in path {
            let size = match change {
                Change::Add => self.size(&name).saturating_add(by),
                Change::Remove => self.size(&name).saturating_sub(by),
            };
            if size == 0 {
                self.sizes.remove(&name)
            } else {
                self.sizes.insert(name, size)
            };
        }
    }
}

impl FromIterator<Record> for Directory {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> Self {
        let mut directory = Self::default();
        records.into_iter().for_each(|record| directory.put(record));
        directory
    }
}

#[derive(Clone, Copy)]
enum Change {
    Add,
    Remove,
}

impl Change {
    fn in_pairs(self, pairs: &mut Pairs, account: &AccountName, name: &str) {
        let pair = (account.clone(), name.into());
        match self {
            Self::Add => pairs.insert(pair),
            Self::Remove => pairs.remove(&pair),
        };
    }
}

/// `None` for the root, and for the record that is no account.
pub fn parent_of(account: &Account) -> Option<&str> {
    match &*account.name {
        ROOT_ACCOUNT | OTHERS => None,
        _ => Some(account.parent.as_deref().unwrap_or(ROOT_ACCOUNT)),
    }
}

fn paired<'a>(pairs: &'a Pairs, account: &str, from: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let account = AccountName::from(account);
    let later = pairs.range((account.clone(), Arc::from(from))..);
    later.take_while(move |(found, _)| *found == account).map(|(_, name)| &**name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::Membership;

    /// Account N is under one of a lower rank, and the ranks differ from tree to tree.
    fn tree() -> impl Strategy<Value = Directory> {
        let ranks = Just(["a", "b", "c", "d", "e"]).prop_shuffle();
        let users = prop::collection::vec(prop::collection::vec(0..5usize, 0..3), 0..4);
        (ranks, prop::array::uniform5(0..5usize), users).prop_map(|(names, parents, users)| {
            let accounts = (0..5).map(|rank| {
                let parent = (parents[rank] < rank).then(|| names[parents[rank]].into());
                Record::Account(Account { parent, ..Account::named(names[rank]) })
            });
            let users = users.iter().enumerate().map(|(number, of)| {
                let memberships = of.iter().map(|&rank| Membership::of(names[rank])).collect();
                Record::User(UserRecord { memberships, ..UserRecord::named(format!("u{number}")) })
            });
            users.chain(accounts.rev()).collect()
        })
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn edits_lead_from_any_tree_to_any_other(mut one in tree(), other in tree()) {
            one.edit(&one.edits_to(&other));
            prop_assert_eq!(&one, &other);
            for top in ["root", "a", "e"] {
                let memberships = one.users().flat_map(|user| &user.memberships);
                prop_assert_eq!(one.size(top), memberships.filter(|it| one.is_within(&it.account, top)).count() as u64);
            }
        }
    }
}
