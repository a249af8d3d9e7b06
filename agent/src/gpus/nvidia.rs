//! Finds NVIDIA's GPUs: through NVML, which also knows MIG instances and NVLink, or else through the driver's files.

use rota_model::gpu::{DeviceRange, FoundGpu};
use rota_system::process::nvml::{Device, Nvml};
use tracing::warn;

use super::device::{DeviceFile, Gpu, Root, field, islands, model};

const GPUS: &str = "/proc/driver/nvidia/gpus";
const CAPABILITIES: &str = "/proc/driver/nvidia/capabilities";
/// The capabilities below are to configure and to monitor, and those from here on each open a MIG instance.
const FIRST_INSTANCE_MINOR: u32 = 3;
const LAST_MINOR: u32 = (1 << 20) - 1;

/// It changes when GPUs or instances come or go, and costs the driver nothing.
pub fn fingerprint(root: &Root) -> Vec<String> {
    let mut all = root.names(GPUS);
    all.extend(root.numbered("/dev", "nvidia").iter().map(u32::to_string));
    for gpu in root.numbered(CAPABILITIES, "gpu") {
        let folder = format!("{CAPABILITIES}/gpu{gpu}/mig");
        all.extend(
            root.names(&folder).iter().map(|it| format!("{gpu} {it} {:?}", root.names(&format!("{folder}/{it}")))),
        );
    }
    all
}

/// In the order of their device files.
pub fn find(root: &Root, may_load_nvml: bool) -> Vec<Gpu> {
    // The driver knows best: it makes the device files only on first use, and they outlast a GPU that is lost.
    if !root.path(GPUS).exists() {
        let gpu = |minor| Gpu { ordinal: minor, files: vec![file(minor)], ..Gpu::default() };
        return root.numbered("/dev", "nvidia").into_iter().map(gpu).collect();
    }
    let nvml = may_load_nvml.then(Nvml::start).and_then(|started| {
        started.inspect_err(|error| warn!(%error, "without NVML, MIG, NVLink and the use of GPUs are not seen")).ok()
    });
    let mut gpus = match &nvml {
        Some(nvml) => from_nvml(root, nvml),
        None => numbered(from_driver(root), false),
    };
    gpus.sort_by_key(|gpu| gpu.files.iter().map(|file| file.number).collect::<Vec<_>>());
    gpus
}

/// The devices of all MIG instances, also of those that are made later.
pub fn instance_devices(root: &Root) -> Option<DeviceRange> {
    let devices = root.text("/proc/devices")?;
    let major = devices.lines().find_map(|line| line.trim().strip_suffix(" nvidia-caps")?.parse().ok())?;
    Some(DeviceRange { major, first_minor: FIRST_INSTANCE_MINOR, last_minor: LAST_MINOR })
}

fn file(minor: u32) -> DeviceFile {
    let number = DeviceRange::single(DeviceRange::NVIDIA_GPUS.major, minor);
    DeviceFile { path: format!("/dev/nvidia{minor}").into(), number }
}

fn whole(root: &Root, address: String, minor: u32, name: &str, uuid: Option<String>) -> Gpu {
    let files = [vec![file(minor)], root.drm_files(&format!("/sys/bus/pci/devices/{address}"))].concat();
    let facts = FoundGpu { model: model(name), ..FoundGpu::default() };
    Gpu { facts, uuid, pci_address: Some(address), files, ..Gpu::default() }
}

fn from_driver(root: &Root) -> Vec<Gpu> {
    let gpu = |(address, position): (String, u32)| {
        let text = root.text(&format!("{GPUS}/{address}/information")).unwrap_or_default();
        let minor = field(&text, "Device Minor:").and_then(|minor| minor.parse().ok()).unwrap_or(position);
        // Until a GPU has been used, the driver may write question marks.
        let uuid = field(&text, "GPU UUID:").filter(|uuid| !uuid.contains('?')).map(String::from);
        let name = field(&text, "Model:").filter(|name| *name != "Unknown").unwrap_or_default();
        (field(&text, "GPU Excluded:") != Some("Yes")).then(|| whole(root, address, minor, name, uuid))
    };
    root.names(GPUS).into_iter().zip(0..).filter_map(gpu).collect()
}

fn from_nvml(root: &Root, nvml: &Nvml) -> Vec<Gpu> {
    let described = |it: Device| Some(whole(root, it.pci_address()?, it.minor()?, &it.name()?, Some(it.uuid()?)));
    let (devices, gpus): (Vec<_>, Vec<_>) = nvml.gpus().into_iter().filter_map(|it| Some((it, described(it)?))).unzip();
    let instances: Vec<_> = devices.iter().map(|device| device.instances()).collect();
    // CUDA may still count a GPU that NVML has lost.
    let is_irregular = instances.iter().any(Option::is_some) || gpus.len() != from_driver(root).len();
    let is_linked =
        |a: usize, b: usize| instances[a].is_none() && instances[b].is_none() && devices[a].has_nvlink_to(devices[b]);
    let islands = islands(devices.len(), is_linked);
    let mut all = Vec::new();
    for ((mut gpu, island), instances) in numbered(gpus, is_irregular).into_iter().zip(islands).zip(instances) {
        gpu.facts.island = island;
        match instances {
            Some(instances) => all.extend(instances.into_iter().filter_map(|it| instance(root, &gpu, it))),
            None => all.push(gpu),
        }
    }
    all
}

/// CUDA counts the fastest GPUs first, and only equal ones along the bus.
fn numbered(mut gpus: Vec<Gpu>, is_irregular: bool) -> Vec<Gpu> {
    let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.pci_address.clone()).collect();
    let is_mixed = gpus.windows(2).any(|pair| pair[0].facts.model != pair[1].facts.model);
    for gpu in &mut gpus {
        gpu.ordinal = addresses.iter().filter(|other| **other < gpu.pci_address).count() as u32;
        gpu.goes_by_uuid = is_mixed || is_irregular;
    }
    gpus
}

/// It is opened through its GPU's device file, and a capability each for its GPU instance and its compute instance.
fn instance(root: &Root, parent: &Gpu, device: Device) -> Option<Gpu> {
    let (own, (gpu_instance, compute_instance)) = (parent.files.first()?.clone(), device.instance_ids()?);
    let folder = format!("{CAPABILITIES}/gpu{}/mig/gi{gpu_instance}", own.number.first_minor);
    let capability = |folder: &str| {
        let minor = field(&root.text(&format!("{folder}/access"))?, "DeviceFileMinor:")?.parse().ok()?;
        let number = DeviceRange::single(instance_devices(root)?.major, minor);
        Some(DeviceFile { path: format!("/dev/nvidia-caps/nvidia-cap{minor}").into(), number })
    };
    let files = vec![own, capability(&folder)?, capability(&format!("{folder}/ci{compute_instance}"))?];
    let facts = FoundGpu { model: model(&device.name()?), ..FoundGpu::default() };
    Some(Gpu { facts, uuid: Some(device.uuid()?), files, ..parent.clone() })
}
