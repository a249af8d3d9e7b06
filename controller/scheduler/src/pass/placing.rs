//! Takes one job through the stages, for a start now or at a later moment. It changes nothing but caches.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use rota_model::{Allocation, Moment, PartitionName, Uid};
use rota_state::Class;

use super::oversubscribing::Joinable;
use super::{Obstruction, Pass};
use crate::query::Query;
use crate::stages::choose_nodes::{Placement, SortedOffers, Vacancies, choose_allowed, room, sort_best_first};
use crate::stages::filter_nodes::{Offer, members};
use crate::stages::may_run::{self, Denial, Wanted};

#[derive(Default)]
pub struct Caches {
    sorted_offers: SortedOffers,
    /// With how many of the timeline's claims they reflect. Claims only take away, so older ones still err toward yes.
    vacancies: BTreeMap<View, (Vacancies, usize)>,
    /// By partition and reservation.
    capacities: BTreeMap<(PartitionName, Option<String>), Rc<Vacancies>>,
    pub(super) joinable: BTreeMap<PartitionName, Rc<Joinable>>,
}

/// Jobs that share this get the same offer from each node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct View {
    partition: PartitionName,
    reservation: String,
    last_start: Option<Moment>,
}

impl Pass<'_> {
    /// What a job of this class would get if it started now.
    pub fn try_now(&self, class: &Class, query: &Query) -> Result<Allocation, Obstruction> {
        let now = self.timeline.now;
        may_run::check(query, now).map_err(Obstruction::Denied)?;
        let mut obstruction = None;
        for partition in query.open_partitions() {
            match self.try_in(class, query, partition) {
                Ok(allocation) => return Ok(allocation),
                // Where it may run, it has room sooner or later.
                Err(Obstruction::NoRoom) => obstruction = Some(Obstruction::NoRoom),
                Err(denied) => _ = obstruction.get_or_insert(denied),
            }
        }
        Err(obstruction.unwrap_or(Obstruction::NoRoom))
    }

    fn try_in(&self, class: &Class, query: &Query, partition: &PartitionName) -> Result<Allocation, Obstruction> {
        let Self { timeline, state, .. } = self;
        may_run::check_in(class, query, partition, timeline, timeline.now).map_err(Obstruction::Denied)?;
        let allocation = match self.place_now(query, partition).transpose().map_err(Obstruction::Denied)? {
            Some(placement) => self.fitter.allocate(query, &placement, partition, timeline.now),
            None => self.oversubscribe(query, partition).transpose().map_err(Obstruction::Denied)?,
        };
        let allocation = allocation.ok_or(Obstruction::NoRoom)?;
        if !allocation.typed_gpus.is_empty() || query.takes_whole_sockets() {
            let wanted = || Wanted::allocated(state, &allocation);
            may_run::check_pools(query, partition, timeline, wanted, timeline.now).map_err(Obstruction::Denied)?;
        }
        Ok(allocation)
    }

    /// What `keeper` holds now does not count as free.
    pub(super) fn place_later(
        &self,
        keeper: Option<Uid>,
        class: &Class,
        query: &Query,
        partition: &PartitionName,
        from: Moment,
    ) -> Option<Placement> {
        may_run::check_in(class, query, partition, &self.timeline, from).ok()?;
        let has_given_in = query.holds_out_until.is_some_and(|until| until <= from);
        let given_in = has_given_in.then(|| query.clone().holding_out(None));
        let query = &*given_in.as_ref().unwrap_or(query).for_later();
        let mut offers = self.filter.offers(&self.timeline, query, partition, from);
        self.add_preemptible(&mut offers, query, partition, from);
        if let Some(keeper) = keeper {
            offers.iter_mut().for_each(|it| it.free.subtract(&self.timeline.given_back_by(keeper, it.node, from)));
        }
        sort_best_first(query, &mut offers);
        self.choose(query, partition, &offers, from)?.ok()
    }

    /// The nodes that are in service for such a job, as if they were empty.
    pub(super) fn capacity(&self, query: &Query, partition: &PartitionName) -> Rc<Vacancies> {
        // With AVX-512, the C library takes very long to compare two empty strings.
        let key = (partition.clone(), Some(query.request.reservation.clone()).filter(|name| !name.is_empty()));
        let measure = || {
            let open =
                members(query, partition).filter(|(_, node)| self.filter.may_open(query, node, self.timeline.now));
            Rc::new(Vacancies::new(self.state, open.map(Offer::when_empty)))
        };
        self.caches.borrow_mut().capacities.entry(key).or_insert_with(measure).clone()
    }

    pub(super) fn view(&self, query: &Query, partition: &PartitionName) -> View {
        let last_start = self.timeline.last_start_before(query.end(self.timeline.now));
        View { partition: partition.clone(), reservation: query.request.reservation.clone(), last_start }
    }

    fn place_now(&self, query: &Query, partition: &PartitionName) -> Option<Result<Placement, Denial>> {
        let Self { filter, timeline, .. } = self;
        let (now, until) = (timeline.now, query.end(timeline.now));
        if self.is_known_to_be_full(query, partition) {
            return None;
        }
        let Caches { sorted_offers, vacancies, .. } = &mut *self.caches.borrow_mut();
        let choose = |offers: &[Offer]| self.choose(query, partition, &self.with_slots(query, offers), now);
        let chosen = sorted_offers.choose(filter, timeline, query, partition, choose);
        if chosen.is_some() {
            return chosen;
        }
        // Where one job has found no room, many more may follow.
        let (view, claims) = (self.view(query, partition), timeline.claimed_nodes().len());
        if vacancies.get(&view).is_none_or(|&(_, claims_seen)| claims_seen < claims) {
            let open = members(query, partition).filter(|(_, node)| filter.is_open(query, node, now));
            let offers = open.map(|(node, _)| Offer::new(node, timeline.free_during(node, now, until)));
            vacancies.insert(view, (Vacancies::new(self.state, offers), claims));
        }
        None
    }

    /// For this job, and without a look at each node.
    pub(super) fn is_known_to_be_full(&self, query: &Query, partition: &PartitionName) -> bool {
        let caches = self.caches.borrow();
        let known = caches.vacancies.get(&self.view(query, partition));
        known.is_some_and(|(vacancies, _)| !vacancies.may_hold(query)) || self.names_a_full_node(query)
    }

    /// For a start now, with what is free of each socket, if that matters to the job.
    pub(super) fn with_slots<'o>(&self, query: &Query, offers: &'o [Offer]) -> Cow<'o, [Offer]> {
        if !query.depends_on_sockets() {
            return offers.into();
        }
        let slots = |offer: &Offer| Some(self.fitter.free(offer.node, query.node(offer.node)).into());
        offers.iter().map(|offer| Offer { slots: slots(offer), ..offer.clone() }).collect()
    }

    fn names_a_full_node(&self, query: &Query) -> bool {
        let now = self.timeline.now;
        let is_full = |&node| {
            let offer = Offer::new(node, self.timeline.free_during(node, now, query.end(now)));
            room(query, &offer, 0, &[0], query.most_tasks()) == 0
        };
        query.request.task_groups().len() == 1 && query.required.iter().flatten().any(is_full)
    }

    /// A range, whole nodes, or licences for each node make the job's size depend on its nodes. So the limits are asked
    /// again.
    pub(super) fn choose(
        &self,
        query: &Query,
        partition: &str,
        offers: &[Offer],
        from: Moment,
    ) -> Option<Result<Placement, Denial>> {
        let check = |placement: &Placement| {
            may_run::check_pools(query, partition, &self.timeline, || Wanted::placed(query, partition, placement), from)
        };
        choose_allowed(query, partition, offers, check)
    }
}
