//! Nodes and partitions in the words of Slurm's listings.

use rota_dialects::config::partition_keys::is_root_only;
use rota_dialects::config::{PARTITION_STATES, PREEMPT_MODES};
use rota_dialects::spelling::word_for;
use rota_model::policy::{BILLING_PARTS, Extent, GROUP_MARK, Policy, PreemptMode, Preemption, Resource, Resources};
use rota_model::request::GPU;
use rota_model::units::MIB;
use rota_model::{BitSet, Bytes, Liveness, Node, Partition, Reservation, Seconds, hostlist};
use rota_model::{PowerGoal, PowerPhase};

use super::cell::Cell;
use super::terms::{NOT_APPLICABLE, memory, nullable, or, time_limit};
use crate::clock;
use crate::facts::{NodeFacts, ranges};

/// What a node is doing, and then each flag that it carries: `mixed`, `drain`.
pub fn conditions(node: &Node) -> Vec<&'static str> {
    let base = match node.liveness {
        Liveness::Unknown if node.power.is_none() => "unknown",
        _ if node.is_down() => "down",
        _ if node.is_empty() => "idle",
        _ if node.used_cpus < node.cpus => "mixed",
        _ => "allocated",
    };
    let flags = [
        ("drain", node.drain.as_ref().is_some_and(|drain| !drain.down)),
        ("maintenance", node.in_maintenance),
        ("reserved", !node.reservations.is_empty()),
        ("cloud", node.is_cloud),
        ("not_responding", node.power.as_ref().map_or(!node.is_up(), |power| power.phase == PowerPhase::Starting)),
    ];
    let flags = flags.into_iter().filter_map(|(flag, holds)| holds.then_some(flag));
    [base].into_iter().chain(flags).chain(power_flag(node).map(|(flag, _)| flag)).collect()
}

/// With its mark in `sinfo`.
fn power_flag(node: &Node) -> Option<(&'static str, char)> {
    match (node.power.as_ref().map(|power| power.phase), node.power_request.as_ref().map(|request| request.goal)) {
        (Some(PowerPhase::Off), _) => Some(("powered_down", '~')),
        (Some(PowerPhase::Starting), _) => Some(("powering_up", '#')),
        (Some(PowerPhase::Stopping | PowerPhase::Failing), _) => Some(("powering_down", '%')),
        (Some(PowerPhase::Rebooting), _) => Some(("reboot_issued", '^')),
        (None, Some(PowerGoal::Reboot)) => Some(("reboot_requested", '@')),
        (None, Some(PowerGoal::Stop)) => Some(("power_down", '!')),
        (None, Some(PowerGoal::Start) | None) => None,
    }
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
    ("reboot", "boot"),
];

/// The one long word that sums up its conditions.
pub fn state(node: &Node) -> &'static str {
    match (&conditions(node)[..], node.is_empty()) {
        ([.., "reboot_issued"], _) => "reboot",
        (["idle", "maintenance", ..], _) => "maint",
        ([_, "drain", ..], true) => "drained",
        ([_, "drain", ..], false) => "draining",
        (["idle", "reserved", ..], _) => "reserved",
        (conditions, _) => conditions[0],
    }
}

/// With a mark for its power, or a `*` if it does not respond.
pub fn state_cell(node: &Node, is_short: bool) -> Cell {
    let position = STATES.iter().position(|(long, _)| *long == state(node)).unwrap_or(0);
    let (word, rank) = (if is_short { STATES[position].1 } else { STATES[position].0 }, position as u64);
    match power_flag(node).map(|(_, mark)| mark).or((!node.is_up()).then_some('*')) {
        Some(mark) => Cell::ranked(rank + STATES.len() as u64 * u64::from(mark), format!("{word}{mark}")),
        None => Cell::ranked(rank, word),
    }
}

pub fn mebibytes(Bytes(bytes): Bytes) -> u64 {
    bytes / MIB
}

pub fn load(node: &Node) -> String {
    node.load.map_or("N/A".into(), |load| format!("{:.2}", load.average()))
}

pub fn free_memory(node: &Node) -> String {
    node.load.map_or("N/A".into(), |load| mebibytes(load.free_memory).to_string())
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

/// Some of its GPUs, for each type among them.
pub fn by_type<'a>(node: &'a Node, some: &BitSet) -> impl Iterator<Item = (&'a str, BitSet)> {
    let among = |(kind, numbers): (_, Vec<u32>)| (kind, numbers.into_iter().filter(|&it| some.contains(it)).collect());
    node.gpus_by_type().into_iter().map(among).filter(|(_, numbers): &(_, BitSet)| !numbers.is_empty())
}

pub fn gpus(kind: &str, count: usize) -> String {
    if kind.is_empty() { format!("{GPU}:{count}") } else { format!("{GPU}:{kind}:{count}") }
}

pub fn all_tres(node: &Node) -> String {
    tres(node, node.cpus, node.memory, &BitSet::first_n(node.gpus.len() as u32))
}

pub fn used_tres(node: &Node) -> String {
    tres(node, node.used_cpus, node.used_memory, &node.used_gpus)
}

fn tres(node: &Node, cpus: u32, bytes: Bytes, gpus: &BitSet) -> String {
    let typed = by_type(node, gpus).filter(|(kind, _)| !kind.is_empty());
    let typed: String = typed.map(|(kind, numbers)| format!(",gres/gpu:{kind}={}", numbers.len())).collect();
    let gpus = if gpus.is_empty() { typed } else { format!(",gres/gpu={}{typed}", gpus.len()) };
    if cpus == 0 { String::new() } else { format!("cpu={cpus},mem={}{gpus}", memory(bytes)) }
}

/// Allocated, idle, other and total.
pub type Counts = [u64; 4];

pub fn node_counts<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Counts {
    counts(nodes, |node| (u32::from(!node.is_empty()), 1))
}

pub fn cpu_counts<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Counts {
    counts(nodes, |node| (node.used_cpus, node.cpus))
}

fn counts<'a>(nodes: impl IntoIterator<Item = &'a Node>, used_and_total: fn(&Node) -> (u32, u32)) -> Counts {
    let mut counts = [0; 4];
    for node in nodes {
        let (used, total) = used_and_total(node);
        counts[0] += u64::from(used);
        counts[if node.takes_jobs() { 1 } else { 2 }] += u64::from(total.saturating_sub(used));
        counts[3] += u64::from(total);
    }
    counts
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

pub fn max_cpus_per_node(partition: &Partition) -> String {
    partition.policy.limits.get(Extent::PerNode, Resource::Cpus).map_or("UNLIMITED".into(), |cpus| cpus.to_string())
}

/// Those who may use it, if not all. Slurm knows only groups here, so a user is written as in `user:ada`.
pub fn groups(partition: &Partition) -> Option<String> {
    let users = &partition.policy.users;
    let name = |name: &String| name.strip_prefix(GROUP_MARK).map_or_else(|| format!("user:{name}"), String::from);
    let names: Vec<_> = users.allowed.iter().map(name).collect();
    (users.is_restricted && !is_root_only(users)).then(|| nullable(&names.join(",")))
}

pub fn job_defaults(Partition { policy, .. }: &Partition) -> String {
    let per_gpu = [("DefCpuPerGPU", policy.cpus_per_gpu.into()), ("DefMemPerGPU", mebibytes(policy.memory_per_gpu))];
    let stated: Vec<_> = per_gpu.iter().filter(|it| it.1 > 0).map(|(key, amount)| format!("{key}={amount}")).collect();
    stated.join(",")
}

pub fn sharing(partition: &Partition) -> String {
    match partition.policy.oversubscription {
        _ if partition.exclusive => "EXCLUSIVE".into(),
        Some(it) => format!("{}:{}", if it.is_forced { "FORCE" } else { "YES" }, it.jobs),
        None => "NO".into(),
    }
}

pub fn preempt_mode(preemption: Preemption) -> String {
    word_for(preemption.mode.unwrap_or(PreemptMode::Off), PREEMPT_MODES).to_uppercase()
}

/// `all` is in natural order.
pub fn named<'a>(names: &'a [String], all: &'a [Node]) -> impl Iterator<Item = &'a Node> {
    let position = |name: &String| all.binary_search_by(|it| hostlist::natural_order(&it.name, name)).ok();
    names.iter().filter_map(position).map(|position| &all[position])
}

/// What these nodes have together, and what a job would pay for all of it.
pub fn capacity<'a>(
    nodes: impl IntoIterator<Item = &'a Node>,
    partition: Option<&Partition>,
    policy: &Policy,
) -> Resources {
    let mut all = Resources::default();
    for node in nodes {
        let (cpus, memory_mib, named) = (node.cpus.into(), mebibytes(node.memory), node.counters.clone());
        let mut own = Resources { cpus, memory_mib, nodes: 1, named, ..Resources::default() };
        own.set(Resource::gpus(), node.gpus.len() as u64);
        for (kind, numbers) in node.gpus_by_type().into_iter().filter(|(kind, _)| !kind.is_empty()) {
            own.set(Resource::Named(format!("{GPU}:{kind}")), numbers.len() as u64);
        }
        all.add(&own);
    }
    let billing = match partition.and_then(|it| it.policy.billing.as_ref()).or(policy.billing.as_ref()) {
        Some(weights) if policy.bills_largest => weights.largest(&all),
        Some(weights) => weights.sum(&all),
        None => all.cpus * BILLING_PARTS,
    };
    Resources { billing, ..all }
}

pub fn reservation_state(reservation: &Reservation) -> &'static str {
    if reservation.overlaps(clock::now(), clock::now() + Seconds(1)) { "ACTIVE" } else { "INACTIVE" }
}

pub fn reservation_length(reservation: &Reservation) -> String {
    time_limit(reservation.end.map(|end| (end - reservation.start).into()))
}

pub fn reserved(reservation: &Reservation, all: &[Node]) -> Resources {
    let whole = capacity(named(&reservation.nodes, all), None, &Policy::default());
    Resources { cpus: reservation.cpus_per_node.map_or(whole.cpus, |each| u64::from(each) * whole.nodes), ..whole }
}

pub fn reservation_flags(reservation: &Reservation) -> Vec<String> {
    let repeats = reservation.repetition.map(|it| it.recurrence.name());
    let flags = reservation.maintenance.then_some("maint").into_iter().chain(repeats).chain(["spec_nodes"]);
    flags.map(str::to_uppercase).collect()
}

pub fn users_and_groups(reservation: &Reservation) -> (String, String) {
    let names = reservation.users.iter().map(String::as_str);
    let (groups, users): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with(GROUP_MARK));
    (users.join(","), groups.join(",").replace(GROUP_MARK, ""))
}
