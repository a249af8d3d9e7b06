//! `scontrol listpids`: the processes of the jobs on this node.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use rota_model::live::ShareSample;
use rota_proto::Done;
use rota_proto::convert::read;
use rota_rpc::local_jobs_client::LocalJobsClient;
use rota_transport::MAX_MESSAGE_BYTES;

use super::Session;
use crate::console;
use crate::slurm::steps::Target;

pub fn list(session: &Session, words: &[String]) -> Result<()> {
    ensure!(words.len() <= 1, "write listpids [JOB[.STEP]]; it lists those of the node on which it runs");
    let target = words.first().filter(|word| *word != "*").map(|word| Target::parse(word)).transpose()?;
    let cluster = session.cluster()?;
    let job = match &target {
        Some(target) if !target.job.indices.is_empty() => cluster.job(&target.job)?.first().map(|job| job.id),
        target => target.as_ref().map(|target| target.job.id),
    };
    cluster.client().socket().context("the processes are known to this host's agent, which ROTA_TOKEN bypasses")?;
    let mut agent = LocalJobsClient::new(cluster.client().channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut shares: Vec<ShareSample> = read(cluster.block_on(agent.list(Done {}))?.into_inner().shares)?;
    shares.retain(|share| job.is_none_or(|job| job == share.job));
    shares.sort_by_key(|share| share.job);

    let (named, mut rows) = (target.and_then(|target| target.step), Vec::new());
    for (job, step) in shares.iter().flat_map(|share| share.steps.iter().map(move |step| (share.job, step))) {
        for pid in step.pids().filter(|_| named.as_ref().is_none_or(|named| *named == step.step)) {
            let task = step.tasks.iter().find(|task| task.pids.first() == Some(&pid));
            let [local, rank] =
                task.map_or(["-".into(), "-".into()], |it| [it.local_number, it.rank].map(|it| it.to_string()));
            rows.push([pid.to_string(), job.to_string(), step.step.clone(), local, rank]);
        }
    }
    let whose = words.first().map_or("a job".into(), |word| format!("job {word}"));
    ensure!(!rows.is_empty(), "this host has no process of {whose} that you may see");
    let (mut out, headings) = (console::stdout(), ["PID", "JOBID", "STEPID", "LOCALID", "GLOBALID"].map(String::from));
    for [pid, job, step, local, rank] in [headings].into_iter().chain(rows) {
        writeln!(out, "{pid:8} {job:8} {step:8} {local:7} {rank:8}")?;
    }
    Ok(out.flush()?)
}
