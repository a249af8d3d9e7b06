//! `sinfo`.

pub(super) mod fields;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, ensure};
use fields::Row;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::quantity::positive;
use rota_listings::slurm::json::{Rendered, Site, Summary};
use rota_model::{Node, NodeList, Partition, Reservation, hostlist};

use super::format::{Field, Format, Layout, sort};
use super::{announce, json, nodes, parse, repeat, syntax};
use crate::cluster::Cluster;
use crate::console;
use crate::facts::NodeFacts;
use crate::visibility::Shown;

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sinfo", "SINFO"), "", "Lists partitions and nodes.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-p, --partition=LIST" in "*_PARTITION", "only these partitions" => { o.partitions = v.list() };
    "-n, --nodes=HOSTS", "only these nodes" => { o.nodes = hostlist::expand(v)?.into_iter().collect() };
    "-t, --state, --states=LIST", "only nodes in these states; & joins those that must all hold, and ~ negates"
        => { o.states = states(v)? };
    "-d, --dead", "only nodes that do not respond" => { o.responding = Some(false) };
    "-r, --responding", "only nodes that respond" => { o.responding = Some(true) };
    "-N, --Node", "a line for each node of each partition" => { o.by_node = true };
    "-s, --summarize", "a line for each partition" => { o.summary = true };
    "-R, --list-reasons", "the nodes that take no jobs, and why" => { o.reasons = true };
    "-T, --reservation", "lists reservations" => { o.reservations = true };
    "-e, --exact", "nodes of different sizes never share a line" => { o.exact = true };
    "-l, --long", "more fields" => { o.long = true };
    "-O, --Format=FIELDS", "fields by name, as NAME[:[.][WIDTH][SUFFIX]],..."
        => { o.format = Some(Format::Names(v.string())) };
    "-o, --format=FORMAT" in "*_FORMAT", "fields by letter, as %[.][WIDTH]LETTER"
        => { o.format = Some(Format::Letters(v.string())) };
    "-S, --sort=KEYS" in "*_SORT", "sorts by these fields; - before one reverses it" => { o.sort = Some(v.string()) };
    "-h, --noheader", "no line of headings" => { o.no_header = true };
    "-i, --iterate=SECONDS", "prints the list again at this interval" => { o.every_seconds = Some(positive(v)?) };
    "-M, --cluster, --clusters=NAME" in "SLURM_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "--stale", "reads one controller's copy, which works without a quorum" => { o.stale = true };
    "-a, --all", "also partitions that are hidden, or closed to you" => { o.shown = Shown::All };
    "--hide", "leaves those out, also for root" => { o.shown = Shown::Open };
    "--noconvert", "memory is always in mebibytes" => (Moot);
    "--local", "there is one cluster" => (Moot);
    "--federation", "there is one cluster" => (Moot);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "--json[=v0.0.42]", "prints JSON" => { o.json = json::asked(v)? };
    "--yaml", "use --json" => (Refused);
};

#[derive(Default)]
pub(super) struct Options {
    partitions: Vec<String>,
    nodes: HashSet<String>,
    /// A node passes with all the words of any one item.
    states: Vec<Vec<String>>,
    responding: Option<bool>,
    by_node: bool,
    summary: bool,
    reasons: bool,
    reservations: bool,
    exact: bool,
    long: bool,
    json: bool,
    format: Option<Format>,
    sort: Option<String>,
    no_header: bool,
    every_seconds: Option<u32>,
    clusters: Vec<String>,
    stale: bool,
    shown: Shown,
}

fn states(list: &str) -> Result<Vec<Vec<String>>> {
    /// With Slurm's states that no node is ever in here, since tools ask for them.
    const OTHERS: &str = "all no_respond not_responding maintenance comp completing fail failing future futr planned \
                          plnd cloud power_down power_up powered_down powering_down powering_up reboot_issued \
                          reboot_requested perfctrs npc";
    let word = |word: &str| {
        let bare = word.trim().trim_start_matches('~');
        let mut known = nodes::STATES.iter().flat_map(|&(long, short)| [long, short]).chain(OTHERS.split(' '));
        let names = || nodes::STATES.iter().map(|(long, _)| *long).collect::<Vec<_>>().join(", ");
        ensure!(known.any(|it| it == bare), "{bare:?} is not a node's state; use {}", names());
        Ok(word.trim().to_owned())
    };
    list.to_lowercase().split(',').map(|item| item.split('&').map(word).collect()).collect()
}

fn is_in(node: &Node, word: &str) -> bool {
    let has = |condition| nodes::conditions(node).contains(&condition);
    match word {
        "all" => true,
        "alloc" | "allocated" => !node.is_empty(),
        "mix" => has("mixed"),
        "unk" => has("unknown"),
        "resv" => has("reserved"),
        "maint" => has("maintenance"),
        "no_respond" => has("not_responding"),
        "power_up" => has("powering_up"),
        "boot" => has("reboot_issued"),
        "drng" => nodes::state(node) == "draining",
        _ => word.strip_prefix('~').map_or_else(|| has(word) || nodes::state(node) == word, |it| !is_in(node, it)),
    }
}

pub fn sinfo(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty(), "{:?} is not an option; name nodes with -n, and partitions with -p", operands[0]);
    let cluster = Cluster::connect_to_read(options.stale)?;
    let named = cluster.require_named(&options.clusters)?;
    repeat(options.every_seconds, || {
        if options.json {
            return options.print_json(&cluster);
        }
        let list = if options.shows_loads()? { cluster.nodes_with_loads()? } else { cluster.nodes()? };
        if !options.no_header {
            announce(options.long || options.every_seconds.is_some(), named.as_deref())?;
        }
        if options.reservations {
            options.print_reservations(list.reservations)
        } else {
            options.print_nodes(&cluster, list)
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    /// They cost a question to every node.
    fn shows_loads(&self) -> Result<bool> {
        let Some(format) = self.format.as_ref().filter(|_| !self.reservations) else { return Ok(false) };
        let is_shown =
            Layout::new(fields::NODES, format)?.fields().any(|field| matches!(field.letter(), Some('O' | 'e')));
        Ok(is_shown || self.sort.as_ref().is_some_and(|keys| keys.contains(['O', 'e'])))
    }

    fn print_json(&self, cluster: &Cluster) -> Result<()> {
        let list = cluster.nodes_with_loads()?;
        let site = Site::here(cluster.config()?).with_nodes(list.nodes.clone());
        if self.reservations {
            return json::print(&site, list.reservations);
        }
        // A record has one value for each of these, which must hold for all of its nodes.
        let alike = if self.summary { "Partition" } else { "Partition,StateComplete,Features,Gres,GresUsed,Reason" };
        let layout = Layout::new(fields::NODES, &Format::Names(alike.into()))?;
        let sizes = Layout::new(fields::NODES, &Format::Letters("%c%m%d%z%w".into()))?;
        let separating: Vec<_> = layout.fields().chain(sizes.fields().filter(|_| self.exact)).collect();
        let rendered: HashMap<_, _> =
            list.partitions.iter().map(|it| (it.name.clone(), Rendered::new(it, &site))).collect();
        let keys = self.sort.as_deref().unwrap_or(if self.by_node { "N" } else { "" });
        let rows = sort(fields::NODES, keys, self.rows(list, &separating)?)?;
        let summaries = rows.iter().map(|row| Summary {
            partition: &row.partition,
            rendered: &rendered[&row.partition.name],
            nodes: row.each().collect(),
        });
        json::print(&site, summaries)
    }

    fn print_reservations(&self, reservations: Vec<Reservation>) -> Result<()> {
        if reservations.is_empty() {
            return Ok(console::say("No reservations in the system")?);
        }
        let layout = Layout::new(fields::RESERVATIONS, &Format::Letters("%#n  %.8T  %.19S  %.19e  %.11l  %N".into()))?;
        Ok(layout.fit(&reservations).print(!self.no_header, reservations)?)
    }

    fn print_nodes(&self, cluster: &Cluster, mut list: NodeList) -> Result<()> {
        let (format, keys) = match (self.reasons, self.by_node, self.long) {
            _ if self.summary => ("%#P %.5a %.10l %.16F %N", ""),
            (true, _, true) => ("%20E %12U %19H %6t %N", ""),
            (true, _, false) => ("%20E %9u %19H %N", ""),
            (_, true, true) => ("%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E", "N"),
            (_, true, false) => ("%#N %.6D %.#P %6t", "N"),
            (_, _, true) => ("%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N", ""),
            _ => ("%#P %.5a %.10l %.6D %.6t %N", ""),
        };
        let layout = Layout::new(fields::NODES, self.format.as_ref().unwrap_or(&Format::Letters(format.into())))?;
        if layout.fields().any(|field| field.letter() == Some('M')) {
            let usual = cluster.config()?.policy.preemption;
            list.partitions.iter_mut().for_each(|it| it.policy.preemption = it.policy.preemption.or(usual));
        }
        let separating: Vec<_> = layout.fields().filter(|field| fields::separates(field, self.exact)).collect();
        let rows = sort(fields::NODES, self.sort.as_deref().unwrap_or(keys), self.rows(list, &separating)?)?;
        Ok(layout.fit(&rows).print(!self.no_header, rows)?)
    }

    /// By partition as configured, and within one by state.
    fn rows(&self, list: NodeList, separating: &[&Field<Row>]) -> Result<Vec<Row>> {
        let passing = list.nodes.into_iter().filter(|node| self.admits(node));
        let nodes: HashMap<_, _> = passing.map(|node| (node.name.clone(), Rc::new(node))).collect();
        let is_wanted = |it: &Partition| match &self.partitions[..] {
            [] => self.shown.includes(it),
            names => names.iter().any(|name| name == it.name.as_str()),
        };
        let shows_partitions = separating.iter().any(|field| field.heading == "PARTITION");
        let (mut rows, mut positions) = (Vec::<Row>::new(), HashMap::new());
        for partition in list.partitions.into_iter().filter(is_wanted).map(Rc::new) {
            let row = |nodes| Row { partition: partition.clone(), nodes };
            let members = partition.nodes.iter().filter_map(|name| nodes.get(name));
            let singles = sort(fields::NODES, "-t", members.map(|node| row(vec![node.clone()])).collect())?;
            if singles.is_empty() && shows_partitions && !self.by_node {
                rows.push(row(Vec::new()));
            }
            for single in singles {
                let key: Vec<_> = separating.iter().map(|field| (field.value)(&single).text).collect();
                let position = if self.by_node { rows.len() } else { *positions.entry(key).or_insert(rows.len()) };
                match rows.get_mut(position) {
                    Some(alike) => alike.nodes.extend(single.nodes),
                    None => rows.push(single),
                }
            }
        }
        for Row { nodes, .. } in &mut rows {
            nodes.sort_by(|a, b| hostlist::natural_order(&a.name, &b.name));
            nodes.dedup_by(|a, b| a.name == b.name);
        }
        Ok(rows)
    }

    fn admits(&self, node: &Node) -> bool {
        let has_state = match &self.states[..] {
            [] => !self.reasons || node.trouble().is_some(),
            items => items.iter().any(|words| words.iter().all(|word| is_in(node, word))),
        };
        has_state
            && (self.nodes.is_empty() || self.nodes.contains(&node.name))
            && self.responding.is_none_or(|wanted| wanted == node.is_up())
    }
}
