//! Which of a node's free GPUs a job could get.

use std::collections::BTreeMap;

use rota_model::request::GPU;
use rota_model::{Amounts, BitSet, Device, Shape};

/// Every combination of so many of the sockets that have GPUs is tried.
const MOST_SOCKETS: usize = 8;

/// How near to each other some GPUs are. The lower is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    Linked,
    OnSockets(usize),
    Unknown,
}

/// The sets that meet `need`, the nearest to each other first, and of those the ones that leave the largest groups whole.
pub fn gpu_choices(shape: &Shape, free: &BitSet, need: &Amounts, per_socket: u32) -> Vec<(Distance, BitSet)> {
    let named: Vec<_> = need.counters.keys().filter_map(|name| name.strip_prefix("gpu:")).collect();
    let typed: u64 = need.counters.iter().filter(|(name, _)| name.starts_with("gpu:")).map(|(_, count)| count).sum();
    let is_of_use = |&gpu: &u32| typed < need.counter(GPU) || named.contains(&shape.gpu_kind(gpu));
    let free: Vec<_> = free.iter().filter(is_of_use).collect();
    let groups = |key: fn(&Device) -> Option<(u32, u32)>| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &gpu in &free {
            key(&shape.gpus[gpu as usize]).into_iter().for_each(|key| groups.entry(key).or_default().push(gpu));
        }
        groups.into_values().collect::<Vec<_>>()
    };
    let mut sockets = groups(|gpu| Some((gpu.socket?, 0)));
    let mut pools = Vec::new();
    if per_socket > 0 && !sockets.is_empty() {
        sockets.retain(|gpus| gpus.len() >= per_socket as usize);
        sockets.iter_mut().for_each(|gpus| gpus.truncate(per_socket as usize));
    } else {
        let near_linked = groups(|gpu| (gpu.island > 0).then_some((gpu.island, gpu.socket?)));
        let linked = groups(|gpu| (gpu.island > 0).then_some((gpu.island, 0)));
        pools.extend(near_linked.into_iter().chain(linked).map(|pool| (Distance::Linked, pool)));
        pools.push((Distance::Unknown, free.clone()));
    }
    pools.extend(combinations(&sockets[..sockets.len().min(MOST_SOCKETS)]));
    pools.sort_by_key(|(distance, pool)| (*distance, pool.len()));
    pools.into_iter().filter_map(|(distance, pool)| Some((distance, take(shape, &pool, need)?))).collect()
}

/// The GPUs of each combination of sockets, one of each socket in turn.
fn combinations(sockets: &[Vec<u32>]) -> impl Iterator<Item = (Distance, Vec<u32>)> {
    (1..1u32 << sockets.len()).map(|mask| {
        let chosen: Vec<_> = (0..sockets.len()).filter(|i| mask >> i & 1 == 1).map(|i| &sockets[i]).collect();
        let mut turns: Vec<_> = chosen.iter().flat_map(|gpus| gpus.iter().copied().enumerate()).collect();
        turns.sort();
        (Distance::OnSockets(chosen.len()), turns.into_iter().map(|(_, gpu)| gpu).collect())
    })
}

/// Those of a named type first, then any.
fn take(shape: &Shape, pool: &[u32], need: &Amounts) -> Option<BitSet> {
    let mut chosen = BitSet::default();
    for (name, &count) in &need.counters {
        if let Some(kind) = name.strip_prefix("gpu:") {
            let of_kind: Vec<_> = pool.iter().copied().filter(|&gpu| shape.gpu_kind(gpu) == kind).collect();
            chosen.extend(of_kind.get(..count as usize)?.iter().copied());
        }
    }
    let others: Vec<_> = pool.iter().copied().filter(|&gpu| !chosen.contains(gpu)).collect();
    chosen.extend(others.get(..(need.counter(GPU) as usize).saturating_sub(chosen.len()))?.iter().copied());
    Some(chosen)
}
