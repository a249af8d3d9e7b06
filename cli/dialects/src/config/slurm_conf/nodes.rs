//! `NodeName=` and `DownNodes=` lines.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rota_model::request::GPU;
use rota_model::{BitSet, Bytes, NodeGroup, hostlist};

use super::syntax::Keys;
use crate::config::values::{add_gpus, cpu_numbers};
use crate::quantity::{self, Units, number};
use crate::spelling::items;

/// Any other state keeps a node out of service.
const IN_SERVICE: [&str; 8] = ["unknown", "idle", "cloud", "up", "busy", "alloc", "allocated", "mixed"];

/// Adds the names of its `no_consume` GRES to `unconsumed`.
pub fn read(names: &str, keys: &mut Keys, unconsumed: &mut BTreeSet<String>) -> Result<NodeGroup> {
    let mut group = NodeGroup { names: hostlist::expand(names)?, ..NodeGroup::default() };
    read_cores(&mut group, keys)?;
    let size = |text: &str| quantity::size(text, Units::Slurm);
    if let Some(memory) = keys.take("realmemory", size)? {
        let for_system = keys.take("memspeclimit", size)?.unwrap_or(0);
        ensure!(for_system == 0 || for_system < memory, "MemSpecLimit leaves no memory for jobs");
        group.memory = Bytes(memory - for_system);
    }
    group.tmp_disk = Bytes(keys.take("tmpdisk", size)?.unwrap_or(0));
    group.weight = keys.take("weight", number)?.filter(|&weight| weight != 1);
    let list = |text: &str| Ok(items(text).map(String::from).collect());
    group.features = keys.take("feature", list)?.or(keys.take("features", list)?).unwrap_or_default();
    keys.take("gres", |list| set_gres(&mut group, list, unconsumed))?;
    group.drain = drain_reason(keys, "UNKNOWN");
    Ok(group)
}

/// What is not stated is left to the agent.
fn read_cores(group: &mut NodeGroup, keys: &mut Keys) -> Result<()> {
    let mut count = |name| keys.take(name, number::<u32>);
    let stated = count("cpus")?.or(count("procs")?);
    let (boards, sockets) = (count("boards")?, count("sockets")?);
    let sockets = match count("socketsperboard")? {
        Some(each) => Some(each.saturating_mul(boards.unwrap_or(1))),
        None => sockets.or(boards),
    };
    let (cores, threads) = (count("corespersocket")?, count("threadspercore")?);
    group.system_cores = count("corespeccount")?.unwrap_or(0);
    let listed = keys.take("cpuspeclist", cpu_numbers)?.filter(|_| group.system_cores == 0);
    group.system_cpus = listed.unwrap_or_default();
    let product = [sockets, cores, threads].into_iter().flatten().reduce(u32::saturating_mul);
    let Some(cpus) = stated.or(product).filter(|&cpus| cpus > 0) else { return Ok(()) };

    // Where `CPUs` counts cores, a core is one CPU however many threads it has.
    let counts_cores = cores.is_some() && sockets.is_some() && Some(cpus) < product;
    let per_core = threads.filter(|&threads| !counts_cores && threads > 0 && cpus.is_multiple_of(threads)).unwrap_or(1);
    if product.is_some() {
        let implied_sockets = (cpus / per_core).checked_div(cores.unwrap_or(1)).unwrap_or(1);
        (group.sockets, group.threads_per_core) = (sockets.unwrap_or(implied_sockets).clamp(1, cpus), per_core);
    }
    let listed_cores = group.system_cpus.iter().map(|cpu| cpu / per_core).collect::<BitSet>().len() as u32;
    let for_system = group.system_cores.max(listed_cores).saturating_mul(per_core);
    ensure!(for_system < cpus, "the system's cores leave no CPU for jobs");
    group.cpus = cpus - for_system;
    Ok(())
}

/// `None` for a node that is in service.
pub fn drain_reason(keys: &mut Keys, usual_state: &str) -> Option<String> {
    let [state, reason] = ["state", "reason"].map(|name| keys.remove(name).map(|pair| pair.value));
    let state = state.unwrap_or(usual_state.into());
    if IN_SERVICE.iter().any(|it| it.eq_ignore_ascii_case(&state)) {
        return None;
    }
    reason.filter(|reason| !reason.is_empty()).or_else(|| Some(format!("{} in slurm.conf", state.to_uppercase())))
}

/// Splits the groups so that each of the nodes in `reasons` has its own.
pub fn with_drains(groups: Vec<NodeGroup>, mut reasons: BTreeMap<String, Option<String>>) -> Result<Vec<NodeGroup>> {
    let mut split = Vec::new();
    for mut group in groups {
        let mut by_reason = BTreeMap::<Option<String>, Vec<String>>::new();
        for name in std::mem::take(&mut group.names) {
            by_reason.entry(reasons.remove(&name).unwrap_or_else(|| group.drain.clone())).or_default().push(name);
        }
        split.extend(by_reason.into_iter().map(|(drain, names)| NodeGroup { names, drain, ..group.clone() }));
    }
    ensure!(reasons.is_empty(), "DownNodes: there is no node {}", hostlist::fold(reasons.keys()));
    Ok(split)
}

/// `NAME[:TYPE][:no_consume][:COUNT],...`. A GPU always goes to one job.
fn set_gres(group: &mut NodeGroup, list: &str, unconsumed: &mut BTreeSet<String>) -> Result<()> {
    for item in items(list).filter(|item| !item.contains(')') || item.contains('(')) {
        // What is in parentheses names sockets.
        let mut fields: Vec<_> = item.split('(').next().unwrap_or(item).split(':').collect();
        let is_unconsumed = fields.extract_if(1.., |field| field.eq_ignore_ascii_case("no_consume")).count() > 0;
        let count = match fields[..] {
            [_, .., last] => quantity::amount(last, Units::Pbs).ok(),
            _ => None,
        };
        fields.truncate(fields.len() - usize::from(count.is_some()));
        ensure!(fields.len() <= 2, "{item:?} is not NAME[:TYPE][:COUNT]");
        if fields[0].eq_ignore_ascii_case(GPU) {
            add_gpus(&mut group.gpus, fields.get(1).unwrap_or(&""), count.unwrap_or(1))?;
        } else {
            let counter = group.counters.entry(fields[0].into()).or_default();
            *counter = counter.saturating_add(count.unwrap_or(1));
            unconsumed.extend(is_unconsumed.then(|| fields[0].into()));
        }
    }
    Ok(())
}
