//! Which socket a GPU is nearest to. Sockets count from 0, in the order of the kernel's ids.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::device::Root;

const CPUS: &str = "/sys/devices/system/cpu";

pub struct Sockets {
    /// By the kernel's number of each CPU.
    of_cpus: BTreeMap<u32, u32>,
    /// By the number that Slurm gives each core: socket by socket.
    of_cores: BTreeMap<u32, u32>,
}

impl Sockets {
    pub fn read(root: &Root) -> Self {
        let place = |cpu: u32| {
            let id = |name| root.number::<i64>(&format!("{CPUS}/cpu{cpu}/topology/{name}"));
            Some((cpu, (id("physical_package_id")?, id("core_id")?)))
        };
        let places: BTreeMap<_, _> = root.numbered(CPUS, "cpu").into_iter().filter_map(place).collect();
        let cores: BTreeSet<_> = places.values().copied().collect();
        let packages: BTreeSet<_> = cores.iter().map(|&(package, _)| package).collect();
        let socket = |package| packages.range(..package).count() as u32;
        Self {
            of_cpus: places.iter().map(|(&cpu, &(package, _))| (cpu, socket(package))).collect(),
            of_cores: (0..).zip(cores.iter().map(|&(package, _)| socket(package))).collect(),
        }
    }

    pub fn near_device(&self, root: &Root, pci_address: &str) -> Option<u32> {
        only_socket(&self.of_cpus, &ranges(&root.text(&format!("/sys/bus/pci/devices/{pci_address}/local_cpulist"))?)?)
    }

    pub fn of_cores(&self, cores: &[RangeInclusive<u32>]) -> Option<u32> {
        only_socket(&self.of_cores, cores)
    }
}

/// A device that is near several sockets prefers none.
fn only_socket(sockets: &BTreeMap<u32, u32>, among: &[RangeInclusive<u32>]) -> Option<u32> {
    let mut near = sockets.iter().filter(|(number, _)| among.iter().any(|it| it.contains(number))).map(|it| *it.1);
    let first = near.next()?;
    near.all(|socket| socket == first).then_some(first)
}

/// `0-3,8`.
pub fn ranges(list: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim_matches(['[', ']']).split(',').map(range).collect()
}
