//! Reads Slurm's `gres.conf`, as far as it is about this node's GPUs.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use rota_model::gpu::Vendor;
use rota_model::hostlist;

use super::{MAX_GPUS, sockets};

const MAX_TYPE_BYTES: usize = 64;

#[derive(Debug, Default, PartialEq)]
pub struct GresConf {
    pub detection: Detection,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Detection {
    #[default]
    Unstated,
    Off,
    Of(Vendor),
    /// NVIDIA's, from the driver's files alone.
    WithoutNvml,
}

/// One GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub files: Vec<String>,
    pub kind: String,
    pub cores: Option<Vec<RangeInclusive<u32>>>,
    /// For each entry, whether this one has a link to it. Empty if that is not stated.
    pub links: Vec<bool>,
    /// For a file that no known driver has made.
    pub vendor: Vendor,
}

pub fn parse(text: &str, node: &str) -> Result<GresConf> {
    let (mut conf, mut own_detection, mut pending) = (GresConf::default(), None, String::new());
    for (line, number) in text.trim_start_matches('\u{feff}').lines().chain([""]).zip(1..) {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        pending += line.strip_suffix('\\').unwrap_or(line);
        if !line.ends_with('\\') {
            let whole = std::mem::take(&mut pending);
            read_line(&whole, node, &mut conf, &mut own_detection).with_context(|| format!("line {number}"))?;
        }
    }
    Ok(GresConf { detection: own_detection.unwrap_or(conf.detection), ..conf })
}

fn read_line(line: &str, node: &str, conf: &mut GresConf, own_detection: &mut Option<Detection>) -> Result<()> {
    let pairs =
        line.split_whitespace().map(|word| word.split_once('=').with_context(|| format!("{word:?} is not KEY=VALUE")));
    let pairs: Vec<_> = pairs.collect::<Result<_>>()?;
    let value = |key: &str| pairs.iter().find(|it| it.0.eq_ignore_ascii_case(key)).map(|it| it.1.trim_matches('"'));
    let nodes = value("NodeName").map(hostlist::expand).transpose()?;
    if nodes.as_ref().is_some_and(|names| !names.iter().any(|name| name == node)) {
        return Ok(());
    }
    match value("AutoDetect").map(detection).transpose()? {
        Some(stated) if nodes.is_some() => *own_detection = Some(stated),
        Some(stated) => conf.detection = stated,
        None => {}
    }
    if value("Name").is_some_and(|name| !name.eq_ignore_ascii_case("gpu")) {
        return Ok(());
    }
    const KEYS: &str = "NodeName AutoDetect Name Type File MultipleFiles Count Cores CPUs Links Link Flags";
    if let Some((key, _)) = pairs.iter().find(|it| !KEYS.split(' ').any(|key| key.eq_ignore_ascii_case(it.0))) {
        bail!("there is no key {key:?}");
    }
    if value("Name").is_none() {
        ensure!(value("File").or(value("MultipleFiles")).is_none(), "it names files, and has no Name");
        return Ok(());
    }
    let cores = value("Cores").or(value("CPUs"));
    let entry = Entry {
        files: Vec::new(),
        kind: value("Type").unwrap_or_default().into(),
        cores: cores
            .map(|it| sockets::ranges(it).with_context(|| format!("{it:?} is not a list of cores")))
            .transpose()?,
        links: value("Links").or(value("Link")).map(links).transpose()?.unwrap_or_default(),
        vendor: vendor(value("Flags").unwrap_or_default()),
    };
    ensure!(entry.kind.len() <= MAX_TYPE_BYTES, "a type has at most {MAX_TYPE_BYTES} bytes");
    // A line without files only counts, as the cluster's configuration does.
    let each = value("File").map(hostlist::expand).transpose()?.unwrap_or_default().into_iter().map(|file| vec![file]);
    for files in each.chain(value("MultipleFiles").map(hostlist::expand).transpose()?).filter(|it| !it.is_empty()) {
        ensure!(conf.entries.len() < MAX_GPUS, "a node has at most {MAX_GPUS} GPUs");
        ensure!(conf.entries.iter().all(|earlier| earlier.files != files), "{} is named twice", files.join(","));
        conf.entries.push(Entry { files, ..entry.clone() });
    }
    Ok(())
}

fn detection(word: &str) -> Result<Detection> {
    Ok(match &*word.to_ascii_lowercase() {
        "off" => Detection::Off,
        "nvml" => Detection::Of(Vendor::Nvidia),
        "nvidia" => Detection::WithoutNvml,
        "rsmi" => Detection::Of(Vendor::Amd),
        "oneapi" => Detection::Of(Vendor::Intel),
        _ => bail!("AutoDetect takes nvml, nvidia, rsmi, oneapi or off, and not {word:?}"),
    })
}

/// How many links there are to each GPU, with -1 for itself.
fn links(list: &str) -> Result<Vec<bool>> {
    let counts: Option<Vec<i32>> = list.split(',').map(|count| count.parse().ok()).collect();
    Ok(counts.with_context(|| format!("{list:?} is not a list of links"))?.iter().map(|&count| count > 0).collect())
}

fn vendor(flags: &str) -> Vendor {
    let has = |flag: &str| flags.split(',').any(|it| it.eq_ignore_ascii_case(flag));
    match () {
        _ if has("amd_gpu_env") => Vendor::Amd,
        _ if has("intel_gpu_env") => Vendor::Intel,
        _ => Vendor::Nvidia,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SITE: &str = "NodeName=g[1-2] AutoDetect=off\nAutoDetect=nvml # for the others\n\
        NodeName=g[1-2] Name=gpu Type=a100 \\\n  File=/dev/nvidia[2-3] COREs=0-3,8\n\
        NodeName=g3 Name=gpu File=/dev/nvidia0\nName=mps Count=100\nname=GPU MultipleFiles=/dev/a,/dev/b Links=0,2,-1";

    #[test]
    fn a_node_reads_its_own_lines_however_the_file_was_saved() {
        let conf = parse(SITE, "g2").unwrap();
        let files: Vec<_> =
            conf.entries.iter().map(|entry| format!("{} {}", entry.files.join("+"), entry.kind)).collect();
        assert_eq!(files, ["/dev/nvidia2 a100", "/dev/nvidia3 a100", "/dev/a+/dev/b "]);
        assert_eq!(
            (&conf.entries[1].cores, &conf.entries[2].links),
            (&Some(vec![0..=3, 8..=8]), &vec![false, true, false])
        );
        assert_eq!(
            [conf.detection, parse(SITE, "g3").unwrap().detection],
            [Detection::Off, Detection::Of(Vendor::Nvidia)]
        );
        assert_eq!(parse(&format!("\u{feff}{}", SITE.replace('\n', "\r\n")), "g2").unwrap(), conf);
    }

    #[test]
    fn a_mistake_is_told_with_its_line() {
        let error = |text| format!("{:#}", parse(text, "g1").unwrap_err());
        assert_eq!(error("\nName=gpu Fiel=/dev/nvidia0"), r#"line 2: there is no key "Fiel""#);
        assert_eq!(error("Nmae=gpu File=/dev/nvidia0"), r#"line 1: there is no key "Nmae""#);
        assert_eq!(error("Type=big File=/dev/nvidia0"), "line 1: it names files, and has no Name");
        assert_eq!(
            error("Name=gpu File=/dev/nvidia[0-1]\nName=gpu File=/dev/nvidia1"),
            "line 2: /dev/nvidia1 is named twice"
        );
        assert_eq!(error("Name=gpu File=/dev/nvidia[0-999]"), "line 1: a node has at most 256 GPUs");
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn no_text_makes_it_panic(text in "(Name=gpu |(NodeName|File|MultipleFiles|Cores|Links|AutoDetect)=[-g1-3,\\[\\]é\"]{0,6} |[\\\\#\\n]){0,12}") {
            prop_assert!(parse(&text, "g1").map_or(true, |conf| conf.entries.iter().all(|it| !it.files.is_empty())));
        }
    }
}
