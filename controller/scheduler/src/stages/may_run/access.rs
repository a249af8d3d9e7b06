//! Who may charge an account, and who may use a partition.

use rota_model::policy::{AdminLevel, GROUP_MARK};
use rota_model::{AccountName, Partition, PartitionName, Reason};
use rota_state::{Class, Rulebook};

/// How far a job's record of its owner's groups can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub enum Groups {
    Current,
    /// It lacks those that no rule named at the time, so a rule that allows some group lets the job be.
    AsAdmitted,
}

/// Why a job may not run in a partition, whatever is free.
#[derive(Clone, Debug, PartialEq)]
pub enum Barred {
    NoAccount,
    NotMember(AccountName),
    /// Their memberships of it are for other partitions.
    MemberElsewhere(AccountName, PartitionName),
    NoSuchQos(String),
    NoPartitionQos(PartitionName, String),
    User(PartitionName),
    Account(PartitionName),
    Qos(PartitionName),
}

impl Barred {
    pub fn reason(&self) -> Reason {
        match self {
            Self::NoAccount | Self::NotMember(_) | Self::MemberElsewhere(..) => Reason::InvalidAccount,
            Self::NoSuchQos(_) | Self::NoPartitionQos(..) => Reason::InvalidQos,
            Self::User(_) => Reason::UserNotAllowed,
            Self::Account(_) => Reason::AccountNotAllowed,
            Self::Qos(_) => Reason::QosNotAllowed,
        }
    }

    pub fn in_words(&self, class: &Class) -> String {
        let user = &class.user.name;
        let named = |what: &str, name: Option<&str>| match name {
            Some(name) => format!("{what} {name}"),
            None => format!("jobs with no {what}"),
        };
        match self {
            Self::NoAccount => format!("{user} is in no account, and this cluster needs one; ask an administrator"),
            Self::NotMember(account) => format!("{user} is not a member of account {account}"),
            Self::MemberElsewhere(account, name) => {
                format!("{user} may not charge account {account} in partition {name}")
            }
            Self::NoSuchQos(qos) => format!("there is no QOS {qos:?}"),
            Self::NoPartitionQos(name, qos) => {
                format!("partition {name} has the limits of QOS {qos}, which does not exist")
            }
            Self::User(name) => format!("partition {name} is not for {user}"),
            Self::Account(name) => {
                format!("partition {name} is not for {}", named("account", class.account.as_deref()))
            }
            Self::Qos(name) => {
                format!("partition {name} is not for {}", named("QOS", class.request.terms.qos.as_deref()))
            }
        }
    }
}

/// An administrator's own jobs need no membership, and need not be on a partition's list of allowed users.
pub fn check_access(book: Rulebook, class: &Class, partition: &Partition, groups: Groups) -> Result<(), Barred> {
    let (directory, policy, name) = (book.directory, &partition.policy, || partition.name.clone());
    let is_exempt = || book.admin_level(class.user.uid, class.owner()) == AdminLevel::Administrator;
    check_membership(book, class, partition, groups)
        .or_else(|barred| if is_exempt() { Ok(()) } else { Err(barred) })?;

    let (own_qos, users) = (class.request.terms.qos.as_ref(), &policy.users);
    let may_be_in_a_group =
        || groups == Groups::AsAdmitted && users.allowed.iter().any(|it| it.starts_with(GROUP_MARK));
    let is_denied = || class.owner().is_among(&users.denied);
    let admits_user = users.admits(|names| class.owner().is_among(names)) || (may_be_in_a_group() && !is_denied());
    // A label is within nothing, since anyone can write it.
    let is_within = |top: &String| class.account.as_ref().is_some_and(|account| directory.is_within(account, top));

    if let Some(qos) = own_qos.filter(|qos| directory.qos(qos).is_none()) {
        Err(Barred::NoSuchQos(qos.clone()))
    } else if let Some(qos) = policy.limits_from.as_ref().filter(|qos| directory.qos(qos).is_none()) {
        Err(Barred::NoPartitionQos(name(), qos.clone()))
    } else if is_denied() || (!admits_user && !is_exempt()) {
        Err(Barred::User(name()))
    } else if !policy.accounts.admits(|names| names.iter().any(is_within)) {
        Err(Barred::Account(name()))
    } else if !policy.qos.admits(|names| own_qos.is_some_and(|qos| names.contains(qos))) {
        Err(Barred::Qos(name()))
    } else {
        Ok(())
    }
}

fn check_membership(book: Rulebook, class: &Class, partition: &Partition, groups: Groups) -> Result<(), Barred> {
    let directory = book.directory;
    let Some(account) = class.account.as_ref().and_then(|name| directory.account(name)) else {
        return if book.config.policy.requires_account { Err(Barred::NoAccount) } else { Ok(()) };
    };
    let name = &account.name;
    if account.is_open || directory.membership(class.owner(), name, &partition.name).is_some() {
        Ok(())
    } else if directory.admits(class.owner(), account) {
        Err(Barred::MemberElsewhere(name.clone(), partition.name.clone()))
    } else if groups == Groups::AsAdmitted && directory.has_group_as_member(name) {
        Ok(())
    } else {
        Err(Barred::NotMember(name.clone()))
    }
}
