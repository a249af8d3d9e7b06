//! What Slurm keeps in its database: the history, accounts, users and QOS. As there, what is not found is an empty list.

use std::rc::Rc;

use futures::TryStreamExt;
use rota_dialects::accounting::settings::ADMIN_LEVELS;
use rota_dialects::accounting::tree;
use rota_dialects::array::{job_ref, split_ids};
use rota_dialects::spelling::word_for;
use rota_dialects::states::StateList;
use rota_listings::clock;
use rota_listings::slurm::associations::{Association, with_implicit_records};
use rota_listings::slurm::history::{Selection, past};
use rota_listings::slurm::json::{Accounted, Cluster, ListedAccount, ListedUser, Listing, Share, Style, Tres};
use rota_listings::slurm::shares::{Totals, account};
use rota_listings::slurm::tres::numbered;
use rota_model::policy::OTHERS;
use rota_model::{AccountName, Config, Job, JobFilter, JobState, Moment, hostlist};
use rota_proto::convert::write;
use rota_proto::{ListDirectoryRequest, ListJobsRequest};

use super::call::{Call, Jobs, patiently};
use super::cluster::list_with_nodes;
use super::failure::{Failure, Outcome};
use super::input::{Field, Input, fields};
use super::jobs::named_job;
use crate::error::Error;

const NOTHING_DELETED: &str = "what is deleted is not kept";
const NO_SUCH_FILTER: &str = "filter the answer instead";

pub const HISTORY: &[Field] = fields! {
    "start_time": Text => Read("Jobs since then, in seconds since 1970 or as for sacct.");
    "end_time": Text => Read("Jobs until then.");
    "step": Texts => Read("Only these jobs, however old.");
    "users": Texts => Read("Only these users' jobs, by name or number.");
    "groups": Texts => Read("Only these groups' jobs.");
    "state": Texts => Read("Only jobs in these states.");
    "job_name": Texts => Read("Only these names.");
    "account": Texts => Read("Only these accounts.");
    "partition": Texts => Read("Only these partitions.");
    "qos": Texts => Read("Only these QOS.");
    "reservation": Texts => Read("Only these reservations.");
    "node": Texts => Read("Only jobs on these nodes.");
    "wckey": Texts => Read("Only these wckeys.");
    "constraints": Texts => Read("Only jobs that asked for these features.");
    "cluster": Texts => Read("Only this cluster has jobs.");
    "skip_steps": Flag => Read("Leaves out the steps.");
    "show_duplicates": Flag => Read("Adds the earlier attempts of jobs that ran again.");
    "disable_truncate_usage_time": Flag => Moot("times are never cut to the period");
    "disable_wait_for_result": Flag => Moot("the history is always current");
    "association": Text => Refused(NO_SUCH_FILTER);
    "exit_code": Text => Refused(NO_SUCH_FILTER);
    "reason": Text => Refused(NO_SUCH_FILTER);
    "reservation_id": Text => Refused(NO_SUCH_FILTER);
};

pub const SHARES: &[Field] = fields! {
    "accounts": Texts => Read("Only these accounts.");
    "users": Texts => Read("Of the users, only these.");
};

pub const DETAILS: &[Field] = fields! {
    "with_assocs": Flag => Read("Adds the associations.");
    "with_coords": Flag => Read("Adds who coordinates what.");
    "with_deleted": Flag => Moot(NOTHING_DELETED);
};

pub const ACCOUNTS: &[Field] = fields! {
    "description": Texts => Read("Only accounts with one of these descriptions.");
    "WithAssociations": Flag => Read("Adds the associations.");
    "WithCoordinators": Flag => Read("Adds the coordinators.");
    "DELETED": Flag => Moot(NOTHING_DELETED);
};

pub const USERS: &[Field] = fields! {
    "admin_level": Words(&["None", "Operator", "Administrator"]) => Read("Only users of this level.");
    "default_account": Texts => Read("Only users with one of these as their default.");
    "with_assocs": Flag => Read("Adds the associations.");
    "with_coords": Flag => Read("Adds the accounts that they coordinate.");
    "with_deleted": Flag => Moot(NOTHING_DELETED);
};

pub const ASSOCIATIONS: &[Field] = fields! {
    "account": Texts => Read("Only those of these accounts.");
    "parent_account": Texts => Read("Only accounts directly under these.");
    "user": Texts => Read("Only those of these users.");
    "partition": Texts => Read("Only those for these partitions.");
    "qos": Texts => Read("Only those that may use one of these.");
    "default_qos": Texts => Read("Only those with one of these as their default.");
    "cluster": Texts => Read("Only this cluster has any.");
    "id": Text => Refused("associations go by their names");
};

pub const QOS: &[Field] = fields! {
    "name": Texts => Read("Only these.");
    "description": Texts => Read("Only those with one of these descriptions.");
    "with_deleted": Flag => Moot(NOTHING_DELETED);
    "id": Text => Refused("QOS go by their names");
    "preempt_mode": Text => Refused(NO_SUCH_FILTER);
};

/// A field that is not given admits all.
fn admits(query: &Input, field: &str, value: &str) -> bool {
    query.list(field).is_empty() || query.has(field, value)
}

fn moment(text: &str) -> anyhow::Result<Moment> {
    text.parse::<u32>().map_or_else(|_| past(text), |seconds| Ok(Moment::from_millis(u64::from(seconds) * 1000)))
}

pub async fn history(mut call: Call) -> Outcome {
    let (query, config) = (std::mem::take(&mut call.query), call.config().await?);
    let mut jobs: Vec<_> = query.parse("step", |list| split_ids(list).map(job_ref).collect())?.unwrap_or_default();
    if !call.name.is_empty() {
        jobs.push(named_job(&call)?);
    }
    clock::advance();
    let selection = Selection {
        since: query.parse("start_time", moment)?,
        until: query.parse("end_time", moment)?,
        states: query.parse("state", StateList::parse)?.unwrap_or_default(),
        wckeys: query.list("wckey").into(),
        features: query.list("constraints").into(),
    };
    let window = selection.window(!jobs.is_empty()).map_err(|error| query.fault("end_time", error))?;
    let own = &call.caller.user;
    let filter = JobFilter {
        jobs,
        // The history has an index by user. Other users go by the names in their jobs, which this host need not know.
        uids: Vec::from_iter((query.list("users") == [own.name.as_str()]).then_some(own.uid)),
        names: query.list("job_name").into(),
        partitions: query.list("partition").iter().map(|name| name.as_str().into()).collect(),
        accounts: query.list("account").iter().map(|name| AccountName::new(name)).collect(),
        qos: query.list("qos").into(),
        reservations: query.list("reservation").into(),
        nodes: query.parse("node", |list| Ok(hostlist::expand(list)?))?.unwrap_or_default(),
        ..JobFilter::default()
    };
    let with_steps = !query.is_set("skip_steps");
    let request = ListJobsRequest {
        filter: write(filter),
        ended_since_ms: Some(window.start().as_millis()),
        with_steps,
        with_earlier_attempts: query.is_set("show_duplicates"),
        ..ListJobsRequest::default()
    };
    let is_this_cluster = admits(&query, "cluster", &config.name);
    let is_wanted = std::sync::Arc::new(move |job: &Job| {
        let is_among = |field, number: u32, name: &dyn Fn() -> String| {
            admits(&query, field, &number.to_string()) || query.has(field, &name())
        };
        is_this_cluster
            && selection.admits(job, &window)
            && is_among("users", job.user.uid.0, &|| job.user.name.clone())
            && is_among("groups", job.user.gid, &|| rota_listings::users::group_name(job.user.gid))
    });
    let pages = call.jobs(request).await?.map_ok(move |page| {
        let is_wanted = is_wanted.clone();
        Box::new(page.into_iter().filter(move |job| is_wanted(job))) as Jobs
    });
    call.stream(config, pages, move |job| Accounted::new(Rc::new(job), |_| with_steps)).await
}

/// With the directory, or the part of it that `excerpt` names.
async fn config_with(call: &Call, excerpt: ListDirectoryRequest) -> Outcome<Config> {
    let directory = patiently(|| call.service.list_directory(&call.claim, excerpt.clone())).await?;
    let directory =
        with_implicit_records(directory).map_err(|error| Failure::from(Error::Internal(error.to_string())))?;
    Ok(Config { directory, ..call.config().await? })
}

fn everything() -> ListDirectoryRequest {
    ListDirectoryRequest { all_users: true, all_accounts: true, ..ListDirectoryRequest::default() }
}

pub async fn shares(mut call: Call) -> Outcome {
    let (query, config) = (std::mem::take(&mut call.query), config_with(&call, everything()).await?);
    let mut standings = patiently(|| call.service.standings(&call.claim)).await?;
    let filter = write(JobFilter { states: vec![JobState::Running], ..JobFilter::default() });
    let running: Vec<Job> =
        call.jobs(ListJobsRequest { filter, ..ListJobsRequest::default() }).await?.try_concat().await?;
    call.answer_with(config, move |site, reply, out| {
        let mut totals = Totals::of(&standings);
        running.iter().for_each(|job| totals.add_running(job, &site.config().directory));
        standings.retain(|it| {
            admits(&query, "accounts", account(it)) && it.user.iter().all(|user| admits(&query, "users", user))
        });
        let shares = standings.into_iter().map(|standing| Share { standing, totals: &totals });
        Listing::write(&reply, Style::Compact, &site, shares, out)
    })
    .await
}

pub async fn accounts(mut call: Call) -> Outcome {
    let (query, name) = (std::mem::take(&mut call.query), call.name.clone());
    let with_associations = query.is_set("with_assocs") || query.is_set("WithAssociations");
    let with_coordinators = query.is_set("with_coords") || query.is_set("WithCoordinators");
    let excerpt = ListDirectoryRequest { all_users: with_associations || with_coordinators, ..everything() };
    let config = config_with(&call, excerpt).await?;
    call.answer_with(config, move |site, reply, out| {
        let directory = &site.config().directory;
        let chosen = directory.accounts().filter(|it| name.is_empty() || it.name.eq_ignore_ascii_case(&name));
        let listed = chosen.filter(|it| admits(&query, "description", &it.description)).map(|account| {
            let associations = Association::within(directory, account).filter(|_| with_associations).collect();
            ListedAccount { account, associations, with_coordinators }
        });
        Listing::write(&reply, Style::Compact, &site, listed, out)
    })
    .await
}

pub async fn users(mut call: Call) -> Outcome {
    let (query, name) = (std::mem::take(&mut call.query), call.name.clone());
    let excerpt = ListDirectoryRequest { all_users: name.is_empty(), users: vec![name.clone()], ..everything() };
    let config = config_with(&call, excerpt).await?;
    call.answer_with(config, move |site, reply, out| {
        let directory = &site.config().directory;
        let chosen = directory.users().filter(|user| {
            (user.name != OTHERS && (name.is_empty() || user.name == name))
                && admits(&query, "admin_level", word_for(user.admin_level, ADMIN_LEVELS))
                && admits(&query, "default_account", tree::default_account(user))
        });
        let listed = chosen.map(|user| {
            let associations = Association::of_user(directory, user).filter(|_| query.is_set("with_assocs")).collect();
            ListedUser { user, associations, with_coordinators: query.is_set("with_coords") }
        });
        Listing::write(&reply, Style::Compact, &site, listed, out)
    })
    .await
}

pub async fn associations(mut call: Call) -> Outcome {
    let query = std::mem::take(&mut call.query);
    let users = query.list("user").to_vec();
    let config =
        config_with(&call, ListDirectoryRequest { all_users: users.is_empty(), users, ..everything() }).await?;
    call.answer_with(config, move |site, reply, out| {
        let chosen = Association::all(&site.config().directory).into_iter().filter(|it| {
            admits(&query, "cluster", &site.config().name)
                && admits(&query, "account", &it.account.name)
                && admits(&query, "parent_account", it.parent())
                && admits(&query, "user", it.member.map_or("", |(user, _)| &user.name))
                && admits(&query, "partition", it.partition())
                && admits(&query, "default_qos", it.entitlements().default_qos().unwrap_or_default())
                && (query.list("qos").is_empty()
                    || it.entitlements().allowed_qos().iter().any(|it| query.has("qos", it)))
        });
        Listing::write(&reply, Style::Compact, &site, chosen, out)
    })
    .await
}

pub async fn qos(mut call: Call) -> Outcome {
    let (query, name) = (std::mem::take(&mut call.query), call.name.clone());
    let config = config_with(&call, ListDirectoryRequest::default()).await?;
    call.answer_with(config, move |site, reply, out| {
        let chosen = site.config().directory.all_qos().filter(|it| name.is_empty() || it.name == name);
        let chosen =
            chosen.filter(|it| admits(&query, "name", &it.name) && admits(&query, "description", &it.description));
        Listing::write(&reply, Style::Compact, &site, chosen, out)
    })
    .await
}

pub async fn clusters(call: Call) -> Outcome {
    let nodes = call.nodes(false).await?.nodes;
    list_with_nodes(call, vec![Cluster], nodes).await
}

pub async fn tres(call: Call) -> Outcome {
    let config = call.config().await?;
    let all = numbered(&config).map(|(resource, _)| Tres(resource, 0));
    call.answer_with(config, |site, reply, out| Listing::write(&reply, Style::Compact, &site, all, out)).await
}
