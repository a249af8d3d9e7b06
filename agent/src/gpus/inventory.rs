//! The node's GPUs: what the drivers have, and which of those `gres.conf` offers to jobs.

use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{major, minor};
use rota_model::gpu::{DeviceRange, FoundGpu, Vendor};

use super::device::{DeviceFile, Gpu, Root, islands};
use super::gres_conf::{self, Detection, Entry, GresConf};
use super::sockets::Sockets;
use super::{MAX_GPUS, drm, nvidia};

const MAX_GRES_CONF_BYTES: u64 = 4 << 20;

/// Where a node learns of its GPUs.
pub struct Sources {
    /// It has `dev`, `proc` and `sys`.
    pub root: PathBuf,
    /// It may be absent.
    pub gres_conf: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub offered: Vec<Gpu>,
    /// No job gets these.
    pub withheld: Vec<Gpu>,
    pub instance_devices: Option<DeviceRange>,
    pub may_load_nvml: bool,
    /// Why `gres.conf` cannot be used. Nothing is offered then.
    pub problem: Option<String>,
}

impl Sources {
    pub(super) fn root(&self) -> Root {
        Root(self.root.clone())
    }

    /// It changes when the inventory would, unless only NVML can tell. Loading that may take seconds.
    pub(super) fn fingerprint(&self, node: &str) -> String {
        let (root, conf) = (self.root(), self.conf(node).map_err(|error| format!("{error:#}")));
        let named = conf.iter().flat_map(|conf| &conf.entries).flat_map(|entry| &entry.files);
        let present: Vec<_> = named.map(|file| root.path(file).exists()).collect();
        format!("{:?}", (nvidia::fingerprint(&root), drm::find_amd(&root), drm::find_intel(&root), present, &conf))
    }

    pub(super) fn take_inventory(&self, node: &str) -> Inventory {
        let (root, conf) = (self.root(), self.conf(node));
        let detection = conf.as_ref().map_or(Detection::Off, |conf| conf.detection);
        let may_load_nvml = matches!(detection, Detection::Unstated | Detection::Of(Vendor::Nvidia));
        let mut inventory =
            Inventory { instance_devices: nvidia::instance_devices(&root), may_load_nvml, ..Inventory::default() };
        let sockets = Sockets::read(&root);
        for mut found in [nvidia::find(&root, may_load_nvml), drm::find_amd(&root), drm::find_intel(&root)] {
            let earlier = inventory.withheld.iter().map(|gpu| gpu.facts.island).max().unwrap_or(0);
            for Gpu { facts, pci_address, .. } in &mut found {
                facts.socket = pci_address.as_ref().and_then(|address| sockets.near_device(&root, address));
                facts.island += if facts.island > 0 { earlier } else { 0 };
            }
            inventory.withheld.append(&mut found);
        }
        match conf {
            Ok(conf) => inventory.offer(&conf, &root, &sockets),
            Err(error) => inventory.problem = Some(format!("{error:#}")),
        }
        inventory
    }

    fn conf(&self, node: &str) -> Result<GresConf> {
        let read = || {
            let mut bytes = Vec::new();
            match fs::File::open(&self.gres_conf) {
                Err(error) if error.kind() == ErrorKind::NotFound => 0,
                file => file?.take(MAX_GRES_CONF_BYTES + 1).read_to_end(&mut bytes)?,
            };
            ensure!(bytes.len() as u64 <= MAX_GRES_CONF_BYTES, "it has over {MAX_GRES_CONF_BYTES} bytes");
            gres_conf::parse(&String::from_utf8_lossy(&bytes), node)
        };
        read().with_context(|| self.gres_conf.display().to_string())
    }
}

impl Inventory {
    pub fn facts(&self) -> Vec<FoundGpu> {
        self.offered.iter().map(|gpu| gpu.facts.clone()).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &Gpu> {
        self.offered.iter().chain(&self.withheld)
    }

    /// Those that the file names come first, in its order.
    fn offer(&mut self, GresConf { detection, entries }: &GresConf, root: &Root, sockets: &Sockets) {
        let last_island = self.all().map(|gpu| gpu.facts.island).max().unwrap_or(0);
        let linked = islands(entries.len(), |a, b| entries[a].links.get(b) == Some(&true));
        for (entry, island) in entries.iter().zip(linked) {
            for mut gpu in self.take_named(entry, root) {
                gpu.facts.kind = entry.kind.clone();
                gpu.facts.socket = entry.cores.as_ref().map_or(gpu.facts.socket, |cores| sockets.of_cores(cores));
                if island > 0 || !entry.links.is_empty() {
                    gpu.facts.island = if island > 0 { last_island + island } else { 0 };
                }
                self.offered.push(gpu);
            }
        }
        // Beside another vendor's, Intel's is the one in the processor.
        let has_others = self.all().any(|gpu| gpu.vendor != Vendor::Intel);
        let is_detected = |gpu: &mut Gpu| match *detection {
            Detection::Of(vendor) => gpu.vendor == vendor,
            Detection::WithoutNvml => gpu.vendor == Vendor::Nvidia,
            Detection::Unstated | Detection::Off => entries.is_empty() && !(has_others && gpu.vendor == Vendor::Intel),
        };
        self.offered.extend(self.withheld.extract_if(.., is_detected));
        self.withheld.extend(self.offered.drain(MAX_GPUS.min(self.offered.len())..));
    }

    /// The file of a GPU in MIG mode names all of its instances.
    fn take_named(&mut self, entry: &Entry, root: &Root) -> Vec<Gpu> {
        // Such as `/dev/dri/by-path/...`, which is a link.
        let real = |path: &Path| fs::canonicalize(root.path(path)).unwrap_or_else(|_| root.path(path));
        let has = |gpu: &Gpu, file: &String| gpu.files.iter().any(|own| real(&own.path) == real(file.as_ref()));
        let known: Vec<_> = self.withheld.extract_if(.., |gpu| entry.files.iter().all(|file| has(gpu, file))).collect();
        // A file of these drivers that none of their GPUs has is that of one which is lost.
        let is_of_known_driver =
            |file: &String| file.starts_with("/dev/nvidia") || self.all().any(|gpu| has(gpu, file));
        if !known.is_empty() || entry.files.iter().any(is_of_known_driver) {
            return known;
        }
        let device_file = |path: &String| {
            let device = fs::metadata(root.path(path)).ok().filter(|it| it.file_type().is_char_device())?.rdev();
            Some(DeviceFile {
                path: path.into(),
                number: DeviceRange::single(major(device) as u32, minor(device) as u32),
            })
        };
        let (vendor, files) = (entry.vendor, entry.files.iter().map(device_file).collect::<Option<_>>());
        let ordinal = self.all().filter(|gpu| gpu.vendor == vendor).count() as u32;
        files.map(|files| Gpu { vendor, ordinal, files, ..Gpu::default() }).into_iter().collect()
    }
}
