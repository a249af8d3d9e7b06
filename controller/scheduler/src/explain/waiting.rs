//! Words why one job waits: the cause in numbers, what is in the way, and what would start it now.

use std::collections::BTreeMap;

use rota_model::policy::Private;
use rota_model::request::GPU;
use rota_model::units::counted;
use rota_model::{Amounts, ArrayPart, Explanation, Job, Moment, Request, Seconds, hostlist};
use rota_state::{Class, JobRecord, State};

use super::ended::explain_ended;
use super::limits::waiting_for;
use super::not_ready;
use super::preemption::{interruption, protected_victim, waiting_for_victims, who_took_its_place};
use super::remedies::remedies;
use super::shortage::{impossibility, layout, shortage};
use crate::heterogeneous::Unseated;
use crate::pass::{NodeWait, Obstruction, Pass};
use crate::power::awaited_nodes;
use crate::query::Query;
use crate::stages::classes::NotReady;
use crate::stages::filter_nodes::{Closed, NodeFilter, reach};
use crate::stages::may_run::{Denial, LicenceShortage};
use crate::timeline::{Claim, Pool, TICK};
use crate::words::{JOBS_NAMED, Syntax, amount_of, from_now, job_of, listed};

/// `shown` is the job, or some of its tasks, with its reason and its forecast.
pub fn explain(state: &State, syntax: &Syntax, now: Moment, job: &JobRecord, shown: Job) -> Explanation {
    if shown.allocation.is_some() || shown.state.has_ended() {
        let mut explanation = explain_ended(shown, now);
        explanation.details.splice(..0, state.attempt_of(job).into_iter().flat_map(|it| interruption(state, it, now)));
        return explanation;
    }
    let mut explanation = Explanation { job: shown, cause: String::new(), details: Vec::new(), remedies: Vec::new() };
    if let Some((part, not_ready)) = NotReady::of_any_part(state, job) {
        (explanation.cause, explanation.details) = not_ready::describe(state, now, part, not_ready);
    } else if let Some(cause) = waiting_for_power(state, now, job) {
        return Explanation { cause, ..explanation };
    } else if job.het_part().is_some() {
        explain_parts(state, syntax, now, job, &mut explanation);
    } else {
        let mut pass = Pass::new(state, now, NodeFilter::default());
        pass.run(Some(job));
        let mut query = pass.query(job);
        let is_a_later_task = explanation.job.indices().first() != job.array.as_ref().and_then(ArrayPart::first);
        match pass.try_longest(&job.class, &mut query) {
            _ if let Some(shares) = pass.preemption.waiting.get(&job.id) => {
                (explanation.cause, explanation.details) = waiting_for_victims(state, job, shares, now);
            }
            _ if pass.plan.starts.iter().any(|start| start.job == job.id) && job.count() == 1 => {
                return Explanation { cause: "it is about to start".into(), ..explanation };
            }
            Ok(_) if is_a_later_task => explanation.cause = "earlier tasks of its array go first".into(),
            Ok(_) => return Explanation { cause: "it is about to start".into(), ..explanation },
            Err(Obstruction::NoRoom) if pass.preempt(job, &query) => {
                explanation.cause = "other jobs are about to give way to it".into();
            }
            Err(obstruction) => Trial { pass: &pass, job, query }.explain(&obstruction, syntax, &mut explanation),
        }
    }
    explanation.details.extend(who_took_its_place(&explanation.job, now));
    explanation.details.extend(outlook(&explanation.job, now));
    if state.header().promised.contains(&job.id) {
        explanation.details.push("its place is promised, so no later job can delay it".into());
    }
    explanation
}

fn waiting_for_power(state: &State, now: Moment, job: &JobRecord) -> Option<String> {
    let mut by_phase = BTreeMap::<_, Vec<&str>>::new();
    for node in awaited_nodes(state, now, job) {
        by_phase.entry(node.power_phase()?).or_default().push(node.name());
    }
    let lists = by_phase.iter().map(|(phase, nodes)| format!("{}: {}", hostlist::fold(nodes), phase.describe()));
    let lists = Vec::from_iter(lists).join("; ");
    (!lists.is_empty()).then(|| format!("it waits for nodes to come up ({lists})"))
}

/// A heterogeneous job waits for the first of its parts that cannot start.
fn explain_parts(state: &State, syntax: &Syntax, now: Moment, job: &JobRecord, explanation: &mut Explanation) {
    let parts: Vec<&JobRecord> = state.het_parts(job).map(|part| &**part).collect();
    let run_until = |last| {
        let mut pass = Pass::new(state, now, NodeFilter::default());
        pass.run(last);
        pass
    };
    let last = run_until(None).het_turns.taken.get(&parts[0].id).and_then(|&id| state.job(id));
    let pass = run_until(Some(last.map_or(job, |last| last)));
    match pass.seat_now(&parts) {
        Ok(_) => explanation.cause = "it is about to start".into(),
        Err(Unseated::Together) => {
            explanation.cause = "each of its parts has room, but not all at once, since no two share a node".into();
        }
        Err(Unseated::Alone(offset, obstruction)) => {
            let (job, query) = (parts[offset], Query::of_class(state, &parts[offset].class));
            Trial { pass: &pass, job, query }.explain(&obstruction, syntax, explanation);
            explanation.cause = format!("part {offset}: {}", explanation.cause);
            // Each was tried for that part alone.
            explanation.remedies.clear();
        }
    }
}

fn outlook(job: &Job, now: Moment) -> Option<String> {
    let place = match job.place_in_line? {
        1 => "it is next in line".into(),
        place => format!("it is number {place} in line"),
    };
    Some(match job.expected_start {
        Some(start) => format!("{place}, and expected to start in {}", from_now(start, now)),
        None => format!("{place}, and its start cannot be foreseen"),
    })
}

/// A pass, stopped where it comes to the job.
struct Trial<'a> {
    pass: &'a Pass<'a>,
    job: &'a JobRecord,
    query: Query<'a>,
}

impl Trial<'_> {
    fn explain(&self, obstruction: &Obstruction, syntax: &Syntax, explanation: &mut Explanation) {
        explanation.cause = match obstruction {
            Obstruction::Denied(denial) => self.denial(denial, &mut explanation.details),
            Obstruction::NoRoom => self.no_room(&mut explanation.details),
        };
        let state = self.pass.state;
        let starts_now = |changed: &Request| {
            let class = Class { request: changed.clone(), ..Class::clone(&self.job.class) };
            let query = Query::of_class(state, &class).holding_out(self.query.holds_out_until);
            self.pass.try_now(&class, &query).is_ok()
        };
        let remedies = remedies(state, syntax, self.job.request(), starts_now);
        explanation.remedies = remedies.iter().map(|remedy| remedy.for_waiting(syntax)).collect();
    }

    fn denial(&self, denial: &Denial, details: &mut Vec<String>) -> String {
        let Request { partitions, reservation, .. } = &self.query.request;
        match denial {
            Denial::PartitionDown if partitions.iter().all(|it| self.query.state.config().partition(it).is_none()) => {
                format!("partition {} is gone; cancel the job, or change it", listed(partitions))
            }
            Denial::PartitionDown => format!("partition {} is down", listed(partitions)),
            Denial::ReservationGone => format!("its reservation {reservation} is gone; cancel the job, or change it"),
            Denial::ReservationNotBegun { start } => {
                format!("its reservation {reservation} begins in {}", self.until(*start))
            }
            Denial::ReservationTooShort { end } => format!(
                "its reservation {reservation} ends in {}, before its time limit would; shorten the one, or extend the \
                 other",
                self.until(*end)
            ),
            Denial::TooLate => "it can no longer end by its deadline".into(),
            Denial::Barred(barred) => format!("a rule has changed: {}", barred.in_words(&self.job.class)),
            Denial::Limit(excess) => {
                waiting_for(&self.pass.timeline, self.pass.state.rulebook(), excess, &self.job.class.user.name, details)
            }
            Denial::Licences(shortages) => {
                let causes: Vec<_> = shortages.iter().map(|shortage| self.licence(shortage, details)).collect();
                causes.join("; ")
            }
        }
    }

    fn licence(&self, LicenceShortage { name, needed, free }: &LicenceShortage, details: &mut Vec<String>) -> String {
        let timeline = &self.pass.timeline;
        let holders = timeline.holders(&Pool::Licences);
        let claims = holders.claims.iter().chain(timeline.claims(&Pool::Licences));
        for claim in claims.filter(|claim| claim.amounts.counter(name) > 0).take(JOBS_NAMED) {
            details.push(self.in_the_way(claim, &format!("{} {name}", claim.amounts.counter(name))));
        }
        let total = self.pass.state.config().licences.get(name).copied().unwrap_or(0);
        format!("needs {}; {free} of {total} are free for it", counted(*needed, &format!("{name} licence")))
    }

    fn no_room(&self, details: &mut Vec<String>) -> String {
        let query = &self.query;
        let Some(partition) = query.open_partitions().next() else { return String::new() };
        let cause = match self.pass.node_wait(self.job, query, partition) {
            NodeWait::Impossible(why) => {
                let why = impossibility(query, partition, &why);
                return format!("the cluster has changed, and it no longer fits: {why}");
            }
            NodeWait::NodesClosed => {
                return format!("nodes that it needs are not available ({})", self.closed_nodes(partition).join("; "));
            }
            NodeWait::WouldDelayAnother => "there is room for it, but it could delay a job that is ahead of it".into(),
            NodeWait::Layout => format!("there is room for it, but not {}", layout(query)),
            NodeWait::Short(what) => shortage(query, &what),
        };
        if let Some(until) = query.holds_out_until {
            details.push(format!("in {} it takes nodes under any switches", self.until(until)));
        }
        details.extend(self.kept_for_users(partition));
        details.extend(self.obstacles());
        details.extend(protected_victim(query, self.job, partition, self.pass.timeline.now));
        details.extend(self.closed_nodes(partition));
        for reservation in &self.pass.timeline.reservations_of_cpus {
            let nodes = reach(query, partition).map(|(_, node)| node.name()).filter(|name| reservation.has_node(name));
            let (nodes, now) = (hostlist::fold(nodes), self.pass.timeline.now);
            if !nodes.is_empty() && reservation.overlaps(now, query.end(now)) {
                let cpus = counted(reservation.cpus_per_node.unwrap_or(0), "CPU");
                details.push(format!("{nodes}: {cpus} reserved for {}", reservation.name));
            }
        }
        cause
    }

    fn kept_for_users(&self, partition: &str) -> Option<String> {
        let (query, timeline) = (&self.query, &self.pass.timeline);
        let kept = reach(query, partition)
            .filter(|&(id, _)| timeline.has_strangers(query, id, timeline.now, timeline.now + TICK));
        let nodes = hostlist::fold(kept.map(|(_, node)| node.name()));
        let rule =
            if query.is_for_one_user { "it shares nodes with no other user" } else { "kept for one user's jobs" };
        (!nodes.is_empty()).then(|| format!("{nodes}: {rule}"))
    }

    /// A line for each cause, with its nodes.
    fn closed_nodes(&self, partition: &str) -> Vec<String> {
        let mut by_cause = BTreeMap::<String, Vec<&str>>::new();
        for (node, closed) in self.pass.closed_nodes(self.job, partition) {
            by_cause.entry(self.closed(&closed)).or_default().push(node.name());
        }
        by_cause.iter().map(|(cause, nodes)| format!("{}: {cause}", hostlist::fold(nodes))).collect()
    }

    fn closed(&self, closed: &Closed) -> String {
        match closed {
            Closed::Drained(drain) => format!("drained by {}, {}", drain.by, drain.reason),
            Closed::NeverConnected => "its agent has never connected".into(),
            Closed::NotResponding => "not responding".into(),
            Closed::Lent(loan) => loan.describe(),
            Closed::NotOn(phase) => phase.describe().into(),
            Closed::UnknownUser => format!("{} has no account there", self.job.class.user.name),
            Closed::Reserved(other) => {
                let is_private = self.query.state.config().policy.hides(Private::Reservations);
                let name = if is_private { "others" } else { &other.name };
                if other.start > self.pass.timeline.now {
                    format!("reserved for {name} in {}, before it would end", self.until(other.start))
                } else {
                    format!("reserved for {name}")
                }
            }
        }
    }

    fn obstacles(&self) -> Vec<String> {
        let obstacles = self.pass.obstacles(self.job, &self.query);
        let mut lines = Vec::new();
        for obstacle in obstacles.iter().take(JOBS_NAMED) {
            let nodes = hostlist::fold(obstacle.nodes.iter().map(|&id| self.query.node(id).name()));
            lines.push(self.in_the_way(&obstacle.claim, &format!("{} on {nodes}", self.held(&obstacle.claim.amounts))));
        }
        if obstacles.len() > JOBS_NAMED {
            lines.push(format!("and {}", counted(obstacles.len() - JOBS_NAMED, "other job")));
        }
        lines
    }

    /// CPUs and memory, after whatever else of it the job asks for too.
    fn held(&self, amounts: &Amounts) -> String {
        let is_wanted =
            |name: &str| self.query.request.all_demands().any(|it| it.resource == name || (name == GPU && it.is_gpu()));
        let counters = amounts.counters.iter().filter(|(name, _)| !name.starts_with("gpu:") && is_wanted(name));
        let counters: String = counters.map(|(name, &amount)| amount_of(name, amount) + ", ").collect();
        match amounts.cpus {
            0 => format!("{counters}{}", amounts.memory),
            cpus => format!("{counters}{} and {}", counted(cpus, "CPU"), amounts.memory),
        }
    }

    fn in_the_way(&self, claim: &Claim, what: &str) -> String {
        let owner = self.pass.state.job(claim.job).map_or("a silent node", |job| &job.class.user.name);
        let job = job_of(self.pass.state, claim.job, (claim.owner, owner), self.job.uid());
        if claim.from > self.pass.timeline.now {
            format!("{job} is ahead of it, and has reserved {what}")
        } else if self.pass.timeline.is_foreseeable(claim.until) {
            format!("{job} holds {what} for up to {}", self.until(claim.until))
        } else {
            format!("{job} holds {what}, with no time limit")
        }
    }

    fn until(&self, moment: Moment) -> Seconds {
        from_now(moment, self.pass.timeline.now)
    }
}
