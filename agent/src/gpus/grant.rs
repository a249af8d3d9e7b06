//! From the numbers in a job's share to the node's devices, their names and their files.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::BitSet;
use rota_model::gpu::{GpuGrant, GrantedGpu, match_gpus};

use super::device::Gpu;
use super::inventory::Inventory;

/// By their numbers in the configuration.
pub type Devices = BTreeMap<u32, Gpu>;

impl Inventory {
    /// Without `kinds`, as from a leader of the last release, GPU N is the Nth that is offered. The error is a number
    /// that no device has.
    pub fn devices(&self, kinds: &[String], numbers: &BitSet) -> Result<Devices, u32> {
        let positions = if kinds.is_empty() {
            (0..self.offered.len()).map(Some).collect()
        } else {
            match_gpus(kinds, &self.facts())
        };
        let device = |number: u32| positions.get(number as usize).copied().flatten().map(|at| self.offered[at].clone());
        numbers.iter().map(|number| Ok((number, device(number).ok_or(number)?))).collect()
    }

    pub fn grant(&self, own: &Devices) -> GpuGrant {
        let granted = |(&index, gpu): (&u32, &Gpu)| {
            let before = own.values().filter(|other| other.vendor == gpu.vendor && other.ordinal < gpu.ordinal).count();
            let name = |number: usize| gpu.uuid.clone().filter(|_| gpu.goes_by_uuid).unwrap_or(number.to_string());
            GrantedGpu {
                index,
                vendor: gpu.vendor,
                name_on_node: name(gpu.ordinal as usize),
                name_in_job: name(before),
            }
        };
        let numbers = |gpus: &mut dyn Iterator<Item = &Gpu>| -> BTreeSet<_> {
            gpus.flat_map(|gpu| &gpu.files).map(|file| file.number).collect()
        };
        let vendors: BTreeSet<_> = self.offered.iter().map(|gpu| gpu.vendor).collect();
        GpuGrant {
            gpus: own.iter().map(granted).collect(),
            open: numbers(&mut own.values()).into_iter().collect(),
            // Also those that the node offers to no job.
            closed: numbers(&mut self.all()).into_iter().chain(self.instance_devices).collect(),
            vendors: vendors.into_iter().collect(),
        }
    }
}
