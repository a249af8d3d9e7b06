//! `sbcast`: copies a file to each node of a job.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use prost::Message;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::quantity::positive;
use rota_proto::file_part::Part;
use rota_proto::{Done, FileHeader, FilePart, FileReceipt, errand};
use tokio::time::timeout;

use super::{Tunnel, places_of, running_jobs, running_step};
use crate::interactive::connect_through_agent;
use crate::slurm::steps::Target;
use crate::slurm::syntax;
use crate::{caller, console};

pub const SYNTAX: CommandSyntax<Options> =
    syntax(("sbcast", "SBCAST"), "SOURCE DEST", "Copies a file to each node of a job.", &[OPTIONS]);

/// Each node has a few of these on their way.
const PIECE_BYTES: u64 = 128 << 10;
const USUAL_TIMEOUT_SECONDS: u32 = 60;

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-f, --force", "replaces a file that exists; so does `SBCAST_FORCE`" => { o.force = true };
    "-p, --preserve", "keeps the file's times, beside its mode; so does `SBCAST_PRESERVE`" => { o.preserve = true };
    "-j, --jobid=JOB[.STEP]", "the nodes of this job or step; by default, of the job in which it runs" => { o.job = Some(v.string()) };
    "-t, --timeout=SECONDS" in "*_TIMEOUT", "how long a node may take over each piece; by default 60" => { o.timeout = Some(positive(v)?) };
    "-C, --compress[=LIBRARY]", "the file is sent as it is" => (Ignored);
    "-s, --size=BYTES", "the pieces have one size" => (Ignored);
    "-F, --fanout, --treewidth=N", "each node gets the file from this host" => (Ignored);
    "--exclude=PATHS", "no libraries are copied" => (Ignored);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "--send-libs[=yes|no]", "only no; copy each library with a command of its own"
        => { ensure!(v.eq_ignore_ascii_case("no"), "no libraries are copied; copy each with a command of its own") };
};

#[derive(Default)]
pub struct Options {
    force: bool,
    preserve: bool,
    job: Option<String>,
    timeout: Option<u32>,
}

pub fn sbcast(arguments: Vec<OsString>) -> Result<ExitCode> {
    let is_set = |name| std::env::var_os(name).is_some();
    let mut options =
        Options { force: is_set("SBCAST_FORCE"), preserve: is_set("SBCAST_PRESERVE"), ..Options::default() };
    let warnings = SYNTAX.read_variables(&mut options, &caller::environment())?;
    let parsed = SYNTAX.parse(&mut options, &caller::words(arguments))?;
    warnings.iter().chain(&parsed.warnings).for_each(console::warn);
    let [source, destination] = &parsed.operands[..] else {
        bail!("name the file and its copy, as in: sbcast data /tmp/data")
    };
    let [source, destination] = [source, destination].map(|path| Path::new(OsStr::from_bytes(path)));
    let id = options.job.clone().or_else(|| std::env::var("SLURM_JOB_ID").ok());
    let target = Target::parse(&id.context("it runs in no job; name one with --jobid")?)?;
    let mut file = File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
    let header = options.header(&file, source, destination)?;

    let cluster = connect_through_agent()?;
    let (jobs, mut jobs_by_place) = (running_jobs(&cluster, &target)?, BTreeMap::new());
    for (job, places) in &jobs {
        let of_step = target.step.as_ref().map(|step| running_step(job, step)).transpose()?.map(places_of);
        jobs_by_place.extend(of_step.unwrap_or(places.clone()).into_iter().map(|place| (place, job)));
    }
    cluster.block_on(async {
        let open = |(place, job)| Tunnel::open(cluster.client(), job, place, errand::Kind::WriteFile(Done {}));
        let mut tunnels = try_join_all(jobs_by_place.into_iter().map(open)).await?;
        // No node has written anything until all have found the name free, so they may share a file system.
        options.send_to_all(&mut tunnels, Part::Header(header)).await?;
        loop {
            let mut piece = Vec::new();
            let read = (&mut file).take(PIECE_BYTES).read_to_end(&mut piece);
            if read.with_context(|| format!("cannot read {}", source.display()))? == 0 {
                return options.send_to_all(&mut tunnels, Part::End(Done {})).await;
            }
            options.send_to_all(&mut tunnels, Part::Content(piece)).await?;
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn header(&self, file: &File, source: &Path, destination: &Path) -> Result<FileHeader> {
        let found = file.metadata()?;
        ensure!(!found.is_dir(), "{} is a directory", source.display());
        let mut path: PathBuf = std::path::absolute(destination)?;
        if destination.as_os_str().as_bytes().ends_with(b"/") {
            path.extend(source.file_name());
        }
        let time = |time: std::io::Result<SystemTime>| {
            let since = time.ok().filter(|_| self.preserve)?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            since.as_nanos().try_into().ok()
        };
        Ok(FileHeader {
            path: path.into_os_string().into_vec(),
            mode: found.mode(),
            replaces: self.force,
            accessed_ns: time(found.accessed()),
            modified_ns: time(found.modified()),
        })
    }

    async fn send_to_all(&self, tunnels: &mut [Tunnel], part: Part) -> Result<()> {
        let has_receipt = !matches!(part, Part::Content(_));
        let message = FilePart { part: Some(part) }.encode_to_vec();
        let seconds = self.timeout.unwrap_or(USUAL_TIMEOUT_SECONDS);
        let send = async |tunnel: &mut Tunnel| {
            let node = tunnel.node.clone();
            let deliver = async {
                // A node that fails says so at once, and hangs up.
                if tunnel.send(message.clone()).await && !has_receipt {
                    return Ok(());
                }
                let FileReceipt { problem } = tunnel.receive().await?;
                ensure!(problem.is_empty(), "{node}: {problem}");
                Ok(())
            };
            let late = || format!("{node} has not answered within {seconds} s; --timeout gives it longer");
            timeout(Duration::from_secs(seconds.into()), deliver).await.ok().with_context(late)?
        };
        try_join_all(tunnels.iter_mut().map(send)).await.map(drop)
    }
}
