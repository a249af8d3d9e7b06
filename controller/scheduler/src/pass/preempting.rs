//! Takes a job that has found no room through the stage `victims`, and adds its takeover to the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rota_model::{Amounts, AttemptId, JobId, Moment, PartitionName, Request, Share};
use rota_state::command::{Preemptor, Takeover};
use rota_state::{Attempt, JobRecord, NodeId, request_hash};

use super::Pass;
use super::placing::View;
use super::shortening::cut_to_deadline;
use crate::query::Query;
use crate::stages::choose_nodes::{Vacancies, sort_best_first};
use crate::stages::filter_nodes::{Offer, members, reach};
use crate::stages::fit::{Slots, Supply, allocate_from};
use crate::stages::may_run::{self, Wanted};
use crate::stages::victims::{Candidate, Choice, Part, Power, Search, leaving};
use crate::timeline::{Pool, TICK};

/// Of the shares that preemptors wait for. Further ones preempt as these start.
const MOST_KEPT_SHARES: usize = 8192;
/// Of the nodes and candidates that one pass's takeovers have looked at. The next pass follows at once.
const MOST_EFFORT: usize = 100_000;

/// What a pass knows of preemption so far.
#[derive(Default)]
pub struct Preemptions<'a> {
    /// The shares for which each preemptor waits.
    pub waiting: BTreeMap<JobId, Vec<Share>>,
    /// The state's preemptors that go on waiting: each one's number, job and task.
    pub(super) kept: Vec<(u64, &'a JobRecord, Option<u32>)>,
    pub(super) kept_shares: usize,
    /// For the nodes where this pass has changed it.
    pub(super) vacated: BTreeMap<NodeId, Vacated>,
    candidates: BTreeMap<Power<'a>, Rc<Vec<Candidate<'a>>>>,
    chosen: BTreeSet<AttemptId>,
    /// If every candidate gave way, with how many of the timeline's claims they reflect. They err only toward yes.
    vacancies: BTreeMap<(Power<'a>, View), (Vacancies, usize)>,
    effort: usize,
}

/// What jobs are about to give back of a node, as far as no preemptor is to get it.
#[derive(Clone)]
pub struct Vacated {
    pub part: Part,
    pub by: Moment,
}

impl Preemptions<'_> {
    pub(super) fn has_chosen(&self, id: AttemptId) -> bool {
        self.chosen.contains(&id)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.effort >= MOST_EFFORT
    }
}

impl<'a> Pass<'a> {
    /// Gives whether others now give way to the job.
    pub fn preempt(&mut self, job: &'a JobRecord, query: &Query<'a>) -> bool {
        for partition in query.open_partitions() {
            let Some(power) = Power::of(self.state, job.request(), partition) else { continue };
            let candidates = self.candidates(&power);
            if candidates.is_empty() || self.preemption.kept_shares >= MOST_KEPT_SHARES {
                continue;
            }
            let shortest = query.request.min_time.map(|least| query.with_time_limit(least));
            let easiest = shortest.as_ref().unwrap_or(query);
            let key = (power, self.view(easiest, partition));
            if self.preemption.vacancies.get(&key).is_some_and(|(vacancies, _)| !vacancies.may_hold(query)) {
                continue;
            }
            if self.only_waits_for_power(query) {
                return false;
            }
            // Victims are chosen by amounts. Where more than those matters, it may take all of a node's.
            let may_need_all = query.depends_on_sockets() || self.timeline.minds_owners(query);
            let on_empty_nodes = may_need_all.then(|| easiest.on_empty_nodes());
            let mut tries = [query].into_iter().chain(&shortest).chain(&on_empty_nodes);
            if tries.any(|query| self.take_over(job, query, partition, &candidates)) {
                return true;
            }
            // Where one job has found no room, many more may follow.
            let (claims, now) = (self.timeline.claimed_nodes().len(), self.timeline.now);
            if self.preemption.vacancies.get(&key).is_none_or(|&(_, claims_seen)| claims_seen < claims) {
                let open = members(query, partition).filter(|(_, node)| self.filter.is_open(easiest, node, now));
                let nodes = open.map(|(id, _)| (id, self.uses(easiest, id, easiest.end(now))));
                let offers = Search::new(query, self.unchosen(query, &candidates), nodes).best_offers();
                self.preemption.vacancies.insert(key, (Vacancies::new(self.state, offers.into_iter()), claims));
            }
        }
        false
    }

    /// Adds what the job could take by preempting then. Without that, it would reserve for when its victims end by
    /// themselves, and later jobs could keep the rest from it until then. `offers` are by node.
    pub(super) fn add_preemptible(&self, offers: &mut [Offer], query: &Query, partition: &str, from: Moment) {
        let power = Power::of(self.state, &query.request, partition);
        let Some(candidates) = power.and_then(|power| self.preemption.candidates.get(&power)) else { return };
        let still_there = self.unchosen(query, candidates).into_iter().filter(|candidate| candidate.until > from);
        for (id, part) in still_there.flat_map(|candidate| &candidate.parts) {
            if let Ok(position) = offers.binary_search_by_key(id, |offer| offer.node) {
                offers[position].free.add(&part.amounts);
                offers[position].free.limit_to(&query.node(*id).size);
            }
        }
    }

    /// The cheapest first. It also has those that are giving way already, whose room the job may be next to get.
    fn candidates(&mut self, power: &Power<'a>) -> Rc<Vec<Candidate<'a>>> {
        let Self { state, timeline, resumers, preemption, .. } = self;
        let find = || {
            let mut found = Vec::new();
            for attempt in state.ledger().attempts().filter(|it| !it.is_abandoned() && power.is_over(state, it)) {
                match Candidate::of(state, attempt, timeline.now, timeline.end_of(attempt)) {
                    Some(candidate) => found.push(candidate),
                    None if attempt.is_stopping() || attempt.grace().is_some() => {
                        found.push(Candidate::undisturbed(attempt, Vec::new()));
                    }
                    None => {}
                }
            }
            let suspended = resumers.iter().filter(|it| power.is_over(state, it.attempt));
            found.extend(suspended.map(|it| Candidate::undisturbed(it.attempt, it.kept.clone())));
            // Of two that cost the same, the later job gives way.
            found.sort_by_key(|candidate| (candidate.cost, std::cmp::Reverse(candidate.attempt.id)));
            Rc::new(found)
        };
        preemption.candidates.entry(power.clone()).or_insert_with(find).clone()
    }

    /// What a job gives back of a reservation of CPUs is only for jobs within that, and these get no others.
    fn unchosen<'c>(&self, query: &Query, candidates: &'c [Candidate<'a>]) -> Vec<&'c Candidate<'a>> {
        let within =
            |request: &Request| self.timeline.reservations_of_cpus.iter().position(|it| it.name == request.reservation);
        let is_of_use = |attempt: &Attempt| within(&attempt.class.request) == within(&query.request);
        candidates.iter().filter(|it| !self.preemption.has_chosen(it.attempt.id) && is_of_use(it.attempt)).collect()
    }

    fn take_over(
        &mut self,
        job: &'a JobRecord,
        query: &Query<'a>,
        partition: &PartitionName,
        candidates: &[Candidate<'a>],
    ) -> bool {
        let (state, now) = (self.state, self.timeline.now);
        if may_run::check_in(&job.class, query, partition, &self.timeline, now).is_err() {
            return false;
        }
        let Some(Choice { placement, victims }) = self.choose_victims(query, partition, candidates) else {
            return false;
        };
        let mut vacated: BTreeMap<_, _> = placement.0.keys().map(|&id| (id, self.vacated(id))).collect();
        for victim in &victims {
            for (id, part) in &victim.parts {
                let of_node = vacated.entry(*id).or_insert_with(|| self.vacated(*id));
                of_node.part.add(part);
                of_node.by = of_node.by.max(victim.gone_by(now));
            }
        }
        // The CPUs that others give back go first, so that free ones stay so.
        let supply = |id| {
            let (Slots { cpus, gpus }, part) = (self.fitter.free(id, query.node(id)), &vacated[&id].part);
            Supply { cpus: vec![part.cpus.clone(), cpus.without(&part.cpus)], gpus: gpus.union(&part.gpus) }
        };
        let Some(allocation) = allocate_from(query, &placement, partition, now, supply) else { return false };

        // Nobody gives way to a job that would be too late by then, for its deadline or for a reservation.
        let start = placement.0.keys().map(|id| vacated[id].by).fold(now, Moment::max) + state.settings().kill_wait;
        let mut then = query.clone();
        cut_to_deadline(&mut then, start);
        if may_run::check(&then, start).is_err()
            || placement.0.keys().any(|&id| !self.filter.is_open(&then, query.node(id), start))
            || may_run::check_pools(query, partition, &self.timeline, || Wanted::allocated(state, &allocation), now)
                .is_err()
        {
            return false;
        }
        for victim in &victims {
            self.preemption.chosen.insert(victim.attempt.id);
            for (id, part) in victim.parts.iter().filter(|_| victim.fate.is_some()) {
                self.timeline.cut_short(*id, victim.attempt.id.job, &part.amounts, victim.gone_by(now));
            }
        }
        let victims = victims.iter().filter_map(|victim| victim.as_victim(state)).collect::<Vec<_>>();
        self.preemption.vacated.extend(vacated);
        self.keep_place(job, query, &allocation);
        self.shares += allocation.shares.len() + victims.len();
        self.preemption.effort += candidates.len() + state.ledger().partition(partition).len();
        let cut_to = query.request.time_limit.length().filter(|_| query.request.time_limit != job.request().time_limit);
        let preemptor =
            Preemptor { number: 0, job: job.id, request_hash: request_hash(job.request()), allocation, cut_to };
        self.plan.takeovers.push(Takeover { preemptor, victims });
        true
    }

    /// Nobody gives way so that a job with a range of sizes can be larger.
    fn choose_victims<'c>(
        &self,
        query: &Query<'a>,
        partition: &PartitionName,
        candidates: &'c [Candidate<'a>],
    ) -> Option<Choice<'c, 'a>> {
        let has_range = matches!(query.request.task_groups(), [only]
            if (1..only.max_nodes).contains(&only.min_nodes) || only.max_tasks > only.tasks);
        let (smallest, now) = (has_range.then(|| query.grown_by_at_most(0)), self.timeline.now);
        smallest.iter().chain([query]).find_map(|query| {
            let open = reach(query, partition).filter(|(_, node)| self.filter.is_open(query, node, now));
            let is_barred =
                |id| !query.needs_empty_nodes && self.timeline.has_strangers(query, id, now, query.end(now));
            let nodes =
                open.filter(|&(id, _)| !is_barred(id)).map(|(id, _)| (id, self.uses(query, id, query.end(now))));
            Search::new(query, self.unchosen(query, candidates), nodes).run(|mut offers: Vec<Offer>| {
                sort_best_first(query, &mut offers);
                self.choose(query, partition, &offers, now)?.ok()
            })
        })
    }

    /// What the job cannot have, now and whenever that rises before `until`. It can have what is being vacated.
    fn uses(&self, query: &Query, id: NodeId, until: Moment) -> Vec<(Moment, Amounts)> {
        let (timeline, vacated) = (&self.timeline, self.vacated(id));
        let use_at = |moment| {
            let mut used = timeline.peak_use(&Pool::Node(id), moment, moment + TICK);
            used.cpus += timeline.withheld(query, id, moment);
            (moment, used)
        };
        let mut uses = vec![use_at(timeline.now)];
        uses[0].1.subtract(&vacated.part.amounts);
        let rises: BTreeSet<_> =
            timeline.rises_in_use(query, id, timeline.now, until).map(|it| it.max(vacated.by)).collect();
        uses.extend(rises.into_iter().map(use_at));
        uses
    }

    pub(super) fn vacated(&self, id: NodeId) -> Vacated {
        if let Some(known) = self.preemption.vacated.get(&id) {
            return known.clone();
        }
        let (ledger, now) = (self.state.ledger(), self.timeline.now);
        let (node, mut vacated) = (ledger.node(id), Vacated { part: Part::default(), by: now + TICK });
        for (part, by) in node.attempts.keys().filter_map(|&id| leaving(self.state, node, ledger.attempt(id)?, now)) {
            vacated.part.add(&part);
            vacated.by = vacated.by.max(by);
        }
        vacated
    }
}
