//! What the agent tells the cluster about its node, and tells again when it changes.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::statvfs::statvfs;
use rota_model::units::MIB;
use rota_model::{Bytes, Confinement, Hardware, NodeFacts};
use rota_proto::{LEVELS, VERSION};
use rota_supervisor::Settings;
use rota_system::machine;
use rota_system::process::limits;
use rota_system::processors::Processors;
use tokio::sync::{Mutex, mpsc};

use crate::link::NodeNews;

/// A driver may load after the agent has started, and a GPU may be lost at any time.
const RECOUNT_GPUS: Duration = Duration::from_secs(5);
/// The drivers of GPUs other than NVIDIA's.
const OTHER_DRIVERS: [&str; 3] = ["amdgpu", "i915", "xe"];

pub fn gather(settings: &Settings, boot_id: String, address: &str) -> Result<NodeFacts> {
    let confinement = if settings.cgroup.is_some() { Confinement::Cgroup } else { Confinement::Subreaper };
    let mut facts = NodeFacts {
        boot_id,
        confinement,
        address: address.into(),
        version: VERSION.into(),
        min_level: *LEVELS.start(),
        max_level: *LEVELS.end(),
        hard_limits: limits::ceilings()?,
        awaits_health_check: settings.hooks().has("health"),
        has_reboot_hook: settings.hooks().has(crate::reboot::HOOK),
        tmp_disk: statvfs(&settings.tmp_dir).map_or(Bytes(0), |it| Bytes(it.blocks() * it.fragment_size())),
        ..NodeFacts::default()
    };
    if settings.local_dir.is_none() {
        let (cpus, memory) = machine::size()?;
        (facts.cpus, facts.memory) = (cpus, Bytes(memory));
        let topology = Processors::detect()?.topology();
        facts.hardware = Some(Hardware { gpus: count_gpus(), system_memory: Bytes(system_memory(memory)), topology });
    }
    Ok(facts)
}

/// For the kernel and the daemons: a twentieth, within bounds. What is left is a whole number of MiB.
fn system_memory(total: u64) -> u64 {
    let kept = (total / 20).clamp(256 * MIB, 8192 * MIB).min(total / 2);
    kept + (total - kept) % MIB
}

fn count_gpus() -> u32 {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_numbered = |entry: &fs::DirEntry, stem: &str| {
        let name = entry.file_name();
        name.to_str().and_then(|name| name.strip_prefix(stem)).is_some_and(|rest| rest.parse::<u32>().is_ok())
    };
    // The driver knows best: it makes the device files only on first use, and they outlast a GPU that is lost.
    let nvidia = match fs::read_dir("/proc/driver/nvidia/gpus") {
        Ok(gpus) => gpus.count(),
        Err(_) => entries("/dev").filter(|entry| is_numbered(entry, "nvidia")).count(),
    };
    if nvidia > 0 {
        return nvidia as u32;
    }
    let renderers = entries("/sys/class/drm").filter(|entry| is_numbered(entry, "renderD"));
    let drivers = renderers.filter_map(|entry| fs::read_link(entry.path().join("device/driver")).ok());
    drivers.filter(|driver| OTHER_DRIVERS.iter().any(|name| driver.ends_with(name))).count() as u32
}

/// The latest facts. A change joins the node's other news, so the leader learns of all in their order.
#[derive(Clone)]
pub struct Facts {
    latest: Arc<Mutex<NodeFacts>>,
    news: mpsc::Sender<NodeNews>,
}

impl Facts {
    pub fn new(first: NodeFacts, news: mpsc::Sender<NodeNews>) -> Self {
        Self { latest: Arc::new(Mutex::new(first)), news }
    }

    pub async fn edit<T>(&self, edit: impl FnOnce(&mut NodeFacts) -> T) -> T {
        let mut latest = self.latest.lock().await;
        let before = latest.clone();
        let result = edit(&mut latest);
        if *latest != before {
            let _ = self.news.send(NodeNews::Facts(latest.clone())).await;
        }
        result
    }

    pub async fn keep_counting_gpus(self) {
        while self.latest.lock().await.hardware.is_some() {
            tokio::time::sleep(RECOUNT_GPUS).await;
            // A driver in trouble may block whoever asks it.
            let Ok(gpus) = tokio::task::spawn_blocking(count_gpus).await else { return };
            self.edit(|facts| facts.hardware.get_or_insert_default().gpus = gpus).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_system_keeps_some_of_any_machine() {
        let kept = [200, 2000, 64_000, 2_000_000].map(|total| system_memory(total * MIB) / MIB);
        assert_eq!(kept, [100, 256, 3200, 8192]);
    }
}
