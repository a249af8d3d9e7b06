//! Which attempt holds which GPUs, and what it and its steps have used of them.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::live::{GpuSample, ShareSample};
use rota_model::{BitSet, Bytes, Job, Usage};

use super::grant::Devices;

/// How busy a GPU is in percent, and the memory that is in use on it.
pub type Reading = (Option<u32>, Bytes);

#[derive(Default)]
pub struct Holding {
    pub devices: Devices,
    /// Only its fields about GPUs count.
    pub usage: Usage,
    steps: BTreeMap<u32, (BitSet, Usage)>,
    latest: Vec<GpuSample>,
}

impl Holding {
    pub fn new(devices: Devices, usage: Usage) -> Self {
        Self { devices, usage, ..Self::default() }
    }

    /// `job` has the steps that have not ended on this node.
    pub fn follow(&mut self, job: &Job, node: &str) {
        let mut earlier = std::mem::take(&mut self.steps);
        for step in &job.steps {
            if let Some(share) = step.shares.iter().find(|share| share.node == node) {
                self.steps.insert(step.id, earlier.remove(&step.id).unwrap_or((share.gpus.clone(), Usage::default())));
            }
        }
    }

    /// Each reading stands for the `length` since the last.
    pub fn count(&mut self, readings: &BTreeMap<u32, Reading>, length: Duration) {
        let sample = |(&index, &(busy_percent, memory)): (&u32, &Reading)| GpuSample { index, busy_percent, memory };
        self.latest = readings.iter().map(sample).collect();
        for gpu in &self.latest {
            let gpu_measured = if gpu.busy_percent.is_some() { length } else { Duration::ZERO };
            let gpu_busy = gpu_measured * gpu.busy_percent.unwrap_or(0).min(100) / 100;
            let used = Usage { gpu_busy, gpu_measured, peak_gpu_memory: gpu.memory, ..Usage::default() };
            self.usage.add(used);
            self.steps.values_mut().filter(|(own, _)| own.contains(gpu.index)).for_each(|(_, usage)| usage.add(used));
        }
    }

    pub fn usage_of_step(&self, step: u32) -> Option<Usage> {
        self.steps.get(&step).map(|(_, usage)| *usage)
    }

    pub fn add_to(&self, sample: &mut ShareSample) {
        sample.usage.add(self.usage);
        sample.gpus = self.latest.clone();
        for step in &mut sample.steps {
            // What is no numbered step has all of the job's.
            let own = step.step.parse().ok().map(|id: u32| self.steps.get(&id).map(|(own, _)| own));
            let has = |gpu: &&GpuSample| own.is_none_or(|own| own.is_some_and(|own| own.contains(gpu.index)));
            step.gpus = self.latest.iter().filter(has).copied().collect();
        }
    }
}
