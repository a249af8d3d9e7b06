//! Settles a job's account and QOS, and its right to a reservation.

use rota_model::policy::{AdminLevel, NORMAL_QOS, Person, QosFlag, ROOT_ACCOUNT};
use rota_model::units::counted;
use rota_model::{AccountName, Caller, Refusal, Request, Seconds, TaskGroup, User};
use rota_state::{Class, Rulebook, State};

use crate::words::listed;

/// Whether the job's owner has an administrator's freedom. An operator who changes their job does not lend them any.
pub fn is_exempt(book: Rulebook, caller: &Caller, owner: &User, person: Person) -> bool {
    match caller.user.uid == owner.uid {
        true => caller.is_administrator,
        false => book.admin_level(owner.uid, person) == AdminLevel::Administrator,
    }
}

/// A job that names no account is charged to its owner's default, so that it dodges no limit.
pub fn choose_account(
    book: Rulebook,
    owner: Person,
    is_exempt: bool,
    asked: Option<&AccountName>,
) -> Result<Option<AccountName>, Refusal> {
    let (directory, user) = (book.directory, owner.name);
    let Some(name) = asked else {
        let needs_root = is_exempt && book.config.policy.requires_account && directory.has_accounts();
        return Ok(directory.default_account(owner).cloned().or_else(|| needs_root.then(|| ROOT_ACCOUNT.into())));
    };
    if !directory.has_accounts() {
        return Ok(Some(name.clone()));
    }
    match directory.account(name).or_else(|| directory.account(&name.to_lowercase())) {
        Some(account) if is_exempt || directory.admits(owner, account) => Ok(Some(account.name.clone())),
        Some(account) => Err(Refusal::forbidden(format!("{user} is not a member of account {}", account.name))),
        None => {
            let declared = directory.accounts().filter(|account| directory.account(&account.name).is_some());
            let open = listed(declared.filter(|account| directory.admits(owner, account)).map(|account| &account.name));
            Err(Refusal::invalid(format!("there is no account {name:?}; {user} may charge {open}")))
        }
    }
}

/// `None` where a QOS is only a label. The membership for the job's first partition gives the default.
pub fn choose_qos(book: Rulebook, caller: &Caller, class: &Class, asked: &str) -> Result<Option<String>, Refusal> {
    let (directory, user) = (book.directory, &class.user.name);
    if !directory.has_qos() {
        return Ok(None);
    }
    let first = class.request.partitions.first().or(book.config.default_partition().map(|it| &it.name));
    let entitlements = directory.entitlements(class.owner(), class.account.as_deref(), first.map_or("", |it| it));
    let allowed = entitlements.allowed_qos();
    let name = match asked {
        "" => {
            let only = allowed.first().copied().filter(|_| allowed.len() == 1);
            entitlements.default_qos().filter(|name| allowed.contains(name)).or(only).unwrap_or(NORMAL_QOS)
        }
        asked => asked,
    };
    let choices = || listed(&allowed);
    let Some(qos) = directory.qos(name).or_else(|| directory.qos(&name.to_lowercase())) else {
        return Err(Refusal::invalid(format!("there is no QOS {name:?}; {user} may use {}", choices())));
    };
    let is_allowed_elsewhere = || class.request.partitions.iter().any(|it| may_use_qos(book, class, it, &qos.name));
    if !allowed.contains(&*qos.name) && !caller.is_operator() && !is_allowed_elsewhere() {
        let within = class.account.as_ref().map(|account| format!(" in account {account}")).unwrap_or_default();
        return Err(Refusal::forbidden(format!("{user} may not use QOS {name}{within}; name one of {}", choices())));
    }
    if qos.has(QosFlag::RequiresReservation) && class.request.reservation.is_empty() {
        return Err(Refusal::invalid(format!("QOS {name} is only for jobs in a reservation")));
    }
    Ok(Some(qos.name.clone()))
}

fn may_use_qos(book: Rulebook, class: &Class, partition: &str, qos: &str) -> bool {
    book.directory.entitlements(class.owner(), class.account.as_deref(), partition).allowed_qos().contains(qos)
}

/// A membership can grant a QOS in one partition only. `choose_qos` has seen to it that one is left.
pub fn keep_partitions_of_qos(book: Rulebook, caller: &Caller, class: &mut Class, warnings: &mut Vec<String>) {
    let Some(qos) = class.request.terms.qos.clone().filter(|_| !caller.is_operator()) else { return };
    let (barred, kept): (Vec<_>, _) = std::mem::take(&mut class.request.partitions)
        .into_iter()
        .partition(|name| book.config.partition(name).is_some() && !may_use_qos(book, class, name, &qos));
    class.request.partitions = kept;
    warnings
        .extend(barred.iter().map(|name| format!("in partition {name}, {} may not use QOS {qos}", class.user.name)));
}

pub fn check_reservation_rights(state: &State, caller: &Caller, class: &Class) -> Result<(), Refusal> {
    let name = &class.request.reservation;
    if name.is_empty() {
        return Ok(());
    }
    let reservation = state.reservation(name)?;
    // An account that is not declared is a label, which anyone can write.
    let is_within = |top: &AccountName| class.account.as_ref().is_some_and(|it| state.directory().is_within(it, top));
    if caller.is_administrator
        || reservation.accounts.iter().any(is_within)
        || class.owner().is_among(&reservation.users)
    {
        return Ok(());
    }
    Err(Refusal::forbidden(format!("reservation {name} is not for {}", class.user.name)))
}

/// Refuses a job whose time limit is longer than what is left of its reservation, or that needs more than its CPUs.
pub fn check_reservation_length(state: &State, request: &Request) -> Result<(), Refusal> {
    let Ok(reservation) = state.reservation(&request.reservation) else { return Ok(()) };
    if let Some(each) = reservation.cpus_per_node.map(u64::from) {
        let (least, nodes) = (request.least(), reservation.nodes.len() as u64);
        let has_too_large_a_part = |it: &TaskGroup| {
            it.task_cpus() * it.least_tasks().div_ceil(nodes.min(*it.node_counts().end()).max(1)) > each
        };
        if request.exclusive || least.cpus > each * nodes || request.task_groups().iter().any(has_too_large_a_part) {
            let (name, each) = (&reservation.name, counted(each, "CPU"));
            return Err(Refusal::invalid(format!(
                "reservation {name} has only {each} on each of its nodes; ask for less"
            )));
        }
    }
    // A job can wait for the next occurrence.
    let start =
        if reservation.repetition.is_some() { reservation.start } else { reservation.start.max(state.header().now) };
    let may_be_cut_to_fit = request.min_time.is_some_and(|least| start + least <= reservation.until());
    if reservation.has_time_for(request, start) || may_be_cut_to_fit {
        return Ok(());
    }
    let limit = request.time_limit.length().unwrap_or_default();
    let left = Seconds::from(reservation.until() - start);
    Err(Refusal::invalid(format!(
        "job has a time limit of {limit}, and reservation {} has at most {left} left; ask for less time",
        reservation.name
    )))
}
