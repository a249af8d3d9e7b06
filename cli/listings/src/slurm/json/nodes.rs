//! Nodes, partitions, reservations and licences, and the rows of `sinfo`.

use rota_model::policy::{Access, Extent, Resource};
use rota_model::{Bytes, Demand, Licence, Node, Partition, Reservation, Scope, Seconds, hostlist};

use super::jobs::not_null;
use super::number::{INFINITE, Number, UNSET, ZERO, epoch, minutes, or_infinite, or_unset, time};
use super::replies::listed;
use super::shape::{NO_WORDS, Nothing, shape};
use super::{Rendered, Site};
use crate::facts::NodeFacts;
use crate::slurm::nodes::{self, mebibytes};
use crate::slurm::tres;

listed!(Node: "openapi_nodes_resp", "nodes", "last_update");
shape! { "node" for Node: |node, site|
    "name hostname" => &node.name;
    "address" => nodes::address(node);
    "cluster_name" => &site.config.name;
    "version" => node.version();
    "state" => state(node);
    "reason" => node.trouble().unwrap_or_default();
    "reason_changed_at" => time(node.drain.as_ref().and_then(|drain| drain.since));
    "reason_set_by_user" => drainer(node);
    "partitions" => node.partitions.iter().map(|name| name.as_str()).collect::<Vec<_>>();
    "reservation" => node.reservations.join(",");
    "features active_features" => &node.features;
    "weight" => node.weight.unwrap_or(1);

    "boards" => 1;
    "sockets" => node.topology_or_flat().sockets;
    "cores" => node.topology_or_flat().cores_per_socket;
    "threads" => node.topology_or_flat().threads_per_core;
    "cpus" => node.topology_or_flat().cpus();
    "effective_cpus" => node.cpus;
    "real_memory" => mebibytes(node.memory);
    "temporary_disk" => mebibytes(node.tmp_disk);
    "gres" => not_null(nodes::gres(node));
    "tres" => nodes::all_tres(node);

    "alloc_cpus" => node.used_cpus;
    "alloc_idle_cpus" => node.cpus.saturating_sub(node.used_cpus);
    "alloc_memory" => mebibytes(node.used_memory);
    "gres_used" => not_null(nodes::gres_used(node));
    "tres_used" => nodes::used_tres(node);
    "tres_weighted" => f64::from(node.used_cpus);
    "cpu_load" => load(node).unwrap_or(0);
    "free_mem" => or_unset(free_memory(node));

    "architecture burstbuffer_network_address comment extra gpu_spec instance_id instance_type mcs_label \
     operating_system owner specialized_cpus" => "";
    "cpu_binding energy.average_watts energy.base_consumed_energy energy.consumed_energy energy.last_collected \
     energy.previous_consumed_energy port res_cores_per_gpu specialized_cores specialized_memory" => 0;
    "boot_time energy.current_watts last_busy resume_after slurmd_start_time" => ZERO;
    "external_sensors power" => Nothing;
    "gres_drained" => "N/A";
    "next_state_after_reboot" => vec!["INVALID"];
}

fn state(node: &Node) -> Vec<String> {
    nodes::conditions(node).into_iter().map(str::to_uppercase).collect()
}

fn drainer(node: &Node) -> &str {
    node.drain.as_ref().map_or("", |drain| &drain.by)
}

fn load(node: &Node) -> Option<u64> {
    node.load.map(|load| load.load_hundredths.into())
}

fn free_memory(node: &Node) -> Option<u64> {
    node.load.map(|load| mebibytes(load.free_memory))
}

listed!(Partition: "openapi_partition_resp", "partitions", "last_update");
shape! { "partition_info" for Partition: |it, site|
    "name" => it.name.as_str();
    "partition.state" => vec![nodes::partition_state(it).to_uppercase()];
    "cluster" => &site.config.name;
    "nodes.configured" => hostlist::fold(&it.nodes);
    "nodes.total" => it.nodes.len();
    "cpus.total" => capacity(it, site).cpus;
    "tres.configured" => tres::list(&capacity(it, site));
    "tres.billing_weights" => it.policy.billing.as_ref().map(ToString::to_string).unwrap_or_default();
    "accounts.allowed" => allowed(&it.policy.accounts);
    "accounts.deny" => it.policy.accounts.denied.join(",");
    "groups.allowed" => nodes::groups(it).unwrap_or_default();
    "qos.allowed" => allowed(&it.policy.qos);
    "qos.deny" => it.policy.qos.denied.join(",");
    "qos.assigned" => it.policy.limits_from.as_deref().unwrap_or_default();
    "priority.job_factor" => it.policy.priority();
    "priority.tier" => it.policy.tier();
    "grace_time" => it.policy.preemption.or(site.config.policy.preemption).grace.unwrap_or(Seconds(0)).0;

    "defaults.time" => or_unset(minutes(it.default_time));
    "defaults.job" => nodes::job_defaults(it);
    "defaults.memory_per_cpu" => flagged_memory(it.default_memory.as_ref());
    "defaults.partition_memory_per_cpu" => memory(it.default_memory.as_ref(), true);
    "defaults.partition_memory_per_node" => memory(it.default_memory.as_ref(), false);
    "minimums.nodes" => it.policy.min_nodes;
    "maximums.time" => or_infinite(minutes(it.max_time));
    "maximums.nodes" => or_infinite(nodes::max_nodes(it));
    "maximums.cpus_per_node" => cpus_per_node(it);
    "maximums.memory_per_cpu" => flagged_memory(it.policy.max_memory.as_ref());
    "maximums.partition_memory_per_cpu" => memory(it.policy.max_memory.as_ref(), true);
    "maximums.partition_memory_per_node" => memory(it.policy.max_memory.as_ref(), false);
    "maximums.oversubscribe.jobs" => jobs_per_cpu(it);
    "maximums.oversubscribe.flags" => Vec::from_iter(is_shared_by_force(it).then_some("force"));
    "maximums.shares" => jobs_per_cpu(it) | if is_shared_by_force(it) { 1 << 15 } else { 0 };

    "alternate node_sets nodes.allowed_allocation" => "";
    "maximums.over_time_limit suspend_time timeouts.resume timeouts.suspend" => UNSET;
    "maximums.cpus_per_socket" => INFINITE;
    "cpus.task_binding" => 0;
    "select_type" => NO_WORDS;
}

fn capacity(partition: &Partition, site: &Site) -> rota_model::policy::Resources {
    nodes::capacity(nodes::named(&partition.nodes, &site.nodes), Some(partition), &site.config.policy)
}

fn allowed(access: &Access) -> String {
    if access.is_restricted { crate::slurm::terms::nullable(&access.allowed.join(",")) } else { String::new() }
}

fn cpus_per_node(partition: &Partition) -> Number {
    or_infinite(partition.policy.limits.get(Extent::PerNode, Resource::Cpus))
}

fn jobs_per_cpu(partition: &Partition) -> u32 {
    if partition.exclusive { 0 } else { partition.policy.oversubscription.map_or(1, |it| it.jobs) }
}

fn is_shared_by_force(partition: &Partition) -> bool {
    partition.policy.oversubscription.is_some_and(|it| it.is_forced)
}

fn mebibytes_and_scope(demand: Option<&Demand>) -> (u64, bool) {
    demand.map_or((0, false), |it| (mebibytes(Bytes(it.amount)), it.scope != Scope::Node))
}

fn memory(demand: Option<&Demand>, per_cpu: bool) -> Number {
    let (amount, is_per_cpu) = mebibytes_and_scope(demand);
    or_unset((is_per_cpu == per_cpu).then_some(amount))
}

/// The highest bit says that it is for each CPU.
fn flagged_memory(demand: Option<&Demand>) -> i64 {
    let (amount, is_per_cpu) = mebibytes_and_scope(demand);
    (amount | u64::from(is_per_cpu) << 63).cast_signed()
}

listed!(Reservation: "openapi_reservation_resp", "reservations", "last_update");
shape! { "reservation_info" for Reservation: |it, site|
    "name" => &it.name;
    "start_time" => time(it.start);
    "end_time" => or_infinite(it.end.map(epoch));
    "flags" => nodes::reservation_flags(it);
    "node_list" => hostlist::fold(&it.nodes);
    "node_count" => it.nodes.len();
    "core_count" => reserved_cores(it, site);
    "tres" => format!("cpu={}", nodes::reserved(it, &site.nodes).cpus);
    "users" => nodes::users_and_groups(it).0;
    "groups" => nodes::users_and_groups(it).1;
    "accounts" => it.accounts.join(",");

    "burst_buffer features licenses partition" => "";
    "core_specializations" => NO_WORDS;
    "max_start_delay" => 0;
    "purge_completed.time" => UNSET;
    "watts" => Nothing;
}

fn reserved_cores(reservation: &Reservation, site: &Site) -> u64 {
    let cores = |node: &Node| reservation.cpus_per_node.unwrap_or(node.cpus) / node.topology_or_flat().threads_per_core;
    nodes::named(&reservation.nodes, &site.nodes).map(|node| u64::from(cores(node))).sum()
}

listed!(Licence: "openapi_licenses_resp", "licenses", "last_update");
shape! { "license" for Licence: |it, site|
    "LicenseName" => &it.name;
    "Total" => it.total;
    "Used" => it.used;
    "Free" => it.total.saturating_sub(it.used);
    "Remote" => false;
    "Reserved LastConsumed LastDeficit LastUpdate" => 0;
}

/// Nodes of one partition that `sinfo` has on one line.
pub struct Summary<'a> {
    pub partition: &'a Partition,
    pub rendered: &'a Rendered<Partition>,
    pub nodes: Vec<&'a Node>,
}

struct Range(Option<u64>, Option<u64>);

shape! { "range" for Range: |it, site|
    "minimum" => it.0.unwrap_or(0);
    "maximum" => it.1.unwrap_or(0);
}

impl<'a> Summary<'a> {
    fn first<T: Default>(&self, value: impl Fn(&'a Node) -> T) -> T {
        self.nodes.first().map(|node| value(node)).unwrap_or_default()
    }

    fn range<T: Into<Option<u64>>>(&self, value: impl Fn(&Node) -> T) -> Range {
        let values = || self.nodes.iter().filter_map(|node| value(node).into());
        Range(values().min(), values().max())
    }

    fn cpus(&self) -> nodes::Counts {
        nodes::cpu_counts(self.nodes.iter().copied())
    }

    fn counts(&self) -> nodes::Counts {
        nodes::node_counts(self.nodes.iter().copied())
    }
}

listed!(Summary<'_>: "openapi_sinfo_resp", "sinfo");
shape! { "sinfo_data" for Summary<'_>: |it, site|
    "partition" => it.rendered;
    "cluster" => &site.config.name;
    "node.state" => it.first(state);
    "nodes.nodes" => it.nodes.iter().map(|node| &node.name).collect::<Vec<_>>();
    "nodes.allocated" => it.counts()[0];
    "nodes.idle" => it.counts()[1];
    "nodes.other" => it.counts()[2];
    "nodes.total" => it.counts()[3];
    "cpus" => it.range(|node| u64::from(node.cpus));
    "cpus.allocated" => it.cpus()[0];
    "cpus.idle" => it.cpus()[1];
    "cpus.other" => it.cpus()[2];
    "cpus.total" => it.cpus()[3];
    "cpus.load" => it.range(load);
    "cpus.per_node.max" => cpus_per_node(it.partition);
    "sockets" => it.range(|node| u64::from(node.topology_or_flat().sockets));
    "cores" => it.range(|node| u64::from(node.topology_or_flat().cores_per_socket));
    "threads" => it.range(|node| u64::from(node.topology_or_flat().threads_per_core));
    "disk" => it.range(|node| mebibytes(node.tmp_disk));
    "weight" => it.range(|node| u64::from(node.weight.unwrap_or(1)));
    "memory" => it.range(|node| mebibytes(node.memory));
    "memory.free.minimum" => or_unset(it.range(free_memory).0);
    "memory.free.maximum" => or_unset(it.range(free_memory).1);
    "memory.allocated" => it.nodes.iter().map(|node| mebibytes(node.used_memory)).sum::<u64>();
    "features.total features.active" => it.first(|node| node.features.join(","));
    "gres.total" => it.first(|node| not_null(nodes::gres(node)));
    "gres.used" => it.first(|node| not_null(nodes::gres_used(node)));
    "reason.description" => it.first(|node| node.trouble().unwrap_or_default());
    "reason.time" => it.first(|node| epoch(node.drain.as_ref().and_then(|drain| drain.since)));
    "reason.user" => it.first(drainer);
    "reservation" => it.first(|node| node.reservations.join(","));

    "comment extra resource_spec.cpus" => "";
    "nodes.addresses nodes.hostnames" => NO_WORDS;
    "port resource_spec.memory" => 0;
}
