//! What a node offers, from what is declared for it and what its agent has found.

use rota_model::{BitSet, Bytes, Device, NodeFacts, NodeGroup, Shape, Shortfall, Topology};

pub fn topology(declared: &NodeGroup, facts: Option<&NodeFacts>) -> Option<Topology> {
    Topology::of(declared, facts.and_then(|facts| facts.hardware.as_ref()?.topology))
}

/// A size of 0 is one that is not given. `topology` is the one that numbers its CPUs for now.
pub fn shape(declared: &NodeGroup, facts: Option<&NodeFacts>, topology: Option<Topology>) -> Shape {
    fn declared_or<T: Default + PartialEq>(declared: T, found: T) -> T {
        if declared == T::default() { found } else { declared }
    }
    fn smaller<T: Default + Ord + Copy>(declared: T, found: T) -> T {
        declared_or(declared, found).min(declared_or(found, declared))
    }
    let (cpus, memory) = match facts {
        None => (declared.cpus, declared.memory),
        Some(&NodeFacts { cpus, memory, hardware: Some(ref hardware), .. }) => {
            (declared_or(declared.cpus, cpus), declared_or::<Bytes>(declared.memory, memory - hardware.system_memory))
        }
        Some(found) => (smaller(declared.cpus, found.cpus), smaller(declared.memory, found.memory)),
    };
    Shape {
        topology,
        cpus: topology.map_or_else(|| BitSet::first_n(cpus), |topology| topology.offered(declared)),
        memory,
        tmp_disk: declared_or(declared.tmp_disk, facts.map_or(Bytes(0), |facts| facts.tmp_disk)),
        gpus: declared.gpus.iter().map(|kind| Device { kind: kind.clone(), ..Device::default() }).collect(),
        counters: declared.counters.clone(),
    }
}

pub fn shortfall(declared: &NodeGroup, facts: Option<&NodeFacts>) -> Option<Shortfall> {
    let &NodeFacts { cpus, memory, ref hardware, .. } = facts?;
    let (declared_cpus, declared_memory, declared_gpus) = (declared.cpus, declared.memory, declared.gpus.len() as u32);
    let gpus = hardware.as_ref()?.gpus;
    let is_short = cpus < declared_cpus || memory < declared_memory || gpus < declared_gpus;
    is_short.then_some(Shortfall { cpus, declared_cpus, memory, declared_memory, gpus, declared_gpus })
}
