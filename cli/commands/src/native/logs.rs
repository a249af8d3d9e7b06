//! `rota logs`: a job's output file, as this host sees it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use clap::Args;
use rota_dialects::array::job_ref;
use rota_model::{Job, JobKind};
use serde::Serialize;

use crate::cluster::{Cluster, reference};
use crate::console;
use crate::facts::{JobFacts, Stream};
use crate::output::Output;

/// Network file systems send no notice of changes, so a followed file is looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct Logs {
    /// An id, such as 7 or 7_3
    job: String,
    /// Wait for the job to start, and go on until it has ended
    #[arg(short, long)]
    follow: bool,
    /// Print stderr in place of stdout
    #[arg(short = 'e', long)]
    stderr: bool,
    #[command(flatten)]
    output: Output,
}

/// A file that is printed as it grows.
#[derive(Default)]
struct Tail {
    file: Option<File>,
    /// The start of a character whose end is yet to be written.
    unfinished: Vec<u8>,
}

#[derive(Serialize)]
struct PieceJson<'a> {
    id: u64,
    text: std::borrow::Cow<'a, str>,
}

impl Logs {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect()?;
        let mut records = cluster.job(&job_ref(&self.job)?)?;
        records.dedup_by_key(|record| record.leader_id());
        let mut job = records.remove(0);
        let (label, first) = (&self.job, job.indices().first().unwrap_or(0));
        ensure!(
            records.is_empty() && job.indices().len() <= 1,
            "job {label} is an array; name a task, as in {label}_{first}"
        );
        ensure!(job.spec.kind == JobKind::Batch, "job {label} has no script; its output went to its own terminal");

        let mut tail = Tail::default();
        let mut watch = cluster.client().watch(vec![reference(&job)]);
        while self.follow && !job.state.has_ended() {
            match cluster.block_on(async { tokio::time::timeout(LOOK_EVERY, watch.next()).await }).ok().transpose()? {
                Some(Some(progress)) => job = progress.job.unwrap_or(job),
                Some(None) => break,
                None => {}
            }
            match self.print_new(&job, &mut tail) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                printed => printed?,
            }
        }
        match job.nodes().next() {
            None if job.state.has_ended() => bail!("job {label} never started; see `rota why {label}`"),
            None => bail!("job {label} has not started; wait for it with --follow, or see `rota why {label}`"),
            Some(node) => match self.print_new(&job, &mut tail) {
                Err(error) if tail.file.is_none() => Err(error).with_context(|| {
                    format!("cannot read {}, which the job writes on {node}", job.path(self.stream()).display())
                }),
                printed => Ok(printed?),
            },
        }
    }

    fn stream(&self) -> Stream {
        if self.stderr { Stream::Err } else { Stream::Out }
    }

    fn print_new(&self, job: &Job, tail: &mut Tail) -> io::Result<()> {
        let file = match &mut tail.file {
            Some(file) => file,
            None if job.allocation.is_none() => return Ok(()),
            None => tail.file.insert(File::open(job.path(self.stream()))?),
        };
        // A job that runs again starts its file afresh.
        if file.metadata()?.len() < file.stream_position()? {
            file.rewind()?;
        }
        let mut out = console::stdout();
        if !self.output.json {
            io::copy(file, &mut out)?;
        }
        while self.output.json && file.take(PIECE_BYTES).read_to_end(&mut tail.unfinished)? > 0 {
            let cut = ByteSlice::utf8_chunks(&tail.unfinished[..]).last().filter(|chunk| chunk.incomplete());
            let whole = tail.unfinished.len() - cut.map_or(0, |chunk| chunk.invalid().len());
            let piece = PieceJson { id: job.id.0, text: tail.unfinished[..whole].to_str_lossy() };
            writeln!(out, "{}", serde_json::to_string(&piece)?)?;
            tail.unfinished.drain(..whole);
        }
        out.flush()
    }
}
