//! `rota reservations`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::{Args, Subcommand};
use rota_dialects::moment::{self, Tense};
use rota_dialects::spelling::choose;
use rota_dialects::time;
use rota_model::units::counted;
use rota_model::{
    AccountName, Job, JobFilter, JobState, Moment, Recurrence, Repetition, Reservation, ReservationChange, hostlist,
};
use serde::Serialize;

use super::Reading;
use crate::cluster::{Cluster, Ended};
use crate::json;
use crate::output::{Column, local_time};
use crate::{clock, consent, console};

#[derive(Args)]
pub struct Reservations {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Subcommand)]
enum Change {
    /// Set nodes aside
    Create(Create),
    /// Give them back
    Delete { name: String },
}

#[derive(Args)]
struct Create {
    name: String,
    /// Such as n[1-4], or ALL
    #[arg(short = 'w', long, value_name = "HOSTS")]
    nodes: String,
    /// Such as 16:00, now+2hours or 2030-01-20T08:00
    #[arg(long, value_name = "TIME", default_value = "now")]
    start: String,
    /// Such as 4h; without it, the reservation lasts until it is deleted
    #[arg(long = "for", value_name = "LENGTH")]
    length: Option<String>,
    /// Reserve only so many CPUs of each node
    #[arg(long, value_name = "N")]
    cpus_per_node: Option<u32>,
    /// hourly, daily, weekly, weekday or weekend
    #[arg(long, value_name = "WHEN", requires = "length")]
    repeat: Option<String>,
    /// Who may run jobs in it: users and @groups
    #[arg(short, long, value_delimiter = ',')]
    users: Vec<String>,
    /// Whose jobs may run in it
    #[arg(short = 'A', long, value_delimiter = ',')]
    accounts: Vec<String>,
    /// It may overlap other reservations, and outranks them
    #[arg(long)]
    maintenance: bool,
    /// Do not ask if jobs may still run on the nodes when the maintenance starts
    #[arg(short, long)]
    yes: bool,
}

const COLUMNS: &[Column<Reservation>] = &[
    ("RESERVATION", |it| it.name.clone()),
    ("START", |it| local_time(it.start)),
    ("END", |it| local_time(it.end)),
    ("REPEATS", |it| it.repetition.map(|it| it.recurrence.name().into()).unwrap_or_default()),
    ("NODES", |it| match it.cpus_per_node {
        Some(cpus) => format!("{} of {}", counted(cpus, "CPU"), hostlist::fold(&it.nodes)),
        None => hostlist::fold(&it.nodes),
    }),
    ("FOR", |it| {
        let maintenance = it.maintenance.then(|| "maintenance".to_owned());
        maintenance
            .into_iter()
            .chain(it.users.clone())
            .chain(it.accounts.iter().map(AccountName::to_string))
            .collect::<Vec<_>>()
            .join(",")
    }),
];

#[derive(Serialize)]
struct DeletedJson<'a> {
    name: &'a str,
}

impl Reservations {
    pub fn run(self) -> Result<()> {
        let (cluster, output) = (Cluster::connect_to_read(self.reading.stale)?, self.reading.output);
        match self.change {
            None => output.list(&cluster.nodes()?.reservations, COLUMNS, as_json),
            Some(Change::Create(create)) => {
                let is_confirmed = create.yes;
                let reservation = create.reservation(&cluster)?;
                if let Some(conflict) = jobs_in_the_way(&cluster, &reservation, None)? {
                    console::warn(conflict);
                    if reservation.maintenance && !is_confirmed {
                        consent::require("Reserve the nodes all the same?", "nothing was reserved")?;
                    }
                }
                cluster.change_reservation(ReservationChange::Create(reservation.clone()))?;
                output.done(format_args!("reservation {} created", reservation.name), as_json(&reservation))
            }
            Some(Change::Delete { name }) => {
                cluster.change_reservation(ReservationChange::Delete(name.clone()))?;
                output.done(format_args!("reservation {name} deleted"), DeletedJson { name: &name })
            }
        }
    }
}

impl Create {
    fn reservation(self, cluster: &Cluster) -> Result<Reservation> {
        let start = moment::slurm(&self.start, &clock::local(clock::now()), Tense::Future)?;
        let length = self.length.as_deref().map(time::with_units).transpose()?;
        let recurrence = self.repeat.map(|word| choose(&word, &Recurrence::NAMES)).transpose()?;
        Ok(Reservation {
            name: self.name,
            nodes: named_or_all(cluster, &self.nodes)?,
            start,
            end: length.map(|length| start + length),
            users: self.users,
            accounts: self.accounts.into_iter().map(Into::into).collect(),
            maintenance: self.maintenance,
            cpus_per_node: self.cpus_per_node,
            repetition: recurrence.map(|recurrence| repetition(recurrence, start)),
        })
    }
}

/// By the offset that this host's clock has at the start.
pub fn repetition(recurrence: Recurrence, start: Moment) -> Repetition {
    Repetition { recurrence, utc_offset: clock::local(start).offset().seconds() }
}

/// Says which running jobs may still be on the nodes when `wanted` starts, apart from those that were in the way of
/// its `earlier` form too.
pub fn jobs_in_the_way(
    cluster: &Cluster,
    wanted: &Reservation,
    earlier: Option<&Reservation>,
) -> Result<Option<String>> {
    const NAMED: usize = 10;
    let filter = JobFilter { states: vec![JobState::Running, JobState::Suspended], ..JobFilter::default() };
    let mut jobs = cluster.jobs(filter, Ended::None)?;
    let [mut wanted_nodes, earlier_nodes]: [BTreeSet<_>; 2] =
        [Some(wanted), earlier].map(|it| it.iter().flat_map(|it| &it.nodes).collect());
    if let Some(cpus) = wanted.cpus_per_node {
        let mut taken = BTreeMap::<_, usize>::new();
        let outside = jobs.iter().filter(|job| job.spec.request.reservation != wanted.name);
        for share in outside.filter(|job| reaches_into(job, wanted, &wanted_nodes)).flat_map(Job::shares) {
            *taken.entry(&share.node).or_default() += share.cpus.len();
        }
        for node in cluster.nodes()?.nodes {
            if taken.get(&node.name).is_none_or(|taken| taken + cpus as usize <= node.cpus as usize) {
                wanted_nodes.remove(&node.name);
            }
        }
    }
    jobs.retain(|job| {
        job.spec.request.reservation != wanted.name
            && reaches_into(job, wanted, &wanted_nodes)
            && !earlier.is_some_and(|earlier| reaches_into(job, earlier, &earlier_nodes))
    });
    if jobs.is_empty() {
        return Ok(None);
    }
    let describe = |job: &Job| match latest_end(job) {
        Some(end) => format!("{} of {} (until {})", job.id, job.user.name, local_time(end)),
        None => format!("{} of {} (no time limit)", job.id, job.user.name),
    };
    let mut named: Vec<_> = jobs.iter().take(NAMED).map(describe).collect();
    if jobs.len() > NAMED {
        named.push(format!("and {} more", jobs.len() - NAMED));
    }
    let (count, start) = (counted(jobs.len(), "job"), local_time(wanted.start));
    Ok(Some(format!("{count} may still run on these nodes at {start}: {}", named.join(", "))))
}

fn reaches_into(job: &Job, reservation: &Reservation, nodes: &BTreeSet<&String>) -> bool {
    latest_end(job).is_none_or(|end| end > reservation.start)
        && job.shares().iter().any(|share| nodes.contains(&share.node))
}

fn latest_end(job: &Job) -> Option<Moment> {
    Some(job.started()? + job.time_suspended(clock::now()) + job.spec.request.time_limit.length()?)
}

/// A host list, or `ALL`.
pub fn named_or_all(cluster: &Cluster, list: &str) -> Result<Vec<String>> {
    if list.eq_ignore_ascii_case("all") {
        return Ok(cluster.config()?.node_names().cloned().collect());
    }
    Ok(hostlist::expand(list)?)
}

#[derive(Serialize)]
struct ReservationJson<'a> {
    name: &'a str,
    start: Option<String>,
    end: Option<String>,
    nodes: &'a [String],
    users: &'a [String],
    accounts: Vec<&'a str>,
    maintenance: bool,
    cpus_per_node: Option<u32>,
    repeats: Option<&'static str>,
}

fn as_json(it: &Reservation) -> ReservationJson<'_> {
    ReservationJson {
        name: &it.name,
        start: json::time(it.start),
        end: json::time(it.end),
        nodes: &it.nodes,
        users: &it.users,
        accounts: json::names(&it.accounts),
        maintenance: it.maintenance,
        cpus_per_node: it.cpus_per_node,
        repeats: it.repetition.map(|it| it.recurrence.name()),
    }
}
