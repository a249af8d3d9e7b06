//! The fields of `sinfo`. A row stands for nodes that agree in all but the summed and ranged ones.

use std::rc::Rc;

use rota_dialects::config::partition_keys::is_root_only;
use rota_model::live::NodeLoad;
use rota_model::{Node, Partition, Reservation, hostlist};

use crate::facts::NodeFacts;
use crate::slurm::format::{Cell, Field, Fields, fields};
use crate::slurm::nodes::{self, mebibytes};
use crate::slurm::terms::{NOT_APPLICABLE, length, moment, nullable, or};
use crate::users;

pub struct Row {
    pub partition: Rc<Partition>,
    /// None only for a partition in which no node passed the filters.
    pub nodes: Vec<Rc<Node>>,
}

pub const NODES: Fields<Row> = fields! { |row|
    "%P Partition", "PARTITION" => format!("{}{}", row.partition.name, if row.partition.is_default { "*" } else { "" });
    "%R PartitionName", "PARTITION" => row.partition.name.as_str();
    "%a Available", "AVAIL" => nodes::partition_state(&row.partition).replace("inactive", "inact");
    "%l Time", "TIMELIMIT" => length(row.partition.max_time, "infinite");
    "%L DefaultTime", "DEFAULTTIME" => length(row.partition.default_time, "n/a");
    "%s Size", "JOB_SIZE" => job_size(&row.partition);
    "%D Nodes", "NODES" => row.nodes.len();
    "%A NodeAI", "NODES(A/I)" => slashed(&nodes::node_counts(row.each())[..2]);
    "%F NodeAIOT", "NODES(A/I/O/T)" => slashed(&nodes::node_counts(row.each()));
    "%C CPUsState", "CPUS(A/I/O/T)" => slashed(&nodes::cpu_counts(row.each()));
    "%N NodeList", "NODELIST" => hostlist::fold(row.nodes.iter().map(|node| &node.name));
    "%n NodeHost", "HOSTNAMES" => row.first(|node| &node.name);
    "%o NodeAddr", "NODE_ADDR" => row.first(nodes::address);
    "%t StateCompact", "STATE" => row.first(|node| nodes::state_cell(node, true));
    "%T StateLong", "STATE" => row.first(|node| nodes::state_cell(node, false));
    "StateComplete", "STATECOMPLETE" => row.first(|node| nodes::conditions(node).join("+"));
    "%E Reason", "REASON" => row.first(|node| node.trouble().unwrap_or("none".into()));
    "%H TimeStamp", "TIMESTAMP" => row.first(|node| moment(node.drain.as_ref().and_then(|it| it.since), "Unknown"));
    "%u User", "USER" => row.first(drainer);
    "%U UserLong", "USER" => row.first(|node| with_uid(drainer(node)));
    "%c CPUs", "CPUS" => row.least(|node| node.cpus.into());
    "%m Memory", "MEMORY" => row.least(|node| mebibytes(node.memory));
    "AllocMem", "ALLOCMEM" => row.first(|node| mebibytes(node.used_memory));
    "%e FreeMem", "FREE_MEM" => row.span(|load| load.free_memory.0, nodes::free_memory);
    "%f Features", "AVAIL_FEATURES" => row.first(|node| nullable(&node.features.join(",")));
    "%b Features_act", "ACTIVE_FEATURES" => row.first(|node| nullable(&node.features.join(",")));
    "%G Gres", "GRES" => row.first(nodes::gres);
    "GresUsed", "GRES_USED" => row.first(nodes::gres_used);
    "%i Reservation", "RESERVATION" => row.first(|node| node.reservations.join(","));
    "%v Version", "VERSION" => row.first(|node| or(node.version(), NOT_APPLICABLE));
    "%X Sockets", "SOCKETS" => row.sockets();
    "%Y Cores", "CORES" => row.cores();
    "%Z Threads", "THREADS" => row.threads();
    "%z SocketCoreThread", "S:C:T" => format!("{}:{}:{}", row.sockets(), row.cores(), row.threads());
    "%O CPUsLoad", "CPU_LOAD" => row.span(|load| load.load_hundredths.into(), nodes::load);
    "%d Disk", "TMP_DISK" => row.least(|node| mebibytes(node.tmp_disk));
    "%w Weight", "WEIGHT" => row.first(|node| node.weight.unwrap_or(1));
    "%B MaxCPUsPerNode", "MAX_CPUS_PER_NODE" => nodes::max_cpus_per_node(&row.partition);
    "%g Groups", "GROUPS" => nodes::groups(&row.partition).unwrap_or("all".into());
    "%S AllocNodes", "ALLOCNODES" => "all";
    "%r Root", "ROOT" => if is_root_only(&row.partition.policy.users) { "yes" } else { "no" };
    "%h OverSubscribe", "OVERSUBSCRIBE" => nodes::sharing(&row.partition);
    "%M PreemptMode", "PREEMPT_MODE" => nodes::preempt_mode(row.partition.policy.preemption);
    "%p PriorityTier", "PRIO_TIER" => row.partition.policy.tier();
    "%I PriorityJobFactor", "PRIO_JOB_FACTOR" => row.partition.policy.priority();
    "%V Cluster", "CLUSTER" => NOT_APPLICABLE;
};

pub const RESERVATIONS: Fields<Reservation> = fields! { |it|
    "%n", "RESV_NAME" => &it.name;
    "%T", "STATE" => nodes::reservation_state(it);
    "%S", "START_TIME" => moment(it.start, "Unknown");
    "%e", "END_TIME" => moment(it.end, "Unknown");
    "%l", "DURATION" => nodes::reservation_length(it);
    "%N", "NODELIST" => hostlist::fold(&it.nodes);
};

/// Whether nodes that differ in `field` need rows of their own.
pub fn separates(field: &Field<Row>, exact: bool) -> bool {
    const SUMMED: &str = "DAFCN";
    const RANGED: &str = "OcmedXYZz";
    field.letter().is_none_or(|letter| !SUMMED.contains(letter) && (exact || !RANGED.contains(letter)))
}

impl Row {
    fn first<'a, T: Into<Cell>>(&'a self, value: impl Fn(&'a Node) -> T) -> Cell {
        self.nodes.first().map_or("n/a".into(), |node| value(node).into())
    }

    fn sockets(&self) -> Cell {
        self.least(|node| node.topology_or_flat().sockets.into())
    }

    fn cores(&self) -> Cell {
        self.least(|node| node.topology_or_flat().cores_per_socket.into())
    }

    fn threads(&self) -> Cell {
        self.least(|node| node.topology_or_flat().threads_per_core.into())
    }

    /// With a `+` if some node has more.
    fn least(&self, value: fn(&Node) -> u64) -> Cell {
        let values = || self.nodes.iter().map(|node| value(node));
        let least = values().min().unwrap_or(0);
        Cell::ranked(least, format!("{least}{}", if values().any(|it| it > least) { "+" } else { "" }))
    }

    /// From the least to the most, among the nodes whose load is known.
    fn span(&self, measure: fn(NodeLoad) -> u64, text: fn(&Node) -> String) -> Cell {
        let known = || self.nodes.iter().filter_map(|node| Some((measure(node.load?), text(node))));
        match known().min().zip(known().max()) {
            None => NOT_APPLICABLE.into(),
            Some(((least, from), (_, to))) if from == to => Cell::ranked(least, from),
            Some(((least, from), (_, to))) => Cell::ranked(least, format!("{from}-{to}")),
        }
    }

    pub fn each(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(Rc::as_ref)
    }
}

fn job_size(partition: &Partition) -> String {
    let most = nodes::max_nodes(partition).map_or("infinite".into(), |nodes| nodes.to_string());
    format!("{}-{most}", partition.policy.min_nodes.max(1))
}

fn slashed(counts: &[u64]) -> String {
    counts.iter().map(u64::to_string).collect::<Vec<_>>().join("/")
}

fn drainer(node: &Node) -> &str {
    node.drain.as_ref().map_or("Unknown", |drain| &drain.by)
}

fn with_uid(user: &str) -> String {
    users::uid(user).map_or(user.into(), |uid| format!("{user}({uid})"))
}
