//! The fourth stage: which of a partition's nodes are open to a job, and what each has for it.

use std::collections::BTreeSet;
use std::rc::Rc;

use imbl::OrdSet;
use rota_model::{Amounts, Drain, Liveness, Loan, Moment, PowerPhase, Reservation, Uid};
use rota_state::{NodeId, NodeRecord};

use super::fit::Slots;
use crate::query::Query;
use crate::timeline::{CENTURY, Timeline};

/// What one node has for the job.
#[derive(Clone, Debug)]
pub struct Offer {
    pub node: NodeId,
    pub free: Amounts,
    /// Which CPUs and GPUs those are, where that matters and is known.
    pub slots: Option<Rc<Slots>>,
}

impl Offer {
    pub fn new(node: NodeId, free: Amounts) -> Self {
        Self { node, free, slots: None }
    }

    /// What the node would have if no job ran on it.
    pub fn when_empty((id, node): (NodeId, &NodeRecord)) -> Self {
        Self::new(id, node.size.clone())
    }
}

/// Why a node that suits a job makes it no offer.
pub enum Closed<'a> {
    Drained(Drain),
    NeverConnected,
    NotResponding,
    Lent(&'a Loan),
    NotOn(PowerPhase),
    /// The job's owner has no account there.
    UnknownUser,
    Reserved(&'a Reservation),
}

impl<'a> Closed<'a> {
    /// As far as the state tells, which is all that a controller other than the leader knows.
    pub fn of(query: &Query<'a>, uid: Uid, node: &'a NodeRecord, now: Moment) -> Option<Self> {
        match (node.drain(), node.status.liveness) {
            (Some(drain), _) => Some(Self::Drained(drain)),
            (None, _) if let Some(phase) = node.power_phase() => Some(Self::NotOn(phase)),
            (None, Liveness::Unknown) => Some(Self::NeverConnected),
            (None, Liveness::Silent | Liveness::Lost) => Some(Self::NotResponding),
            (None, Liveness::Up) if let Some(loan) = &node.status.loan => Some(Self::Lent(loan)),
            (None, Liveness::Up) if !node.knows_user(uid) => Some(Self::UnknownUser),
            (None, Liveness::Up) => reservation_against(query, node, now).map(Self::Reserved),
        }
    }
}

/// What a pass knows of the nodes beyond the state.
#[derive(Default)]
pub struct NodeFilter<'a> {
    /// Nodes that the leader cannot reach, although the state does not say so yet.
    pub absent: OrdSet<String>,
    /// Nodes that count as in service although they are lent or off, to see what the queue would do with them.
    pub supposed_back: BTreeSet<&'a str>,
}

impl NodeFilter<'_> {
    pub fn without(absent: &OrdSet<String>) -> Self {
        Self { absent: absent.clone(), ..Self::default() }
    }

    /// For a job that starts at `from` and runs to its time limit.
    pub fn offers(&self, timeline: &Timeline, query: &Query, partition: &str, from: Moment) -> Vec<Offer> {
        let is_open = if from > timeline.now { Self::is_open_once_on } else { Self::is_open };
        let open = reach(query, partition).filter(|(_, node)| is_open(self, query, node, from));
        let until = query.end(from);
        open.map(|(node, _)| Offer::new(node, timeline.free_for(query, node, from, until))).collect()
    }

    pub fn is_open(&self, query: &Query, node: &NodeRecord, from: Moment) -> bool {
        self.is_in_service(node) && reservation_against(query, node, from).is_none()
    }

    /// A later start may count on nodes that are off, since they are started for it.
    pub fn is_open_once_on(&self, query: &Query, node: &NodeRecord, from: Moment) -> bool {
        self.is_in_service_once_on(query, node) && reservation_against(query, node, from).is_none()
    }

    pub fn is_in_service_once_on(&self, query: &Query, node: &NodeRecord) -> bool {
        self.is_in_service(node) || query.state.can_come_up(node)
    }

    /// Whether no reservation has closed the node for good, so that some job could still start there.
    pub fn may_open(&self, query: &Query, node: &NodeRecord, now: Moment) -> bool {
        self.is_in_service_once_on(query, node)
            && reservation_against(query, node, now + CENTURY)
                .is_none_or(|it| it.start > now || it.repetition.is_some())
    }

    pub fn is_in_service(&self, node: &NodeRecord) -> bool {
        (node.takes_jobs() || self.supposed_back.contains(node.name())) && !self.absent.contains(node.name())
    }
}

/// The partition's nodes, or those of them in the job's reservation, whether or not they suit it.
pub fn members<'a>(query: &Query<'a>, partition: &str) -> impl Iterator<Item = (NodeId, &'a NodeRecord)> {
    within_reservation(query, query.state.ledger().partition(partition))
}

/// The partition's nodes on which some of the job could run, whatever their size and state.
pub fn candidates<'a>(query: &Query<'a>, partition: &str) -> impl Iterator<Item = (NodeId, &'a NodeRecord)> {
    suitable(query, query.state.ledger().partition(partition))
}

/// The same, or of those only the ones that the job names, if it can have no others.
pub fn reach<'a>(query: &Query<'a>, partition: &str) -> impl Iterator<Item = (NodeId, &'a NodeRecord)> {
    let members = query.state.ledger().partition(partition);
    let (unnamed, named) =
        if query.names_all_its_nodes() { (&[][..], &query.required[..]) } else { (members, &[][..]) };
    let named = named.iter().flatten().filter(|id| members.binary_search(id).is_ok());
    suitable(query, unnamed.iter().chain(named))
}

fn suitable<'a, 'n>(
    query: &Query<'a>,
    nodes: impl IntoIterator<Item = &'n NodeId>,
) -> impl Iterator<Item = (NodeId, &'a NodeRecord)> {
    let groups = query.request.task_groups().len();
    let nodes = within_reservation(query, nodes);
    nodes.filter(move |(id, node)| !query.excludes(*id) && (0..groups).any(|group| query.suits(group, node)))
}

fn within_reservation<'a, 'n>(
    query: &Query<'a>,
    nodes: impl IntoIterator<Item = &'n NodeId>,
) -> impl Iterator<Item = (NodeId, &'a NodeRecord)> {
    let name = &query.request.reservation;
    let own = if name.is_empty() { None } else { query.state.reservation(name).ok() };
    let nodes = nodes.into_iter().map(|&id| (id, query.node(id)));
    nodes.filter(move |(_, node)| own.is_none_or(|reservation| reservation.has_node(node.name())))
}

/// The advance reservation that keeps a job off a node if it starts then.
fn reservation_against<'a>(query: &Query<'a>, node: &NodeRecord, from: Moment) -> Option<&'a Reservation> {
    let own = &query.request.reservation;
    // A job within a maintenance goes before all other reservations.
    if !own.is_empty() && query.state.reservation(own).is_ok_and(|own| own.maintenance) {
        return None;
    }
    let mut others = query.state.reservations().filter(|other| other.name != *own && other.cpus_per_node.is_none());
    others.find(|other| other.overlaps(from, query.end(from)) && other.has_node(node.name()))
}
