//! Admits a submission, and cuts it into commands of a bounded size.

use std::collections::BTreeSet;
use std::sync::Arc;

use prost::Message;
use ring::digest::{SHA256, digest};
use rota_model::{Bytes, Caller, JobId, JobKind, JobSpec, Mail, Moment, Refusal, Requeue, Turn};
use rota_proto::convert::read;
use rota_proto::{NEW_LEVEL, NewJob, SubmitReply, SubmitRequest};
use rota_scheduler::{Admission, Forecast, QueueBounds, check_deadline};
use rota_state::command::{Action, Command, Entry, File, Once, Submit};
use rota_state::{Hash, Packer, State};

use super::filter::{Answer, Question, Verdict};
use super::once::identity;
use super::parents::{Parents, job_in_a_cycle};
use super::{Intake, TRIES, heterogeneous, once};
use crate::error::{Error, Result, Unavailable};
use crate::store::History;
use crate::syntax::SYNTAX;
use crate::{mail, readers};

const MAX_SPEC_BYTES: usize = 2 << 20;
const MAX_ENVIRONMENT: Bytes = Bytes(8 << 20);
const MAX_ADDRESSES: usize = 32;
pub const MAX_WARNINGS: usize = 100;
const JOBS_PER_PART: usize = 1000;
pub const BYTES_PER_PART: usize = 1 << 20;
/// Below this, handing the work to another thread costs more than doing it.
const LIGHT_BYTES: usize = 64 << 10;

pub(super) struct Submission {
    pub caller: Caller,
    pub once: Once,
    specs: Vec<JobSpec>,
    /// For each job, the positions of its script and its environment among the files.
    file_positions: Vec<[u32; 2]>,
    files: Vec<File>,
    /// The feature level that it needs.
    level: u32,
    is_dry_run: bool,
    /// Its jobs are the parts of one.
    is_heterogeneous: bool,
}

struct Admitted {
    parts: Vec<Submit>,
    warnings: Vec<String>,
}

impl Intake {
    pub async fn submit(self: &Arc<Self>, caller: Caller, request: SubmitRequest) -> Result<SubmitReply> {
        let is_light = request.jobs.len() == 1 && request.encoded_len() < LIGHT_BYTES;
        // The first try goes by this controller's own view, which spares it a question to the leader.
        let mut state = self.consensus.replica.state();
        let view = state.clone();
        let submission = Arc::new(run_here_if_light(is_light, move || Submission::new(&view, caller, request)).await?);
        if is_light
            && submission.is_plain(&state)
            && let Some(reply) = self.submit_with_others(&submission).await
        {
            return reply;
        }
        let (caller, once) = (&submission.caller, submission.once);
        let (mut filtered_by, mut verdict) = (None, None);
        for tries in 0..TRIES {
            let is_current = tries > 0 || submission.is_dry_run;
            if is_current {
                state = self.consensus.read().await?;
            }
            // An entry that was admitted under an earlier configuration is refused, so no new filter is missed.
            let policy = &state.config().policy;
            if tries == 0 || filtered_by != policy.submit_filter {
                let (asked, count) = (submission.clone(), submission.specs.len());
                let questions =
                    (0..count).map(move |position| Question::of_submission(&asked.caller, &asked.specs[position]));
                verdict = self.filter.ask(policy, questions).await?.map(Arc::new);
                filtered_by.clone_from(&policy.submit_filter);
            }
            let cluster = || state.config().name.clone();
            let reply = |JobId(first_id), warnings| SubmitReply { first_id, warnings, cluster: cluster(), turn: None };
            let (view, replica, submitted) = (state.clone(), self.consensus.replica.clone(), submission.clone());
            let verdict = verdict.clone();
            let admit = move || submitted.admit(&view, &replica.history, verdict.as_deref(), is_current);
            let Admitted { parts, warnings } = match run_here_if_light(is_light, admit).await {
                Ok(admitted) => admitted,
                Err(_) if !is_current => continue,
                Err(refusal) => match state.earlier_reply(&once)?.and_then(|earlier| earlier.made.first_job()) {
                    // It was accepted under an earlier configuration.
                    Some(first) => return Ok(reply(first, Vec::new())),
                    None => return Err(refusal),
                },
            };
            if submission.is_dry_run {
                state.check_bounds(&parts[0].bounds, &caller.user.name)?;
                let view = state.clone();
                let turn = readers::run(move || Ok(turn_if_submitted(&view, once, parts))).await?;
                return Ok(SubmitReply { turn: turn.map(Into::into), ..reply(JobId(0), warnings) });
            }
            for part in parts {
                let Some(accepted) = self.try_commit(caller, once, Action::Submit(part)).await? else { break };
                if let Some(first) = accepted.made.first_job() {
                    return Ok(reply(first, warnings));
                }
            }
        }
        Err(Unavailable::StateKeptChanging.into())
    }
}

/// Submits to a copy of the state, and makes a forecast for that.
fn turn_if_submitted(state: &State, once: Once, parts: Vec<Submit>) -> Option<Turn> {
    let (mut copy, now, mut first) = (state.clone(), Moment::now(), None);
    for part in parts {
        let mut action = Action::Submit(part);
        copy.prepare(&mut action, now).ok()?;
        let commands = vec![Ok(Command { once: Some(once), action })];
        first = copy.apply(Entry { time: now, commands }).0.pop()?.ok()?.made.first_job();
    }
    Forecast::turn_of(&copy, now, first?)
}

async fn run_here_if_light<T: Send + 'static>(
    is_light: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if is_light { work() } else { readers::run(work).await }
}

impl Submission {
    fn new(state: &State, caller: Caller, request: SubmitRequest) -> Result<Self> {
        let SubmitRequest { idempotency, mut jobs, files, dry_run: is_dry_run, level, heterogeneous: is_heterogeneous } =
            request;
        if jobs.is_empty() {
            return Err(Error::Invalid("the submission has no job".into()));
        }
        if is_heterogeneous {
            heterogeneous::check_size(jobs.len(), jobs.iter().map(Message::encoded_len).sum(), MAX_SPEC_BYTES)?;
        }
        let hash = |content: &[u8]| Hash::try_from(digest(&SHA256, content).as_ref()).expect("a SHA-256 has 32 bytes");
        let files: Vec<_> = files.into_iter().map(|content| File { hash: hash(&content), content }).collect();
        // Not the environment: a command that is run again with the same key may well have another.
        let identity_of = |job: &mut NewJob| {
            let script = files.get(job.script as usize).map(|file| file.hash.into());
            [job.spec.as_mut().map(|spec| identity_of_spec(state, spec)), script].map(Option::unwrap_or_default)
        };
        let once = once(&caller, idempotency.as_ref(), jobs.iter_mut().flat_map(identity_of))?;
        let file_positions = jobs.iter().map(|job| [job.script, job.environment]).collect();
        let mut sizes = jobs.iter().map(|job| job.spec.as_ref().map_or(0, Message::encoded_len)).enumerate();
        let too_large = sizes.find(|&(_, size)| size > MAX_SPEC_BYTES);
        // The API lets a job leave out any part of its spec, and so all of it.
        let specs = jobs.into_iter().map(|job| read(job.spec.unwrap_or_default())).collect::<Result<Vec<_>, _>>()?;
        if let Some((position, size)) = too_large {
            let cause = format!("job has {size} bytes of options and arguments, and the limit is {MAX_SPEC_BYTES}");
            return Err(in_job(&specs, position, Error::OverLimit(cause)));
        }
        if let Some(position) = job_in_a_cycle(&specs) {
            return Err(in_job(&specs, position, Error::Invalid("its dependencies lead back to itself".into())));
        }
        Ok(Self { caller, once, specs, file_positions, files, level, is_dry_run, is_heterogeneous })
    }

    /// Whether it may share a command with others.
    fn is_plain(&self, state: &State) -> bool {
        let is_plain_cluster = !state.is_at_old_level() && state.config().policy.submit_filter.is_none();
        let stands_alone = !self.is_heterogeneous && self.specs.iter().all(|spec| spec.dependencies.is_none());
        is_plain_cluster && stands_alone && !self.is_dry_run && self.level <= state.header().level
    }

    /// A try by a current state relies on no stored file, since the loss of one may be why the first failed.
    fn admit(&self, state: &State, history: &History, verdict: Option<&Verdict>, is_current: bool) -> Result<Admitted> {
        let (needed, level) = (self.level, state.header().level);
        if needed > level || !state.is_founded() {
            return Err(Error::WrongState(format!(
                "the request needs feature level {needed}, and the cluster is at level {level}"
            )));
        }
        let answers = verdict.map(Result::as_ref).transpose().map_err(Refusal::clone)?;
        if self.is_heterogeneous {
            heterogeneous::refuse_arrays(&self.specs)?;
        }
        let (total, user) = (self.specs.len(), &self.caller.user);
        let (mut parents, mut sent, mut warnings) = (Parents::new(state, history), BTreeSet::new(), Vec::new());
        let mut admission = Admission::new(state, &SYNTAX, &self.caller, user);
        let (mut parts, mut packer, mut files, mut file_bytes) = (Vec::new(), Packer::default(), Vec::new(), 0);
        let (mut bounds, mut het_parts, mut het_files) = (Vec::new(), Vec::new(), Vec::new());
        for position in 0..total {
            let answer = answers.map(|answers| &answers[position]);
            let admitted = self.admit_job(state, position, answer, &mut admission, &mut parents, &mut warnings);
            let (spec, its_files) = admitted.map_err(|refusal| in_job(&self.specs, position, refusal))?;
            for &file in its_files.iter().flatten() {
                if sent.insert(file.hash) && (is_current || !state.has_file(user.uid, file.hash)) {
                    file_bytes += file.content.len();
                    files.push(file.clone());
                }
            }
            let hashes = its_files.map(|files| files.map(|file| file.hash));
            if self.is_heterogeneous {
                het_parts.push(spec);
                het_files.push(hashes);
                if position + 1 < total {
                    continue;
                }
                warnings.extend(heterogeneous::join(state, user, &mut het_parts)?);
                het_parts.drain(..).zip(&het_files).for_each(|(spec, &hashes)| packer.add(spec, hashes));
            } else {
                packer.add(spec, hashes);
            }
            let is_full = packer.count() == JOBS_PER_PART || packer.bytes() + file_bytes >= BYTES_PER_PART;
            if is_full || position + 1 == total {
                file_bytes = 0;
                bounds.push(admission.take_bounds());
                parts.push(Submit {
                    was_current: is_current,
                    total: total as u32,
                    offset: (position + 1 - packer.count()) as u32,
                    ended_parents: parents.take_ended(),
                    files: std::mem::take(&mut files),
                    ..packer.take(self.caller.clone(), state.header().config_revision)
                });
            }
        }
        let mut from_here_on = QueueBounds::default();
        for (part, bounds) in parts.iter_mut().zip(bounds).rev() {
            from_here_on.add(&bounds, 1);
            part.bounds = from_here_on.to_vec();
        }
        Ok(Admitted { parts, warnings })
    }

    /// Gives the spec with its defaults, and a batch job's script and environment.
    pub fn admit_job(
        &self,
        state: &State,
        position: usize,
        answer: Option<&Answer>,
        admission: &mut Admission,
        parents: &mut Parents,
        warnings: &mut Vec<String>,
    ) -> Result<(JobSpec, Option<[&File; 2]>)> {
        let mut spec = self.specs[position].clone();
        let message = answer.map(|answer| answer.apply_to(&mut spec)).transpose()?.flatten();
        let unmailed = spec.mail.as_ref().map(|mail| check_mail(state, mail)).transpose()?.flatten();
        for warning in message.into_iter().chain(admission.admit(&mut spec)?).chain(unmailed) {
            if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        begin_at_its_next_time(state, &mut spec, self.is_heterogeneous)?;
        check_deadline(state, &spec, Moment::now())?;
        spec.dependencies.iter_mut().try_for_each(|dependencies| parents.check(dependencies, &self.specs))?;
        if spec.kind != JobKind::Batch {
            return Ok((spec, None));
        }
        let [script, environment] = self.file_positions[position];
        let script = self.file("script", script, state.settings().max_script, " (setting max_script)")?;
        let environment = self.file("environment", environment, MAX_ENVIRONMENT, "")?;
        Ok((spec, Some([script, environment])))
    }

    fn file(&self, what: &str, position: u32, limit: Bytes, setting: &str) -> Result<&File> {
        let missing = || Error::Invalid(format!("the job's {what} is not among the request's files"));
        let file = self.files.get(position as usize).ok_or_else(missing)?;
        match file.content.len() as u64 {
            size if size > limit.0 => {
                Err(Error::OverLimit(format!("the {what} has {size} bytes, and the limit is {limit}{setting}")))
            }
            _ => Ok(file),
        }
    }
}

/// Without the command line, to which a repeat by hand adds its key.
fn identity_of_spec(state: &State, spec: &mut rota_proto::JobSpec) -> Vec<u8> {
    let line = spec.launch.as_mut().map(|launch| std::mem::take(&mut launch.submit_line));
    let identity = identity(state, "rota.v1.JobSpec", spec);
    spec.launch.iter_mut().zip(line).for_each(|(launch, line)| launch.submit_line = line);
    identity
}

/// For a job with a timetable.
fn begin_at_its_next_time(state: &State, spec: &mut JobSpec, is_heterogeneous: bool) -> Result {
    let Some(timetable) = &spec.timetable else { return Ok(()) };
    state.require_level(NEW_LEVEL, "a recurring job")?;
    if spec.kind != JobKind::Batch || spec.array.is_some() || is_heterogeneous || spec.requeue == Requeue::Never {
        return Err(Error::Invalid("a recurring job is one batch job, without --array or --no-requeue".into()));
    }
    spec.begin = Some(timetable.next(spec.begin.unwrap_or(Moment::EPOCH).max(Moment::now())).map_err(Error::Invalid)?);
    Ok(())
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
    let is_off = state.config().settings.mail_program.is_none();
    Ok((is_wanted && is_off).then(|| "this cluster sends no mail (setting mail_program)".into()))
}

/// Says which job was refused, unless it is the only one.
fn in_job(jobs: &[JobSpec], position: usize, cause: Error) -> Error {
    if jobs.len() == 1 {
        return cause;
    }
    Error::InJob { number: position + 1, name: jobs[position].name.clone(), cause: cause.into() }
}
