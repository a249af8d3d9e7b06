//! Which limits hold for a job in a partition.
//!
//! Those of its user and of the partition itself always do. For the others, the first to state a limit decides: the
//! partition's QOS, the job's QOS, the membership, and then the accounts up to the root.

use std::collections::BTreeSet;

use rota_model::policy::{Entitlement, Extent, LimitReached, Limits, Qos, QosFlag, Resource};
use rota_model::{AccountName, Partition, Seconds};
use rota_state::{Class, Part, Payer, Rulebook};

/// One limit, and whose jobs count toward it.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub payer: Payer,
    pub extent: Extent,
    pub resource: Resource,
    /// As `Resources` counts it, and for an extent in minutes, times seconds.
    pub limit: u64,
}

impl Rule {
    /// Its key in `rota.toml`.
    pub fn setting(&self) -> String {
        let has_short_key = matches!(self.payer, Payer::User(_) | Payer::Account(_))
            && self.extent == Extent::Running
            && [Resource::Jobs, Resource::Cpus, Resource::gpus()].contains(&self.resource);
        if has_short_key {
            format!("max_{}", self.resource)
        } else {
            format!("{}.{}", self.extent.key(), self.resource)
        }
    }

    pub fn reached(&self) -> LimitReached {
        LimitReached { holder: self.payer.holder(), extent: self.extent, resource: self.resource.clone() }
    }
}

type Stated<'a> = BTreeSet<(Extent, &'a Resource)>;

/// The limits of one job come first, since no wait gets a job past those.
pub fn rules(book: Rulebook, class: &Class, partition: &Partition) -> Vec<Rule> {
    let mut rules = Rules(Vec::new());
    if book.directory.is_empty() && partition.policy.limits.is_empty() {
        return rules.0;
    }
    let mut by_qos = Stated::new();
    for qos in qos_in_order(book, class, partition) {
        let payer = |extent| Some(Payer::Qos(qos.name.as_str().into(), part(class, extent)));
        rules.add([&qos.limits], &mut by_qos, payer);
    }
    if let Some(account) = &class.account {
        rules.add_of_account(book, class, account, partition, &by_qos);
    }
    let of_user = book.directory.of_user(class.owner()).map(limits);
    rules.add(of_user, &mut Stated::new(), |_| Some(Payer::User(class.user.uid)));
    let payer = |extent| Some(Payer::Partition(partition.name.clone(), part(class, extent)));
    rules.add([&partition.policy.limits], &mut Stated::new(), payer);
    rules.0.sort_by_key(|rule| !rule.extent.is_of_one_job());
    rules.0
}

/// One of a job's payers, with the kinds of rule that any job could have on it. The job counts toward such a limit also
/// if it is free from it itself.
pub struct LimitedPayer {
    pub payer: Payer,
    pub has_budget: bool,
    pub bounds_running_jobs: bool,
}

pub fn limited_payers(book: Rulebook, class: &Class, partition: &Partition) -> Vec<LimitedPayer> {
    if book.directory.is_empty() && partition.policy.limits.is_empty() {
        return Vec::new();
    }
    let limited = |payer| {
        let extents = extents_of(book, class, partition, &payer);
        let has_budget = extents.contains(&Extent::Budget);
        let bounds_running_jobs = extents.iter().any(|&it| it.is_running() || it == Extent::RunningMinutes);
        (has_budget || bounds_running_jobs).then_some(LimitedPayer { payer, has_budget, bounds_running_jobs })
    };
    book.payers(class, std::slice::from_ref(&partition.name)).into_iter().filter_map(limited).collect()
}

fn extents_of(
    Rulebook { directory, .. }: Rulebook,
    class: &Class,
    partition: &Partition,
    payer: &Payer,
) -> Vec<Extent> {
    fn extents<'a>(all: impl IntoIterator<Item = &'a Limits>) -> Vec<Extent> {
        all.into_iter().flat_map(Limits::iter).map(|(extent, ..)| extent).collect()
    }
    match payer {
        // The user's other jobs may have been admitted with other groups.
        Payer::User(_) | Payer::Member(..) if directory.has_groups() => Extent::ALL.to_vec(),
        Payer::User(_) => extents(directory.of_user(class.owner()).map(limits)),
        Payer::Member(account, ..) => {
            let memberships = directory.records_of(class.owner()).flat_map(|user| user.memberships_of(account));
            let mut handed_down = extents(directory.handed_down(account).map(limits));
            handed_down.retain(|&extent| extent == Extent::RunningPerUser);
            [extents(memberships.map(|it| limits(&it.entitlement))), handed_down].concat()
        }
        Payer::Account(name) => extents(directory.of_account(name).map(limits)),
        Payer::Qos(name, _) => extents(directory.qos(name).map(|qos| &qos.limits)),
        Payer::Partition(..) => extents([&partition.policy.limits]),
    }
}

/// The most time that these rules give one job.
pub fn most_time(rules: &[Rule]) -> Option<Seconds> {
    rules.iter().filter(|rule| rule.resource == Resource::Time).map(|rule| Seconds(rule.limit)).min()
}

/// The limit of a job that names none.
pub fn implied_time(partition: &Partition, rules: &[Rule]) -> Option<Seconds> {
    // A job's limit of 0 would be none.
    let most = most_time(rules).map(|most| most.max(Seconds(1)));
    partition.implied_time_limit().into_iter().chain(most).min()
}

struct Rules(Vec<Rule>);

impl Rules {
    /// Adds each limit that is not `stated` yet, and has a payer.
    fn add<'a>(
        &mut self,
        sources: impl IntoIterator<Item = &'a Limits>,
        stated: &mut Stated<'a>,
        payer: impl Fn(Extent) -> Option<Payer>,
    ) {
        for (extent, resource, amount) in sources.into_iter().flat_map(Limits::iter) {
            if let Some(payer) = payer(extent)
                && stated.insert((extent, resource))
            {
                let unit = resource.parts() * if extent.is_in_minutes() { 60 } else { 1 };
                self.0.push(Rule { payer, extent, resource: resource.clone(), limit: amount.saturating_mul(unit) });
            }
        }
    }

    fn add_of_account<'a>(
        &mut self,
        Rulebook { directory, .. }: Rulebook<'a>,
        class: &'a Class,
        account: &AccountName,
        partition: &Partition,
        by_qos: &Stated<'a>,
    ) {
        let membership = directory.membership(class.owner(), account, &partition.name);
        let scope = membership.and_then(|it| it.partition.clone());
        let member = || Payer::Member(account.clone(), class.user.name.as_str().into(), scope.clone());
        let is_handed_down =
            |extent: Extent| extent.is_of_one_job() || matches!(extent, Extent::RunningPerUser | Extent::QueuedPerUser);

        let mut stated = by_qos.clone();
        self.add(membership.map(|it| limits(&it.entitlement)), &mut stated, |_| Some(member()));
        self.add(directory.handed_down(account).map(limits), &mut stated, |extent| is_handed_down(extent).then(member));
        for name in [account].into_iter().chain(directory.lineage(account).skip(1).map(|above| &above.name)) {
            let payer = |extent| (!is_handed_down(extent)).then(|| Payer::Account(name.clone()));
            self.add(directory.of_account(name).map(limits), &mut by_qos.clone(), payer);
        }
    }
}

fn limits(entitlement: &Entitlement) -> &Limits {
    &entitlement.limits
}

fn qos_in_order<'a>(
    book: Rulebook<'a>,
    class: &Class,
    partition: &Partition,
) -> impl Iterator<Item = &'a Qos> + use<'a> {
    let of_partition = partition.policy.limits_from.as_ref().and_then(|name| book.directory.qos(name));
    let own = book.qos(&class.request);
    let is_first = own.is_some_and(|own| own.has(QosFlag::OverPartitionQos));
    if is_first { [own, of_partition] } else { [of_partition, own] }.into_iter().flatten()
}

/// The jobs of a QOS or a partition that a limit counts. A user without an account counts as one.
fn part(class: &Class, extent: Extent) -> Part {
    let user = Part::User(class.user.uid);
    match extent {
        Extent::RunningPerUser | Extent::QueuedPerUser => user,
        Extent::RunningPerAccount | Extent::QueuedPerAccount => class.account.clone().map_or(user, Part::Account),
        _ => Part::All,
    }
}
