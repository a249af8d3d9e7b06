//! What `Key=value` can set in an association, an account, a user or a QOS.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use rota_model::Seconds;
use rota_model::policy::{Account, AdminLevel, Entitlement, FULL_USAGE, Limits, PreemptMode, Qos, QosFlag, QosList};
use rota_model::policy::{Shares, UserRecord};

use super::limits::{LIMIT_KEYS, LimitKey};
use super::{Operator, Setting, find, first_name};
use crate::config::PREEMPT_MODES;
use crate::quantity::number;
use crate::spelling::choose;
use crate::time;

/// What a dump has for `Fairshare=parent`.
pub const PARENT_SHARES: u32 = i32::MAX as u32;

pub const ADMIN_LEVELS: &[(&str, AdminLevel)] = &[
    ("None", AdminLevel::None),
    ("Operator", AdminLevel::Operator),
    ("Administrator", AdminLevel::Administrator),
    ("Admin", AdminLevel::Administrator),
    ("SuperUser", AdminLevel::Administrator),
];

pub const QOS_FLAGS: &[(&str, QosFlag)] = &[
    ("DenyOnLimit", QosFlag::DenyOnLimit),
    ("NoReserve", QosFlag::NoReserve),
    ("PartitionMaxNodes", QosFlag::OverPartitionMaxNodes),
    ("PartitionMinNodes", QosFlag::OverPartitionMinNodes),
    ("OverPartQOS", QosFlag::OverPartitionQos),
    ("PartitionTimeLimit", QosFlag::OverPartitionTime),
    ("RequiresReservation", QosFlag::RequiresReservation),
    ("NoDecay", QosFlag::NoDecay),
];

/// Names with spaces between, and what they do.
pub type Key<T> = (&'static str, fn(&mut T, &Setting) -> Result<()>);

macro_rules! keys {
    (|$target:ident, $setting:ident| $($names:literal => $effect:expr;)+) => {
        &[$(($names, |$target, $setting| {
            let _ = &$target;
            $effect;
            Ok(())
        })),+]
    };
}

pub const ASSOCIATION_KEYS: &[Key<Entitlement>] = keys! { |it, s|
    "Fairshare Shares" => it.shares = unless_cleared(s, shares)?;
    "Priority" => it.priority = unless_cleared(s, number)?;
    "QOS QosLevel" => change_qos_list(&mut it.qos, s);
    "DefaultQOS DefQOS" => it.default_qos = unless_cleared(s, |name| Ok(name.to_lowercase()))?;
    "GrpJobsAccrue MaxJobsAccrue" => Lack::Harmless("every waiting job gains priority with age").report(s)?;
    "MinPrioThreshold MinPrioThresh" => Lack::Harmless("nodes are kept free whatever a job's priority").report(s)?;
    "Comment" => Lack::Harmless("an association has no comment").report(s)?;
};

pub const ACCOUNT_KEYS: &[Key<Account>] = keys! { |it, s|
    "Description Descr" => it.description = s.value.clone();
    "Organization Org" => it.organization = s.value.clone();
    "Parent ParentName" => it.parent = Some(s.value.as_str().into());
    "Flags" => Lack::Harmless("an account has no flags; name its coordinators").report(s)?;
};

pub const USER_KEYS: &[Key<UserRecord>] = keys! { |it, s|
    "DefaultAccount DefAccount" => it.default_account = unless_cleared(s, |name| Ok(name.into()))?;
    "AdminLevel" => it.admin_level = choose(&s.value, ADMIN_LEVELS)?;
    "DefaultWCKey WCKeys" => Lack::Harmless("a wckey is only a label").report(s)?;
};

pub const QOS_KEYS: &[Key<Qos>] = keys! { |it, s|
    "Description Descr" => it.description = s.value.clone();
    "Priority" => it.priority = unless_cleared(s, number)?.unwrap_or(0);
    "Flags" => change_flags(&mut it.flags, s)?;
    "UsageFactor" => it.usage_factor = unless_cleared(s, thousandths)?.unwrap_or(FULL_USAGE);
    "Preempt" => change_set(&mut it.preempts, s, |name| Ok(name.to_lowercase()))?;
    "PreemptMode" => it.preemption.mode = unless_cleared(s, preempt_mode)?.flatten();
    "GraceTime" => it.preemption.grace = unless_cleared(s, time::pbs)?.filter(|&time| time > Seconds(0));
    "PreemptExemptTime" => it.preemption.min_run = unless_cleared(s, time::slurm_to_the_second)?;
    "GrpJobsAccrue MaxJobsAccruePerUser MaxJobsAccruePU MaxJobsAccruePerAccount MaxJobsAccruePA"
        => Lack::Harmless("every waiting job gains priority with age").report(s)?;
    "MinPrioThreshold MinPrioThresh" => Lack::Harmless("nodes are kept free whatever a job's priority").report(s)?;
    "MaxTRESRunMinsPerUser MaxTRESRunMinsPU MaxTRESRunMinsPerAccount MaxTRESRunMinsPA"
        => Lack::Restriction("set GrpTRESRunMins on the users or accounts").report(s)?;
    "UsageThreshold UsageThres" => Lack::Restriction("give a budget with GrpTRESMins").report(s)?;
    "LimitFactor" => Lack::Restriction("state the limits in the QOS itself").report(s)?;
};

/// The error for a setting of Slurm's that rota does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// Without it, nobody can run more. It has the reason.
    Harmless(&'static str),
    /// It has what to do in its place.
    Restriction(&'static str),
}

impl Lack {
    fn report(self, setting: &Setting) -> Result<()> {
        if setting.clears() { Ok(()) } else { Err(self.into()) }
    }
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Harmless(reason) => write!(f, "it is ignored, since {reason}"),
            Self::Restriction(advice) => write!(f, "rota cannot enforce it; {advice}"),
        }
    }
}

impl std::error::Error for Lack {}

/// What a key belongs to, among those of a record of type `T` and of its association.
pub enum Target<T: 'static> {
    Record(&'static Key<T>),
    Association(&'static Key<Entitlement>),
    Limit(&'static LimitKey),
}

impl<T> Target<T> {
    pub fn of(key: &str, own: &'static [Key<T>]) -> Result<Self> {
        let own = own.iter().map(|row| (row.0, Self::Record(row)));
        let of_association = ASSOCIATION_KEYS.iter().map(|row| (row.0, Self::Association(row)));
        find(key, own.chain(of_association).chain(LIMIT_KEYS.iter().map(|row| (row.names, Self::Limit(row)))))
    }

    pub fn name(&self) -> &'static str {
        first_name(match self {
            Self::Record(row) => row.0,
            Self::Association(row) => row.0,
            Self::Limit(row) => row.names,
        })
    }

    fn set(&self, record: &mut T, association: &mut Entitlement, setting: &Setting) -> Result<()> {
        match self {
            Self::Record(row) => apply(row, record, setting),
            Self::Association(row) => apply(row, association, setting),
            Self::Limit(row) => set_limit(row, &mut association.limits, setting),
        }
    }
}

fn apply<T>(&(names, set): &Key<T>, target: &mut T, setting: &Setting) -> Result<()> {
    let (name, lists) = (first_name(names), ["QOS", "Flags", "Preempt"]);
    ensure!(setting.operator == Operator::Set || lists.contains(&name), "{name} takes only =");
    set(target, setting).with_context(|| setting.to_string())
}

fn set_limit(key: &LimitKey, limits: &mut Limits, setting: &Setting) -> Result<()> {
    key.set(limits, setting).with_context(|| setting.to_string())
}

pub fn set_in_account(account: &mut Account, setting: &Setting) -> Result<()> {
    let mut association = std::mem::take(&mut account.entitlement);
    let result = Target::of(&setting.key, ACCOUNT_KEYS).and_then(|it| it.set(account, &mut association, setting));
    account.entitlement = association;
    result
}

/// What is for an association goes to each of the memberships at these positions.
pub fn set_in_user(user: &mut UserRecord, memberships: &[usize], setting: &Setting) -> Result<()> {
    let target = Target::of(&setting.key, USER_KEYS)?;
    if let Target::Record(row) = target {
        return apply(row, user, setting);
    }
    let mut unchanged = UserRecord::default();
    memberships.iter().try_for_each(|&at| target.set(&mut unchanged, &mut user.memberships[at].entitlement, setting))
}

pub fn set_in_qos(qos: &mut Qos, setting: &Setting) -> Result<()> {
    let own = QOS_KEYS.iter().map(|row| (row.0, Target::Record(row)));
    match find(&setting.key, own.chain(LIMIT_KEYS.iter().map(|row| (row.names, Target::Limit(row)))))? {
        Target::Limit(row) => set_limit(row, &mut qos.limits, setting),
        own => own.set(qos, &mut Entitlement::default(), setting),
    }
}

fn unless_cleared<T>(setting: &Setting, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
    (!setting.clears()).then(|| read(&setting.value)).transpose()
}

pub fn shares(text: &str) -> Result<Shares> {
    choose(text, &[("parent", Shares::Parent), ("last", Shares::Last)]).or_else(|_| {
        Ok(match number(text)? {
            0 => Shares::Last,
            PARENT_SHARES => Shares::Parent,
            weight => Shares::Weight(weight),
        })
    })
}

pub fn write_shares(shares: Shares) -> String {
    if shares == Shares::Parent { "parent".into() } else { shares.weight().to_string() }
}

pub fn thousandths(text: &str) -> Result<u32> {
    match text.parse::<f64>() {
        Ok(factor) if factor >= 0.0 => Ok((factor * f64::from(FULL_USAGE)).round() as u32),
        _ => bail!("{text:?} is not a number from 0"),
    }
}

/// `None` leaves it to the cluster. Time slicing, and preemption within a QOS, are no modes here.
pub fn preempt_mode(list: &str) -> Result<Option<PreemptMode>> {
    let is_no_mode =
        |word: &&str| ["cluster", "gang", "within", "priority"].iter().any(|it| it.eq_ignore_ascii_case(word));
    let modes = crate::spelling::items(list).filter(|word| !is_no_mode(word)).map(|word| choose(word, PREEMPT_MODES));
    match modes.collect::<Result<Vec<_>>>()?[..] {
        [] => Ok(None),
        [mode] => Ok(Some(mode)),
        _ => bail!("{list:?} has more than one mode"),
    }
}

/// Each item with what to do with it. A sign before an item counts more than one before the `=`.
fn signed(setting: &Setting) -> impl Iterator<Item = (Operator, &str)> {
    setting.list().filter(|_| !setting.clears()).map(|item| match item.split_at_checked(1) {
        Some(("+", name)) => (Operator::Add, name),
        Some(("-", name)) => (Operator::Remove, name),
        _ => (setting.operator, item),
    })
}

fn replaces(setting: &Setting) -> bool {
    let is_a_change = signed(setting).next().is_some() && signed(setting).all(|it| it.0 != Operator::Set);
    setting.operator == Operator::Set && !is_a_change
}

/// An empty list hands down that of the account again.
pub fn change_qos_list(list: &mut QosList, setting: &Setting) {
    if replaces(setting) {
        *list = QosList { replaces: !setting.clears(), ..QosList::default() };
    }
    for (operator, name) in signed(setting).map(|(operator, name)| (operator, name.to_lowercase())) {
        if operator != Operator::Remove {
            list.removed.remove(&name);
            list.added.insert(name);
        } else {
            list.added.remove(&name);
            list.removed.extend((!list.replaces).then_some(name));
        }
    }
}

/// As it is stored: `high,normal`, or `+high,-long`.
pub fn write_qos_list(list: &QosList) -> String {
    let added = list.added.iter().map(|name| format!("{}{name}", if list.replaces { "" } else { "+" }));
    added.chain(list.removed.iter().map(|name| format!("-{name}"))).collect::<Vec<_>>().join(",")
}

pub fn change_set<T: Ord>(set: &mut BTreeSet<T>, setting: &Setting, read: impl Fn(&str) -> Result<T>) -> Result<()> {
    if replaces(setting) {
        set.clear();
    }
    for (operator, name) in signed(setting) {
        if operator == Operator::Remove {
            set.remove(&read(name)?)
        } else {
            set.insert(read(name)?)
        };
    }
    Ok(())
}

/// The flags that rota has are set even if it lacks another.
fn change_flags(flags: &mut BTreeSet<QosFlag>, setting: &Setting) -> Result<()> {
    const LACKING: &[(&str, Lack)] = &[
        ("Relative", Lack::Restriction("for the flag Relative, state the limits as amounts")),
        ("EnforceUsageThreshold", Lack::Restriction("for the flag EnforceUsageThreshold, give a budget")),
        ("UsageFactorSafe", Lack::Harmless("a budget always counts the usage factor, as with UsageFactorSafe")),
    ];
    let mut all: BTreeSet<_> = flags.iter().copied().map(Some).collect();
    change_set(&mut all, setting, |name| match choose(name, LACKING) {
        Ok(_) => Ok(None),
        Err(_) => choose(name, QOS_FLAGS).map(Some),
    })?;
    *flags = all.into_iter().flatten().collect();
    let is_asked = |flag: &str| signed(setting).any(|it| it.0 != Operator::Remove && it.1.eq_ignore_ascii_case(flag));
    LACKING.iter().find(|(flag, _)| is_asked(flag)).map_or(Ok(()), |&(_, lack)| Err(lack.into()))
}

pub fn write_flags(qos: &Qos) -> String {
    QOS_FLAGS.iter().filter(|(_, flag)| qos.has(*flag)).map(|(name, _)| *name).collect::<Vec<_>>().join(",")
}
