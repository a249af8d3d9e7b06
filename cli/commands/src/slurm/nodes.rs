//! Nodes and partitions in the words of Slurm's listings.

use rota_dialects::config::PARTITION_STATES;
use rota_dialects::spelling::word_for;
use rota_model::request::GPU;
use rota_model::units::MIB;
use rota_model::{BitSet, Bytes, Liveness, Node, Partition, Reservation, Seconds};

use super::format::Cell;
use super::terms::{NOT_APPLICABLE, nullable, or, time_limit};
use crate::clock;
use crate::facts::{NodeFacts, ranges};

/// What a node is doing, and then each flag that it carries: `mixed`, `drain`.
pub fn conditions(node: &Node) -> Vec<&'static str> {
    let base = match node.liveness {
        Liveness::Unknown => "unknown",
        _ if node.is_down() => "down",
        _ if node.jobs.is_empty() => "idle",
        _ if node.used_cpus < node.cpus => "mixed",
        _ => "allocated",
    };
    let flags = [
        ("drain", node.drain.as_ref().is_some_and(|drain| !drain.down)),
        ("maintenance", node.in_maintenance),
        ("reserved", !node.reservations.is_empty()),
        ("not_responding", !node.is_up()),
    ];
    [base].into_iter().chain(flags.into_iter().filter_map(|(flag, holds)| holds.then_some(flag))).collect()
}

/// Each state's long and short word, in the order of a listing from its end.
pub const STATES: &[(&str, &str)] = &[
    ("unknown", "unk"),
    ("down", "down"),
    ("idle", "idle"),
    ("allocated", "alloc"),
    ("mixed", "mix"),
    ("reserved", "resv"),
    ("drained", "drain"),
    ("draining", "drng"),
    ("maint", "maint"),
];

/// The one long word that sums up its conditions.
pub fn state(node: &Node) -> &'static str {
    match (&conditions(node)[..], node.jobs.is_empty()) {
        (["idle", "maintenance", ..], _) => "maint",
        ([_, "drain", ..], true) => "drained",
        ([_, "drain", ..], false) => "draining",
        (["idle", "reserved", ..], _) => "reserved",
        (conditions, _) => conditions[0],
    }
}

/// With a `*` if the node does not respond.
pub fn state_cell(node: &Node, is_short: bool) -> Cell {
    let position = STATES.iter().position(|(long, _)| *long == state(node)).unwrap_or(0);
    let (word, rank) = (if is_short { STATES[position].1 } else { STATES[position].0 }, position as u64);
    if node.is_up() { Cell::ranked(rank, word) } else { Cell::ranked(rank + STATES.len() as u64, format!("{word}*")) }
}

pub fn mebibytes(Bytes(bytes): Bytes) -> u64 {
    bytes / MIB
}

/// `gpu:a100:2,scratch:800`.
pub fn gres(node: &Node) -> String {
    let gpus = node.gpus_by_type().into_iter().map(|(kind, numbers)| gpus(kind, numbers.len()));
    let counters = node.counters.iter().map(|(name, amount)| format!("{name}:{amount}"));
    nullable(&gpus.chain(counters).collect::<Vec<_>>().join(","))
}

/// `gpu:a100:1(IDX:0),scratch:100`.
pub fn gres_used(node: &Node) -> String {
    let gpus = node.gpus_by_type().into_iter().map(|(kind, numbers)| {
        let used: BitSet = numbers.into_iter().filter(|&it| node.used_gpus.contains(it)).collect();
        let numbers = ranges(&used).to_string();
        format!("{}(IDX:{})", gpus(kind, used.len()), or(&numbers, NOT_APPLICABLE))
    });
    let counters = node.used_counters.iter().map(|(name, amount)| format!("{name}:{amount}"));
    nullable(&gpus.chain(counters).collect::<Vec<_>>().join(","))
}

fn gpus(kind: &str, count: usize) -> String {
    if kind.is_empty() { format!("{GPU}:{count}") } else { format!("{GPU}:{kind}:{count}") }
}

/// Without the port.
pub fn address(node: &Node) -> &str {
    node.facts.as_ref().and_then(|facts| facts.address.rsplit_once(':')).map_or(&node.name, |(host, _)| host)
}

pub fn partition_state(partition: &Partition) -> &'static str {
    word_for(partition.state, PARTITION_STATES)
}

pub fn max_nodes(partition: &Partition) -> Option<u32> {
    (partition.max_nodes > 0).then_some(partition.max_nodes)
}

pub fn reservation_state(reservation: &Reservation) -> &'static str {
    if reservation.overlaps(clock::now(), clock::now() + Seconds(1)) { "ACTIVE" } else { "INACTIVE" }
}

pub fn reservation_length(reservation: &Reservation) -> String {
    time_limit(reservation.end.map(|end| (end - reservation.start).into()))
}
