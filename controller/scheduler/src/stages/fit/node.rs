//! Fits what a job needs of one node onto its free CPUs and GPUs.

use rota_model::request::GPU;
use rota_model::{Amounts, BitSet, Layout, Shape};

use super::cores::choose_cpus;
use super::gpus::gpu_choices;

/// Some of a node's CPUs and GPUs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slots {
    pub cpus: BitSet,
    pub gpus: BitSet,
}

/// What decides which of them will do, beside their number.
pub struct Terms<'a> {
    pub layout: &'a Layout,
    pub tasks: u64,
    pub task_cpus: u64,
    pub whole_sockets: bool,
}

/// GPUs come near each other first, and cores then near the GPUs.
pub fn fit_node(shape: &Shape, free: &Slots, need: &Amounts, terms: &Terms) -> Option<Slots> {
    let cpus_near = |sockets: &BitSet| match shape.topology {
        Some(topology) => choose_cpus(topology, &shape.cpus, &free.cpus, need.cpus, sockets, terms),
        None => (free.cpus.len() as u64 >= need.cpus).then(|| free.cpus.iter().take(need.cpus as usize).collect()),
    };
    if need.counter(GPU) == 0 {
        return Some(Slots { cpus: cpus_near(&BitSet::default())?, gpus: BitSet::default() });
    }
    // A job that takes the whole node has no choice to make.
    let takes_all = need.cpus == shape.cpus.len() as u64 && need.counter(GPU) == shape.gpus.len() as u64;
    let per_socket = if takes_all { 0 } else { terms.layout.gpus_per_socket };
    let mut best = None;
    for (distance, gpus) in gpu_choices(shape, &free.gpus, need, per_socket) {
        if best.as_ref().is_some_and(|(nearest, _)| *nearest < distance) {
            break;
        }
        let sockets: BitSet =
            gpus.iter().filter_map(|gpu| shape.gpus[gpu as usize].socket).filter(|_| !takes_all).collect();
        let Some(cpus) = cpus_near(&sockets) else { continue };
        let is_near = |cpu| sockets.is_empty() || shape.topology.is_none_or(|it| sockets.contains(it.socket_of(cpu)));
        if cpus.iter().all(is_near) {
            return Some(Slots { cpus, gpus });
        }
        best.get_or_insert((distance, Slots { cpus, gpus }));
    }
    best.map(|(_, slots)| slots)
}
