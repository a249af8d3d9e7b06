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

/// Those of a job's payers for which any job could have a rule on what runs. The job counts toward such a limit also if it
/// is free from it itself.
pub fn limited_payers(book: Rulebook, class: &Class, partition: &Partition) -> Vec<Payer> {
    let directory = book.directory;
    if directory.is_empty() && partition.policy.limits.is_empty() {
        return Vec::new();
    }
    let is_shared = |extent: Extent| !extent.is_of_one_job() && !extent.is_queued();
    let bounds_runs = |limits: &Limits| limits.iter().any(|(extent, ..)| is_shared(extent));
    let bounds_each_user = |it: &Entitlement| it.limits.iter().any(|(extent, ..)| extent == Extent::RunningPerUser);
    let mut payers = book.payers(class, std::slice::from_ref(&partition.name));
    payers.retain(|payer| match payer {
        // The user's other jobs may have been admitted with other groups.
        Payer::User(_) | Payer::Member(..) if directory.has_groups() => true,
        Payer::User(_) => directory.of_user(class.owner()).map(limits).any(bounds_runs),
        Payer::Member(account, ..) => {
            let memberships = directory.records_of(class.owner()).flat_map(|user| user.memberships_of(account));
            memberships.map(|it| limits(&it.entitlement)).any(bounds_runs)
                || directory.handed_down(account).any(bounds_each_user)
        }
        Payer::Account(name) => directory.of_account(name).map(limits).any(bounds_runs),
        Payer::Qos(name, _) => directory.qos(name).is_some_and(|qos| bounds_runs(&qos.limits)),
        Payer::Partition(..) => bounds_runs(&partition.policy.limits),
    });
    payers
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
