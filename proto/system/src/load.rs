//! How busy this machine is.

use std::fs;

use rota_model::Bytes;
use rota_model::live::NodeLoad;

use crate::process::tree;

pub fn measure() -> Option<NodeLoad> {
    let average: f64 = fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().nth(1)?.parse().ok()?;
    let free = tree::kibibytes(&fs::read("/proc/meminfo").ok()?, "MemAvailable:")?;
    Some(NodeLoad { load_hundredths: (average * 100.0).round() as u32, free_memory: Bytes(free) })
}
