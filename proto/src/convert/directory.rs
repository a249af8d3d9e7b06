//! Accounts, users and QOS, and the changes to them.

use std::collections::BTreeMap;

use rota_model::policy::*;

use super::{Convert, Form, Malformed, read};
use crate::generated as wire;
use crate::generated::directory_record::Record as Kind;
use crate::{convert_enums, convert_message, convert_optional_structs, convert_structs, convert_variants};

convert_structs! {
    Account = wire::AccountRecord { name, parent, description, organization, is_open, entitlement: allowance }
    UserRecord = wire::UserRecord { name, default_account, admin_level, coordinates, entitlement: allowance, memberships }
    Membership = wire::Membership { account, partition, entitlement: allowance }
}

convert_optional_structs! {
    Entitlement = wire::Allowance { shares, priority, qos, default_qos, limits }
    QosList = wire::QosList { replaces, added, removed }
}

convert_enums! {
    AdminLevel = wire::AdminLevel { None, Operator, Administrator }
    QosFlag = wire::QosFlag {
        DenyOnLimit, OverPartitionQos, OverPartitionTime, OverPartitionMinNodes, OverPartitionMaxNodes, NoDecay,
        RequiresReservation, NoReserve,
    }
}

convert_variants!(UsageReset = wire::UsageReset, wire::UsageResetKind {
    Account { account },
    Member { account, user },
    Qos { qos },
});

impl Convert<wire::Qos> for Qos {
    fn read(wire: wire::Qos) -> Result<Self, Malformed> {
        let wire::Qos { name, description, priority, limits, preempts, preemption, usage_factor, flags } = wire;
        let (limits, preempts, preemption, flags) = (read(limits)?, read(preempts)?, read(preemption)?, read(flags)?);
        let usage_factor = usage_factor.unwrap_or(FULL_USAGE);
        Ok(Self { name, description, priority, limits, preempts, preemption, usage_factor, flags })
    }

    fn write(self, form: Form) -> wire::Qos {
        let Self { name, description, priority, limits, preempts, preemption, usage_factor, flags } = self;
        let (limits, preempts, flags) = (limits.write(form), preempts.write(form), flags.write(form));
        let (preemption, usage_factor) = (preemption.write(form), Some(usage_factor));
        wire::Qos { name, description, priority, limits, preempts, preemption, usage_factor, flags }
    }
}

impl Convert<wire::DirectoryRecord> for Record {
    fn read(wire: wire::DirectoryRecord) -> Result<Self, Malformed> {
        Ok(match wire.record.ok_or(Malformed::Missing("record"))? {
            Kind::Account(account) => Self::Account(read(account)?),
            Kind::User(user) => Self::User(read(user)?),
            Kind::Qos(qos) => Self::Qos(read(qos)?),
        })
    }

    fn write(self, form: Form) -> wire::DirectoryRecord {
        let record = match self {
            Self::Account(account) => Kind::Account(account.write(form)),
            Self::User(user) => Kind::User(user.write(form)),
            Self::Qos(qos) => Kind::Qos(qos.write(form)),
        };
        wire::DirectoryRecord { record: Some(record) }
    }
}

impl Convert<wire::Edit> for Edit {
    fn read(wire::Edit { before, after }: wire::Edit) -> Result<Self, Malformed> {
        match (read::<Option<Record>, _>(before)?, read::<Option<Record>, _>(after)?) {
            (None, None) => Err(Malformed::NoChange),
            (None, Some(after)) => Ok(Self::Add(after)),
            (Some(before), None) => Ok(Self::Remove(before)),
            (Some(before), Some(after)) if before.name() == after.name() => Ok(Self::Replace { before, after }),
            (Some(_), Some(_)) => Err(Malformed::Has("an edit that gives a record another name")),
        }
    }

    fn write(self, form: Form) -> wire::Edit {
        wire::Edit { before: self.before().cloned().write(form), after: self.after().cloned().write(form) }
    }
}

impl Convert<wire::RecordList> for Directory {
    fn read(wire: wire::RecordList) -> Result<Self, Malformed> {
        wire.records.into_iter().map(Record::read).collect()
    }

    fn write(self, form: Form) -> wire::RecordList {
        wire::RecordList { records: self.records().map(|record| record.write(form)).collect() }
    }
}
convert_message!(Directory = wire::RecordList);

/// The fields of a configuration that hold its directory. It goes into the two tables of release 0.2 whenever they can
/// say all of it, so that this release's controllers and commands still read it.
#[derive(Clone, Default)]
pub struct Written {
    pub users: BTreeMap<String, wire::Entitlement>,
    pub accounts: BTreeMap<String, wire::Entitlement>,
    pub directory: Option<wire::RecordList>,
}

impl Convert<Written> for Directory {
    fn read(Written { users, accounts, directory }: Written) -> Result<Self, Malformed> {
        let user = |(name, row): (String, _)| {
            (name.clone(), UserRecord { entitlement: of_row(&row), ..UserRecord::named(name) })
        };
        let mut users: BTreeMap<_, _> = users.into_iter().map(user).collect();
        let mut records = Vec::new();
        for (name, row) in accounts {
            for member in row.members.iter().filter(|_| name != OTHERS) {
                let user = users.entry(member.clone()).or_insert_with(|| UserRecord::named(member));
                user.memberships.push(Membership::of(&*name));
            }
            let is_open = row.members.is_empty() && !row.is_closed;
            records.push(Record::Account(Account { is_open, entitlement: of_row(&row), ..Account::named(name) }));
        }
        records.extend(users.into_values().map(Record::User));
        records.extend(read::<Vec<Record>, _>(directory.unwrap_or_default().records)?);
        Ok(records.into_iter().collect())
    }

    fn write(self, form: Form) -> Written {
        let has_a_row = |user: &&UserRecord| user.memberships.is_empty() || user.entitlement != Entitlement::default();
        let users = self.users().filter(has_a_row).map(|user| (user.name.clone(), row_of(&user.entitlement)));
        let accounts = self.accounts().map(|account| {
            let members: Vec<_> = self.members(&account.name).map(|user| user.name.clone()).collect();
            let is_closed = members.is_empty() && !account.is_open;
            (account.name.to_string(), wire::Entitlement { members, is_closed, ..row_of(&account.entitlement) })
        });
        let tables = Written { users: users.collect(), accounts: accounts.collect(), directory: None };
        if Self::read(tables.clone()).is_ok_and(|read_back| read_back == self) {
            return tables;
        }
        Written { directory: self.write(form), ..Written::default() }
    }
}

fn of_row(row: &wire::Entitlement) -> Entitlement {
    let mut limits = Limits::default();
    limits.set(Extent::Running, Resource::Jobs, row.max_jobs);
    limits.set(Extent::Running, Resource::Cpus, row.max_cpus);
    limits.set(Extent::Running, Resource::gpus(), row.max_gpus);
    Entitlement { shares: row.shares.map(Shares::Weight), limits, ..Entitlement::default() }
}

fn row_of(Entitlement { shares, limits, .. }: &Entitlement) -> wire::Entitlement {
    wire::Entitlement {
        shares: shares.map(Shares::weight),
        max_jobs: limits.get(Extent::Running, Resource::Jobs),
        max_cpus: limits.get(Extent::Running, Resource::Cpus),
        max_gpus: limits.get(Extent::Running, Resource::gpus()),
        ..wire::Entitlement::default()
    }
}
