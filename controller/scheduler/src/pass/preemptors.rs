//! The jobs for which others are giving way. They go before all else, and what comes free for them is kept for them.
//!
//! The state has each with its very allocation, so a new leader takes them up where the last left off.

use rota_model::{Allocation, Share};
use rota_state::command::Preemptor;
use rota_state::{JobRecord, NodeId, request_hash};

use super::Pass;
use super::shortening::cut_to_deadline;
use crate::query::Query;
use crate::stages::filter_nodes::NodeFilter;
use crate::stages::fit::Slots;
use crate::stages::may_run::{self, Wanted};
use crate::stages::victims::Part;
use crate::timeline::{Claim, Pool, TICK};

impl<'a> Pass<'a> {
    /// Starts those whose places are free, and keeps the places of the others.
    pub(super) fn serve_preemptors(&mut self) {
        let mut waiting = Vec::new();
        for preemptor in self.state.header().preemptors.iter() {
            match self.still_entitled(preemptor) {
                Some((job, query)) if !self.is_full() && self.is_vacated(&preemptor.allocation) => {
                    self.start(job, &query, Allocation { started: self.timeline.now, ..preemptor.allocation.clone() });
                    self.plan.settled.push(preemptor.number);
                }
                _ => waiting.push(&**preemptor),
            }
        }
        self.keep_places(waiting);
    }

    /// Other nodes may have come free meanwhile. It comes after the queue, since they have no claim on those.
    pub(super) fn start_preemptors_elsewhere(&mut self) {
        for (number, job, index) in std::mem::take(&mut self.preemption.kept) {
            let mut query = self.query(job);
            if !self.is_full()
                && let Ok(allocation) = self.try_longest(&job.class, &mut query)
            {
                self.start_task(job, &query, allocation, index);
                self.plan.settled.push(number);
            }
        }
    }

    /// One whose place cannot be kept waits in the queue again.
    pub(super) fn keep_places(&mut self, preemptors: Vec<&Preemptor>) {
        for preemptor in preemptors {
            match self.still_entitled(preemptor) {
                Some((job, query)) if preemptor.allocation.shares.iter().all(|share| self.is_being_vacated(share)) => {
                    let index = self.keep_place(job, &query, &preemptor.allocation);
                    self.preemption.kept.push((preemptor.number, job, index));
                }
                _ => self.plan.settled.push(preemptor.number),
            }
        }
    }

    /// Whether it could start with its allocation, were that free.
    fn still_entitled(&self, preemptor: &Preemptor) -> Option<(&'a JobRecord, Query<'a>)> {
        let (state, now, allocation) = (self.state, self.timeline.now, &preemptor.allocation);
        let job = state.job(preemptor.job).filter(|job| job.is_ready() && self.classes.has_task_to_start(job))?;
        let mut query = Query::of_class(state, &job.class);
        if let Some(limit) = preemptor.cut_to {
            query = query.with_time_limit(limit);
        }
        cut_to_deadline(&mut query, now);
        // A new leader has yet to hear from the agents, which is no reason to give up.
        let is_open = |share: &Share| {
            let node = state.ledger().node_named(&share.node).filter(|node| node.boot_id() == share.boot_id);
            node.is_some_and(|node| node.knows_user(job.uid()) && NodeFilter::default().is_open(&query, node, now))
        };
        let (partition, wanted) = (&allocation.partition, || Wanted::allocated(state, allocation));
        let is_entitled = request_hash(job.request()) == preemptor.request_hash
            && query.open_partitions().any(|open| open == partition)
            && allocation.shares.iter().all(is_open)
            && may_run::check(&query, now).is_ok()
            && may_run::check_in(&job.class, &query, partition, &self.timeline, now).is_ok()
            && may_run::check_pools(&query, partition, &self.timeline, wanted, now).is_ok();
        is_entitled.then_some((&**job, query))
    }

    fn is_vacated(&self, allocation: &Allocation) -> bool {
        allocation.shares.iter().all(|share| {
            let id = self.state.ledger().node_id(&share.node).filter(|_| !self.filter.absent.contains(&share.node));
            id.is_some_and(|id| self.has_room_for(id, share, &Part::default()))
        })
    }

    fn is_being_vacated(&self, share: &Share) -> bool {
        self.state.ledger().node_id(&share.node).is_some_and(|id| self.has_room_for(id, share, &self.vacated(id).part))
    }

    /// In what is free, and in `more`.
    fn has_room_for(&self, id: NodeId, share: &Share, more: &Part) -> bool {
        let (node, now) = (self.state.ledger().node(id), self.timeline.now);
        let Slots { cpus, gpus } = self.fitter.free(id, node);
        let mut room = Part { cpus, gpus, amounts: self.timeline.free_during(id, now, now + TICK) };
        room.add(more);
        share.cpus.is_subset(&room.cpus)
            && share.gpus.is_subset(&room.gpus)
            && room.amounts.covers(&node.amounts_of(share))
    }

    /// Claims what is free of the allocation at once, and the rest from when it will be. Gives the task that it is for.
    pub(super) fn keep_place(&mut self, job: &'a JobRecord, query: &Query, allocation: &Allocation) -> Option<u32> {
        let now = self.timeline.now;
        for share in &allocation.shares {
            let Some(id) = self.state.ledger().node_id(&share.node) else { continue };
            let (node, mut vacated) = (query.node(id), self.vacated(id));
            let Slots { cpus, gpus } = self.fitter.free(id, node);
            let (cpus, gpus) = (share.cpus.without(&cpus), share.gpus.without(&gpus));
            let mut later = Part::of(node, &Share { cpus, gpus, ..share.clone() });
            later.amounts.limit_to(&vacated.part.amounts);
            let mut at_once = node.amounts_of(share);
            at_once.subtract(&later.amounts);

            vacated.part.subtract(&later);
            let claim =
                |from, amounts| Claim { job: job.id, owner: job.uid(), from, until: query.end(vacated.by), amounts };
            self.timeline.claim(Pool::Node(id), claim(now, at_once));
            self.timeline.claim(Pool::Node(id), claim(vacated.by, later.amounts));
            self.fitter.record(id, share);
            self.preemption.vacated.insert(id, vacated);
        }
        self.claim_pools(job, query, &allocation.partition, || Wanted::allocated(query.state, allocation), now);
        self.ranking.add_start(job, allocation);
        self.preemption.kept_shares += allocation.shares.len();
        self.preemption.waiting.entry(job.id).or_default().extend(allocation.shares.iter().cloned());
        self.classes.take_task(job)
    }
}
