//! `pbsnodes`.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::spelling::choose;
use rota_model::text::printable;
use rota_model::{Bytes, Dialect, JobId, Node, NodeChange, hostlist};
use serde::Serialize;
use serde_json::{Map, Value};

use super::tables::{heading, line};
use super::{Form, kibibytes, print_records, size};
use crate::facts::NodeFacts;
use crate::qsub::{Server, probe, syntax};
use crate::{caller, console};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> =
    syntax("pbsnodes", Style::Pbs, "[NODE|:FEATURE...]", "Lists nodes, or takes them out of service.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-a", "every attribute of every node, as without options" => { o.short = false };
    "-l", "names and states: of nodes out of service, or of those that are all, free, up, active, down or offline"
        => { o.short = true };
    "-n", "with -l, also the note" => { o.with_note = true };
    "-S", "a table of what is free" => { o.summary = true };
    "-x", "prints XML" => { o.form = Form::Xml };
    "-F json", "prints JSON" => { o.form = choose(v, &[("json", Form::Json)])? };
    "-o", "drains the nodes" => { o.offline = Some(true) };
    "-c", "lets them take jobs again" => { o.offline = Some(false) };
    "-r", "the same" => { o.offline = Some(false) };
    "-N, -C NOTE", "with -o, the reason" => { o.note = Some(v.string()) };
    "-j", "jobs are always shown" => (Moot);
    "-v", "a node is one vnode" => (Moot);
    "-L", "nothing is cut" => (Moot);
    "-q", "only errors go to stderr" => (Moot);
};

#[derive(Default)]
pub(in crate::qsub) struct Options {
    short: bool,
    with_note: bool,
    summary: bool,
    form: Form,
    offline: Option<bool>,
    note: Option<String>,
}

type Test = fn(&Node) -> bool;

const KINDS: &[(&str, Test)] = &[
    ("all", |_| true),
    ("free", |node| node.takes_jobs() && node.used_cpus < node.cpus),
    ("up", Node::takes_jobs),
    ("active", |node| !node.is_empty()),
    ("down", |node| !node.is_up()),
    ("offline", |node| node.drain.is_some()),
];

pub fn pbsnodes(arguments: Vec<OsString>) -> Result<ExitCode> {
    let mut server = Server::connect(|_| probe(&SYNTAX, &arguments))?;
    let (options, mut operands) = caller::parse(&SYNTAX, arguments)?;
    if let Some(offline) = options.offline {
        ensure!(!operands.is_empty(), "name the nodes");
        let reason = options.note.filter(|note| !note.is_empty()).unwrap_or("offline".into());
        let action = if offline { NodeChange::Drain(reason) } else { NodeChange::Resume };
        return server.cluster.change_nodes(hostlist::expand(&operands.join(","))?, action).map(|()| ExitCode::SUCCESS);
    }
    ensure!(options.note.is_none(), "a note is the reason for a drain; add -o");
    let kind = if options.short { operands.first().and_then(|word| choose(word, KINDS).ok()) } else { None };
    operands.drain(..usize::from(kind.is_some()));
    let features: Vec<_> = operands.extract_if(.., |word| word.starts_with(':')).map(|it| it[1..].to_owned()).collect();
    let mut nodes = crate::cluster::choose_nodes(server.cluster.nodes()?.nodes, &operands)?;
    nodes.retain(|node| features.iter().all(|feature| node.features.contains(feature)));

    if options.form == Form::Json {
        server.dialect = Dialect::PbsPro;
    }
    if options.short {
        for node in nodes.iter().filter(|node| kind.map_or(!node.takes_jobs(), |is_of_kind| is_of_kind(node))) {
            let note = if options.with_note { node.trouble().unwrap_or_default() } else { String::new() };
            console::say(
                format!("{:20} {:26} {}", node.name, state(node, server.dialect), printable(&note)).trim_end(),
            )?;
        }
    } else if options.summary && options.form == Form::Text {
        print_summary(&nodes)?;
    } else {
        let records = nodes.iter().map(|node| (node.name.clone(), attributes(node, &server)));
        print_records(&server, options.form, ["", "nodes", "Node", "name"], records)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn state(node: &Node, dialect: Dialect) -> String {
    let full = if dialect == Dialect::PbsPro { "job-busy" } else { "job-exclusive" };
    let words =
        [("down", !node.is_up()), ("offline", node.drain.is_some()), (full, node.used_cpus >= node.cpus.max(1))];
    let words: Vec<_> = words.into_iter().filter_map(|(word, holds)| holds.then_some(word)).collect();
    if words.is_empty() { "free".into() } else { words.join(",") }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Attributes {
    Torque(TorqueAttributes),
    Pro(ProAttributes),
}

#[derive(Serialize)]
struct TorqueAttributes {
    state: String,
    np: u32,
    properties: Option<String>,
    ntype: &'static str,
    jobs: Option<String>,
    status: String,
    note: Option<String>,
    gpus: Option<usize>,
    total_threads: u32,
    dedicated_threads: u32,
}

#[derive(Serialize)]
struct ProAttributes {
    #[serde(rename = "Mom")]
    mom: String,
    ntype: &'static str,
    state: String,
    pcpus: u32,
    jobs: Option<String>,
    resources_available: Map<String, Value>,
    resources_assigned: Map<String, Value>,
    comment: Option<String>,
    sharing: &'static str,
}

fn attributes(node: &Node, server: &Server) -> Attributes {
    let stated = |text: String| Some(text).filter(|text| !text.is_empty());
    let ids = node.jobs.iter().map(|id| format!("{id}.{}", server.config.name));
    let (state, note) = (state(node, server.dialect), node.drain.as_ref().map(|drain| drain.reason.to_string()));
    if server.dialect != Dialect::PbsPro {
        let (total, free) = (kibibytes(node.memory), kibibytes(node.memory - node.used_memory));
        return Attributes::Torque(TorqueAttributes {
            state: state.clone(),
            np: node.cpus,
            properties: stated(node.features.join(",")),
            ntype: "cluster",
            jobs: stated(ids.zip(0..).map(|(id, slot)| format!("{slot}/{id}")).collect::<Vec<_>>().join(",")),
            status: format!("state={state},ncpus={},physmem={total},availmem={free},totmem={total}", node.cpus),
            note,
            gpus: Some(node.gpus.len()).filter(|&gpus| gpus > 0),
            total_threads: node.cpus,
            dedicated_threads: node.used_cpus,
        });
    }
    let mut available = amounts(node.memory, node.cpus, node.gpus.len());
    let mut assigned = amounts(node.used_memory, node.used_cpus, node.used_gpus.len());
    available.extend(["host", "vnode"].map(|key| (key.into(), node.name.clone().into())));
    available.extend(node.features.iter().map(|feature| (feature.clone(), "True".into())));
    available.extend(node.counters.iter().map(|(name, &amount)| (name.clone(), amount.into())));
    assigned.extend(node.used_counters.iter().map(|(name, &amount)| (name.clone(), amount.into())));
    Attributes::Pro(ProAttributes {
        mom: node.name.clone(),
        ntype: "PBS",
        state,
        pcpus: node.cpus,
        jobs: stated(ids.zip(0..).map(|(id, slot)| format!("{id}/{slot}")).collect::<Vec<_>>().join(", ")),
        resources_available: available,
        resources_assigned: assigned,
        comment: note,
        sharing: "default_shared",
    })
}

/// A map, since a site's features and counters are keys beside these.
fn amounts(bytes: Bytes, cpus: u32, gpus: usize) -> Map<String, Value> {
    let amounts = [("mem", kibibytes(bytes).into()), ("ncpus", cpus.into()), ("ngpus", gpus.into())];
    amounts.into_iter().map(|(key, amount)| (key.into(), amount)).collect()
}

fn print_summary(nodes: &[Node]) -> Result<()> {
    const WIDTHS: &[i32] = &[-15, -15, 6, 15, 9, 9, -15];
    let mut out = console::stdout();
    heading(&mut out, WIDTHS, &["vnode", "state", "njobs", "mem f/t", "ncpus f/t", "ngpus f/t", "jobs"])?;
    for node in nodes {
        let memory = format!("{}/{}", size(node.memory - node.used_memory), size(node.memory));
        let cpus = format!("{}/{}", node.cpus.saturating_sub(node.used_cpus), node.cpus);
        let gpus = format!("{}/{}", node.gpus.len().saturating_sub(node.used_gpus.len()), node.gpus.len());
        let jobs = node.jobs.iter().map(JobId::to_string).collect::<Vec<_>>().join(",");
        let (state, count) = (state(node, Dialect::PbsPro), node.jobs.len().to_string());
        line(
            &mut out,
            WIDTHS,
            &[&node.name, &state, &count, &memory, &cpus, &gpus, if jobs.is_empty() { "--" } else { &jobs }],
        )?;
    }
    Ok(out.flush()?)
}
