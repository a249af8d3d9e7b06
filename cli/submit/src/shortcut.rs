//! The usual submission: one job, in one frame to the agent, answered at the first try.

use std::cell::{Cell, OnceCell};
use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use prost::Message;
use rota_call::frame::{self, Failure};
use rota_call::route::{self, Route, WARN_AFTER};
use rota_dialects::slurm::{Options, Tool};
use rota_model::{Config, JobId};
use rota_proto::{ConfigReply, GetConfigRequest, PreparedSubmission, Receipt, SubmitReply, SubmitRequest, convert};

use crate::bundle::{JobBundle, key};
use crate::script::{Lookup, read_job};
use crate::{caller, console, qsub, receipt};

/// The timeout of a lookup over gRPC begins after this, so it is short.
const LOOKUP_PATIENCE: Duration = Duration::from_millis(500);

pub enum Progress {
    Submitted,
    /// The command needs more than one call. It has printed and sent nothing.
    Declined,
    /// It must be sent over gRPC, with the retries that come with that.
    Prepared(PreparedSubmission),
}

/// `sbatch` and `rota submit`.
pub fn batch(tool: Tool, arguments: &[OsString]) -> Result<Progress> {
    let is_usual = |Options { batch, test_only, clusters, .. }: &Options| {
        !(batch.wait || batch.json || *test_only) && batch.bulk.is_none() && clusters.is_empty()
    };
    let caller = caller::current()?;
    let mut options = Options::parse(tool, &caller, &caller::words(arguments.into()))?;
    if !is_usual(&options) {
        return Ok(Progress::Declined);
    }
    let cluster = FramedLookup::default();
    let job = read_job(&caller, &mut options, &cluster);
    // The script's directives have their say too.
    if cluster.has_failed.get() || (job.is_ok() && !is_usual(&options)) {
        return Ok(Progress::Declined);
    }
    let bundle = JobBundle::of_one(job?, options.later_specs());
    submit(bundle, options.batch.key.as_deref(), receipt::of_batch(&options, None))
}

pub fn qsub(arguments: &[OsString]) -> Result<Progress> {
    let cluster = FramedLookup::default();
    let read = qsub::read_job(&caller::current()?, &caller::words(arguments.into()), &cluster);
    if cluster.has_failed.get() {
        return Ok(Progress::Declined);
    }
    let (options, job) = read?;
    if options.interactive || options.verify || options.wait {
        return Ok(Progress::Declined);
    }
    let receipt = receipt::of_qsub(&options, &job.spec, &cluster.config()?.name);
    submit(JobBundle::of_one(job, Vec::new()), options.key.as_deref(), receipt)
}

fn submit(bundle: JobBundle, stated_key: Option<&str>, receipt: Option<Receipt>) -> Result<Progress> {
    let key = key(stated_key)?;
    let request = SubmitRequest { idempotency: Some(key.idempotency()), ..bundle.warn_and_pack() };
    let began = Instant::now();
    let unanswered_ms = match call::<SubmitReply>("Submit", &request, WARN_AFTER) {
        Ok(reply) => {
            console::warn_of(&reply.warnings);
            receipt::print(receipt, JobId(reply.first_id))?;
            return Ok(Progress::Submitted);
        }
        Err(Failure::Refused(message)) => bail!(message),
        Err(Failure::Unsent) => None,
        Err(Failure::Unanswered) => Some(began.elapsed().as_millis() as u64),
    };
    Ok(Progress::Prepared(PreparedSubmission { request: Some(request), key: key.to_string(), receipt, unanswered_ms }))
}

/// If the variables are wrong, the client of gRPC says how.
fn call<R: Message + Default>(method: &str, request: &impl Message, patience: Duration) -> Result<R, Failure> {
    match (Route::from_env(), route::timeout()) {
        (Ok(Route::Socket(path)), Ok(timeout)) => frame::call(&path, method, request, patience.min(timeout)),
        _ => Err(Failure::Unsent),
    }
}

/// Notes when it has no answer, since the error that a dialect makes of that is no fault of the script.
#[derive(Default)]
struct FramedLookup {
    config: OnceCell<Config>,
    has_failed: Cell<bool>,
}

impl FramedLookup {
    fn fail(&self) -> anyhow::Error {
        self.has_failed.set(true);
        anyhow!("the lookup needs gRPC")
    }
}

impl Lookup for FramedLookup {
    fn config(&self) -> Result<&Config> {
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let request = GetConfigRequest { without_directory: true, ..GetConfigRequest::default() };
        let reply: ConfigReply = call("GetConfig", &request, LOOKUP_PATIENCE).map_err(|_| self.fail())?;
        let config = convert::read(reply.config)?;
        Ok(self.config.get_or_init(|| config))
    }

    fn own_jobs_named(&self, _: &str) -> Result<Vec<JobId>> {
        Err(self.fail())
    }
}
