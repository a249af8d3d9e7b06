//! Puts a job that has found no free CPUs on those of others, where its partition allows that.

use std::collections::BTreeMap;
use std::rc::Rc;

use rota_model::{Allocation, BitSet, PartitionName};
use rota_state::NodeId;

use super::Pass;
use crate::query::Query;
use crate::stages::choose_nodes::sort_best_first;
use crate::stages::fit::{Slots, Supply, allocate_from};
use crate::stages::may_run::Denial;

/// By node, the CPUs that have room for another job of one partition. Those with the fewest jobs come first.
pub type Joinable = BTreeMap<NodeId, Vec<BitSet>>;

impl Pass<'_> {
    pub(super) fn oversubscribe(&self, query: &Query, partition: &PartitionName) -> Option<Result<Allocation, Denial>> {
        let jobs_per_cpu = query.jobs_per_cpu(partition);
        let joinable =
            (jobs_per_cpu > 1).then(|| self.joinable(partition, jobs_per_cpu)).filter(|it| !it.is_empty())?;
        let (timeline, now, until) = (&self.timeline, self.timeline.now, query.end(self.timeline.now));
        // It could keep the CPUs beyond the end of their jobs, on which a reservation may count. A node on which this
        // pass has started a job is left to the next, which knows that job.
        let is_quiet = |id: NodeId| {
            timeline.rises_in_use(query, id, now, until).next().is_none()
                && timeline.withheld(query, id, now) == 0
                && !timeline.has_strangers(query, id, now, until)
                && !self.fitter.has_touched(id)
        };
        let supply = |id: NodeId| {
            let Slots { cpus, gpus } = self.fitter.free(id, query.node(id));
            let shared = joinable.get(&id).filter(|_| is_quiet(id)).into_iter().flatten().cloned();
            Supply { cpus: [cpus].into_iter().chain(shared).collect(), gpus }
        };
        let mut offers = self.filter.offers(timeline, query, partition, now);
        for offer in &mut offers {
            let supply = supply(offer.node);
            offer.free.cpus += supply.cpus[1..].iter().map(|cpus| cpus.len() as u64).sum::<u64>();
            offer.slots = Some(supply.all().into());
        }
        sort_best_first(query, &mut offers);
        match self.choose(query, partition, &offers, now)? {
            Ok(placement) => allocate_from(query, &placement, partition, now, supply).map(Ok),
            Err(denial) => Some(Err(denial)),
        }
    }

    fn joinable(&self, partition: &PartitionName, jobs_per_cpu: u32) -> Rc<Joinable> {
        let ledger = self.state.ledger();
        let of_node = |&id: &NodeId| {
            let (node, mut by_jobs) = (ledger.node(id), BTreeMap::<_, BitSet>::new());
            for cpu in ledger.joinable_cpus(node, partition, jobs_per_cpu).iter() {
                by_jobs.entry(node.shared_cpus.get(&cpu)).or_default().insert(cpu);
            }
            (!by_jobs.is_empty()).then(|| (id, by_jobs.into_values().collect()))
        };
        let find = || Rc::new(ledger.partition(partition).iter().filter_map(of_node).collect());
        self.caches.borrow_mut().joinable.entry(partition.clone()).or_insert_with(find).clone()
    }
}
