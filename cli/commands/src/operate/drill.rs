//! `rota cluster drill`: a failover on purpose, under probe jobs that are held and so take nothing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use rota_model::{JobFilter, JobId, JobKind, JobSpec};
use rota_proto::change_members_request::Action;
use rota_proto::{NewJob, SubmitRequest};
use rota_rpc::IdempotencyKey;
use serde::Serialize;

use super::members;
use crate::cluster::{Cluster, Ended};
use crate::console;
use crate::output::{Output, print_json};

const PROBES_BEFORE_AND_AFTER: usize = 10;
const PROBE_INTERVAL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Drill {
    #[command(flatten)]
    output: Output,
}

struct Probes<'a> {
    cluster: &'a Cluster,
    name: String,
    accepted: Vec<JobId>,
    longest_wait: Duration,
}

#[derive(Serialize)]
struct DrillJson<'a> {
    old_leader: &'a str,
    new_leader: &'a str,
    pause_ms: u128,
    probes: usize,
    lost: usize,
    doubled: usize,
}

impl Drill {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect()?;
        let name = format!("rota-drill-{:08x}", rand::random::<u32>());
        let filter = JobFilter { names: vec![name.clone()], ..JobFilter::default() };
        let mut probes = Probes { cluster: &cluster, name, accepted: Vec::new(), longest_wait: Duration::ZERO };
        let drilled =
            probes.through_a_failover().and_then(|leaders| Ok((leaders, cluster.jobs(filter.clone(), Ended::None)?)));
        cluster.cancel_matching(filter)?;
        let ([old, new], found) = drilled?;

        let found: BTreeSet<_> = found.iter().map(|job| job.id).collect();
        let lost = probes.accepted.iter().filter(|id| !found.contains(id)).count();
        let (count, pause_ms) = (probes.accepted.len(), probes.longest_wait.as_millis());
        let doubled = found.len() + lost - count;
        if self.output.json {
            print_json(&DrillJson { old_leader: &old, new_leader: &new, pause_ms, probes: count, lost, doubled })?;
        } else {
            console::say(format_args!("{old} fell silent, and {new} took over; submissions paused for {pause_ms} ms"))?;
            console::say(format_args!("of {count} probe jobs, {lost} were lost and {doubled} doubled"))?;
        }
        ensure!(lost + doubled == 0, "the drill has failed");
        Ok(())
    }
}

impl Probes<'_> {
    /// Gives the old leader and the new.
    fn through_a_failover(&mut self) -> Result<[String; 2]> {
        (0..PROBES_BEFORE_AND_AFTER).try_for_each(|_| self.submit())?;
        let (before, began) = (self.cluster.status()?, Instant::now());
        members::change(self.cluster, Action::FeignDeath(before.term))?;
        loop {
            (0..PROBES_BEFORE_AND_AFTER).try_for_each(|_| self.submit())?;
            let now = self.cluster.status()?;
            if now.term > before.term && !now.leader.is_empty() {
                return Ok([before.leader, now.leader]);
            }
            ensure!(began.elapsed() < PATIENCE, "no other controller took over from {}", before.leader);
        }
    }

    fn submit(&mut self) -> Result<()> {
        std::thread::sleep(PROBE_INTERVAL);
        let spec = JobSpec { name: self.name.clone(), hold: true, kind: JobKind::Standing, ..JobSpec::default() };
        let (key, began) = (IdempotencyKey::generate(), Instant::now());
        let jobs = &vec![NewJob { spec: Some(spec.into()), ..NewJob::default() }];
        let reply = self.cluster.block_on(self.cluster.client().call(|mut stub| async move {
            stub.submit(SubmitRequest {
                idempotency: Some(key.idempotency()),
                jobs: jobs.clone(),
                ..Default::default()
            })
            .await
        }))?;
        self.accepted.push(JobId(reply.get_ref().first_id));
        self.longest_wait = self.longest_wait.max(began.elapsed());
        Ok(())
    }
}
