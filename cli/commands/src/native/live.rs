//! What a running job uses on one of its nodes, as `rota show` gives it.

use rota_model::Seconds;
use rota_model::live::{JobSample, ShareSample};
use serde::Serialize;

#[derive(Serialize)]
pub struct ShareJson<'a> {
    node: &'a str,
    memory_bytes: u64,
    cpu_ms: u128,
}

pub fn as_json(sample: &JobSample) -> Vec<ShareJson<'_>> {
    let each = sample.shares.iter();
    each.map(|it| ShareJson { node: &it.node, memory_bytes: it.memory.0, cpu_ms: it.usage.cpu().as_millis() }).collect()
}

pub fn in_words(share: &ShareSample) -> String {
    format!("{}: {} now, and {} of CPU time so far", share.node, share.memory, Seconds::from(share.usage.cpu()))
}
