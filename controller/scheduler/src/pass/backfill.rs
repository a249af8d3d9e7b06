//! Reserves a later start for a job that does not fit now. Jobs behind it then start only where they do not delay it.

use rota_model::policy::QosFlag;
use rota_model::{Moment, PartitionName, Uid};
use rota_state::{Class, JobRecord, NodeId, Payer};

use super::{Obstruction, Pass, Standing};
use crate::query::Query;
use crate::stages::choose_nodes::Placement;
use crate::stages::filter_nodes::reach;
use crate::stages::may_run::{Denial, Wanted};
use crate::stages::victims::Power;
use crate::timeline::{Claim, Pool, TICK, occurrences};

/// So many jobs after those with a reservation are looked at for a promise. The rest move up as these start.
pub(super) const PROMISE_DEPTH: u64 = 8;

/// Something that blocked jobs wait for. Each has its own count of reservations, so that no job goes without one
/// because of jobs that wait for something else.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Bottleneck {
    /// The nodes of a partition that are like this one, within an administrator's reservation or outside all.
    NodesLike(NodeId, PartitionName, String),
    NamedNode(NodeId),
    HostPatterns(Vec<String>),
    Licence(String),
    Limits(Payer),
}

/// When and where a job has room, if those in its way run to their limits.
pub struct Opening {
    pub from: Moment,
    pub partition: PartitionName,
    pub placement: Placement,
}

impl<'a> Pass<'a> {
    pub(super) fn reserve(&mut self, job: &'a JobRecord, query: &Query, obstruction: &Obstruction, standing: Standing) {
        let was_promised = standing == Standing::Promised;
        let bottlenecks = self.bottlenecks_of(job, query, obstruction, was_promised);
        let Some(ahead) = self.reserved_ahead(&bottlenecks) else { return };
        let depth = self.state.settings().backfill_reservations;
        if (!was_promised && !self.is_worth_a_look(job, ahead)) || query.has_flag(QosFlag::NoReserve) {
            self.ranking.add_blocked(job);
            return;
        }
        let Some(opening) = self.earliest(&job.class, query) else { return };
        bottlenecks.into_iter().for_each(|bottleneck| *self.reserved_for.entry(bottleneck).or_default() += 1);

        // Nodes must not stand idle for a licence or a limit that may never come back.
        let may_hold_nodes = *obstruction == Obstruction::NoRoom || self.timeline.is_foreseeable(opening.from);
        let is_promised = was_promised || self.earns_a_promise(job, query, obstruction, &opening, ahead == 0);
        self.ranking.add_blocked(job);
        if is_promised {
            self.promise(job);
        } else if ahead >= depth {
            return;
        }
        let Opening { from, ref partition, ref placement } = opening;
        self.claim_pools(job, query, partition, || Wanted::placed(query, partition, placement), from);
        let waits_for_a_limit = matches!(obstruction, Obstruction::Denied(Denial::Limit(_)));
        if may_hold_nodes && (is_promised || !waits_for_a_limit) {
            self.reserve_nodes(job, query, placement, from);
        }
        if ahead == 0 && standing == Standing::BeforeMore && *obstruction == Obstruction::NoRoom {
            self.reserve_growth(job, query, &opening);
        }
    }

    fn reserved_ahead(&self, bottlenecks: &[Bottleneck]) -> Option<u64> {
        bottlenecks.iter().map(|it| self.reserved_for.get(it).copied().unwrap_or(0)).min()
    }

    fn is_worth_a_look(&self, job: &JobRecord, ahead: u64) -> bool {
        let depth = self.state.settings().backfill_reservations;
        ahead < depth || (ahead < depth + PROMISE_DEPTH && self.may_jump_the_queue(job))
    }

    /// In a long queue, most jobs have no room and stand too far back for a reservation, whatever their limits say.
    /// One that has waited long may need a limit kept for it, so it always gets the look.
    pub(super) fn needs_no_look_at_limits(&self, job: &JobRecord, query: &Query) -> bool {
        let has_no_way_in = |partition: &PartitionName| {
            self.is_known_to_be_full(query, partition)
                && query.jobs_per_cpu(partition) <= 1
                && Power::of(self.state, job.request(), partition).is_none()
        };
        let is_far_back = |ahead| !self.is_worth_a_look(job, ahead);
        self.memo.is_some()
            && query.all_rules().next().is_some()
            && query.least_time().is_none()
            && !query.needs_licences()
            && !self.ranking.is_old(job)
            && query.open_partitions().all(has_no_way_in)
            && self.reserved_ahead(&self.bottlenecks_for_nodes(query)).is_some_and(is_far_back)
    }

    pub(super) fn reserve_nodes(&mut self, job: &JobRecord, query: &Query, placement: &Placement, from: Moment) {
        for (id, amounts) in placement.claims(&query.for_later()) {
            let claim = Claim { job: job.id, owner: job.uid(), from, until: query.end(from), amounts };
            self.timeline.claim(Pool::Node(id), claim);
        }
    }

    /// A user whose jobs take each other's places would never get more, since others could take each smaller piece that
    /// comes free. So the first in line also reserves room beside all that they have.
    fn reserve_growth(&mut self, job: &JobRecord, query: &Query, opening: &Opening) {
        let given_back = |pass: &Self, node, by| pass.timeline.given_back_by(job.uid(), node, by);
        let is_smallest = query.request.least().cpus == 1 && query.request.all_demands().all(|it| it.is_default);
        if is_smallest || opening.placement.0.keys().all(|&node| given_back(self, node, opening.from).cpus == 0) {
            return;
        }
        let Some(Opening { from, placement, .. }) = self.earliest_beside(Some(job.uid()), &job.class, query) else {
            return;
        };
        for (node, mut amounts) in placement.needs(query) {
            amounts.add(&given_back(self, node, from));
            let claim = Claim { job: job.id, owner: job.uid(), from, until: query.end(from), amounts };
            self.timeline.claim(Pool::Node(node), claim);
        }
    }

    /// None if no job's end would help, or if no later job can take what it waits for.
    pub(super) fn bottlenecks_of(
        &self,
        job: &JobRecord,
        query: &Query,
        obstruction: &Obstruction,
        was_promised: bool,
    ) -> Vec<Bottleneck> {
        match obstruction {
            Obstruction::NoRoom => self.bottlenecks_for_nodes(query),
            Obstruction::Denied(Denial::Licences(short)) => {
                short.iter().map(|licence| Bottleneck::Licence(licence.name.clone())).collect()
            }
            // Most jobs that wait for a limit start when any one of their owner's ends, and need no reservation.
            Obstruction::Denied(Denial::Limit(excess))
                if excess.rule.extent.is_running()
                    && excess.wanted <= excess.rule.limit
                    && (was_promised || self.is_long_overdue(job) || self.outweighs_a_holder(excess)) =>
            {
                vec![Bottleneck::Limits(excess.rule.payer.clone())]
            }
            Obstruction::Denied(_) => Vec::new(),
        }
    }

    fn bottlenecks_for_nodes(&self, query: &Query) -> Vec<Bottleneck> {
        let mut bottlenecks = Vec::new();
        if query.required.iter().any(|id| id.is_none_or(|id| !self.filter.is_in_service_once_on(query, query.node(id))))
        {
            return bottlenecks;
        }
        for partition in query.open_partitions() {
            let capacity = self.capacity(query, partition);
            if capacity.may_hold(query) {
                let bottleneck =
                    |example| Bottleneck::NodesLike(example, partition.clone(), query.request.reservation.clone());
                bottlenecks.extend(capacity.kinds_for(query).map(bottleneck));
            }
        }
        let hosts: Vec<_> = query.request.groups.iter().flat_map(|group| &group.hosts).cloned().collect();
        if bottlenecks.is_empty() || (query.required.is_empty() && hosts.is_empty()) {
            bottlenecks
        } else if query.required.is_empty() {
            vec![Bottleneck::HostPatterns(hosts)]
        } else {
            query.required.iter().flatten().map(|&id| Bottleneck::NamedNode(id)).collect()
        }
    }

    /// The first after now.
    pub fn earliest(&self, class: &Class, query: &Query) -> Option<Opening> {
        self.earliest_beside(None, class, query)
    }

    /// The same if `keeper` gives nothing back.
    fn earliest_beside(&self, keeper: Option<Uid>, class: &Class, query: &Query) -> Option<Opening> {
        let openings =
            query.open_partitions().filter_map(|partition| self.earliest_in(keeper, class, query, partition));
        openings.min_by_key(|opening| opening.from)
    }

    fn earliest_in(
        &self,
        keeper: Option<Uid>,
        class: &Class,
        query: &Query,
        partition: &PartitionName,
    ) -> Option<Opening> {
        let open_at = |&from: &Moment| {
            let placement = self.place_later(keeper, class, query, partition, from)?;
            Some(Opening { from, partition: partition.clone(), placement })
        };
        // Room only grows with time, until the job would run into one more reservation. So each such stretch is
        // bisected.
        let last_start = |&from: &Moment| self.timeline.last_start_before(query.end(from));
        let moments = self.moments_of_release(query, partition);
        moments.chunk_by(|a, b| last_start(a) == last_start(b)).find_map(|stretch| first_open(stretch, open_at))
    }

    /// When something that the job could use comes free, in order.
    pub(super) fn moments_of_release(&self, query: &Query, partition: &str) -> Vec<Moment> {
        let nodes = reach(query, partition).map(|(id, _)| Pool::Node(id));
        let licences = query.needs_licences().then_some(Pool::Licences);
        let mut moments = Vec::new();
        let limits = query.rules(partition).iter().filter(|rule| rule.extent.is_running());
        for pool in nodes.chain(licences).chain(limits.map(|rule| Pool::Limits(rule.payer.clone()))) {
            self.timeline.for_each_claim(&pool, |claim| moments.push(claim.until));
        }
        moments.extend(occurrences(self.state, self.timeline.now).map(|it| it.end).filter(|&end| end < Moment::NEVER));
        moments.extend(
            reach(query, partition).any(|(_, node)| self.state.can_come_up(node)).then(|| self.timeline.now + TICK),
        );
        moments.extend(query.holds_out_until);
        moments.retain(|&moment| moment > self.timeline.now);
        moments.sort_unstable();
        moments.dedup();
        moments
    }
}

/// What `open_at` gives for the first of the moments for which it gives anything. It does for all after that one.
pub(super) fn first_open<T>(moments: &[Moment], open_at: impl Fn(&Moment) -> Option<T>) -> Option<T> {
    let (last, mut earlier) = moments.split_last()?;
    let mut first = open_at(last)?;
    while let Some(middle) = earlier.get(earlier.len() / 2) {
        earlier = match open_at(middle) {
            Some(opening) => {
                first = opening;
                &earlier[..earlier.len() / 2]
            }
            None => &earlier[earlier.len() / 2 + 1..],
        };
    }
    Some(first)
}
