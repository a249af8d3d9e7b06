//! Submits a job.

use axum::http::StatusCode;
use rota_dialects::script::{self, Script};
use rota_dialects::slurm::{Options, Tool};
use rota_dialects::spelling::items;
use rota_dialects::{Environment, Submission};
use rota_listings::slurm::json::{Notice, Submitted};
use rota_listings::users;
use rota_model::{ProcessLimit, User};
use rota_proto::{LEVELS, NEW_LEVEL, NewJob, SubmitRequest};

use super::call::{Call, aside, patiently};
use super::description::{self, Arguments, JOB};
use super::failure::{Outcome, notice};
use super::input::{Field, INFINITE, Input, fields};

pub const SUBMISSION: &[Field] = fields! {
    "job": Object("job_desc_msg", JOB) => Read("The job.");
    "jobs": Objects("job_desc_msg", JOB) => Read("In its place, the parts of a heterogeneous job.");
    "script": Text => Read("The batch script, if the job does not have it.");
};

pub async fn submit(mut call: Call) -> Outcome {
    let (body, user, cluster) = (std::mem::take(&mut call.body), call.caller.user.clone(), call.name_only().name);
    let (request, arguments, warnings) = aside(move || translate(&body, &user, &cluster)).await??;
    let request = SubmitRequest { idempotency: call.idempotency(), ..request };
    let submit = || call.service.submit(&call.claim, request.clone(), call.traceparent.as_deref());
    let reply = patiently(submit).await.map_err(|error| arguments.blame(error.into()))?;
    call.warnings.extend(warnings.into_iter().chain(reply.warnings.iter().map(|warning| arguments.reword(warning))));
    call.answer(Submitted { id: if request.dry_run { 0 } else { reply.first_id }, messages: reply.warnings }).await
}

pub(super) fn translate(body: &Input, user: &User, cluster: &str) -> Outcome<(SubmitRequest, Arguments, Vec<Notice>)> {
    let (alone, parts): (Vec<_>, Vec<_>) = (body.objects("job").collect(), body.objects("jobs").collect());
    let (first, arguments) = match (&alone[..], &parts[..]) {
        ([job], []) | ([], [job]) => (*job, Arguments::of(job, false)?),
        ([], [first, ..]) => {
            let each = parts.iter().map(|part| Arguments::of(part, false)).collect::<Outcome<_>>()?;
            (*first, Arguments::joined(body.source("jobs"), each))
        }
        ([], []) => return Err(body.fault("job", "is missing")),
        _ => return Err(body.fault("jobs", "cannot be given together with job")),
    };
    alone.iter().chain(&parts).try_for_each(|job| check_whose(job, user, cluster))?;

    let holder = if first.text("script").is_none() && body.text("script").is_some() { body } else { first };
    let text = holder.text("script").ok_or_else(|| holder.fault("script", "is missing"))?;
    let script = Script::new(text.as_bytes()).map_err(|error| holder.fault("script", error))?;
    if !script.has_shebang() {
        return Err(holder.fault("script", "must start with the line of its interpreter, such as #!/bin/bash"));
    }
    let parsed = Options::parse(Tool::Sbatch, &description::caller(), &arguments.words());
    let mut options = parsed.map_err(|error| arguments.fault(error))?;
    let mut job = options.with_script_alone(&script).map_err(|error| arguments.fault(error))?;
    add_launch(&mut job, first)?;

    let mut warnings: Vec<_> = job.warnings.iter().map(|warning| arguments.reword(warning)).collect();
    if [script::SLURM, script::PBS].into_iter().any(|prefix| script.mentions(prefix)) {
        warnings
            .push(notice(&holder.source("script"), "its directives are not read, as in Slurm; state them as fields"));
    }
    for part in parts.iter().skip(1) {
        let differs = |field: &&str| !part.list(field).is_empty() && part.list(field) != first.list(field);
        let unread = ["script", "argv", "environment"].into_iter().filter(differs);
        let unread = unread.chain(part.objects("rlimits").map(|_| "rlimits"));
        warnings
            .extend(unread.map(|field| notice(&part.source(field), "is ignored: the script runs in the first part")));
    }
    let specs = [job.spec].into_iter().chain(options.later_specs());
    let jobs: Vec<_> = specs.map(|spec| NewJob { spec: Some(spec.into()), script: 0, environment: 1 }).collect();
    let request = SubmitRequest {
        heterogeneous: jobs.len() > 1,
        level: if jobs.len() > 1 { NEW_LEVEL } else { *LEVELS.start() },
        jobs,
        files: vec![job.script.into(), job.environment.encode().into()],
        dry_run: options.test_only,
        idempotency: None,
    };
    Ok((request, arguments, warnings))
}

/// A job runs here, and as the token's user. One that was meant otherwise must not run at all.
pub(super) fn check_whose(job: &Input, user: &User, cluster: &str) -> Outcome<()> {
    if job.text("clusters").is_some_and(|list| !items(list).any(|name| [cluster, "all", "-1"].contains(&name))) {
        return Err(job.fault("clusters", format!("must name this cluster, which is {cluster}")));
    }
    let refuse = |field, own: &str| {
        Err(job.fault(field, format!("must be the token's, {own}")).with_status(StatusCode::FORBIDDEN))
    };
    match (job.text("user_id"), job.text("group_id")) {
        (Some(named), _) if named != user.name && named != user.uid.to_string() => refuse("user_id", &user.name),
        (_, Some(named)) if named != user.gid.to_string() && named != users::group_name(user.gid) => {
            refuse("group_id", &user.gid.to_string())
        }
        _ => Ok(()),
    }
}

/// What a command would take from its own process.
fn add_launch(job: &mut Submission, description: &Input) -> Outcome<()> {
    let (launch, mut given) = (&mut job.spec.launch, Environment::default());
    for entry in description.list("environment") {
        let parts = entry.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, value) = parts.ok_or_else(|| {
            description.fault("environment", format!("{:?} is not NAME=value", format!("{entry:.80}")))
        })?;
        given.set(name, value);
    }
    (launch.login_environment, launch.keeps_tmp_dir) = (given.0.is_empty(), given.get("TMPDIR").is_some());
    // The variables that options set outrank the others, as they do for `sbatch`.
    given.0.append(&mut job.environment.0);
    job.environment = given;

    launch.submit_dir = launch.work_dir.clone();
    if let Some((command, arguments)) = description.list("argv").split_first() {
        launch.command = command.clone().into();
        launch.arguments = arguments.iter().map(|argument| argument.clone().into()).collect();
    }
    for limits in description.objects("rlimits") {
        for (field, words) in limits.values() {
            let soft = if words[0] == INFINITE { Ok(u64::MAX) } else { words[0].parse() };
            let soft = soft.map_err(|_| limits.fault(field.name, "must not be negative"))?;
            launch.limits.push(ProcessLimit { name: field.name.to_uppercase(), soft, propagate: true });
        }
    }
    Ok(())
}
