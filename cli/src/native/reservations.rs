//! `rota reservations`.

use anyhow::Result;
use clap::{Args, Subcommand};
use rota_dialects::moment::{self, Tense};
use rota_dialects::time;
use rota_proto::change_reservation_request::Action;
use rota_proto::{Reservation, hostlist};
use serde_json::{Value, json};

use super::{Column, Reading, json, local_time};
use crate::clock;
use crate::cluster::Cluster;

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
    /// Who may run jobs in it
    #[arg(short, long, value_delimiter = ',')]
    users: Vec<String>,
    /// Whose jobs may run in it
    #[arg(short = 'A', long, value_delimiter = ',')]
    accounts: Vec<String>,
    /// It may overlap other reservations, and outranks them
    #[arg(long)]
    maintenance: bool,
}

const COLUMNS: &[Column<Reservation>] = &[
    ("RESERVATION", |it| it.name.clone()),
    ("START", |it| local_time(it.start_ms)),
    ("END", |it| local_time(it.end_ms)),
    ("NODES", |it| hostlist::fold(&it.nodes)),
    ("FOR", |it| {
        let maintenance = it.maintenance.then(|| "maintenance".to_owned());
        maintenance.into_iter().chain(it.users.clone()).chain(it.accounts.clone()).collect::<Vec<_>>().join(",")
    }),
];

impl Reservations {
    pub fn run(self) -> Result<()> {
        let (cluster, output) = (Cluster::connect_to_read(self.reading.stale)?, self.reading.output);
        match self.change {
            None => output.list(&cluster.nodes()?.reservations, COLUMNS, as_json),
            Some(Change::Create(create)) => {
                let reservation = create.reservation(&cluster)?;
                cluster.change_reservation(Action::Create(reservation.clone()))?;
                output.done(format_args!("reservation {} created", reservation.name), as_json(&reservation))
            }
            Some(Change::Delete { name }) => {
                cluster.change_reservation(Action::Delete(name.clone()))?;
                output.done(format_args!("reservation {name} deleted"), json!({ "name": name }))
            }
        }
    }
}

impl Create {
    fn reservation(self, cluster: &Cluster) -> Result<Reservation> {
        let start_ms = moment::slurm(&self.start, &clock::local(clock::now_ms()), Tense::Future)?;
        let seconds = self.length.as_deref().map(time::with_units).transpose()?;
        Ok(Reservation {
            name: self.name,
            nodes: named_or_all(cluster, &self.nodes)?,
            start_ms,
            end_ms: seconds.map_or(0, |seconds| start_ms + seconds * 1000),
            users: self.users,
            accounts: self.accounts,
            maintenance: self.maintenance,
        })
    }
}

/// A host list, or `ALL`.
pub fn named_or_all(cluster: &Cluster, list: &str) -> Result<Vec<String>> {
    if list.eq_ignore_ascii_case("all") {
        return Ok(cluster.config()?.node_names().cloned().collect());
    }
    Ok(hostlist::expand(list)?)
}

fn as_json(it: &Reservation) -> Value {
    json!({
        "name": it.name,
        "start": json::time(it.start_ms),
        "end": json::time(it.end_ms),
        "nodes": it.nodes,
        "users": it.users,
        "accounts": it.accounts,
        "maintenance": it.maintenance,
    })
}
