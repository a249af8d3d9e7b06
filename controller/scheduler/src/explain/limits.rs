//! Words a limit that a job does not keep: whose it is, how much of it is in use, and when that changes.

use std::slice;

use rota_model::policy::{Extent, Private, Resource};
use rota_model::{Allocation, Job, Seconds};
use rota_state::{Class, Payer, Rulebook};

use crate::stages::may_run::limits::{Excess, counted_in, in_use};
use crate::stages::may_run::rules::{Rule, rules};
use crate::timeline::{CENTURY, Pool, Timeline};
use crate::words::from_now;

/// Completes "job asks for", where the job breaks the rule all by itself.
pub fn never_within(Excess { rule, wanted, .. }: &Excess, user: &str) -> String {
    let (owner, limit) = (rule.payer.in_words(user), number(rule, rule.limit));
    let is_endless = rule.resource == Resource::Time && *wanted == CENTURY.0;
    let wanted = if is_endless { "unlimited time".into() } else { amount(rule, *wanted) };
    let bound = match rule.extent {
        Extent::PerJob | Extent::MinutesPerJob => format!(", and a job of {owner} may have {limit}"),
        Extent::PerNode => format!(" on one node, and a job of {owner} may have {limit}"),
        Extent::LeastPerJob => format!(", and a job of {owner} must have at least {limit}"),
        _ => format!(", and {owner} may use {limit} at once"),
    };
    format!("{wanted}{bound} ({})", rule.setting())
}

/// Gives the cause, and adds when the limit frees.
pub fn waiting_for(
    timeline: &Timeline,
    book: Rulebook,
    excess: &Excess,
    user: &str,
    details: &mut Vec<String>,
) -> String {
    let Excess { rule, wanted, .. } = excess;
    let (owner, setting, limit) = (rule.payer.in_words(user), rule.setting(), number(rule, rule.limit));
    let needs = number(rule, *wanted);
    if rule.extent.is_of_one_job() {
        return format!("a limit has changed: the job asks for {}", never_within(excess, user));
    } else if rule.extent == Extent::Budget {
        let (spent, booked) =
            (timeline.spent(&rule.payer, &rule.resource), timeline.booked(&rule.payer, &rule.resource));
        details.extend(budget_frees(timeline, book, excess, booked));
        return format!("{owner} has spent {} of {limit} ({setting}); the job needs {needs} more", amount(rule, spent));
    }
    let running = in_use(timeline, rule, timeline.now, timeline.now);
    let cause = format!("{owner} has {} running and may have {limit} ({setting})", amount(rule, running));
    if running.saturating_add(*wanted) <= rule.limit {
        let reserved = number(rule, excess.in_use);
        return format!(
            "{cause}; the job needs {needs} more, and {reserved} are reserved for a job that is ahead of it"
        );
    }
    details.extend(limit_frees(timeline, book, excess, running));
    format!("{cause}; the job needs {needs} more")
}

fn limit_frees(
    timeline: &Timeline,
    book: Rulebook,
    Excess { rule, wanted, .. }: &Excess,
    mut running: u64,
) -> Option<String> {
    if *wanted > rule.limit {
        return Some("it waits until that limit is raised".into());
    } else if !rule.extent.is_running() {
        return Some("that number falls as those jobs run".into());
    }
    let mut ends = Vec::new();
    timeline.for_each_claim(&Pool::Limits(rule.payer.clone()), |claim| {
        if claim.from <= timeline.now {
            ends.push((claim.until, claim.job, counted_in(&claim.amounts, &rule.resource)));
        }
    });
    ends.sort();
    let (until, job, _) = ends.into_iter().find(|&(.., amount)| {
        running = running.saturating_sub(amount);
        running + wanted <= rule.limit
    })?;
    let job = if book.config.policy.hides(Private::Jobs) { "a job".into() } else { format!("job {job}") };
    Some(match timeline.is_foreseeable(until) {
        true => {
            format!("enough of that is free in {} at the latest, when {job} ends", from_now(until, timeline.now))
        }
        false => format!("enough of that is free when {job} ends, which has no time limit"),
    })
}

fn budget_frees(timeline: &Timeline, book: Rulebook, Excess { rule, .. }: &Excess, booked: u64) -> Vec<String> {
    let (policy, mut lines) = (&book.config.policy, Vec::new());
    if booked > 0 {
        lines.push(format!(
            "running jobs have booked {} more, and give back what they do not use",
            number(rule, booked)
        ));
    }
    lines.push(match policy.usage_period {
        Some(period) => format!("the budget begins anew in {}", from_now(period.end(timeline.now), timeline.now)),
        None if policy.budgets_fade => {
            let half_life: Seconds = book.config.settings.in_force().fair_share_half_life;
            format!("what is spent fades by half every {half_life}")
        }
        None => "an administrator can raise the budget, or reset its use".into(),
    });
    lines
}

/// For a job that waited at some moment of the past, beside those that ran then.
pub fn limit_reached(book: Rulebook, job: &Job, running: &[Job]) -> Option<String> {
    let class = class_of(job);
    let held = |payer: &Payer, resource: &Resource| -> u64 {
        let counts = |other: &Job, allocation: &Allocation| {
            book.payers(&class_of(other), slice::from_ref(&allocation.partition)).contains(payer)
        };
        let allocations = running.iter().filter_map(|other| other.allocation.as_ref().filter(|it| counts(other, it)));
        allocations.map(|allocation| allocation.resources().get(resource)).sum()
    };
    let request = &job.spec.request;
    let in_words = |rule: &Rule| {
        let wanted = match &rule.resource {
            Resource::Jobs | Resource::Nodes => 1,
            Resource::Cpus => request.least().cpus,
            Resource::Named(name) => request.least_total(name)?,
            Resource::Time | Resource::Memory | Resource::Billing => return None,
        };
        let used = held(&rule.payer, &rule.resource);
        let (owner, had, setting) = (rule.payer.in_words(&job.user.name), amount(rule, used), rule.setting());
        (used.saturating_add(wanted) > rule.limit).then(|| {
            format!("{owner} had {had} running, and {wanted} more would have passed its {setting} of {}", rule.limit)
        })
    };
    let in_partition = |name: &str| {
        let rules = rules(book, &class, book.config.partition(name)?);
        rules.iter().filter(|rule| rule.extent.is_running()).find_map(in_words)
    };
    // One partition without such a limit would have been enough.
    request.partitions.iter().map(|name| in_partition(name)).collect::<Option<Vec<_>>>()?.into_iter().next()
}

fn class_of(Job { user, spec, .. }: &Job) -> Class {
    Class { user: user.clone(), account: spec.account.clone(), request: spec.request.clone(), origin: String::new() }
}

/// As in `4 CPUs`, or `90 cpus x minutes`.
fn amount(rule: &Rule, amount: u64) -> String {
    match rule.extent.is_in_minutes() {
        true => format!("{} {} x minutes", number(rule, amount), rule.resource),
        false => rule.resource.in_words(amount),
    }
}

fn number(rule: &Rule, amount: u64) -> String {
    match rule.extent.is_in_minutes() {
        true => {
            rule.resource.as_number(amount.div_ceil(60 * rule.resource.parts()).saturating_mul(rule.resource.parts()))
        }
        false => rule.resource.as_number(amount),
    }
}
