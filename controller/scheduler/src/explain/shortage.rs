//! Says in numbers what a set of nodes lacks for a job.

use rota_proto::request::{Amounts, GPU, MEMORY};
use rota_proto::units::{Bytes, counted};
use rota_proto::{Arrangement, Demand, Scope, hostlist};

use super::listed;
use crate::placement::{Offer, room};
use crate::shape::Shape;

/// One of the things that a node gives.
#[derive(Clone, Copy, PartialEq)]
enum Resource<'a> {
    Cpus,
    Named(&'a str),
}

impl<'a> Resource<'a> {
    fn all_in(need: &'a Amounts) -> impl Iterator<Item = Self> {
        // A typed GPU also counts as a GPU, and is worth naming only once.
        let is_typed = need.counters.keys().any(|name| name.starts_with("gpu:"));
        let counters = need.counters.keys().filter(move |name| !is_typed || *name != GPU);
        [Self::Cpus, Self::Named(MEMORY)].into_iter().chain(counters.map(|name| Self::Named(name)))
    }

    fn of(self, amounts: &Amounts) -> u64 {
        match self {
            Self::Cpus => amounts.cpus,
            Self::Named(MEMORY) => amounts.memory,
            Self::Named(name) => amounts.counter(name),
        }
    }

    fn written(self, amount: u64) -> String {
        match self {
            Self::Cpus => counted(amount, "CPU"),
            Self::Named(name) => written(name, amount),
        }
    }
}

/// As in `40G`, `2 a100 GPUs` or `3 scratch`.
pub fn written(resource: &str, amount: u64) -> String {
    match resource.split_once(':') {
        _ if resource == MEMORY => Bytes(amount).to_string(),
        _ if resource == GPU => counted(amount, "GPU"),
        Some((GPU, kind)) => counted(amount, &format!("{kind} GPU")),
        _ => format!("{amount} {resource}"),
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
    fn of(shape: &Shape) -> Option<Self> {
        let [group] = shape.request.task_groups() else { return None };
        let (least, most) = group.node_counts().into_inner();
        let tasks = group.least_tasks();
        Some(match shape.request.arrangement() {
            Arrangement::Pack => Self { tasks, count: 1, is_one_task: false },
            _ if group.tasks == 0 || least == most => {
                Self { tasks: tasks.div_ceil(least), count: least, is_one_task: false }
            }
            _ => Self { tasks: 1, count: tasks, is_one_task: true },
        })
    }

    fn need(&self, shape: &Shape, offer: &Offer) -> Amounts {
        shape.request.need(&[self.tasks as u32], shape.request.least().tasks, &shape.node(offer.node).size)
    }

    /// How many pieces the offers hold.
    fn room_in(&self, shape: &Shape, offers: &[Offer]) -> u64 {
        let rooms = offers.iter().map(|offer| room(shape, offer, 0, &[0], shape.request.least().tasks));
        rooms.map(|room| if self.is_one_task { room } else { u64::from(room >= self.tasks) }).sum()
    }

    /// The resources that keep one more piece off some node, as in `4 CPUs and 29G`.
    fn scarce(&self, shape: &Shape, offers: &[Offer], roomiest: &Offer) -> String {
        let of_tasks = shape.request.least().tasks;
        let too_much = |offer: &Offer| {
            let tasks = if self.is_one_task { room(shape, offer, 0, &[0], of_tasks) + 1 } else { self.tasks };
            shape.request.need(&[tasks as u32], of_tasks, &shape.node(offer.node).size)
        };
        let need = self.need(shape, roomiest);
        let is_scarce = |it: &Resource| offers.iter().any(|offer| it.of(&offer.free) < it.of(&too_much(offer)));
        let was_asked = |it: &Resource| {
            *it != Resource::Named(MEMORY)
                || shape.request.all_demands().any(|it| it.resource == MEMORY && !it.is_default)
        };
        let mut scarce: Vec<_> = Resource::all_in(&need).filter(is_scarce).collect();
        if scarce.iter().any(was_asked) {
            scarce.retain(was_asked);
        } else if scarce.is_empty() {
            scarce.push(Resource::Cpus);
        }
        scarce.iter().map(|it| it.written(it.of(&need))).collect::<Vec<_>>().join(" and ")
    }
}

fn roomiest(offers: &[Offer]) -> Option<&Offer> {
    offers.iter().max_by_key(|offer| (offer.free.cpus, offer.free.memory))
}

fn have_it(count: u64) -> String {
    match count {
        0 => "none has it".into(),
        1 => "1 has it".into(),
        _ => format!("{count} have it"),
    }
}

fn groups_in_words(shape: &Shape) -> String {
    let least = shape.request.least();
    let memory = shape.request.least_total(MEMORY).map_or(String::new(), |total| format!(" and {}", Bytes(total)));
    format!("{} task groups with {}{memory} in all", shape.request.groups.len(), counted(least.cpus, "CPU"))
}

/// Why the job does not fit what is free.
pub fn shortage(shape: &Shape, offers: &[Offer]) -> String {
    let named: Vec<_> = offers.iter().filter(|offer| shape.requires(offer.node)).cloned().collect();
    let Some((piece, roomiest)) = Piece::of(shape).zip(roomiest(offers)) else {
        return format!("needs room for {}", groups_in_words(shape));
    };
    let is_full = |offer: &&Offer| piece.room_in(shape, std::slice::from_ref(offer)) == 0;
    if let Some(full) = named.iter().find(is_full) {
        let (scarce, node) = (piece.scarce(shape, std::slice::from_ref(full), full), shape.node(full.node).name());
        return format!(
            "needs {scarce} on {node}, which has {} and {} free",
            counted(full.free.cpus, "CPU"),
            Bytes(full.free.memory)
        );
    }
    let (room, scarce) = (piece.room_in(shape, offers), piece.scarce(shape, offers, roomiest));
    let missing = piece.count.saturating_sub(room).max(1);
    let more = if room > 0 { "more " } else { "" };
    if shape.request.exclusive && !piece.is_one_task {
        format!("needs {} to itself; {room} of its nodes are idle", counted(missing, &format!("{more}node")))
    } else if piece.is_one_task {
        format!("needs room for {} of {scarce} each; there is room for {room}", counted(piece.count, "task"))
    } else {
        format!("needs {} with {scarce} free; {}", counted(missing, &format!("{more}node")), have_it(room))
    }
}

/// Why the job would not fit the partition even if that were empty.
pub fn impossibility(shape: &Shape, partition: &str) -> String {
    let offers: Vec<_> =
        shape.candidates(partition).map(|(id, node)| Offer { node: id, free: node.size.clone() }).collect();
    let is_offered = |name: &&String| offers.iter().any(|offer| shape.node(offer.node).name() == *name);
    let unusable: Vec<_> = shape.request.required_nodes.iter().filter(|name| !is_offered(name)).collect();
    if !unusable.is_empty() {
        return format!(
            "job names {}, which it cannot use in partition {partition}{}",
            hostlist::fold(unusable),
            narrowed_by(shape)
        );
    }
    let Some(roomiest) = roomiest(&offers) else {
        return format!("partition {partition} has no node for this job{}", narrowed_by(shape));
    };
    let Some(piece) = Piece::of(shape) else {
        return format!(
            "the nodes of partition {partition} cannot hold {}{}",
            groups_in_words(shape),
            narrowed_by(shape)
        );
    };
    for named in offers.iter().filter(|offer| shape.requires(offer.node)) {
        if let Some(excess) = too_large(shape, &piece, std::slice::from_ref(named), shape.node(named.node).name()) {
            return excess;
        }
    }
    if let Some(excess) = too_large(shape, &piece, &offers, "the largest") {
        return excess;
    }
    let (room, scarce) = (piece.room_in(shape, &offers), piece.scarce(shape, &offers, roomiest));
    let nodes = *shape.request.task_groups()[0].node_counts().start();
    if nodes > offers.len() as u64 {
        format!("job asks for {nodes} nodes; partition {partition} has {}{}", offers.len(), narrowed_by(shape))
    } else if !piece.is_one_task {
        format!(
            "job asks for {} with {scarce}; in partition {partition}, {}",
            counted(piece.count, "node"),
            have_it(room)
        )
    } else {
        let limit = Some(shape.most_nodes(partition)).filter(|&limit| limit < u64::MAX);
        let limit = limit.map_or(String::new(), |limit| format!(", and allows a job {}", counted(limit, "node")));
        format!(
            "job asks for {} of {scarce} each; partition {partition} has room for {room}{limit}",
            counted(piece.count, "task")
        )
    }
}

/// A resource of which one piece needs more than any of the nodes has.
fn too_large(shape: &Shape, piece: &Piece, offers: &[Offer], largest_is: &str) -> Option<String> {
    let need = piece.need(shape, roomiest(offers)?);
    Resource::all_in(&need).find_map(|resource| {
        let most = offers.iter().map(|offer| resource.of(&offer.free)).max()?;
        let is_too_much = offers.iter().all(|offer| resource.of(&piece.need(shape, offer)) > resource.of(&offer.free));
        let (wanted, sum) = (resource.written(resource.of(&need)), arithmetic(shape, piece, resource));
        is_too_much
            .then(|| format!("job asks for {wanted} on one node{sum}; {largest_is} has {}", resource.written(most)))
    })
}

/// As in ` (10 tasks x 40G)`, where an amount is a product.
fn arithmetic(shape: &Shape, piece: &Piece, resource: Resource) -> String {
    let task_cpus = shape.request.task_groups()[0].task_cpus();
    let product = |demand: &Demand| match demand.scope() {
        Scope::Task => Some((piece.tasks, "task", demand.amount)),
        Scope::Cpu => Some((piece.tasks * task_cpus, "CPU", demand.amount)),
        Scope::Job | Scope::Node => None,
    };
    let factors = match resource {
        Resource::Cpus => Some((piece.tasks, "task", task_cpus)).filter(|_| task_cpus > 1),
        Resource::Named(name) => shape.request.all_demands().filter(|it| it.resource == name).find_map(product),
    };
    match factors {
        Some((times @ 2.., noun, each)) => format!(" ({} x {})", counted(times, noun), resource.written(each)),
        _ => String::new(),
    }
}

/// What the request says that keeps it to some of a partition's nodes.
fn narrowed_by(shape: &Shape) -> String {
    let request = &shape.request;
    let features =
        request.groups.iter().filter(|it| !it.features.is_empty()).map(|it| format!("features {}", it.features));
    let hosts = request.groups.iter().flat_map(|group| &group.hosts).map(|pattern| format!("host {pattern}"));
    let excluded =
        (!request.excluded_nodes.is_empty()).then(|| format!("not {}", hostlist::fold(&request.excluded_nodes)));
    let reservation = (!request.reservation.is_empty()).then(|| format!("reservation {}", request.reservation));
    let terms: Vec<_> = features.chain(hosts).chain(excluded).chain(reservation).collect();
    if terms.is_empty() { String::new() } else { format!(" ({})", listed(terms)) }
}
