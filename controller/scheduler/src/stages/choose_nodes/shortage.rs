//! Why no nodes could be chosen, in numbers. A pass does not work these out; only an explanation or a refusal does.

use rota_model::features::Features;
use rota_model::request::{Amounts, GPU, MEMORY};
use rota_model::{Arrangement, Demand, Scope};
use rota_state::NodeId;

use super::fits_when_empty;
use super::placement::room;
use crate::query::{Lack, Query};
use crate::stages::filter_nodes::{Offer, candidates, members};

/// Why a job does not fit what is free.
#[derive(Debug)]
pub enum Shortage {
    /// The job has several task groups, or got no offer at all, so no single number is short.
    Room,
    /// A node that the job names is too full.
    NamedNode {
        node: NodeId,
        needed: Vec<Quantity>,
        free: Amounts,
    },
    /// The job wants nodes to itself.
    IdleNodes {
        missing: u64,
        idle: u64,
    },
    Nodes {
        missing: u64,
        each: Vec<Quantity>,
        found: u64,
    },
    Tasks {
        wanted: u64,
        each: Vec<Quantity>,
        room: u64,
    },
}

/// Why a job would not fit a partition even if that were empty.
#[derive(Debug)]
pub enum Impossibility {
    /// The job names these nodes, and they are not among those that it can use.
    UnusableNodes(Vec<String>),
    NoNode,
    /// With the most that any node has.
    Lack(Lack),
    /// Too few nodes have the features that the job counts.
    CountedFeatures {
        names: Vec<String>,
        wanted: u32,
        found: u64,
    },
    /// The amounts fit, but not on the sockets, with the features or under the switches that it asks for.
    Layout,
    /// The job's several task groups do not fit together.
    Room,
    /// What must go on one node is more than a node that the job names has, or else than the largest has.
    TooLarge {
        wanted: Quantity,
        product: Option<Product>,
        named: Option<NodeId>,
        most: u64,
    },
    TooFewNodes {
        wanted: u64,
        found: u64,
    },
    Nodes {
        wanted: u64,
        each: Vec<Quantity>,
        found: u64,
    },
    Tasks {
        wanted: u64,
        each: Vec<Quantity>,
        room: u64,
    },
}

/// One of the things that a node gives.
#[derive(Clone, Debug, PartialEq)]
pub enum Resource {
    Cpus,
    Memory,
    /// GPUs, or a resource that the site has named.
    Counter(String),
}

#[derive(Debug)]
pub struct Quantity {
    pub resource: Resource,
    pub amount: u64,
}

/// How an amount comes about: so much for each of so many tasks or CPUs.
#[derive(Debug)]
pub struct Product {
    pub times: u64,
    pub per: Scope,
    pub each: u64,
}

impl Shortage {
    pub fn of(query: &Query, offers: &[Offer]) -> Self {
        let (Some(piece), Some(roomiest)) = (Piece::of(query), roomiest(offers)) else { return Self::Room };
        for named in offers.iter().filter(|offer| query.requires(offer.node)) {
            let alone = std::slice::from_ref(named);
            if piece.room_in(query, alone) == 0 {
                let needed = piece.scarce(query, alone, named);
                return Self::NamedNode { node: named.node, needed, free: named.free.clone() };
            }
        }
        let (room, each) = (piece.room_in(query, offers), piece.scarce(query, offers, roomiest));
        let missing = piece.count.saturating_sub(room).max(1);
        if piece.is_one_task {
            Self::Tasks { wanted: piece.count, each, room }
        } else if query.request.exclusive {
            Self::IdleNodes { missing, idle: room }
        } else {
            Self::Nodes { missing, each, found: room }
        }
    }
}

impl Impossibility {
    pub fn of(query: &Query, partition: &str) -> Self {
        let offers: Vec<_> = candidates(query, partition).map(Offer::when_empty).collect();
        let is_offered = |name: &&String| offers.iter().any(|offer| query.node(offer.node).name() == *name);
        let unusable: Vec<_> = query.request.required_nodes.iter().filter(|name| !is_offered(name)).cloned().collect();
        if let Some(lack) = lack_of_all(query, partition) {
            return Self::Lack(lack);
        } else if !unusable.is_empty() {
            return Self::UnusableNodes(unusable);
        }
        for (features, wanted) in query.features_of_job().into_iter().flat_map(Features::counts) {
            let found =
                offers.iter().filter(|it| features.are_met_by(&query.node(it.node).group.features)).count() as u64;
            if found < wanted.into() {
                let names = features.names().into_iter().map(String::from).collect();
                return Self::CountedFeatures { names, wanted, found };
            }
        }
        let query = &query.without_layout();
        if fits_when_empty(query, partition, |_| true) {
            return Self::Layout;
        }
        let Some(roomiest) = roomiest(&offers) else { return Self::NoNode };
        let Some(piece) = Piece::of(query) else { return Self::Room };
        for named in offers.iter().filter(|offer| query.requires(offer.node)) {
            if let Some(too_large) = piece.too_large(query, std::slice::from_ref(named), Some(named.node)) {
                return too_large;
            }
        }
        if let Some(too_large) = piece.too_large(query, &offers, None) {
            return too_large;
        }
        let (room, each) = (piece.room_in(query, &offers), piece.scarce(query, &offers, roomiest));
        let least_nodes = *query.request.task_groups()[0].node_counts().start();
        if least_nodes > offers.len() as u64 {
            Self::TooFewNodes { wanted: least_nodes, found: offers.len() as u64 }
        } else if piece.is_one_task {
            Self::Tasks { wanted: piece.count, each, room }
        } else {
            Self::Nodes { wanted: piece.count, each, found: room }
        }
    }
}

/// What every node that the job could have lacks, if that is one thing.
fn lack_of_all(query: &Query, partition: &str) -> Option<Lack> {
    let nodes = members(query, partition).filter(|(id, _)| !query.names_all_its_nodes() || query.requires(*id));
    let lacks: Vec<_> = nodes.map(|(_, node)| query.lack_of(node)).collect::<Option<_>>()?;
    lacks.iter().copied().max_by_key(|lack| lack.found).filter(|most| lacks.iter().all(|lack| lack.of == most.of))
}

impl Resource {
    fn all_in(need: &Amounts) -> impl Iterator<Item = Self> {
        // A typed GPU also counts as a GPU, and is worth naming only once.
        let is_typed = need.counters.keys().any(|name| name.starts_with("gpu:"));
        let counters = need.counters.keys().filter(move |name| !is_typed || *name != GPU);
        [Self::Cpus, Self::Memory].into_iter().chain(counters.cloned().map(Self::Counter))
    }

    /// As a demand names it. CPUs are not asked for by a demand.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Cpus => None,
            Self::Memory => Some(MEMORY),
            Self::Counter(name) => Some(name),
        }
    }

    fn of(&self, amounts: &Amounts) -> u64 {
        match self {
            Self::Cpus => amounts.cpus,
            Self::Memory => amounts.memory.0,
            Self::Counter(name) => amounts.counter(name),
        }
    }
}

/// The piece of a one-group job that must go on a single node, and how many such pieces it has.
struct Piece {
    tasks: u64,
    count: u64,
    /// Several pieces may share a node.
    is_one_task: bool,
}

impl Piece {
    fn of(query: &Query) -> Option<Self> {
        let [group] = query.request.task_groups() else { return None };
        let (least, most) = group.node_counts().into_inner();
        let tasks = group.least_tasks();
        Some(match query.request.arrangement {
            Arrangement::Pack => Self { tasks, count: 1, is_one_task: false },
            _ if group.tasks == 0 || least == most => {
                Self { tasks: tasks.div_ceil(least), count: least, is_one_task: false }
            }
            _ => Self { tasks: 1, count: tasks, is_one_task: true },
        })
    }

    fn need(&self, query: &Query, offer: &Offer) -> Amounts {
        let node = query.node(offer.node);
        query.request.need(&[self.tasks as u32], query.request.least().tasks, &node.size, query.grain(node))
    }

    /// How many pieces the offers hold.
    fn room_in(&self, query: &Query, offers: &[Offer]) -> u64 {
        let rooms = offers.iter().map(|offer| room(query, offer, 0, &[0], query.request.least().tasks));
        rooms.map(|room| if self.is_one_task { room } else { u64::from(room >= self.tasks) }).sum()
    }

    /// What one piece needs of the resources that keep one more off some node.
    fn scarce(&self, query: &Query, offers: &[Offer], roomiest: &Offer) -> Vec<Quantity> {
        let of_tasks = query.request.least().tasks;
        let too_much = |offer: &Offer| {
            let tasks = if self.is_one_task { room(query, offer, 0, &[0], of_tasks) + 1 } else { self.tasks };
            let node = query.node(offer.node);
            query.request.need(&[tasks as u32], of_tasks, &node.size, query.grain(node))
        };
        let need = self.need(query, roomiest);
        let is_scarce = |it: &Resource| offers.iter().any(|offer| it.of(&offer.free) < it.of(&too_much(offer)));
        let was_asked = |it: &Resource| {
            *it != Resource::Memory || query.request.all_demands().any(|it| it.resource == MEMORY && !it.is_default)
        };
        let mut scarce: Vec<_> = Resource::all_in(&need).filter(is_scarce).collect();
        if scarce.iter().any(was_asked) {
            scarce.retain(was_asked);
        } else if scarce.is_empty() {
            scarce.push(Resource::Cpus);
        }
        scarce.into_iter().map(|resource| Quantity { amount: resource.of(&need), resource }).collect()
    }

    /// A resource of which one piece needs more than any of the nodes has.
    fn too_large(&self, query: &Query, offers: &[Offer], named: Option<NodeId>) -> Option<Impossibility> {
        let need = self.need(query, roomiest(offers)?);
        let is_too_much =
            |it: &Resource| offers.iter().all(|offer| it.of(&self.need(query, offer)) > it.of(&offer.free));
        let resource = Resource::all_in(&need).find(is_too_much)?;
        let most = offers.iter().map(|offer| resource.of(&offer.free)).max()?;
        let product = self.product(query, &resource, resource.of(&need)).filter(|product| product.times > 1);
        Some(Impossibility::TooLarge {
            wanted: Quantity { amount: resource.of(&need), resource },
            product,
            named,
            most,
        })
    }

    fn product(&self, query: &Query, resource: &Resource, amount: u64) -> Option<Product> {
        let task_cpus = query.request.task_groups()[0].task_cpus();
        let of_demand = |demand: &Demand| match demand.scope {
            per @ Scope::Task => Some(Product { times: self.tasks, per, each: demand.amount }),
            per @ Scope::Cpu => Some(Product { times: amount / demand.amount.max(1), per, each: demand.amount }),
            Scope::Job | Scope::Node => None,
        };
        match resource.name() {
            Some(name) => query.request.all_demands().filter(|demand| demand.resource == name).find_map(of_demand),
            None if amount > self.tasks * task_cpus && amount.is_multiple_of(self.tasks) => {
                Some(Product { times: self.tasks, per: Scope::Task, each: amount / self.tasks })
            }
            None if task_cpus > 1 && amount == self.tasks * task_cpus => {
                Some(Product { times: self.tasks, per: Scope::Task, each: task_cpus })
            }
            None => None,
        }
    }
}

fn roomiest(offers: &[Offer]) -> Option<&Offer> {
    offers.iter().max_by_key(|offer| (offer.free.cpus, offer.free.memory))
}
