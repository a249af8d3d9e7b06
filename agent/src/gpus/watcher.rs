//! The thread that asks the GPUs' drivers. It is apart from all else, since a driver in trouble blocks whoever asks it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rota_model::Bytes;
use rota_model::gpu::Vendor;
use rota_system::process::nvml::Nvml;
use tokio::sync::watch;

use super::device::Gpu;
use super::holdings::Reading;
use super::inventory::{Inventory, Sources};
use super::{Gpus, drm};

const MEASURE_EVERY: Duration = Duration::from_secs(2);
/// A driver may load after the agent has started, and a GPU may be lost at any time.
const LOOK_EVERY: Duration = Duration::from_secs(4);
/// For what only NVML can tell.
const INVENTORY_EVERY: Duration = Duration::from_secs(300);
/// An agent that is killed loses at most so much of what it has measured.
const SAVE_EVERY: Duration = Duration::from_secs(30);

pub fn run(gpus: &Gpus, sources: &Sources, inventory: &watch::Sender<Arc<Inventory>>) -> ! {
    let (mut fingerprint, mut nvml) = (String::new(), None);
    let (mut looked, mut inventoried, mut saved, mut measured) = (None, None, None, Instant::now());
    loop {
        if is_due(&mut looked, LOOK_EVERY) {
            let present = sources.fingerprint(&gpus.node);
            if is_due(&mut inventoried, INVENTORY_EVERY) || present != fingerprint {
                (fingerprint, nvml) = (present, None);
                inventory.send_replace(sources.take_inventory(&gpus.node).into());
            }
        }
        let length = std::mem::replace(&mut measured, Instant::now()).elapsed();
        measure(gpus, sources, &mut nvml, length);
        if is_due(&mut saved, SAVE_EVERY) {
            gpus.save();
        }
        std::thread::sleep(MEASURE_EVERY);
    }
}

fn is_due(last: &mut Option<Instant>, every: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= every);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

/// `nvml` holds the result of starting the library, and only while jobs have its GPUs. So an idle node's can be reset.
fn measure(gpus: &Gpus, sources: &Sources, nvml: &mut Option<Option<Nvml>>, length: Duration) {
    let held: Vec<_> = gpus.holdings().iter().map(|(&id, holding)| (id, holding.devices.clone())).collect();
    let is_for_nvml = |gpu: &Gpu| gpu.vendor == Vendor::Nvidia && gpu.uuid.is_some();
    if gpus.inventory().may_load_nvml && held.iter().any(|(_, devices)| devices.values().any(is_for_nvml)) {
        nvml.get_or_insert_with(|| Nvml::start().ok());
    } else {
        *nvml = None;
    }
    let read = |gpu: &Gpu| -> Option<Reading> {
        if gpu.vendor != Vendor::Nvidia {
            return drm::measure(&sources.root(), gpu);
        }
        let device = nvml.as_ref()?.as_ref()?.by_uuid(gpu.uuid.as_ref()?)?;
        Some((device.busy_percent(), Bytes(device.used_bytes()?)))
    };
    for (id, devices) in held {
        let readings: BTreeMap<_, _> = devices.iter().filter_map(|(&number, gpu)| Some((number, read(gpu)?))).collect();
        if let Some(holding) = gpus.holdings().get_mut(&id) {
            holding.count(&readings, length);
        }
    }
}
