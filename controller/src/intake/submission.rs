//! Admits a submission, and cuts it into commands of a bounded size.

use std::collections::BTreeSet;
use std::sync::Arc;

use prost::Message;
use ring::digest::{SHA256, digest};
use rota_proto::log::command::Action;
use rota_proto::log::{Caller, File, Once, Submit};
use rota_proto::units::Bytes;
use rota_proto::{JobKind, JobSpec, Mail, NewJob, SubmitReply, SubmitRequest};
use rota_scheduler::Admission;
use rota_state::{Hash, Packer, State};

use super::parents::{Parents, job_in_a_cycle};
use super::{Intake, TRIES, once};
use crate::error::{Error, Result, Unavailable};
use crate::store::History;
use crate::syntax::SYNTAX;
use crate::{mail, readers};

const MAX_ENVIRONMENT_BYTES: u64 = 8 << 20;
const MAX_ADDRESSES: usize = 32;
const MAX_WARNINGS: usize = 100;
const JOBS_PER_PART: usize = 1000;
const BYTES_PER_PART: usize = 1 << 20;
/// Below this, handing the work to another thread costs more than doing it.
const LIGHT_BYTES: usize = 64 << 10;

struct Submission {
    caller: Caller,
    request: SubmitRequest,
    hashes: Vec<Hash>,
    once: Once,
}

struct Admitted {
    parts: Vec<Submit>,
    warnings: Vec<String>,
}

impl Intake {
    pub async fn submit(&self, caller: Caller, request: SubmitRequest) -> Result<SubmitReply> {
        let is_light = request.jobs.len() == 1 && request.encoded_len() < LIGHT_BYTES;
        let submission = Arc::new(run_here_if_light(is_light, || Submission::new(caller, request)).await?);
        let (caller, once) = (&submission.caller, submission.once);
        // The first try goes by this controller's own view, which spares it a question to the leader.
        let mut state = self.consensus.replica.state();
        for tries in 0..TRIES {
            let is_current = tries > 0 || submission.request.dry_run;
            if is_current {
                state = self.consensus.read().await?;
            }
            let reply = |first_id, warnings| SubmitReply { first_id, warnings, cluster: state.config().name.clone() };
            let (view, replica, submitted) = (state.clone(), self.consensus.replica.clone(), submission.clone());
            let Admitted { parts, warnings } =
                match run_here_if_light(is_light, move || submitted.admit(&view, &replica.history, is_current)).await {
                    Ok(admitted) => admitted,
                    Err(_) if !is_current => continue,
                    // It may have been accepted under an earlier configuration.
                    Err(refusal) => return Ok(reply(state.earlier_reply(&once)?.ok_or(refusal)?.id, Vec::new())),
                };
            if submission.request.dry_run {
                return Ok(reply(0, warnings));
            }
            for part in parts {
                match self.attempt(caller, once, Action::Submit(part)).await? {
                    Some(accepted) if accepted.id > 0 => return Ok(reply(accepted.id, warnings)),
                    Some(_staged) => {}
                    None => break,
                }
            }
        }
        Err(Unavailable::StateKeptChanging.into())
    }
}

async fn run_here_if_light<T: Send + 'static>(
    is_light: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if is_light { work() } else { readers::run(work).await }
}

impl Submission {
    fn new(caller: Caller, request: SubmitRequest) -> Result<Self> {
        if request.jobs.is_empty() {
            return Err(Error::Invalid("the submission has no job".into()));
        }
        if let Some(position) = job_in_a_cycle(&request.jobs) {
            let refusal = Error::Invalid("its dependencies lead back to itself".into());
            return Err(in_job(&request.jobs, position, refusal));
        }
        let hash = |file: &bytes::Bytes| Hash::try_from(digest(&SHA256, file).as_ref()).unwrap_or_default();
        let hashes: Vec<_> = request.files.iter().map(hash).collect();
        // Not the environment: a command that is run again with the same key may well have another.
        let identity = |job: &NewJob| {
            [job.spec().encode_to_vec(), hashes.get(job.script as usize).map(Vec::from).unwrap_or_default()]
        };
        let once = once(&caller, request.idempotency.as_ref(), request.jobs.iter().flat_map(identity))?;
        Ok(Self { caller, request, hashes, once })
    }

    fn admit(&self, state: &State, history: &History, sends_every_file: bool) -> Result<Admitted> {
        let (needed, level) = (self.request.level, state.header().level);
        if needed > level || !state.is_founded() {
            return Err(Error::WrongState(format!(
                "the request needs feature level {needed}, and the cluster is at level {level}"
            )));
        }
        let (jobs, uid) = (&self.request.jobs, self.caller.user().uid);
        let (mut parents, mut sent, mut warnings) = (Parents::new(state, history), BTreeSet::new(), Vec::new());
        let mut admission = Admission::new(state, &SYNTAX, &self.caller, self.caller.user());
        let (mut parts, mut packer, mut files, mut file_bytes) = (Vec::new(), Packer::default(), Vec::new(), 0);
        for (position, job) in jobs.iter().enumerate() {
            let admitted = self.admit_job(state, job, &mut admission, &mut parents, &mut warnings);
            let (spec, hashes) = admitted.map_err(|refusal| in_job(jobs, position, refusal))?;
            for file in [job.script, job.environment].map(|file| file as usize) {
                let Some(&hash) = self.hashes.get(file) else { continue };
                if spec.kind() == JobKind::Batch
                    && sent.insert(hash)
                    && (sends_every_file || !state.has_file(uid, hash))
                {
                    file_bytes += self.request.files[file].len();
                    files.push(File { hash: hash.into(), content: self.request.files[file].clone() });
                }
            }
            packer.add(spec, hashes);
            let is_full = packer.count() == JOBS_PER_PART || packer.bytes() + file_bytes >= BYTES_PER_PART;
            if is_full || position + 1 == jobs.len() {
                file_bytes = 0;
                parts.push(Submit {
                    caller: Some(self.caller.clone()),
                    config_revision: state.header().config_revision,
                    total: jobs.len() as u32,
                    offset: (position + 1 - packer.count()) as u32,
                    ended_parents: parents.take_ended(),
                    files: std::mem::take(&mut files),
                    ..packer.take()
                });
            }
        }
        Ok(Admitted { parts, warnings })
    }

    fn admit_job(
        &self,
        state: &State,
        job: &NewJob,
        admission: &mut Admission,
        parents: &mut Parents,
        warnings: &mut Vec<String>,
    ) -> Result<(JobSpec, [bytes::Bytes; 2])> {
        let mut spec = job.spec().clone();
        let unmailed = spec.mail.as_ref().map(|mail| check_mail(state, mail)).transpose()?.flatten();
        for warning in admission.admit(&mut spec)?.into_iter().chain(unmailed) {
            if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        spec.dependencies.iter_mut().try_for_each(|dependencies| parents.check(dependencies, &self.request.jobs))?;
        if spec.kind() != JobKind::Batch {
            return Ok((spec, Default::default()));
        }
        let script = self.hash_of("script", job.script, state.settings().max_script_bytes, " (setting max_script)")?;
        let environment = self.hash_of("environment", job.environment, MAX_ENVIRONMENT_BYTES, "")?;
        Ok((spec, [script, environment]))
    }

    fn hash_of(&self, what: &str, position: u32, limit: u64, setting: &str) -> Result<bytes::Bytes> {
        match self.request.files.get(position as usize).map(|file| file.len() as u64) {
            None => Err(Error::Invalid(format!("the job's {what} is not among the request's files"))),
            Some(size) if size > limit => Err(Error::OverLimit(format!(
                "the {what} has {size} bytes, and the limit is {}{setting}",
                Bytes(limit)
            ))),
            Some(_) => Ok(self.hashes[position as usize].to_vec().into()),
        }
    }
}

/// Gives a warning if the cluster sends no mail.
pub fn check_mail(state: &State, mail: &Mail) -> Result<Option<String>> {
    let addresses: Vec<_> = mail.to.split(',').map(str::trim).filter(|address| !address.is_empty()).collect();
    if addresses.len() > MAX_ADDRESSES {
        return Err(Error::Invalid(format!("a job mails at most {MAX_ADDRESSES} addresses")));
    }
    if let Some(address) = addresses.into_iter().find(|address| !mail::is_address(address)) {
        return Err(Error::Invalid(format!("{address:?} is not a mail address")));
    }
    let is_wanted = mail.on_begin || mail.on_end || mail.on_fail || mail.on_requeue;
    let is_off = state.config().settings().mail_program.is_empty();
    Ok((is_wanted && is_off).then(|| "this cluster sends no mail (setting mail_program)".into()))
}

/// Says which job was refused, unless it is the only one.
fn in_job(jobs: &[NewJob], position: usize, cause: Error) -> Error {
    if jobs.len() == 1 {
        return cause;
    }
    Error::InJob { number: position + 1, name: jobs[position].spec().name.clone(), cause: cause.into() }
}
