//! What makes a directory valid.

use super::{Account, Directory, Entitlement, FULL_USAGE, GROUP_MARK, Holder, MAX_DEPTH, NORMAL_QOS, OTHERS, Qos};
use super::{AdminLevel, ROOT_ACCOUNT, Record, RecordName, Shares, UserRecord};

const MAX_NAME_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_USAGE_FACTOR: u32 = 1000;

impl Directory {
    /// The first thing that is wrong, named by its record.
    pub fn validate(&self) -> Result<(), String> {
        let users = self.users().map(|user| (user.name.as_str(), &user.entitlement));
        let accounts = self.accounts().map(|account| (account.name.as_str(), &account.entitlement));
        if let Some((name, _)) = users.chain(accounts).find(|(_, it)| it.shares == Some(Shares::Weight(0))) {
            return Err(format!("shares of {name}: must be at least 1; to stop its jobs, set max_jobs = 0"));
        }
        for record in self.records() {
            record.validate()?;
            self.check_references(record.name())?;
        }
        Ok(())
    }

    /// All that the record names must exist. If it is gone, nothing may name it.
    pub fn check_references(&self, name: RecordName) -> Result<(), String> {
        let verdict = match (self.record(name), name) {
            (Some(Record::Account(account)), _) => self.check_account(&account),
            (Some(Record::User(user)), _) => self.check_user(&user),
            (Some(Record::Qos(qos)), _) => qos.preempts.iter().try_for_each(|other| self.require_qos(other)),
            (None, RecordName::Account(name)) => self.check_account_is_unused(name),
            (None, RecordName::Qos(name)) => self.check_qos_is_unused(name),
            (None, RecordName::User(_)) => Ok(()),
        };
        verdict.map_err(|problem| format!("{name}: {problem}"))
    }

    fn check_account(&self, account: &Account) -> Result<(), String> {
        account.parent.iter().try_for_each(|parent| self.require_account(parent))?;
        let depth = self.lineage(&account.name).count();
        if self.lineage(&account.name).skip(1).any(|above| above.name == account.name) {
            return Err("it would be below itself".into());
        }
        let reaches_root = *account.name == *OTHERS || self.is_within(&account.name, ROOT_ACCOUNT);
        if !reaches_root || !self.is_shallow(account, depth) {
            return Err(format!("the tree may be {MAX_DEPTH} accounts deep"));
        }
        self.check_qos_of(&account.entitlement)
    }

    fn is_shallow(&self, account: &Account, depth: usize) -> bool {
        // The root has no parent to change, so each account below it has been checked by itself.
        let may_have_moved = *account.name != *ROOT_ACCOUNT;
        depth <= MAX_DEPTH && (!may_have_moved || self.children(&account.name).all(|it| self.is_shallow(it, depth + 1)))
    }

    fn check_user(&self, user: &UserRecord) -> Result<(), String> {
        let memberships = user.memberships.iter().map(|it| &it.account);
        memberships.chain(&user.coordinates).try_for_each(|account| self.require_account(account))?;
        let is_usable =
            |name: &str| !user.memberships_of(name).is_empty() || self.account(name).is_some_and(|it| it.is_open);
        if let Some(account) = user.default_account.as_ref().filter(|account| !is_usable(account)) {
            return Err(format!("their default account is {account}, of which they are no member"));
        }
        user.entitlements().try_for_each(|entitlement| self.check_qos_of(entitlement))
    }

    fn check_qos_of(&self, entitlement: &Entitlement) -> Result<(), String> {
        entitlement.qos_names().try_for_each(|name| self.require_qos(name))
    }

    fn require_account(&self, name: &str) -> Result<(), String> {
        self.account(name).map(drop).ok_or_else(|| format!("there is no account {name:?}"))
    }

    fn require_qos(&self, name: &str) -> Result<(), String> {
        if name == NORMAL_QOS || self.qos(name).is_some() { Ok(()) } else { Err(format!("there is no QOS {name:?}")) }
    }

    fn check_account_is_unused(&self, name: &str) -> Result<(), String> {
        if self.account(name).is_some() {
            Ok(())
        } else if let Some(child) = self.children(name).next() {
            Err(format!("account {} is still below it", child.name))
        } else if let Some(user) = self.members(name).chain(self.coordinators(name)).next() {
            Err(format!("user {} still belongs to it", user.name))
        } else {
            Ok(())
        }
    }

    fn check_qos_is_unused(&self, name: &str) -> Result<(), String> {
        let names_it = |entitlement: &Entitlement| entitlement.qos_names().any(|named| named == name);
        let accounts = self.accounts().filter(|it| names_it(&it.entitlement)).map(|it| RecordName::Account(&it.name));
        let users = self.users().filter(|it| it.entitlements().any(names_it)).map(|it| RecordName::User(&it.name));
        let others = self.all_qos().filter(|it| it.preempts.contains(name)).map(|it| RecordName::Qos(&it.name));
        match accounts.chain(users).chain(others).next() {
            Some(other) if name != NORMAL_QOS => Err(format!("{other} still names it")),
            _ => Ok(()),
        }
    }
}

impl Record {
    /// What is wrong with it, whatever else the directory has.
    pub fn validate(&self) -> Result<(), String> {
        let verdict = match self {
            Self::Account(account) => validate_account(account),
            Self::User(user) => validate_user(user),
            Self::Qos(qos) => validate_qos(qos),
        };
        verdict.map_err(|problem| format!("{}: {problem}", self.name()))
    }

    /// Names go into listings with `|` or `,` between them. Only a new one is held to this, since release 0.2 took any.
    pub fn validate_name(&self) -> Result<(), String> {
        let (RecordName::Account(name) | RecordName::User(name) | RecordName::Qos(name)) = self.name();
        let is_plain = !name.contains(|c: char| c.is_control() || "|,'\"".contains(c)) && !name.starts_with(['+', '-']);
        if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && name != GROUP_MARK.to_string() {
            return Ok(());
        }
        Err(format!("{name:.80?} is not a name: use up to {MAX_NAME_BYTES} bytes, without quotes, commas or |"))
    }
}

fn validate_account(account: &Account) -> Result<(), String> {
    if account.parent.is_some() && [ROOT_ACCOUNT, OTHERS].contains(&&*account.name) {
        return Err("it has no parent".into());
    }
    [&account.description, &account.organization].into_iter().try_for_each(|text| validate_text(text))?;
    account.entitlement.validate(Holder::Account)
}

fn validate_user(user: &UserRecord) -> Result<(), String> {
    if user.name == OTHERS && (user.admin_level != AdminLevel::None || !user.coordinates.is_empty()) {
        return Err("a role is only for a user or a group".into());
    }
    user.entitlements().try_for_each(|entitlement| entitlement.validate(Holder::User))
}

fn validate_qos(qos: &Qos) -> Result<(), String> {
    if qos.usage_factor > MAX_USAGE_FACTOR * FULL_USAGE {
        return Err(format!("a usage factor is at most {MAX_USAGE_FACTOR}"));
    } else if qos.preempts.contains(&qos.name) {
        return Err("it cannot preempt itself".into());
    }
    validate_text(&qos.description)?;
    qos.limits.validate(Holder::Qos)
}

fn validate_text(text: &str) -> Result<(), String> {
    if text.len() > MAX_TEXT_BYTES || text.contains(|c: char| c.is_control() || c == '|') {
        return Err(format!("a description is one line of up to {MAX_TEXT_BYTES} bytes, without |"));
    }
    Ok(())
}

impl Entitlement {
    fn validate(&self, holder: Holder) -> Result<(), String> {
        if self.shares == Some(Shares::Weight(0)) {
            return Err("its shares must be at least 1".into());
        }
        self.limits.validate(holder)
    }

    /// Those that it grants. One that it takes away need not exist.
    fn qos_names(&self) -> impl Iterator<Item = &String> {
        self.qos.added.iter().chain(&self.default_qos)
    }
}

impl UserRecord {
    pub fn entitlements(&self) -> impl Iterator<Item = &Entitlement> {
        [&self.entitlement].into_iter().chain(self.memberships.iter().map(|it| &it.entitlement))
    }
}
