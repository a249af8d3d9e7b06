//! Which changes to the directory an operator or a coordinator may make. Neither can give more than they have.

use std::collections::BTreeSet;

use rota_model::policy::{Account, AdminLevel, Directory, Edit, Entitlement, Entitlements, Extent, Membership, OTHERS};
use rota_model::policy::{GROUP_MARK, Record, RecordName, UserRecord, parent_of};
use rota_model::{AccountName, Caller};
use rota_state::command::ChangeDirectory;

use crate::error::{Error, Result};

pub fn check_may_make(directory: &Directory, caller: &Caller, change: &ChangeDirectory) -> Result {
    if caller.is_administrator {
        return Ok(());
    }
    if !caller.is_operator() && (caller.rights.coordinates.is_empty() || !change.resets.is_empty()) {
        let what = if change.resets.is_empty() {
            ", an operator or a coordinator changes accounts"
        } else {
            " or an operator resets use"
        };
        return Err(Error::Forbidden(format!("only an administrator{what}")));
    }
    let mut edited = directory.clone();
    edited.edit(&change.edits);
    let coordinator = Coordinator { before: directory, after: &edited, tops: &caller.rights.coordinates };
    for edit in &change.edits {
        // A retry finds its own change made, and `apply` then does nothing.
        let (before, after) = (directory.record(edit.name()), edited.record(edit.name()));
        let verdict = match edit.name() {
            RecordName::Qos(_) => Err("only an administrator changes a QOS".into()),
            _ if admin_level(edit.before()) != admin_level(edit.after()) => {
                Err("only an administrator changes a role".into())
            }
            _ if caller.is_operator() || before == after => Ok(()),
            _ => coordinator.check(edit),
        };
        verdict.map_err(|problem| Error::Forbidden(format!("{}: {problem}", edit.name())))?;
    }
    Ok(())
}

fn admin_level(record: Option<&Record>) -> AdminLevel {
    if let Some(Record::User(user)) = record { user.admin_level } else { AdminLevel::None }
}

struct Coordinator<'a> {
    before: &'a Directory,
    after: &'a Directory,
    tops: &'a [AccountName],
}

impl Coordinator<'_> {
    fn check(&self, edit: &Edit) -> Result<(), String> {
        let nobody = |name| UserRecord::named(name);
        match (edit.before(), edit.after()) {
            (Some(Record::User(before)), Some(Record::User(after))) => self.check_user(before, after),
            (None, Some(Record::User(after))) => self.check_user(&nobody(&after.name), after),
            (Some(Record::User(before)), None) => self.check_user(before, &nobody(&before.name)),
            (before, after) => {
                if let Some(Record::Account(account)) = before {
                    self.top_of(self.before, parent_of(account))?;
                }
                if let Some(Record::Account(account)) = after { self.check_account(account) } else { Ok(()) }
            }
        }
    }

    /// The account that they coordinate is set from above, so only those below it are theirs to change.
    fn check_account(&self, account: &Account) -> Result<(), String> {
        self.check_within(self.top_of(self.after, parent_of(account))?, &account.entitlement, None)
    }

    fn check_user(&self, before: &UserRecord, after: &UserRecord) -> Result<(), String> {
        if before.entitlement != after.entitlement || after.name == OTHERS {
            return Err("a coordinator changes only what holds within their accounts".into());
        }
        let not_in = |one: &Membership, other: &UserRecord| !other.memberships.contains(one);
        for gone in before.memberships.iter().filter(|it| not_in(it, after)) {
            self.top_of(self.before, Some(&gone.account))?;
        }
        for new in after.memberships.iter().filter(|it| not_in(it, before)) {
            let earlier = before.memberships_of(&new.account).iter().find(|it| it.partition == new.partition);
            let top = self.top_of(self.after, Some(&new.account))?;
            self.check_within(top, &new.entitlement, earlier.map(|it| &it.entitlement))?;
        }
        let [old, new] = [before, after].map(|user| BTreeSet::from_iter(&user.coordinates));
        old.difference(&new).try_for_each(|account| self.top_of(self.before, Some(account)).map(drop))?;
        new.difference(&old).try_for_each(|account| self.top_of(self.after, Some(account)).map(drop))?;
        if before.default_account != after.default_account {
            let is_group = after.name.starts_with(GROUP_MARK);
            let present = before.default_account.as_ref().or(before.memberships.first().map(|it| &it.account));
            if is_group
                || present.is_some_and(|it| {
                    after.default_account.as_ref() != Some(it) && self.top_of(self.before, Some(it)).is_err()
                })
            {
                return Err("their default account is not one that you coordinate".into());
            }
        }
        Ok(())
    }

    /// The account that they coordinate, and that this one is within.
    fn top_of(&self, directory: &Directory, account: Option<&str>) -> Result<&AccountName, String> {
        let name = account.unwrap_or_default();
        let top = self.tops.iter().find(|top| directory.is_within(name, top));
        top.ok_or_else(|| format!("you do not coordinate account {name}"))
    }

    /// What is handed down can be overridden below, so a coordinator may only narrow it. They may leave what is there.
    fn check_within(&self, top: &str, wanted: &Entitlement, earlier: Option<&Entitlement>) -> Result<(), String> {
        let above = Entitlements(self.before.handed_down(top).collect());
        let mut allowed = above.allowed_qos();
        allowed.extend(earlier.iter().flat_map(|it| &it.qos.added).map(String::as_str));
        if let Some(qos) = wanted.qos.added.iter().find(|qos| !allowed.contains(qos.as_str())) {
            return Err(format!("account {top} may not use QOS {qos}, so you cannot grant it"));
        }
        if wanted.priority.is_some_and(|it| it > above.priority())
            && wanted.priority != earlier.and_then(|it| it.priority)
        {
            return Err(format!("a priority above that of account {top} is for an operator to give"));
        }
        for (extent, resource, amount) in wanted.limits.iter() {
            let of = |entitlement: &Entitlement| entitlement.limits.get(extent, resource.clone());
            let Some(bound) = above.0.iter().find_map(|it| of(it)) else { continue };
            let is_looser = if extent == Extent::LeastPerJob { amount < bound } else { amount > bound };
            if is_looser && earlier.and_then(of) != Some(amount) {
                return Err(format!("{}.{resource} may not be looser than that of account {top}", extent.key()));
            }
        }
        Ok(())
    }
}
