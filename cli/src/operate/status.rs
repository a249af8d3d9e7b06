//! `rota cluster status`.

use anyhow::Result;
use clap::Args;
use rota_proto::{Member, Role};
use serde_json::json;

use crate::cluster::Cluster;
use crate::console;
use crate::native::{Column, Output, print_json};

const COLUMNS: &[Column<Member>] = &[
    ("NAME", |member| member.name.clone()),
    ("ROLE", role),
    ("ADDRESS", |member| member.address.clone()),
    ("VERSION", |member| known(member, &member.version).cloned().unwrap_or_default()),
    ("APPLIED", |member| known(member, member.applied_index.to_string()).unwrap_or_default()),
    ("LAG", |member| known(member, member.lag.to_string()).unwrap_or_default()),
];

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let status = Cluster::connect()?.status()?;
        let leader = Some(&status.leader).filter(|name| !name.is_empty());
        let as_json = |member: &Member| {
            json!({
                "name": member.name,
                "address": member.address,
                "role": role(member),
                "version": known(member, &member.version),
                "applied_index": known(member, member.applied_index),
                "snapshot_index": known(member, member.snapshot_index),
                "lag": known(member, member.lag),
            })
        };
        if self.output.json {
            return print_json(&json!({
                "name": status.name,
                "cluster_id": status.cluster_id,
                "level": status.level,
                "leader": leader,
                "term": status.term,
                "members": status.members.iter().map(as_json).collect::<Vec<_>>(),
            }));
        }
        let led = leader.map_or("no leader".into(), |name| format!("leader {name}"));
        console::say(format_args!(
            "cluster {}: {led}, term {}, feature level {}",
            status.name, status.term, status.level
        ))?;
        self.output.list(&status.members, COLUMNS, as_json)
    }
}

fn role(member: &Member) -> String {
    member.role().as_str_name().trim_start_matches("ROLE_").to_lowercase()
}

fn known<T>(member: &Member, value: T) -> Option<T> {
    (member.role() != Role::Unreachable).then_some(value)
}
