//! GPUs as a node finds them, which of the configuration's each is, and what a job is given of them.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FoundGpu {
    /// From `gres.conf`. Empty if that names none.
    pub kind: String,
    /// As the driver calls it, in lower case. Empty if it is not known.
    pub model: String,
    /// The nearest.
    pub socket: Option<u32>,
    /// Those with the same number are linked directly. 0 has no such link.
    pub island: u32,
}

/// It is empty where the node believes its configuration, or has found no GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuGrant {
    pub gpus: Vec<GrantedGpu>,
    /// Of all the node's GPUs.
    pub vendors: Vec<Vendor>,
    /// The job may open these, even if they are among the closed.
    pub open: Vec<DeviceRange>,
    pub closed: Vec<DeviceRange>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GrantedGpu {
    /// As in the job's share.
    pub index: u32,
    pub vendor: Vendor,
    /// What its vendor's variable calls it: where all of the node's can be opened, and where only the job's can.
    pub name_on_node: String,
    pub name_in_job: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
    Intel,
}

/// Character devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceRange {
    pub major: u32,
    pub first_minor: u32,
    pub last_minor: u32,
}

impl DeviceRange {
    /// `/dev/nvidiaN`. The last two minors are the driver's own devices, which every job needs.
    pub const NVIDIA_GPUS: Self = Self { major: 195, first_minor: 0, last_minor: 253 };

    pub fn single(major: u32, minor: u32) -> Self {
        Self { major, first_minor: minor, last_minor: minor }
    }
}

/// How well a configured type describes a device, from the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// It describes the GPU of which the device is a MIG instance.
    OfParent,
    /// As `mi250` is a part of `mi250x`.
    Part,
    /// As `a100-80gb` has whole words of `nvidia_a100-sxm4-80gb`.
    Words,
    /// `gres.conf` says so.
    Stated,
}

/// For each GPU of the configuration, given by its type, its position in `found`. `None` is one that is missing.
///
/// A type takes only the devices that it describes best, so the loss of an A10 is never made up with an A100. One that
/// describes no device is the site's own word. Such types take, in order, the devices that no other type describes.
pub fn match_gpus(kinds: &[String], found: &[FoundGpu]) -> Vec<Option<usize>> {
    let mut candidates = BTreeMap::<&str, Vec<usize>>::new();
    for kind in kinds {
        candidates.entry(kind).or_insert_with(|| best_described(kind, found));
    }
    let is_described = |position: &usize| candidates.values().any(|positions| positions.contains(position));
    let untold = |position: &usize| found[*position].kind.is_empty() && !is_described(position);
    let (unclaimed, all): (Vec<_>, Vec<_>) = ((0..found.len()).filter(untold).collect(), (0..found.len()).collect());
    let choice = |index: usize| match &candidates[kinds[index].as_str()] {
        positions if !positions.is_empty() => (0, positions),
        _ if !kinds[index].is_empty() => (1, &unclaimed),
        _ => (2, &all),
    };
    // The type with the fewest devices to choose from goes first, as `a100-80gb` must before `a100`.
    let mut order: Vec<_> = (0..kinds.len()).collect();
    order.sort_by_key(|&index| (choice(index).0, choice(index).1.len()));
    let (mut matched, mut is_taken) = (vec![None; kinds.len()], vec![false; found.len()]);
    for index in order {
        matched[index] = choice(index).1.iter().copied().find(|&position| !is_taken[position]);
        matched[index].into_iter().for_each(|position| is_taken[position] = true);
    }
    matched
}

fn best_described(kind: &str, found: &[FoundGpu]) -> Vec<usize> {
    let likenesses: Vec<_> = found.iter().map(|gpu| likeness(kind, gpu)).collect();
    let best = likenesses.iter().copied().max().flatten();
    (0..found.len()).filter(|&position| best.is_some() && likenesses[position] == best).collect()
}

fn likeness(kind: &str, gpu: &FoundGpu) -> Option<Likeness> {
    if !gpu.kind.is_empty() {
        return gpu.kind.eq_ignore_ascii_case(kind).then_some(Likeness::Stated);
    }
    let kind = kind.to_ascii_lowercase();
    let (wanted, model) = (words(&kind), words(&gpu.model));
    // `rtx3090` has the words of `geforce_rtx_3090` too.
    let is_there = |word: &&str| (1..=3).any(|length| model.windows(length).any(|run| run.concat() == *word));
    let likeness = match () {
        _ if wanted.is_empty() => return None,
        _ if wanted.iter().all(is_there) => Likeness::Words,
        _ if model.concat().contains(&wanted.concat()) => Likeness::Part,
        _ => return None,
    };
    let profile = model.iter().skip_while(|word| **word != "mig").nth(1);
    let names_profile = |profile: &&str| wanted.iter().any(|word| *word == "mig" || profile.contains(word));
    Some(if profile.is_none_or(names_profile) { likeness } else { Likeness::OfParent })
}

/// A MIG profile, such as `1g.10gb+me`, is one.
fn words(name: &str) -> Vec<&str> {
    name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '+').filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `-` is no type. A device is its model, or `=` and its type in `gres.conf`. A missing one gives `-`.
    fn matched(kinds: &str, devices: &str) -> String {
        let kinds: Vec<_> =
            kinds.split(' ').map(|kind| if kind == "-" { String::new() } else { kind.into() }).collect();
        let device = |text: &str| match text.strip_prefix('=') {
            Some(kind) => FoundGpu { kind: kind.into(), ..FoundGpu::default() },
            None => FoundGpu { model: text.into(), ..FoundGpu::default() },
        };
        let positions = match_gpus(&kinds, &devices.split(' ').map(device).collect::<Vec<_>>());
        positions.iter().map(|it| it.map_or("-".into(), |it| it.to_string())).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn each_type_gets_its_devices_whatever_their_order() {
        assert_eq!(matched("A100 A100 t4", "tesla_t4 nvidia_a100-pcie-40gb nvidia_a100-pcie-40gb"), "1 2 0");
        assert_eq!(matched("a100 a100_80gb", "nvidia_a100-sxm4-80gb nvidia_a100-sxm4-40gb"), "1 0");
        assert_eq!(matched("mi250 rtx3090", "nvidia_geforce_rtx_3090 amd_instinct_mi250x_gfx90a"), "1 0");
        assert_eq!(
            matched("a100 1g.5gb a100_3g.20gb", "a100-40gb_mig_3g.20gb a100-40gb_mig_1g.5gb a100-40gb"),
            "2 1 0"
        );
        assert_eq!(matched("small big", "=big =small"), "1 0");
    }

    #[test]
    fn a_lost_device_is_not_made_up_with_another_kind() {
        assert_eq!(matched("a10 a10", "nvidia_a100 nvidia_a10"), "1 -");
        assert_eq!(matched("a100 a100", "a100_mig_1g.5gb a100"), "1 -");
        assert_eq!(matched("a100 t4", "nvidia_a100 nvidia_a100"), "0 -");
        assert_eq!(matched("big big", "=big =small"), "0 -");
        assert_eq!(matched("large", "=big"), "-");
    }

    #[test]
    fn a_sites_own_words_and_no_type_take_what_is_left_in_order() {
        assert_eq!(matched("big big small", "x y z"), "0 1 2");
        assert_eq!(matched("- fast t4", "tesla_t4 nvidia_h100 =spare"), "2 1 0");
        assert_eq!(matched("- - -", "x y"), "0 1 -");
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn no_device_is_given_twice(kinds in prop::collection::vec("[ab_é]{0,3}", 0..6), models in prop::collection::vec("[ab_é]{0,4}(_mig_?a?)?", 0..6)) {
            let found: Vec<_> = models.into_iter().map(|model| FoundGpu { model, ..FoundGpu::default() }).collect();
            let given: Vec<_> = match_gpus(&kinds, &found).into_iter().flatten().collect();
            prop_assert_eq!(given.iter().collect::<std::collections::BTreeSet<_>>().len(), given.len());
        }
    }
}
