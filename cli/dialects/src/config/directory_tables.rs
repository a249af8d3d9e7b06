//! `[accounts]`, `[users]` and `[qos]` in `rota.toml`: their way to and from a directory.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use rota_model::AccountName;
use rota_model::policy::{Account, Directory, Entitlement, Extent, FULL_USAGE, Limits, Membership, OTHERS, Qos};
use rota_model::policy::{QosList, ROOT_ACCOUNT, Record, Resource, UserRecord, parent_of};

use super::keys::{AccountTable, MembershipTable, QosTable, UserTable};
use super::limit_tables::LimitsTable;
use super::rota_toml::stated;
use super::values::{FlagWord, RoleWord, SharesValue};

pub(super) struct DirectoryTables {
    pub accounts: BTreeMap<String, AccountTable>,
    pub users: BTreeMap<String, UserTable>,
    pub qos: BTreeMap<String, QosTable>,
}

/// The keys that accounts, users and memberships have alike.
struct EntitlementKeys {
    shares: Option<SharesValue>,
    priority: Option<u32>,
    qos: Option<Vec<String>>,
    default_qos: Option<String>,
    limits: Option<LimitsTable>,
    /// `max_jobs`, `max_cpus` and `max_gpus`.
    short: [Option<u64>; 3],
}

macro_rules! keys_of {
    ($table:ident, $short:expr) => {
        EntitlementKeys {
            shares: $table.shares,
            priority: $table.priority,
            qos: $table.qos,
            default_qos: $table.default_qos,
            limits: $table.limits,
            short: $short,
        }
    };
}

impl DirectoryTables {
    pub fn read(self) -> Result<Directory> {
        let mut users = BTreeMap::new();
        for (name, table) in self.users {
            users.insert(name.clone(), read_user(&name, table).with_context(|| format!("user {name}"))?);
        }
        // A faculty, or an account whose members are stated elsewhere, must not be open by oversight.
        let mut in_use: BTreeSet<String> = self.accounts.values().filter_map(|table| table.parent.clone()).collect();
        in_use.extend(users.values().flat_map(|user| &user.memberships).map(|it| it.account.to_string()));
        in_use.extend((self.accounts.len() > 1).then(|| ROOT_ACCOUNT.into()));

        let mut directory = Directory::default();
        for (name, mut table) in self.accounts {
            let is_open = table.open.unwrap_or(table.members.is_none() && !in_use.contains(&name));
            for member in table.members.take().into_iter().flatten().filter(|_| name != OTHERS) {
                let user = users.entry(member.clone()).or_insert_with(|| UserRecord::named(member));
                user.memberships.push(Membership::of(&*name));
            }
            let account = read_account(&name, table, is_open).with_context(|| format!("account {name}"))?;
            directory.put(Record::Account(account));
        }
        users.into_values().for_each(|user| directory.put(Record::User(user)));
        for (name, table) in self.qos {
            directory.put(Record::Qos(read_qos(&name, table).with_context(|| format!("QOS {name}"))?));
        }
        Ok(directory)
    }

    pub fn of(directory: &Directory) -> Self {
        let has_a_table = |user: &&UserRecord| {
            let only_memberships =
                UserRecord { memberships: user.memberships.clone(), ..UserRecord::named(&user.name) };
            user.memberships.is_empty() || **user != only_memberships || !user.memberships.iter().all(is_plain)
        };
        Self {
            accounts: directory.accounts().map(|it| (it.name.to_string(), account_table(directory, it))).collect(),
            users: directory.users().filter(has_a_table).map(|it| (it.name.clone(), user_table(it.clone()))).collect(),
            qos: directory.all_qos().map(|it| (it.name.clone(), qos_table(it.clone()))).collect(),
        }
    }
}

/// Whether a name in its account's `members` says all of it. The root may have no table.
fn is_plain(membership: &Membership) -> bool {
    *membership == Membership::of(membership.account.clone()) && *membership.account != *ROOT_ACCOUNT
}

fn read_account(name: &str, table: AccountTable, is_open: bool) -> Result<Account> {
    Ok(Account {
        name: name.into(),
        parent: table.parent.map(Into::into),
        description: table.description.unwrap_or_default(),
        organization: table.organization.unwrap_or_default(),
        is_open,
        entitlement: keys_of!(table, [table.max_jobs, table.max_cpus, table.max_gpus]).read()?,
    })
}

fn account_table(directory: &Directory, account: &Account) -> AccountTable {
    let name = &account.name;
    let members = directory.members(name).filter(|user| user.memberships_of(name).iter().any(is_plain));
    let members: Vec<_> = members.map(|user| user.name.clone()).collect();
    let is_in_use = directory.size(name) > 0 || directory.children(name).next().is_some() || **name == *ROOT_ACCOUNT;
    let EntitlementKeys { shares, priority, qos, default_qos, limits, short: [max_jobs, max_cpus, max_gpus] } =
        EntitlementKeys::of(account.entitlement.clone()).shortened();
    AccountTable {
        parent: parent_of(account).filter(|parent| *parent != ROOT_ACCOUNT).map(Into::into),
        description: stated(account.description.clone()),
        organization: stated(account.organization.clone()),
        members: if account.is_open { stated(members) } else { Some(members) },
        open: stated(account.is_open && is_in_use),
        shares,
        priority,
        qos,
        default_qos,
        max_jobs,
        max_cpus,
        max_gpus,
        limits,
    }
}

fn read_user(name: &str, table: UserTable) -> Result<UserRecord> {
    let mut memberships = Vec::<Membership>::new();
    for table in table.memberships.into_iter().flatten() {
        let (account, partition) = (AccountName::from(table.account), table.partition.map(Into::into));
        let is_new = !memberships.iter().any(|it| it.account == account && it.partition == partition);
        ensure!(is_new, "their membership of {account} is stated twice");
        memberships.push(Membership { account, partition, entitlement: keys_of!(table, [None; 3]).read()? });
    }
    Ok(UserRecord {
        name: name.into(),
        default_account: table.default_account.map(Into::into),
        admin_level: table.role.map(|it| it.0).unwrap_or_default(),
        coordinates: table.coordinates.into_iter().flatten().map(Into::into).collect(),
        entitlement: keys_of!(table, [table.max_jobs, table.max_cpus, table.max_gpus]).read()?,
        memberships,
    })
}

fn user_table(user: UserRecord) -> UserTable {
    let membership_table = |Membership { account, partition, entitlement }| {
        let EntitlementKeys { shares, priority, qos, default_qos, limits, .. } = EntitlementKeys::of(entitlement);
        let (account, partition) = (account.to_string(), partition.map(|name| name.to_string()));
        MembershipTable { account, partition, shares, priority, qos, default_qos, limits }
    };
    let memberships: Vec<_> = user.memberships.into_iter().filter(|it| !is_plain(it)).collect();
    let EntitlementKeys { shares, priority, qos, default_qos, limits, short: [max_jobs, max_cpus, max_gpus] } =
        EntitlementKeys::of(user.entitlement).shortened();
    UserTable {
        default_account: user.default_account.map(|name| name.to_string()),
        role: stated(user.admin_level).map(RoleWord),
        coordinates: stated(user.coordinates).map(|all| all.iter().map(AccountName::to_string).collect()),
        shares,
        priority,
        qos,
        default_qos,
        max_jobs,
        max_cpus,
        max_gpus,
        limits,
        memberships: stated(memberships).map(|all| all.into_iter().map(membership_table).collect()),
    }
}

fn read_qos(name: &str, table: QosTable) -> Result<Qos> {
    let usage_factor = table.usage_factor.unwrap_or(1.0);
    ensure!(usage_factor >= 0.0, "a usage factor is a number from 0");
    Ok(Qos {
        name: name.into(),
        description: table.description.unwrap_or_default(),
        priority: table.priority.unwrap_or(0),
        limits: table.limits.map(|it| it.0).unwrap_or_default(),
        preempts: table.preempts.into_iter().flatten().collect(),
        preemption: table.preemption.map(Into::into).unwrap_or_default(),
        usage_factor: (usage_factor * f64::from(FULL_USAGE)).round() as u32,
        flags: table.flags.into_iter().flatten().map(|it| it.0).collect(),
    })
}

fn qos_table(qos: Qos) -> QosTable {
    QosTable {
        description: stated(qos.description),
        priority: stated(qos.priority),
        usage_factor: (qos.usage_factor != FULL_USAGE).then(|| f64::from(qos.usage_factor) / f64::from(FULL_USAGE)),
        flags: stated(qos.flags).map(|all| all.into_iter().map(FlagWord).collect()),
        preempts: stated(qos.preempts).map(Vec::from_iter),
        preemption: stated(qos.preemption).map(Into::into),
        limits: stated(qos.limits).map(LimitsTable),
    }
}

fn resources_of_short_keys() -> [Resource; 3] {
    [Resource::Jobs, Resource::Cpus, Resource::gpus()]
}

impl EntitlementKeys {
    fn read(self) -> Result<Entitlement> {
        let mut limits = self.limits.map(|it| it.0).unwrap_or_default();
        for (resource, amount) in resources_of_short_keys().into_iter().zip(self.short).filter(|(_, it)| it.is_some()) {
            let is_new = limits.get(Extent::Running, resource.clone()).is_none();
            ensure!(is_new, "max_{resource} and limits.running.{resource} are one limit; state it once");
            limits.set(Extent::Running, resource, amount);
        }
        let (shares, qos) = (self.shares.map(|it| it.0), self.qos.map(read_qos_list).transpose()?.unwrap_or_default());
        Ok(Entitlement { shares, priority: self.priority, qos, default_qos: self.default_qos, limits })
    }

    fn of(Entitlement { shares, priority, qos, default_qos, limits }: Entitlement) -> Self {
        let (shares, limits) = (shares.map(SharesValue), stated(limits).map(LimitsTable));
        Self { shares, priority, qos: stated(qos).map(write_qos_list), default_qos, limits, short: [None; 3] }
    }

    fn shortened(self) -> Self {
        let mut limits: Limits = self.limits.map(|it| it.0).unwrap_or_default();
        let short = resources_of_short_keys().map(|resource| limits.get(Extent::Running, resource));
        resources_of_short_keys().into_iter().for_each(|resource| limits.set(Extent::Running, resource, None));
        Self { limits: stated(limits).map(LimitsTable), short, ..self }
    }
}

fn read_qos_list(names: Vec<String>) -> Result<QosList> {
    let signed = |sign: char| names.iter().filter_map(|name| name.strip_prefix(sign)).map(String::from).collect();
    match names.iter().filter(|name| name.starts_with(['+', '-'])).count() {
        0 => Ok(QosList { replaces: true, added: names.into_iter().collect(), removed: BTreeSet::new() }),
        changes => {
            ensure!(changes == names.len(), "qos is either a whole list, or has + or - before each name");
            Ok(QosList { replaces: false, added: signed('+'), removed: signed('-') })
        }
    }
}

fn write_qos_list(QosList { replaces, added, removed }: QosList) -> Vec<String> {
    if replaces {
        return added.into_iter().collect();
    }
    added.iter().map(|name| format!("+{name}")).chain(removed.iter().map(|name| format!("-{name}"))).collect()
}
