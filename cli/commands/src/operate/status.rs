//! `rota cluster status` and `rota cluster verify`.

use anyhow::{Result, ensure};
use clap::Args;
use rota_proto::{Audit, Done, Member, Role};
use serde::Serialize;

use crate::cluster::Cluster;
use crate::console;
use crate::output::{Column, Output, print_json};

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

#[derive(Serialize)]
struct MemberJson<'a> {
    name: &'a str,
    address: &'a str,
    role: String,
    version: Option<&'a String>,
    applied_index: Option<u64>,
    snapshot_index: Option<u64>,
    lag: Option<u64>,
    differs_at: Option<u64>,
}

#[derive(Serialize)]
struct StatusJson<'a> {
    name: &'a str,
    cluster_id: &'a str,
    level: u32,
    leader: Option<&'a String>,
    epoch: u64,
    term: u64,
    members: Vec<MemberJson<'a>>,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let status = Cluster::connect()?.status()?;
        let leader = Some(&status.leader).filter(|name| !name.is_empty());
        if self.output.json {
            return print_json(&StatusJson {
                name: &status.name,
                cluster_id: &status.cluster_id,
                level: status.level,
                leader,
                epoch: status.epoch,
                term: status.term,
                members: status.members.iter().map(as_json).collect::<Vec<_>>(),
            });
        }
        for Member { name, differs_at, .. } in status.members.iter().filter(|member| member.differs_at > 0) {
            console::warn(format_args!("{name} differs from another controller since entry {differs_at}"));
        }
        if let Some(progress) = super::rotation::progress(&status) {
            console::note(progress);
        }
        let led = leader.map_or("no leader".into(), |name| format!("leader {name}"));
        console::say(format_args!(
            "cluster {}: {led}, term {}, feature level {}",
            status.name, status.term, status.level
        ))?;
        self.output.list(&status.members, COLUMNS, as_json)
    }
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct AuditJson<'a> {
    name: &'a str,
    state_digest: &'a str,
    history_digest: &'a str,
    problem: Option<&'a String>,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        const COLUMNS: &[Column<Audit>] = &[
            ("NAME", |audit| audit.member.clone()),
            ("STATE", |audit| format!("{:.16}", audit.state_digest)),
            ("HISTORY", |audit| format!("{:.16}", audit.history_digest)),
            ("PROBLEM", |audit| audit.problem.clone()),
        ];
        let cluster = Cluster::connect()?;
        let verify = cluster.client().call_waiting(|mut stub| async move { stub.verify(Done {}).await });
        let audits = cluster.block_on(verify)?.into_inner().audits;
        self.output.list(&audits, COLUMNS, |Audit { member, state_digest, history_digest, problem }| {
            let problem = Some(problem).filter(|problem| !problem.is_empty());
            AuditJson { name: member, state_digest, history_digest, problem }
        })?;
        ensure!(audits.iter().all(|audit| audit.problem.is_empty()), "not every controller passed its audit");
        let agree = |a: &Audit, b: &Audit| (&a.state_digest, &a.history_digest) == (&b.state_digest, &b.history_digest);
        ensure!(audits.is_sorted_by(agree), "the controllers differ; replace the one that stands alone");
        Ok(())
    }
}

fn as_json(member: &Member) -> MemberJson<'_> {
    MemberJson {
        name: &member.name,
        address: &member.address,
        role: role(member),
        version: known(member, &member.version),
        applied_index: known(member, member.applied_index),
        snapshot_index: known(member, member.snapshot_index),
        lag: known(member, member.lag),
        differs_at: (member.differs_at > 0).then_some(member.differs_at),
    }
}

fn role(member: &Member) -> String {
    member.role().as_str_name().trim_start_matches("ROLE_").to_lowercase()
}

fn known<T>(member: &Member, value: T) -> Option<T> {
    (member.role() != Role::Unreachable).then_some(value)
}
