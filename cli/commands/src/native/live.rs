//! What a running job uses on one of its nodes, as `rota show` gives it.

use rota_model::Seconds;
use rota_model::live::{GpuSample, JobSample, ShareSample};
use serde::Serialize;

#[derive(Serialize)]
pub struct ShareJson<'a> {
    node: &'a str,
    memory_bytes: u64,
    cpu_ms: u128,
    gpus: Vec<GpuJson>,
}

#[derive(Serialize)]
struct GpuJson {
    index: u32,
    busy_percent: Option<u32>,
    memory_bytes: u64,
}

pub fn as_json(sample: &JobSample) -> Vec<ShareJson<'_>> {
    sample.shares.iter().map(share_as_json).collect()
}

fn share_as_json(share: &ShareSample) -> ShareJson<'_> {
    let gpu = |it: &GpuSample| GpuJson { index: it.index, busy_percent: it.busy_percent, memory_bytes: it.memory.0 };
    let gpus = share.gpus.iter().map(gpu).collect();
    ShareJson { node: &share.node, memory_bytes: share.memory.0, cpu_ms: share.usage.cpu().as_millis(), gpus }
}

/// A line for the node, and one for each GPU.
pub fn in_words(share: &ShareSample) -> impl Iterator<Item = String> {
    let (node, cpu) = (&share.node, Seconds::from(share.usage.cpu()));
    let gpus = share.gpus.iter().map(move |gpu| {
        let busy = gpu.busy_percent.map(|percent| format!(", and is {percent}% busy")).unwrap_or_default();
        format!("{node}: GPU {} holds {}{busy}", gpu.index, gpu.memory)
    });
    [format!("{node}: {} now, and {cpu} of CPU time so far", share.memory)].into_iter().chain(gpus)
}
