//! The CPUs that this process may use, with the core, the socket and the NUMA node of each.

use std::fs;
use std::path::Path;

use rota_model::Topology;

const CPUS: &str = "/sys/devices/system/cpu";

/// The order of the fields is that in which a `Topology` numbers CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Processor {
    socket: i64,
    pub numa_node: u32,
    /// Its first thread. The kernel's own numbers for cores repeat within a socket.
    core: u32,
    pub number: u32,
}

/// Sorted.
#[derive(Clone, Debug, Default)]
pub struct Processors(Vec<Processor>);

impl Processors {
    pub fn detect() -> nix::Result<Self> {
        Ok(Self::read(Path::new(CPUS), &crate::machine::allowed_cpus()?))
    }

    /// A CPU of which the kernel tells nothing is a core of its own.
    fn read(folder: &Path, numbers: &[u32]) -> Self {
        let describe = |&number: &u32| {
            let folder = folder.join(format!("cpu{number}"));
            let text = |name: &str| fs::read_to_string(folder.join("topology").join(name)).unwrap_or_default();
            let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let siblings = text("thread_siblings_list");
            Processor {
                socket: text("physical_package_id").trim().parse().unwrap_or(0),
                numa_node: entries
                    .find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok())
                    .unwrap_or(0),
                core: siblings.trim().split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(number),
                number,
            }
        };
        let mut all: Vec<_> = numbers.iter().map(describe).collect();
        all.sort();
        Self(all)
    }

    /// Where cores differ in their threads, each thread counts as a core. Where sockets differ, all count as one.
    pub fn topology(&self) -> Option<Topology> {
        let common_size = |is_same: fn(&Processor, &Processor) -> bool| {
            let sizes: Vec<_> = self.0.chunk_by(is_same).map(<[_]>::len).collect();
            sizes.first().filter(|first| sizes.iter().all(|size| size == *first)).map(|&size| size as u32)
        };
        let cpus = u32::try_from(self.0.len()).ok().filter(|&cpus| cpus > 0)?;
        let threads_per_core = common_size(|a, b| a.core == b.core).unwrap_or(1);
        let per_socket = common_size(|a, b| a.socket == b.socket).unwrap_or(cpus);
        Some(Topology { sockets: cpus / per_socket, cores_per_socket: per_socket / threads_per_core, threads_per_core })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What each CPU of a share stands for: a thread, or all threads of a core. Empty if the machine has changed since.
    pub fn numbered_by(&self, topology: Option<Topology>) -> Vec<Vec<Processor>> {
        let mut all = self.0.clone();
        let each = match topology.map(|topology| topology.cpus() as usize) {
            None => {
                all.sort_by_key(|processor| processor.number);
                1
            }
            Some(cpus) if !all.is_empty() && all.len().is_multiple_of(cpus) => all.len() / cpus,
            Some(_) => return Vec::new(),
        };
        all.chunks(each).map(<[_]>::to_vec).collect()
    }

    /// Of the CPUs with these numbers of the kernel's.
    pub fn numa_nodes(&self, numbers: &[u32]) -> Vec<u32> {
        let mut nodes: Vec<_> =
            self.0.iter().filter(|it| numbers.contains(&it.number)).map(|it| it.numa_node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each CPU, its socket and its siblings.
    fn machine(cpus: &[(u32, &str)], allowed: &[u32]) -> Processors {
        let folder = tempfile::tempdir().unwrap();
        for (number, (socket, siblings)) in cpus.iter().enumerate() {
            let cpu = folder.path().join(format!("cpu{number}"));
            fs::create_dir_all(cpu.join("topology")).unwrap();
            fs::create_dir(cpu.join(format!("node{socket}"))).unwrap();
            fs::write(cpu.join("topology/physical_package_id"), format!("{socket}\n")).unwrap();
            fs::write(cpu.join("topology/thread_siblings_list"), format!("{siblings}\n")).unwrap();
        }
        Processors::read(folder.path(), allowed)
    }

    fn numbers(machine: &Processors, topology: Option<Topology>) -> Vec<Vec<u32>> {
        machine.numbered_by(topology).iter().map(|cpu| cpu.iter().map(|it| it.number).collect()).collect()
    }

    const ALTERNATING: [(u32, &str); 8] =
        [(0, "0,4"), (1, "1,5"), (0, "2,6"), (1, "3,7"), (0, "0,4"), (1, "1,5"), (0, "2,6"), (1, "3,7")];

    #[test]
    fn cpus_are_numbered_by_socket_and_core_whatever_the_kernel_does() {
        let machine = machine(&ALTERNATING, &[0, 1, 2, 3, 4, 5, 6, 7]);
        let topology = machine.topology().unwrap();
        assert_eq!(topology.to_string(), "2:2:2");
        assert_eq!(numbers(&machine, Some(topology)).concat(), [0, 4, 2, 6, 1, 5, 3, 7]);
        assert_eq!(
            numbers(&machine, Some(Topology { threads_per_core: 1, ..topology })),
            [[0, 4], [2, 6], [1, 5], [3, 7]]
        );
        assert_eq!(numbers(&machine, None).concat(), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(machine.numa_nodes(&[1, 7]), [1]);
    }

    #[test]
    fn uneven_cores_or_sockets_lose_no_cpu() {
        assert_eq!(machine(&[(0, "0-1"), (0, "0-1"), (0, "2")], &[0, 1, 2]).topology().unwrap().to_string(), "1:3:1");
        assert_eq!(machine(&ALTERNATING, &[0, 1, 2, 4, 5, 6]).topology().unwrap().to_string(), "1:3:2");
    }
}
