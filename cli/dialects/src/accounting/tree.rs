//! Finding and removing records of a directory, so that nothing is left that names what has gone.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use rota_model::AccountName;
use rota_model::policy::{Account, AdminLevel, Directory, Entitlement, Membership, NORMAL_QOS, Qos, ROOT_ACCOUNT};
use rota_model::policy::{Record, RecordName, UserRecord};

/// Slurm's names have no letter case, and are kept in lower case. The root is found even before there is any account.
pub fn account(directory: &Directory, name: &str) -> Result<Account> {
    let found = directory.account(name).or_else(|| directory.account(&name.to_lowercase())).cloned();
    let root = || name.eq_ignore_ascii_case(ROOT_ACCOUNT).then(|| Account::named(ROOT_ACCOUNT));
    found.or_else(root).with_context(|| format!("there is no account {name:?}"))
}

pub fn qos(directory: &Directory, name: &str) -> Result<Qos> {
    let found = directory.qos(name).or_else(|| directory.qos(&name.to_lowercase())).cloned();
    let normal = || name.eq_ignore_ascii_case(NORMAL_QOS).then(|| Qos::named(NORMAL_QOS));
    found.or_else(normal).with_context(|| format!("there is no QOS {name:?}"))
}

/// Empty for a user without any.
pub fn default_account(user: &UserRecord) -> &str {
    user.default_account.as_ref().or(user.memberships.first().map(|it| &it.account)).map_or("", |name| name)
}

/// What Slurm says of root holds without a record.
pub fn implicit_root() -> UserRecord {
    UserRecord {
        default_account: Some(ROOT_ACCOUNT.into()),
        admin_level: AdminLevel::Administrator,
        memberships: vec![Membership::of(ROOT_ACCOUNT)],
        ..UserRecord::named("root")
    }
}

/// The name of an account that exists. If it is the first, the root is put in.
pub fn account_to_join(directory: &mut Directory, name: &str) -> Result<AccountName> {
    let account = account(directory, name)?;
    if !directory.has_accounts() {
        directory.put(Record::Account(account.clone()));
    }
    Ok(account.name)
}

/// Spells its parent as the directory does.
pub fn put_account(directory: &mut Directory, mut new: Account) -> Result<()> {
    new.parent = new.parent.map(|name| account(directory, &name).map(|it| it.name)).transpose()?;
    directory.put(Record::Account(new));
    Ok(())
}

/// Spells their default account as the directory does.
pub fn put_user(directory: &mut Directory, mut user: UserRecord) -> Result<()> {
    user.default_account = user.default_account.map(|name| account_to_join(directory, &name)).transpose()?;
    directory.put(Record::User(user));
    Ok(())
}

/// The account and all below it, each before its children, with how far below it is.
pub fn subtree(directory: &Directory, top: Account) -> Vec<(Account, usize)> {
    let (mut found, mut unopened) = (Vec::new(), vec![(top, 0)]);
    while let Some((account, depth)) = unopened.pop() {
        let children: Vec<_> = directory.children(&account.name).map(|child| (child.clone(), depth + 1)).collect();
        unopened.extend(children.into_iter().rev());
        found.push((account, depth));
    }
    found
}

/// Ends the memberships that `is_meant` picks, and returns them. A user goes with their last, unless they have a role or
/// limits of their own.
pub fn remove_memberships(
    directory: &mut Directory,
    mut user: UserRecord,
    is_meant: impl Fn(&Membership) -> bool,
) -> Result<Vec<Membership>> {
    let gone: Vec<_> = user.memberships.extract_if(.., |it| is_meant(it)).collect();
    let is_lost =
        |name: &AccountName| gone.iter().any(|it| it.account == *name) && user.memberships_of(name).is_empty();
    if let Some(default) = user.default_account.clone().filter(is_lost) {
        if let Some(other) = user.memberships.first() {
            bail!(
                "{default} is the default account of {}; first make another their default, such as {}",
                user.name,
                other.account
            );
        }
        user.default_account = None;
    }
    if user == UserRecord::named(&user.name) {
        directory.remove(RecordName::User(&user.name));
    } else {
        directory.put(Record::User(user));
    }
    Ok(gone)
}

/// Removes them with the accounts below them and all memberships, and returns their names.
pub fn remove_accounts(directory: &mut Directory, tops: Vec<Account>) -> Result<BTreeSet<AccountName>> {
    ensure!(tops.iter().all(|top| *top.name != *ROOT_ACCOUNT), "the account root cannot be deleted");
    let names: BTreeSet<_> = tops.into_iter().flat_map(|top| subtree(directory, top)).map(|it| it.0.name).collect();
    let concerned = |user: &&UserRecord| {
        let of_user = user.memberships.iter().map(|it| &it.account).chain(&user.coordinates);
        of_user.chain(&user.default_account).any(|name| names.contains(name))
    };
    for mut user in directory.users().filter(concerned).cloned().collect::<Vec<_>>() {
        user.coordinates.retain(|name| !names.contains(name));
        let is_open_default = |name: &AccountName| names.contains(name) && user.memberships_of(name).is_empty();
        user.default_account = user.default_account.clone().filter(|name| !is_open_default(name));
        remove_memberships(directory, user, |it| names.contains(&it.account))?;
    }
    names.iter().for_each(|name| directory.remove(RecordName::Account(name)));
    Ok(names)
}

/// Also takes it out of every list. It is refused while it is somebody's default.
pub fn remove_qos(directory: &mut Directory, name: &str) -> Result<()> {
    ensure!(name != NORMAL_QOS, "the QOS normal cannot be deleted");
    let strike = |entitlement: &mut Entitlement| {
        entitlement.qos.added.remove(name);
        entitlement.qos.removed.remove(name);
        ensure!(entitlement.default_qos.as_deref() != Some(name), "{name} is its default QOS; first change that");
        Ok(())
    };
    for before in directory.records().collect::<Vec<_>>() {
        let mut after = before.clone();
        let struck = match &mut after {
            Record::Account(account) => strike(&mut account.entitlement),
            Record::User(user) => {
                let of_memberships = user.memberships.iter_mut().map(|it| &mut it.entitlement);
                of_memberships.chain([&mut user.entitlement]).try_for_each(strike)
            }
            Record::Qos(other) => {
                other.preempts.remove(name);
                Ok(())
            }
        };
        struck.with_context(|| before.name().to_string())?;
        if after != before {
            directory.put(after);
        }
    }
    directory.remove(RecordName::Qos(name));
    Ok(())
}
