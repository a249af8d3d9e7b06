//! `rota-controller replay`: does the work of `rota replay`, and speaks in its name.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use prost::Message;
use rota_host::replay::{Request, Setup, Source};
use rota_model::text::printable;
use rota_replay::{Cluster, Log, Replayed, Report};

/// What a shell reports for a command that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

pub fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return CLOSED_PIPE.into();
    }
    let _ = writeln!(io::stderr(), "rota: error: {}", printable(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let (request, name, log) = receive()?;
    let clusters = request.setups.iter().map(|setup| cluster(setup, &log)).collect::<Result<Vec<_>>>()?;
    // A replay may take minutes, which a mistyped folder must not waste.
    let swf = request.output.as_deref().map(Destination::create).transpose()?;
    let html = request.html.as_deref().map(Destination::create).transpose()?;

    let (bar, mut replays) = (progress_bar(log.job_count() * clusters.len())?, Vec::new());
    for (Setup { name, .. }, cluster) in request.setups.into_iter().zip(clusters) {
        let schedule = rota_replay::replay(&log, &cluster, request.forecasts, || bar.inc(1))?;
        replays.push(Replayed { name, cluster, schedule });
    }
    drop(bar);

    if let (Some(swf), Some(first)) = (swf, replays.first()) {
        match swf.path.extension().is_some_and(|extension| extension == "gz") {
            true => swf.fill(|out| rota_replay::write_swf_gzipped(&log, &first.schedule, out))?,
            false => swf.fill(|out| rota_replay::write_swf(&log, &first.schedule, out))?,
        }
    }
    let report = Report::new(&name, &log, &replays);
    if let Some(html) = html {
        html.fill(|out| report.write_html(out))?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match request.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => report.write_text(&mut out)?,
    }
    Ok(out.flush()?)
}

/// Gives the log with its name.
fn receive() -> Result<(Request, String, Log)> {
    let handed = fs::read(std::env::args_os().nth(2).context("this is for `rota replay` to run")?)?;
    let mut parts = handed.splitn(2, |&byte| byte == b'\n');
    let request: Request = serde_json::from_slice(parts.next().unwrap_or_default())?;
    let (name, log) = match &request.source {
        Source::History { cpus } => ("the history".into(), read_history(parts.next().unwrap_or_default(), *cpus)),
        Source::Log(path) if path == "-" => ("stdin".into(), Log::read(io::stdin().lock())),
        Source::Log(path) => (path.display().to_string(), File::open(path).map_err(Into::into).and_then(Log::read)),
    };
    let log = log.with_context(|| format!("cannot replay {name}"))?;
    Ok((request, name, log))
}

fn read_history(mut messages: &[u8], cpus: u64) -> Result<Log> {
    let mut jobs = Vec::new();
    while !messages.is_empty() {
        jobs.push(rota_proto::Job::decode_length_delimited(&mut messages)?.try_into()?);
    }
    Log::of_history(&jobs, cpus)
}

fn cluster(setup: &Setup, log: &Log) -> Result<Cluster> {
    match &setup.encoded_config {
        Some(encoded) => Cluster::configured(rota_proto::Config::decode(&encoded[..])?.try_into()?, log),
        None => Cluster::of_log(log),
    }
}

/// It shows only on a terminal, and is wiped when it is dropped.
fn progress_bar(jobs: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("started [{bar:24}] {human_pos} of {human_len} ({elapsed})")?;
    Ok(ProgressBar::new(jobs as u64).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear))
}

struct Destination<'a> {
    path: &'a Path,
    out: BufWriter<File>,
}

impl<'a> Destination<'a> {
    fn create(path: &'a OsStr) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: Path::new(path), out: BufWriter::new(file) })
    }

    fn fill(mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        let written = write(&mut self.out).and_then(|()| self.out.flush());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
