//! `scontrol show`.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use rota_dialects::config::text_of;
use rota_listings::slurm::json::{Listed, Site};
use rota_model::text::printable;
use rota_model::{JobFilter, Node, hostlist};

use super::records::{self, Record};
use super::{Session, abbreviated, associations, policy};
use crate::cluster::Ended;
use crate::slurm::json;
use crate::slurm::steps::{JobStep, Target};
use crate::slurm::terms::moment;
use crate::{caller, clock, console};

type Show = fn(&Session, Option<&str>) -> Result<()>;

const ASSOCIATIONS: &str = "assoc_mgr";

pub const ENTITIES: &[(&str, Show)] = &[
    ("jobs", jobs),
    ("jobid", jobs),
    ("steps", steps),
    ("nodes", nodes),
    ("nodename", nodes),
    ("partitions", partitions),
    ("partitionname", partitions),
    ("reservations", reservations),
    ("reservationname", reservations),
    ("licenses", licences),
    ("config", config),
    ("topology", topology),
    (ASSOCIATIONS, |session, _| associations::show(session, &[])),
    ("hostnames", hostnames),
    ("hostlist", |_, list| Ok(console::say(hostlist::fold(hosts(list)?))?)),
    ("hostlistsorted", sorted_hostlist),
];

pub fn show(session: &Session, words: &[String]) -> Result<()> {
    let (entity, name) = match words {
        [entity, conditions @ ..] if abbreviated(entity, [(ASSOCIATIONS, ())].into_iter()).is_ok() => {
            return associations::show(session, conditions);
        }
        [word] => word.split_once('=').map_or((&**word, None), |(entity, name)| (entity, Some(name))),
        [entity, name] => (&**entity, Some(&**name)),
        _ => bail!("write show ENTITY [NAME], as in: scontrol show job 7"),
    };
    abbreviated(entity, ENTITIES.iter().copied())?(session, name)
}

impl Session {
    /// Only partitions and reservations need `nodes`.
    fn print_json(&self, records: impl IntoIterator<Item = impl Listed>, nodes: &[Node]) -> Result<()> {
        json::print(&Site::here(self.cluster()?.config()?).with_nodes(nodes.into()), records)
    }

    pub(super) fn print(&self, records: impl IntoIterator<Item = Record>, plural: &str) -> Result<()> {
        let (between, after) = if self.options.one_line { (" ", "\n") } else { ("\n   ", "\n\n") };
        let mut out = console::stdout();
        let mut records = records.into_iter().peekable();
        if records.peek().is_none() && !self.options.quiet {
            writeln!(out, "No {plural} in the system")?;
        }
        for record in records {
            write!(out, "{}{after}", record.iter().map(|line| printable(line)).collect::<Vec<_>>().join(between))?;
        }
        Ok(out.flush()?)
    }
}

fn jobs(session: &Session, id: Option<&str>) -> Result<()> {
    let targets = Target::list(id.map(String::from).as_slice())?;
    let filter = JobFilter { jobs: Target::jobs(&targets), ..JobFilter::default() };
    let mut jobs = match session.options.details || session.options.json {
        true => session.cluster()?.jobs_with_steps(filter, Ended::Recently)?,
        false => session.cluster()?.jobs(filter, Ended::Recently)?,
    };
    jobs.sort_by_cached_key(|job| (job.submission_id(), job.indices().first()));
    if session.options.json {
        return session.print_json(jobs, &[]);
    }
    ensure!(id.is_none() || !jobs.is_empty(), "Invalid job id specified");
    // Only the types of GPUs come from the nodes, which may be private.
    let nodes = session
        .options
        .details
        .then(|| session.cluster()?.nodes())
        .map(|list| list.map(|it| it.nodes).unwrap_or_default());
    session.print(jobs.iter().map(|job| records::job(job, nodes.as_deref())), "jobs")
}

fn steps(session: &Session, id: Option<&str>) -> Result<()> {
    let targets = Target::list(id.map(String::from).as_slice())?;
    let filter = JobFilter { jobs: Target::jobs(&targets), ..JobFilter::default() };
    let steps = JobStep::running(session.cluster()?.jobs_with_steps(filter, Ended::None)?, &targets);
    if session.options.json {
        return session.print_json(steps, &[]);
    }
    let records: Vec<_> = steps.iter().map(records::step).collect();
    ensure!(id.is_none() || !records.is_empty(), "there is no running step {}", id.unwrap_or_default());
    session.print(records, "job steps")
}

fn nodes(session: &Session, list: Option<&str>) -> Result<()> {
    let nodes =
        crate::cluster::choose_nodes(session.cluster()?.nodes_with_loads()?.nodes, list.map(String::from).as_slice())?;
    if session.options.json {
        return session.print_json(nodes, &[]);
    }
    session.print(nodes.iter().map(|node| records::node(node, session.options.details)), "nodes")
}

fn partitions(session: &Session, name: Option<&str>) -> Result<()> {
    let list = session.cluster()?.nodes()?;
    let chosen = named(&list.partitions, name, |it| &it.name, "partition")?;
    let shown = chosen.iter().filter(|it| name.is_some() || session.options.shown.includes(it));
    if session.options.json {
        return session.print_json(shown, &list.nodes);
    }
    let config = session.cluster()?.config()?;
    session.print(shown.map(|it| policy::partition(it, &list.nodes, &config)), "partitions")
}

fn reservations(session: &Session, name: Option<&str>) -> Result<()> {
    let list = session.cluster()?.nodes()?;
    let chosen = named(&list.reservations, name, |it| &it.name, "reservation")?;
    if session.options.json {
        return session.print_json(chosen, &list.nodes);
    }
    session.print(chosen.iter().map(|it| records::reservation(it, &list.nodes)), "reservations")
}

fn licences(session: &Session, name: Option<&str>) -> Result<()> {
    let list = session.cluster()?.nodes()?;
    let chosen = named(&list.licences, name, |it| &it.name, "licence")?;
    if session.options.json {
        return session.print_json(chosen, &[]);
    }
    session.print(chosen.iter().map(records::licence), "licenses")
}

/// No name means all.
pub fn named<'a, T>(all: &'a [T], name: Option<&str>, name_of: fn(&T) -> &str, noun: &str) -> Result<&'a [T]> {
    let Some(name) = name else { return Ok(all) };
    let found = all.iter().find(|it| name_of(it) == name).with_context(|| format!("there is no {noun} {name:?}"));
    Ok(std::slice::from_ref(found?))
}

fn config(session: &Session, _: Option<&str>) -> Result<()> {
    let lines =
        records::config(&session.cluster()?.config()?).into_iter().map(|(key, value)| format!("\n{key:23} = {value}"));
    let now = moment(clock::now(), "");
    Ok(console::say(format_args!("Configuration data as of {now}{}", lines.collect::<String>()))?)
}

/// All switches, or the one with this name, or those above this node.
fn topology(session: &Session, name: Option<&str>) -> Result<()> {
    let network = session.cluster()?.config()?.network;
    let (leaves, reaches): (Vec<_>, _) = (network.leaves().collect(), network.reaches());
    let mut out = console::stdout();
    for switch in &network.switches {
        let below = reaches.get(switch.name.as_str()).into_iter().flat_map(|reach| reach.iter());
        let mut nodes: Vec<_> = below.flat_map(|leaf| &leaves[leaf as usize].nodes).collect();
        nodes.sort_by(|a, b| hostlist::natural_order(a, b));
        nodes.dedup();
        if name.is_none_or(|name| switch.name == name || nodes.iter().any(|node| *node == name)) {
            let children = if switch.switches.is_empty() { "" } else { " Switches=" };
            let (nodes, switches) = (hostlist::fold(nodes), hostlist::fold(&switch.switches));
            writeln!(out, "SwitchName={} Nodes={nodes}{children}{switches}", switch.name)?;
        }
    }
    Ok(out.flush()?)
}

fn hostnames(_: &Session, list: Option<&str>) -> Result<()> {
    let of_job = ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].iter().find_map(|name| std::env::var(name).ok());
    let mut out = console::stdout();
    hosts(list.or(of_job.as_deref()))?.iter().try_for_each(|name| writeln!(out, "{name}"))?;
    Ok(out.flush()?)
}

fn sorted_hostlist(_: &Session, list: Option<&str>) -> Result<()> {
    let mut names = hosts(list)?;
    names.sort_by(|a, b| hostlist::natural_order(a, b));
    Ok(console::say(hostlist::fold(names))?)
}

/// A host list, or the absolute path of a file of them.
fn hosts(list: Option<&str>) -> Result<Vec<String>> {
    match list.context("name the hosts, as in n[1-4]")? {
        path if path.starts_with('/') => {
            let file = caller::read_file(path.into()).with_context(|| format!("cannot read {path}"))?;
            Ok(hostlist::expand(&text_of(&file)?)?)
        }
        list => Ok(hostlist::expand(list)?),
    }
}
