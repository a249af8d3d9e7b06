//! A node's sockets, cores and threads, and which of them it offers to jobs.

use std::fmt;

use crate::{BitSet, NodeGroup};

/// Its CPUs are numbered by socket, then by core, then by thread, whatever the kernel's numbers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topology {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
}

impl Topology {
    /// For a node of which only the count is known. Slurm, too, shows each CPU as a socket then.
    pub fn flat(cpus: u32) -> Self {
        Self { sockets: cpus, cores_per_socket: 1, threads_per_core: 1 }
    }

    /// What the hardware has, as far as the configuration lets jobs see it. `None` if neither tells.
    pub fn of(declared: &NodeGroup, hardware: Option<Self>) -> Option<Self> {
        let Some(hardware) = hardware else { return Self::declared(declared) };
        let spare_cores = hardware.cores().saturating_sub(declared.system_cores);
        let has_a_core_for_each = declared.cpus <= spare_cores;
        Some(match declared.threads_per_core {
            0 if declared.cpus == 0 || !has_a_core_for_each => hardware,
            0 | 1 if has_a_core_for_each => Self { threads_per_core: 1, ..hardware },
            1 => Self { cores_per_socket: hardware.cpus_per_socket(), threads_per_core: 1, ..hardware },
            _ => hardware,
        })
    }

    fn declared(group: &NodeGroup) -> Option<Self> {
        if group.cpus == 0 || (group.sockets, group.threads_per_core) == (0, 0) {
            return None;
        }
        let (sockets, threads_per_core) = (group.sockets.max(1), group.threads_per_core.max(1));
        let listed = group.system_cpus.iter().map(|cpu| cpu / threads_per_core).collect::<BitSet>().len() as u32;
        let cores = (group.cpus / threads_per_core).saturating_add(group.system_cores.max(listed));
        Some(Self { sockets, cores_per_socket: cores.div_ceil(sockets).max(1), threads_per_core })
    }

    /// The CPUs that jobs may have. The system keeps the cores that are named, and then the last of each socket in turn.
    pub fn offered(self, declared: &NodeGroup) -> BitSet {
        let named: BitSet = declared.system_cpus.iter().map(|cpu| self.core_of(cpu)).collect();
        let in_turn = (0..self.cores_per_socket)
            .flat_map(|core| (0..self.sockets).map(move |socket| socket * self.cores_per_socket + core));
        let count = match declared.cpus {
            0 => self.cores().saturating_sub(declared.system_cores),
            cpus => cpus / self.threads_per_core,
        };
        let cores = in_turn.filter(|&core| !named.contains(core)).take(count as usize);
        cores.flat_map(|core| core * self.threads_per_core..(core + 1) * self.threads_per_core).collect()
    }

    pub fn cores(self) -> u32 {
        self.sockets * self.cores_per_socket
    }

    pub fn cpus(self) -> u32 {
        self.cores() * self.threads_per_core
    }

    /// `None` for counts that no node has.
    pub fn checked_cpus(self) -> Option<u32> {
        self.sockets.checked_mul(self.cores_per_socket)?.checked_mul(self.threads_per_core).filter(|&cpus| cpus > 0)
    }

    pub fn cpus_per_socket(self) -> u32 {
        self.cores_per_socket * self.threads_per_core
    }

    pub fn socket_of(self, cpu: u32) -> u32 {
        cpu / self.cpus_per_socket()
    }

    /// Counted through all sockets.
    pub fn core_of(self, cpu: u32) -> u32 {
        cpu / self.threads_per_core
    }

    /// Of each core, for a job that uses at most `most` threads. 0 is all.
    pub fn threads_in_use(self, most: u32) -> u32 {
        if most == 0 { self.threads_per_core } else { most.min(self.threads_per_core) }
    }

    /// Those of `cpus` on which such a job runs.
    pub fn in_use(self, cpus: &BitSet, most: u32) -> BitSet {
        cpus.iter().filter(|cpu| cpu % self.threads_per_core < self.threads_in_use(most)).collect()
    }

    /// Those of `cpus` whose cores are wholly among them.
    pub fn whole_cores(self, cpus: &BitSet) -> BitSet {
        let threads =
            |cpu: u32| (0..self.threads_per_core).map(move |it| self.core_of(cpu) * self.threads_per_core + it);
        cpus.iter().filter(|&cpu| threads(cpu).all(|sibling| cpus.contains(sibling))).collect()
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", self.sockets, self.cores_per_socket, self.threads_per_core)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HARDWARE: Topology = Topology { sockets: 2, cores_per_socket: 4, threads_per_core: 2 };

    fn offer(declared: NodeGroup, hardware: Option<Topology>) -> String {
        let topology = Topology::of(&declared, hardware).unwrap();
        format!("{topology} {}", topology.offered(&declared).iter().collect::<crate::Indices>())
    }

    #[test]
    fn the_configuration_says_how_much_of_the_hardware_jobs_see() {
        let of = |cpus, threads_per_core| {
            offer(NodeGroup { cpus, threads_per_core, ..NodeGroup::default() }, Some(HARDWARE))
        };
        assert_eq!([of(0, 0), of(16, 0), of(12, 0)], ["2:4:2 0-15", "2:4:2 0-15", "2:4:2 0-5,8-13"]);
        assert_eq!([of(8, 0), of(0, 1), of(6, 1)], ["2:4:1 0-7", "2:4:1 0-7", "2:4:1 0-2,4-6"]);
        assert_eq!([of(16, 1), of(8, 2)], ["2:8:1 0-15", "2:4:2 0-3,8-11"]);
    }

    #[test]
    fn the_system_keeps_the_last_cores_or_those_that_are_named() {
        let counted = NodeGroup { system_cores: 3, ..NodeGroup::default() };
        assert_eq!(offer(counted.clone(), Some(HARDWARE)), "2:4:2 0-5,8-11");
        assert_eq!(offer(NodeGroup { cpus: 10, sockets: 2, threads_per_core: 2, ..counted }, None), "2:4:2 0-5,8-11");
        let named = NodeGroup { system_cpus: [0, 8].into_iter().collect(), ..NodeGroup::default() };
        assert_eq!(offer(named, Some(HARDWARE)), "2:4:2 2-7,10-15");
    }
}
