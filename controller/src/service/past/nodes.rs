//! The nodes as they were at the moment. What no later event has changed is as it is now.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use rota_model::{Cause, Config, Detail, Drain, Event, EventKind, Job, JobFilter, JobState, Liveness, Loan, LoanPhase};
use rota_model::{Moment, NodeList, Reservation, hostlist};
use rota_state::{NodeStatus, State};

use super::Past;
use super::events::Events;
use super::jobs::Scan;
use crate::store::Subject;

pub struct Cluster {
    pub list: NodeList,
    pub running: Vec<Job>,
    /// `None` if that revision is no longer kept. The nodes are then those of the oldest that is.
    pub config: Option<Config>,
}

impl Cluster {
    pub fn of(past: &Past, events: &Events) -> io::Result<Self> {
        let state = &past.state;
        let config = state.config_at(revision_then(state, &events.all_after(&Subject::Config)?)).ok();
        let oldest_kept = || state.config_at(state.config_history().first()?.revision).ok();
        let nearest = config.clone().or_else(oldest_kept).unwrap_or_else(|| state.config().clone());
        let is_whole = past.history().expired_before(past.history_length())?.is_none();
        let statuses =
            nearest.node_names().map(|name| status(past, events, name, is_whole)).collect::<io::Result<_>>()?;
        let mut list = State::of_nodes(nearest, statuses, reservations(past, events)?).show_nodes(past.at);

        let (filter, mut running) = (JobFilter { states: vec![JobState::Running], ..JobFilter::default() }, Vec::new());
        Scan::for_each(past, filter, |job| running.push(job))?;
        running.sort_by_key(|job| job.id);
        allocate(&mut list, &running);
        Ok(Self { list, running, config })
    }
}

/// The one that the first of these later configurations replaced. Events from before level 3 do not say their number.
fn revision_then(state: &State, later: &[Arc<Event>]) -> u64 {
    let header = state.header();
    let numbered = (1..).zip(later).find_map(|(back, event)| match event.detail {
        Some(Detail::Revision { revision }) => Some(revision.saturating_sub(back)),
        _ => None,
    });
    match later.len() as u64 {
        0 => header.config_revision,
        count => numbered.unwrap_or((header.config_revision - header.directory_changes).saturating_sub(count)),
    }
}

fn allocate(list: &mut NodeList, running: &[Job]) {
    let mut nodes: HashMap<_, _> = list.nodes.iter_mut().map(|node| (node.name.clone(), node)).collect();
    for job in running {
        for share in job.shares() {
            let Some(node) = nodes.get_mut(&share.node) else { continue };
            node.jobs.push(job.id);
            node.used_cpus += share.cpus.len() as u32;
            node.used_memory = [node.used_memory, share.memory].into_iter().sum();
            node.used_gpus = node.used_gpus.union(&share.gpus);
            share.counters.iter().for_each(|(name, used)| *node.used_counters.entry(name.clone()).or_default() += used);
        }
        for licence in &mut list.licences {
            licence.used += job.allocation.iter().filter_map(|it| it.licences.get(&licence.name)).sum::<u64>();
        }
    }
}

/// `is_whole` says that no event has expired.
pub fn status(past: &Past, events: &Events, name: &str, is_whole: bool) -> io::Result<NodeStatus> {
    let node = past.state.ledger().node_named(name);
    let mut status = node.map_or_else(|| NodeStatus::never_seen(name.into()), |node| NodeStatus::clone(&node.status));
    // A node that has left the configuration has only its events.
    let has_changed = |subject: &Subject| io::Result::Ok(events.first_after(subject)?.is_some() || node.is_none());

    let liveness = Subject::Liveness(name.into());
    if has_changed(&liveness)? {
        status.liveness = match (events.last_before(&liveness)?, events.first_after(&liveness)?) {
            (Some(earlier), _) => liveness_after(&earlier),
            (None, Some(later)) if !is_whole => liveness_before(&later),
            (None, _) => Liveness::Unknown,
        };
    }
    if status.drain.as_ref().is_none_or(|drain| drain.since.is_none_or(|since| since > past.at)) {
        let may_have_been_drained = has_changed(&Subject::Drain(name.into()))?
            || has_changed(&Subject::Joining(name.into()))?
            || status.drain.is_some();
        status.drain = if may_have_been_drained { earlier_drain(past, events, name)? } else { None };
    }
    let loan = Subject::Loan(name.into());
    if has_changed(&loan)? {
        status.loan = events.last_before(&loan)?.and_then(|event| loan_after(&event));
    }
    let power = Subject::Power(name.into());
    if has_changed(&power)? {
        status.power = events.last_before(&power)?.and_then(|event| match &event.detail {
            Some(Detail::PowerChanged { power }) => Some(power.clone()),
            _ => None,
        });
    }
    status.power_request.take_if(|request| request.since > past.at);
    // The facts are today's. They make the node unfit only if it was found so before.
    let is_short = node.is_some_and(|node| node.shortfall.is_some());
    let has_become_short = is_short && has_changed(&Subject::Shortfall(name.into()))?;
    if let Some(facts) = &mut status.facts {
        facts.awaits_health_check = false;
        facts.hardware.take_if(|_| has_become_short);
    }
    status.facts.take_if(|_| status.liveness == Liveness::Unknown);
    status.sharing = None;
    Ok(status)
}

pub fn liveness_after(event: &Event) -> Liveness {
    match event.kind {
        EventKind::NodeUp => Liveness::Up,
        EventKind::NodeSilent => Liveness::Silent,
        _ => Liveness::Lost,
    }
}

fn liveness_before(event: &Event) -> Liveness {
    match event.kind {
        EventKind::NodeUp if event.detail.is_none() => Liveness::Lost,
        EventKind::NodeDeclaredDead => Liveness::Silent,
        _ => Liveness::Up,
    }
}

/// A restore drains nodes, and joining anew resumes a removed one, each without an event of a drain's kind.
fn earlier_drain(past: &Past, events: &Events, name: &str) -> io::Result<Option<Drain>> {
    let last = events.last_before(&Subject::Drain(name.into()))?;
    let joined = events.last_before(&Subject::Joining(name.into()))?.map(|event| event.time);
    let mut drain = last.as_ref().and_then(|event| drain_after(event, name));
    drain.take_if(|drain| drain.reason.is_host_removal() && joined > drain.since);

    let restored = Moment::from_millis(past.state.header().epoch);
    let is_since_last = restored > last.map_or(Moment::EPOCH, |event| event.time) && restored <= past.at;
    let of_restore =
        || Drain { reason: Cause::RestoredFromBackup {}, by: "restore".into(), since: Some(restored), down: false };
    Ok(drain.or_else(|| is_since_last.then(of_restore)))
}

pub fn drain_after(event: &Event, node: &str) -> Option<Drain> {
    let words = event.detail_in_words();
    let (reason, down) = match &event.detail {
        _ if event.kind == EventKind::NodeResumed => return None,
        Some(Detail::TakenDown { cause }) => (cause.clone(), true),
        // Release 0.2 has stored only its words.
        _ if let Some(reason) = words.strip_suffix(" (jobs stopped)") => (reason.into(), true),
        _ => (words.into(), false),
    };
    let by = if event.by.is_empty() { node } else { &event.by };
    Some(Drain { reason, by: by.into(), since: Some(event.time), down })
}

pub fn loan_after(event: &Event) -> Option<Loan> {
    let words = match &event.detail {
        Some(Detail::LoanChanged { loan }) => return Some(loan.clone()),
        // Release 0.2 has stored only its words.
        Some(Detail::Text { text }) => text,
        _ => return None,
    };
    let (words, problem) = words.split_once("; ").map_or((&**words, None), |(words, problem)| (words, Some(problem)));
    let sentences = [
        ("goes to ", LoanPhase::Emptying),
        ("is being opened in ", LoanPhase::Opening),
        ("lent to ", LoanPhase::Lent),
        ("comes back once it is closed and empty in ", LoanPhase::Closing),
        ("comes back once its agent answers", LoanPhase::Closing),
    ];
    let (rest, phase) = sentences.into_iter().find_map(|(start, phase)| Some((words.strip_prefix(start)?, phase)))?;
    Some(Loan {
        borrower: rest.split(' ').next()?.into(),
        phase,
        by: (!event.by.is_empty()).then(|| event.by.clone()),
        since: event.time,
        number: event.number,
        problem: problem.map(Into::into),
        is_forced: rest.is_empty(),
    })
}

/// An event of release 0.2 lacks the reservation's times, so such a one is known only while it stands unchanged.
fn reservations(past: &Past, events: &Events) -> io::Result<Vec<Reservation>> {
    let mut by_name = BTreeMap::new();
    for event in events.all_before(&Subject::Reservations)? {
        by_name.remove(&event.detail_in_words());
        if let Some(Detail::Reserved { reservation }) = &event.detail
            && event.kind != EventKind::ReservationDeleted
            && let Some(reservation) = reservation.as_of(past.at)
        {
            let mut nodes = hostlist::expand(&event.nodes).unwrap_or_default();
            nodes.sort_by(|a, b| hostlist::natural_order(a, b));
            by_name.insert(reservation.name.clone(), Reservation { nodes, ..reservation });
        }
    }
    let changed: Vec<_> = events.all_after(&Subject::Reservations)?.iter().map(|it| it.detail_in_words()).collect();
    // One that repeats has moved on since, and its event has given it as it was.
    let unchanged = past.state.reservations().filter(|it| !changed.contains(&it.name) && it.repetition.is_none());
    by_name.extend(unchanged.map(|reservation| (reservation.name.clone(), reservation.clone())));
    Ok(by_name.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_words(kind: EventKind, detail: &Detail) -> Event {
        Event::new(kind, "root", Detail::text(detail.to_string()))
    }

    #[test]
    fn loans_and_drains_are_read_from_the_words_of_the_last_release() {
        use LoanPhase::*;
        for (phase, is_forced) in
            [(Emptying, false), (Opening, false), (Lent, false), (Closing, false), (Closing, true)]
        {
            let borrower = if is_forced { "" } else { "slurm" }.into();
            let (by, problem) = (Some("root".into()), Some("no hook; at all".into()));
            let loan = Loan { borrower, phase, by, since: Moment::EPOCH, number: 0, problem, is_forced };
            let event = in_words(EventKind::NodeLoan, &Detail::LoanChanged { loan: loan.clone() });
            assert_eq!(loan_after(&event), Some(loan));
        }
        assert_eq!(loan_after(&in_words(EventKind::NodeLoan, &Detail::Reclaimed {})), None);

        let removal = in_words(EventKind::NodeDrained, &Detail::TakenDown { cause: Cause::HostRemoved {} });
        let drain = drain_after(&removal, "n1").unwrap();
        assert!(drain.down && drain.reason.is_host_removal());
    }
}
