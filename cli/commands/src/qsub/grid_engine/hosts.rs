//! `qhost`, and the sums of `qstat -g c`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_model::units::{GIB, MIB};
use rota_model::{Bytes, JobFilter, JobState, Node, NodeList, Uid};
use serde::Serialize;

use super::{node_state, queue, tasks, write_job};
use crate::cluster::{Cluster, Ended};
use crate::facts::NodeFacts;
use crate::qsub::{syntax, xml};
use crate::{caller, console, users};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> =
    syntax("qhost", Style::GridEngine, "", "Lists nodes.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-h HOSTS", "only these" => { o.hosts.push(v.string()) };
    "-j", "with their jobs" => { o.with_jobs = true };
    "-u USERS", "with these users' jobs" => { (o.uids, o.with_jobs) = (users::uids(&v.list())?, true) };
    "-q", "with their partitions" => { o.with_queues = true };
    "-F", "with their free GPUs and counters, and their features" => { o.with_resources = true };
    "-xml", "prints XML" => { o.xml = true };
};

#[derive(Default)]
pub(in crate::qsub) struct Options {
    hosts: Vec<String>,
    uids: Vec<Uid>,
    with_jobs: bool,
    with_queues: bool,
    with_resources: bool,
    xml: bool,
}

/// A heading, its name in XML, its width, and its value. Memory in use is what jobs hold.
type Column = (&'static str, &'static str, usize, fn(&Node) -> String);

const COLUMNS: &[Column] = &[
    ("ARCH", "arch_string", 12, |_| "-".into()),
    ("NCPU", "num_proc", 4, |node| node.cpus.to_string()),
    ("NSOC", "m_socket", 4, |node| node.topology.map_or("-".into(), |it| it.sockets.to_string())),
    ("NCOR", "m_core", 4, |node| node.topology.map_or("-".into(), |it| it.cores().to_string())),
    ("NTHR", "m_thread", 4, |node| node.cpus.to_string()),
    ("LOAD", "load_avg", 5, |node| node.load.map_or("-".into(), |load| format!("{:.2}", load.average()))),
    ("MEMTOT", "mem_total", 7, |node| size(node.memory)),
    ("MEMUSE", "mem_used", 7, |node| if node.is_up() { size(node.used_memory) } else { "-".into() }),
    ("SWAPTO", "swap_total", 7, |_| "-".into()),
    ("SWAPUS", "swap_used", 7, |_| "-".into()),
];

pub(super) fn size(Bytes(bytes): Bytes) -> String {
    let (unit, letter) = if bytes >= GIB { (GIB, 'G') } else { (MIB, 'M') };
    format!("{:.1}{letter}", bytes as f64 / unit as f64)
}

#[derive(Serialize)]
struct HostValue {
    #[serde(rename = "@name")]
    name: &'static str,
    #[serde(rename = "$")]
    text: String,
}

#[derive(Serialize)]
struct Host {
    #[serde(rename = "@name")]
    name: String,
    hostvalue: Vec<HostValue>,
}

#[derive(Serialize)]
struct Hosts {
    host: Vec<Host>,
}

pub fn qhost(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = caller::parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty() || options.with_resources, "{:?} is not an option; name hosts with -h", operands[0]);
    let cluster = Cluster::connect()?;
    let nodes = crate::cluster::choose_nodes(cluster.nodes_with_loads()?.nodes, &options.hosts)?;
    if options.xml {
        let host = |node: &Node| {
            let values = COLUMNS.iter().map(|(_, name, _, value)| HostValue { name, text: value(node) });
            Host { name: node.name.clone(), hostvalue: values.collect() }
        };
        console::say(xml::document("qhost", &Hosts { host: nodes.iter().map(host).collect() })?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let filter = JobFilter {
        uids: options.uids.clone(),
        states: vec![JobState::Running, JobState::Suspended],
        ..JobFilter::default()
    };
    let jobs = if options.with_jobs { cluster.jobs(filter, Ended::None)? } else { Vec::new() };

    let line = |name: &str, cell: &dyn Fn(&Column) -> String| {
        let cells = COLUMNS.iter().map(|column @ &(heading, _, width, _)| match cell(column) {
            text if heading == "ARCH" => format!(" {text:width$}"),
            text => format!(" {text:>width$}"),
        });
        format!("{name:23}{}", cells.collect::<String>())
    };
    let (mut out, heading) = (console::stdout(), line("HOSTNAME", &|column| column.0.into()));
    writeln!(out, "{heading}\n{}\n{}", "-".repeat(heading.len()), line("global", &|_| "-".into()))?;
    for node in &nodes {
        writeln!(out, "{}", line(&node.name, &|column| column.3(node)))?;
        options.write_extras(&mut out, node)?;
        for job in jobs.iter().filter(|job| node.jobs.contains(&job.id)) {
            write!(out, "   ")?;
            write_job(&mut out, job, false, &format!("{} {}", queue(job), tasks(job).unwrap_or_default()))?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn write_extras(&self, out: &mut impl Write, node: &Node) -> io::Result<()> {
        if self.with_resources {
            let used = |name| node.used_counters.get(name).copied().unwrap_or(0);
            writeln!(out, "   hc:mem_free={}", size(node.memory - node.used_memory))?;
            writeln!(out, "   hc:gpu={}", node.gpus.len().saturating_sub(node.used_gpus.len()))?;
            node.counters
                .iter()
                .try_for_each(|(name, all)| writeln!(out, "   hc:{name}={}", all.saturating_sub(used(name))))?;
            node.features.iter().try_for_each(|feature| writeln!(out, "   hf:{feature}=1"))?;
        }
        let (used, state) = (format!("0/{}/{}", node.used_cpus, node.cpus), node_state(node));
        if self.with_queues {
            for queue in &node.partitions {
                writeln!(out, "   {queue:20} BIP   {used:13} {state}")?;
            }
        }
        Ok(())
    }
}

pub fn write_queues(out: &mut impl Write, list: &NodeList) -> io::Result<()> {
    writeln!(
        out,
        "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE\n{}",
        "-".repeat(80)
    )?;
    for name in list.partitions.iter().map(|partition| &partition.name) {
        let members = || list.nodes.iter().filter(|node| node.partitions.contains(name));
        let sum = |of: fn(&Node) -> u32| members().map(|node| u64::from(of(node))).sum::<u64>();
        let (used, total) = (sum(|node| node.used_cpus), sum(|node| node.cpus));
        let free = sum(|node| if node.takes_jobs() { node.cpus.saturating_sub(node.used_cpus) } else { 0 });
        let out_of_service = total.saturating_sub(used + free);
        writeln!(out, "{name:30} {:>7} {used:6} {:6} {free:6} {total:6} {:6} {out_of_service:6}", "-NA-", 0, 0)?;
    }
    Ok(())
}
