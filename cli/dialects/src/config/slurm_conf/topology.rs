//! The `topology.conf` beside a `slurm.conf`: a tree of switches, or blocks.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use rota_model::{Config, Network, Seconds, Switch, hostlist};

use super::omissions::Omission;
use super::syntax::{Keys, Pair, Place, logical_lines, pairs};
use super::{Include, keys_of};
use crate::config::lenient_text_of;
use crate::quantity::{number, positive};
use crate::spelling::items;

const FILE: &str = "topology.conf";

/// Gives an omission if the file cannot be read, or leaves nodes out.
pub fn read(config: &mut Config, cluster: &mut Keys, include: Include) -> Result<Option<Omission>> {
    let plugin = cluster.get("topologyplugin").unwrap_or_default().to_lowercase();
    let is_blocks = plugin.ends_with("block");
    let Some(pair) = (is_blocks || plugin.ends_with("tree")).then(|| cluster.remove("topologyplugin")).flatten() else {
        return Ok(None);
    };
    let files = match include(FILE) {
        Ok(files) => files,
        Err(error) => return Ok(Some(Omission::grave(&pair, &format!("jobs may span any switches: {error:#}")))),
    };
    let (mut network, mut block_sizes) = (Network::default(), Vec::new());
    for (line, text) in files.iter().flat_map(|file| logical_lines(&lenient_text_of(&file.content))) {
        let read = pairs(&text, &Place { file: FILE.into(), line });
        read.and_then(|pairs| add_line(&pairs, &mut network, &mut block_sizes))
            .with_context(|| format!("{FILE}: line {line}"))?;
    }
    drop_unknown_nodes(&mut network, &config.node_names().collect());
    if is_blocks {
        join_blocks(&mut network, &block_sizes);
    }
    let waits = items(cluster.get("schedulerparameters").unwrap_or_default())
        .filter_map(|it| it.strip_prefix("max_switch_wait="));
    network.max_wait = waits.last().map(number).transpose().context("max_switch_wait")?.map(Seconds);
    let listed = network.leaves_of_nodes();
    let unlisted = hostlist::fold(config.node_names().filter(|name| !listed.contains_key(name.as_str())));
    config.network = network;
    let consequence = format!("{FILE} has no switch for {unlisted}, so no job has both such nodes and others");
    Ok((!unlisted.is_empty()).then(|| Omission::grave(&pair, &consequence)))
}

fn add_line(pairs: &[Pair], network: &mut Network, block_sizes: &mut Vec<u32>) -> Result<()> {
    let [Pair { key, value, .. }, rest @ ..] = pairs else { return Ok(()) };
    match &*key.to_lowercase() {
        "switchname" | "blockname" => {
            let mut keys = keys_of(rest);
            let mut list = |name| anyhow::Ok(keys.take(name, |list| Ok(hostlist::expand(list)?))?.unwrap_or_default());
            network.switches.push(Switch { name: value.clone(), nodes: list("nodes")?, switches: list("switches")? });
            let unknown = keys.iter().find(|(name, _)| *name != "linkspeed");
            ensure!(unknown.is_none(), "a switch has only Nodes, Switches and LinkSpeed");
        }
        "blocksizes" => *block_sizes = items(value).map(positive).collect::<Result<_>>()?,
        _ => bail!("{key} is not one of SwitchName, BlockName, BlockSizes"),
    }
    Ok(())
}

/// Such a file is often made from the cabling, and has more hosts than are nodes. A switch that is left empty goes.
fn drop_unknown_nodes(network: &mut Network, known: &BTreeSet<&String>) {
    network.switches.iter_mut().for_each(|switch| switch.nodes.retain(|name| known.contains(name)));
    loop {
        let empty = network.switches.extract_if(.., |switch| switch.nodes.is_empty() && switch.switches.is_empty());
        let gone: BTreeSet<_> = empty.map(|switch| switch.name).collect();
        if gone.is_empty() {
            return;
        }
        network.switches.iter_mut().for_each(|switch| switch.switches.retain(|name| !gone.contains(name)));
    }
}

/// Each larger size joins blocks that follow each other. Without sizes, they double.
fn join_blocks(network: &mut Network, sizes: &[u32]) {
    let blocks: Vec<_> = network.leaves().map(|block| block.name.clone()).collect();
    let smallest = network.leaves().map(|block| block.nodes.len() as u32).min();
    let Some(base) = sizes.first().copied().or(smallest) else { return };
    let counts: BTreeSet<_> = match sizes {
        [] => (1..usize::BITS).map(|power| 1 << power).collect(),
        _ => sizes.iter().map(|size| (size / base) as usize).collect(),
    };
    for count in counts.into_iter().filter(|count| (2..blocks.len()).contains(count)).chain([blocks.len()]) {
        for (number, joined) in blocks.chunks(count).enumerate().filter(|(_, joined)| joined.len() > 1) {
            let name = format!("blocks-of-{count}.{number}");
            network.switches.push(Switch { name, nodes: Vec::new(), switches: joined.to_vec() });
        }
    }
    network.block_size = base;
}
