//! What a node offers, from what is declared for it and what its agent has found.

use rota_model::gpu::{FoundGpu, match_gpus};
use rota_model::{BitSet, Bytes, Device, NodeFacts, NodeGroup, Shape, Shortfall, Topology};

/// A node that lacks CPUs keeps its declared size, so that jobs wait for it to be mended.
pub fn topology(declared: &NodeGroup, facts: Option<&NodeFacts>) -> Option<Topology> {
    let facts = facts.filter(|facts| facts.cpus >= declared.cpus);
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
        gpus: devices(&declared.gpus, facts.map_or(&[], |facts| &facts.gpus), topology),
        counters: declared.counters.clone(),
    }
}

fn devices(kinds: &[String], found: &[FoundGpu], topology: Option<Topology>) -> Vec<Device> {
    // A machine's sockets are not the topology's if that counts them as fewer.
    let has_sockets = topology.is_some_and(|it| found.iter().all(|gpu| gpu.socket < Some(it.sockets)));
    let device = |(kind, position): (&String, Option<usize>)| {
        let (socket, island) = position.map_or((None, 0), |at| (found[at].socket, found[at].island));
        Device { kind: kind.clone(), socket: socket.filter(|_| has_sockets), island }
    };
    kinds.iter().zip(match_gpus(kinds, found)).map(device).collect()
}

pub fn shortfall(declared: &NodeGroup, facts: Option<&NodeFacts>) -> Option<Shortfall> {
    let &NodeFacts { cpus, memory, ref hardware, gpus: ref found, .. } = facts?;
    let (declared_cpus, declared_memory, declared_gpus) = (declared.cpus, declared.memory, declared.gpus.len() as u32);
    // A device of another type makes up for none that is missing.
    let matched = match_gpus(&declared.gpus, found).into_iter().flatten().count() as u32;
    let gpus = if found.is_empty() { hardware.as_ref()?.gpus } else { hardware.as_ref().map(|_| matched)? };
    let is_short = cpus < declared_cpus || memory < declared_memory || gpus < declared_gpus;
    is_short.then_some(Shortfall { cpus, declared_cpus, memory, declared_memory, gpus, declared_gpus })
}

#[cfg(test)]
mod tests {
    use rota_model::Hardware;

    use super::*;

    #[test]
    fn each_declared_gpu_has_the_place_of_its_device_and_is_missed_without_one() {
        let gpu = |model: &str, socket, island| FoundGpu { kind: String::new(), model: model.into(), socket, island };
        let gpus = vec![gpu("tesla_t4", Some(0), 0), gpu("nvidia_a100", Some(1), 1), gpu("tesla_t4", None, 0)];
        let facts =
            NodeFacts { gpus, hardware: Some(Hardware { gpus: 3, ..Hardware::default() }), ..NodeFacts::default() };
        let declared = |kinds: [&str; 3]| NodeGroup { gpus: kinds.map(String::from).into(), ..NodeGroup::default() };
        let places = |sockets| {
            let topology = Topology { sockets, cores_per_socket: 2, threads_per_core: 1 };
            let shape = shape(&declared(["a100", "t4", "t4"]), Some(&facts), Some(topology));
            shape.gpus.iter().map(|gpu| (gpu.socket, gpu.island)).collect::<Vec<_>>()
        };
        assert_eq!(places(2), [(Some(1), 1), (Some(0), 0), (None, 0)]);
        assert_eq!(places(1), [(None, 1), (None, 0), (None, 0)]);
        let lack = |kinds| shortfall(&declared(kinds), Some(&facts)).map(|it| it.to_string());
        assert_eq!(lack(["a100", "t4", "t4"]), None);
        assert_eq!(lack(["a100", "a100", "t4"]).unwrap(), "it has 2 GPUs of the 3 declared");
    }
}
