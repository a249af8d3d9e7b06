//! Finds the GPUs whose drivers are the kernel's own: AMD's, as its compute driver `kfd` lists them, and Intel's.

use rota_model::Bytes;
use rota_model::gpu::{FoundGpu, Vendor};

use super::device::{Gpu, Root, drm_file, field, islands, model};

const KFD_NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const DRM: &str = "/sys/class/drm";

/// In the order in which ROCm counts them.
pub fn find_amd(root: &Root) -> Vec<Gpu> {
    let texts =
        root.numbered(KFD_NODES, "").into_iter().filter_map(|it| root.text(&format!("{KFD_NODES}/{it}/properties")));
    // The others are the CPUs' sockets.
    let nodes: Vec<_> = texts.filter(|text| property(text, "simd_count") > 0).collect();
    if nodes.is_empty() {
        return by_driver(root, Vendor::Amd, &["amdgpu"]);
    }
    let hive = |node: usize| property(&nodes[node], "hive_id");
    let islands = islands(nodes.len(), |a, b| hive(a) != 0 && hive(a) == hive(b));
    let gpu = |((text, island), ordinal): ((&String, u32), u32)| {
        // The bus, the device, and in the last three bits a function or the number of a partition.
        let (domain, location) = (property(text, "domain"), property(text, "location_id"));
        let address = format!("{domain:04x}:{:02x}:{:02x}.0", location >> 8 & 0xff, location >> 3 & 0x1f);
        let product = root.text(&format!("/sys/bus/pci/devices/{address}/product_name")).unwrap_or_default();
        let target = match property(text, "gfx_target_version") {
            0 => String::new(),
            version => format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100),
        };
        let facts = FoundGpu { model: model(&format!("{product} {target}")), island, ..FoundGpu::default() };
        Gpu {
            facts,
            ordinal,
            pci_address: Some(address),
            ..renderer(root, Vendor::Amd, property(text, "drm_render_minor") as u32)
        }
    };
    nodes.iter().zip(islands).zip(0..).map(gpu).collect()
}

pub fn find_intel(root: &Root) -> Vec<Gpu> {
    by_driver(root, Vendor::Intel, &["i915", "xe"])
}

/// How busy it is in percent, and the memory that is in use. Only AMD's driver tells.
pub fn measure(root: &Root, gpu: &Gpu) -> Option<(Option<u32>, Bytes)> {
    let device = format!("{DRM}/renderD{}/device", gpu.files.first()?.number.first_minor);
    let memory = root.number(&format!("{device}/mem_info_vram_used"))?;
    Some((root.number(&format!("{device}/gpu_busy_percent")), Bytes(memory)))
}

fn property(text: &str, name: &str) -> u64 {
    field(text, &format!("{name} ")).and_then(|value| value.parse().ok()).unwrap_or(0)
}

fn by_driver(root: &Root, vendor: Vendor, drivers: &[&str]) -> Vec<Gpu> {
    let driver = |minor: &u32| root.link_name(&format!("{DRM}/renderD{minor}/device/driver"));
    let minors =
        root.numbered(DRM, "renderD").into_iter().filter(|it| driver(it).is_some_and(|it| drivers.contains(&&*it)));
    minors.zip(0..).map(|(minor, ordinal)| Gpu { ordinal, ..renderer(root, vendor, minor) }).collect()
}

fn renderer(root: &Root, vendor: Vendor, minor: u32) -> Gpu {
    let (device, own) = (format!("{DRM}/renderD{minor}/device"), drm_file("renderD", minor));
    let mut files = root.drm_files(&device);
    files.retain(|file| *file != own);
    files.insert(0, own);
    Gpu { vendor, pci_address: root.link_name(&device), files, ..Gpu::default() }
}
