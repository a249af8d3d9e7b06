//! One GPU of this machine, and the files through which the kernel tells of it.

use std::fs;
use std::path::{Path, PathBuf};

use rota_model::gpu::{DeviceRange, FoundGpu, Vendor};

/// Keeps a node's facts small.
const MAX_MODEL_CHARS: usize = 96;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    pub facts: FoundGpu,
    pub vendor: Vendor,
    /// Its place among the machine's GPUs of that vendor, as the vendor's runtime counts them.
    pub ordinal: u32,
    pub uuid: Option<String>,
    /// The runtime's order is not certain on this machine, so only the UUID names it.
    pub goes_by_uuid: bool,
    pub pci_address: Option<String>,
    /// All that a job opens to use it.
    pub files: Vec<DeviceFile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceFile {
    pub path: PathBuf,
    pub number: DeviceRange,
}

impl Gpu {
    /// Whether it is the same hardware, in this list or in an earlier one.
    pub fn is(&self, other: &Self) -> bool {
        match self.uuid.as_ref().zip(other.uuid.as_ref()) {
            Some((own, others)) => own == others,
            None => self.files.first() == other.files.first(),
        }
    }
}

/// `NVIDIA A100 80GB PCIe` as `nvidia_a100_80gb_pcie`.
pub fn model(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase().chars().take(MAX_MODEL_CHARS).collect()
}

/// The folder that has `dev`, `proc` and `sys`. What cannot be read there counts as absent.
#[derive(Clone)]
pub struct Root(pub PathBuf);

impl Root {
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(path)).ok()?).trim().into())
    }

    pub fn number<T: std::str::FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The N of each entry that is called `stem` and N, in rising order.
    pub fn numbered(&self, folder: &str, stem: &str) -> Vec<u32> {
        let names = self.names(folder);
        let mut numbers: Vec<_> = names.iter().filter_map(|name| name.strip_prefix(stem)?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The last part of what a link leads to.
    pub fn link_name(&self, path: &str) -> Option<String> {
        Some(fs::read_link(self.path(path)).ok()?.file_name()?.to_str()?.into())
    }

    /// The files in `/dev/dri` of the device whose folder in sysfs this is.
    pub fn drm_files(&self, device: &str) -> Vec<DeviceFile> {
        let of =
            |stem| self.numbered(&format!("{device}/drm"), stem).into_iter().map(move |minor| drm_file(stem, minor));
        of("renderD").chain(of("card")).collect()
    }
}

pub fn drm_file(stem: &str, minor: u32) -> DeviceFile {
    const DRM_MAJOR: u32 = 226;
    DeviceFile { path: format!("/dev/dri/{stem}{minor}").into(), number: DeviceRange::single(DRM_MAJOR, minor) }
}

/// The value on the line of `text` that begins with `key`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// Numbers the groups of items that `are_linked`, directly or through others, from 1. An item without a link gets 0.
pub fn islands(count: usize, are_linked: impl Fn(usize, usize) -> bool) -> Vec<u32> {
    let (mut numbers, mut last) = (vec![0; count], 0);
    for first in 0..count {
        let mut reached = if numbers[first] == 0 { vec![first] } else { Vec::new() };
        let mut next = 0;
        while let Some(&one) = reached.get(next) {
            let is_new =
                |&other: &usize| !reached.contains(&other) && (are_linked(one, other) || are_linked(other, one));
            reached.extend((0..count).filter(is_new).collect::<Vec<_>>());
            next += 1;
        }
        if reached.len() > 1 {
            last += 1;
            reached.into_iter().for_each(|member| numbers[member] = last);
        }
    }
    numbers
}
