//! What the agent tells the cluster about its node, and tells again when it changes.

use std::sync::Arc;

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

/// Without its GPUs.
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
        facts.hardware = Some(Hardware { gpus: 0, system_memory: Bytes(system_memory(memory)), topology });
    }
    Ok(facts)
}

/// For the kernel and the daemons: a twentieth, within bounds. What is left is a whole number of MiB.
fn system_memory(total: u64) -> u64 {
    let kept = (total / 20).clamp(256 * MIB, 8192 * MIB).min(total / 2);
    kept + (total - kept) % MIB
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
