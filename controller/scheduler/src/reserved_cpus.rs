//! What reservations of some of a node's CPUs keep from a job. They have a number of CPUs, and not certain ones.

use rota_model::{Amounts, Moment, Reservation};
use rota_state::NodeId;

use crate::query::Query;
use crate::timeline::{Pool, TICK, Timeline};

impl Timeline<'_> {
    /// The least that a node has for the job at any moment of a period.
    pub fn free_for(&self, query: &Query, node: NodeId, from: Moment, until: Moment) -> Amounts {
        let mut free = self.free_during(node, from, until);
        if self.has_strangers(query, node, from, until) {
            free.cpus = 0;
        } else if self.of_cpus_on(query, node).next().is_some() {
            for moment in self.rises_in_use(query, node, from, until).chain([from]) {
                let unused = self.free_during(node, moment, moment + TICK).cpus;
                free.cpus = free.cpus.min(unused.saturating_sub(self.withheld(query, node, moment)));
            }
        }
        free
    }

    /// When, within a period, a claim on the node begins or a reservation of its CPUs.
    pub fn rises_in_use(
        &self,
        query: &Query,
        node: NodeId,
        from: Moment,
        until: Moment,
    ) -> impl Iterator<Item = Moment> {
        let reserved = self.of_cpus_on(query, node).flat_map(move |it| it.occurrences_from(from).take(2));
        let starts = self.claims(&Pool::Node(node)).iter().map(|claim| claim.from).chain(reserved.map(|it| it.start));
        starts.filter(move |&start| from < start && start < until)
    }

    /// How many CPUs are free at a moment, but not for this job.
    pub fn withheld(&self, query: &Query, node: NodeId, moment: Moment) -> u64 {
        let (mut of_others, mut beyond_own) = (0, 0);
        for reservation in self.of_cpus_on(query, node).filter(|reservation| reservation.holds_at(moment)) {
            let mut unused = u64::from(reservation.cpus_per_node.unwrap_or(0));
            self.for_each_claim(&Pool::Node(node), |claim| {
                let is_within =
                    || query.state.job(claim.job).is_some_and(|job| job.request().reservation == reservation.name);
                if (claim.from <= self.now || claim.from <= moment) && moment < claim.until && is_within() {
                    unused = unused.saturating_sub(claim.amounts.cpus);
                }
            });
            if reservation.name == query.request.reservation {
                beyond_own = self.free_during(node, moment, moment + TICK).cpus.saturating_sub(unused);
            } else {
                of_others += unused;
            }
        }
        of_others.max(beyond_own)
    }

    /// A job within a maintenance goes before them all.
    fn of_cpus_on(&self, query: &Query, node: NodeId) -> impl Iterator<Item = &Reservation> {
        let is_outranked = || query.state.reservation(&query.request.reservation).is_ok_and(|own| own.maintenance);
        let holds = move |it: &&Reservation| it.has_node(query.node(node).name()) && !is_outranked();
        self.reservations_of_cpus.iter().copied().filter(holds)
    }
}
