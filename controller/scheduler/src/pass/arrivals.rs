//! Starts new jobs between two passes, where the queue is so long that a pass takes time.
//!
//! When a pass is over, no queued job can use what it has left. So a new job may have that at once, and overtakes
//! nobody. What running jobs give back is for the next pass to hand out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdSet;
use rota_model::{Allocation, Amounts, JobId, Moment, Seconds};
use rota_state::command::{Plan, Preemptor, Start, Takeover};
use rota_state::{NodeId, State};

use super::Pass;
use crate::memo::Memo;
use crate::query::Query;
use crate::stages::filter_nodes::NodeFilter;
use crate::stages::may_run::{Wanted, check_pools};
use crate::timeline::{Claim, Pool, TICK};

/// More new jobs than this are a burst, and are left to the next pass.
const MOST_ARRIVALS: usize = 64;

/// What a pass has left.
pub struct Leftovers {
    /// For each node. It is `None` for one that was out of service.
    free: Vec<Option<Amounts>>,
    reserved: Vec<(Pool, Claim)>,
    /// The licences and limits that queued jobs wait for. New jobs get none of these.
    awaited: BTreeSet<Pool>,
    config_revision: u64,
    classes: usize,
    /// The last job that has had its turn.
    last_job: JobId,
    needs_a_pass: bool,
    has_a_burst: bool,
}

/// The same as [`super::plan`], with what it leaves.
pub fn plan_with_leftovers(
    state: &State,
    now: Moment,
    absent: &OrdSet<String>,
    memo: Option<&Memo>,
) -> (Plan, Leftovers) {
    let mut pass = Pass::with_memo(state, now, NodeFilter::without(absent), memo);
    pass.run(None);
    let free = state.ledger().nodes().enumerate().map(|(position, node)| {
        let is_in_service = node.takes_jobs() && !absent.contains(node.name());
        is_in_service.then(|| pass.timeline.free_during(NodeId(position), now, now + TICK))
    });
    let leftovers = Leftovers {
        // A pass whose plan is full has not come to every job, and so leaves nothing.
        free: if pass.is_full() { Vec::new() } else { free.collect() },
        reserved: pass.timeline.reserved().map(|(pool, claim)| (pool.clone(), claim.clone())).collect(),
        awaited: pass.blocked.iter().filter_map(|blocked| blocked.obstruction.pool()).collect(),
        config_revision: state.header().config_revision,
        classes: state.queues().len(),
        last_job: state.header().last_job_id,
        needs_a_pass: false,
        has_a_burst: false,
    };
    (pass.plan, leftovers)
}

impl Leftovers {
    /// What to start of the jobs that were submitted since the last call.
    pub fn plan_arrivals(&mut self, state: &State, now: Moment, absent: &OrdSet<String>) -> Plan {
        let first = JobId(self.last_job.0 + 1);
        let mut ready = state.jobs_from(first).filter(|job| job.is_ready());
        let arrivals: Vec<_> = ready.by_ref().take(MOST_ARRIVALS).collect();
        self.last_job = state.header().last_job_id;
        // A pass that was cut short has left nothing, and the nodes need no look.
        if self.free.is_empty() {
            self.needs_a_pass = true;
            return Plan { promised: state.header().promised.clone(), ..Plan::default() };
        }
        let freed = self.freed_nodes(state, absent);
        self.needs_a_pass |= !freed.is_empty();

        let mut pass = Pass::new(state, now, NodeFilter::without(&absent.clone().union(freed)));
        pass.plan.promised = state.header().promised.clone();
        if !arrivals.is_empty() {
            pass.keep_places(state.header().preemptors.iter().map(Arc::as_ref).collect());
            pass.keep_cpus_of_suspended();
            // With the nodes that were freed, they are for the next pass to judge.
            pass.plan.settled.clear();
            self.reserved.iter().for_each(|(pool, claim)| pass.timeline.claim(pool.clone(), claim.clone()));
        }
        let mut blocked = BTreeSet::new();
        for job in arrivals {
            let query = pass.query(job);
            let payers = state.rulebook().payers(&job.class, &job.request().partitions);
            let mut pools =
                payers.into_iter().map(Pool::Limits).chain(query.needs_licences().then_some(Pool::Licences));
            if job.het_part().is_some() || pools.any(|pool| self.awaited.contains(&pool)) {
                self.needs_a_pass = true;
                continue;
            }
            while !pass.is_full() && !blocked.contains(&job.class) && pass.classes.has_task_to_start(job) {
                let mut query = query.clone();
                match pass.try_longest(&job.class, &mut query) {
                    Ok(allocation) => pass.start(job, &query, allocation),
                    Err(_) => _ = blocked.insert(&job.class),
                }
            }
        }
        self.has_a_burst |= !pass.plan.starts.is_empty() && ready.next().is_some();
        // The queue has changed in some other way, such as by a release, a cancel, or an arrival that must wait.
        self.needs_a_pass |= pass.plan.starts.is_empty() && state.queues().len() != self.classes;
        pass.plan
    }

    /// Whether a pass could now start or reserve something that the last one did not. Time alone can do that too.
    pub fn needs_a_pass(&self) -> bool {
        self.needs_a_pass || self.has_a_burst
    }

    /// Whether new jobs find room, and more have come than got their turn. A pass would then not be in vain.
    pub fn has_a_burst(&self) -> bool {
        self.has_a_burst
    }

    /// The nodes that have more than the pass left them.
    fn freed_nodes(&self, state: &State, absent: &OrdSet<String>) -> OrdSet<String> {
        let is_same_cluster = state.header().config_revision == self.config_revision;
        let left_on = |position: usize| self.free.get(position).filter(|_| is_same_cluster)?.as_ref();
        let nodes = state.ledger().nodes().enumerate();
        let in_service = nodes.filter(|(_, node)| node.takes_jobs() && !absent.contains(node.name()));
        let freed =
            in_service.filter(|&(position, node)| left_on(position).is_none_or(|left| !left.covers(&node.free)));
        freed.map(|(_, node)| node.name().to_owned()).collect()
    }
}

/// Drops the starts and takeovers that would now pass a limit, from a plan that was made while arrivals started. The ledger itself
/// refuses those whose nodes or licences are gone.
pub fn keep_within_limits(plan: &mut Plan, state: &State, now: Moment) {
    let mut pass = Pass::new(state, now, NodeFilter::default());
    let mut queries = BTreeMap::new();
    let mut is_allowed = |job: &JobId, allocation: &Allocation, cut_to: &Option<Seconds>| {
        let Some(job) = state.job(*job) else { return false };
        let query = queries.entry(Arc::as_ptr(&job.class)).or_insert_with(|| Query::of_class(state, &job.class));
        let shortened = cut_to.map(|limit| query.with_time_limit(limit));
        let query = shortened.as_ref().unwrap_or(query);
        let (partition, wanted) = (&allocation.partition, || Wanted::allocated(state, allocation));
        let is_allowed = check_pools(query, partition, &pass.timeline, wanted, now).is_ok();
        if is_allowed {
            pass.claim_pools(job, query, partition, wanted, now);
        }
        is_allowed
    };
    plan.starts.retain(|Start { job, allocation, cut_to, .. }| is_allowed(job, allocation, cut_to));
    plan.takeovers.retain(|Takeover { preemptor: Preemptor { job, allocation, cut_to, .. }, .. }| {
        is_allowed(job, allocation, cut_to)
    });
}
