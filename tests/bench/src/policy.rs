//! Submissions and starts beside a deep queue of 10,000 accounts, which are declared with a whole policy or only labels.

use anyhow::Result;
use rota_model::policy::{Account, Directory, Extent, Membership, Qos, Record, Resource, UserRecord, Weights};
use rota_model::units::GIB;
use rota_model::{AccountName, Config, JobSpec, Node, Seconds};
use rota_rpc::Client;
use serde_json::{Value, json};

use crate::blocked::{job, time_starts};
use crate::cluster::*;
use crate::intake::SBATCH;
use crate::pretenders::Pretenders;

const ACCOUNTS: u64 = 10_000;
const FACULTIES: u64 = 100;
const USERS_PER_ACCOUNT: u64 = 5;
const NODES: u64 = 1000;
const STARTS: u64 = 20_000;
/// One is over in a second or two, and differs from the next by a third.
const BURSTS: u64 = 8;

fn lab(number: u64) -> AccountName {
    format!("lab{}", number % ACCOUNTS).into()
}

/// It waits for a busy node. A hundred in a row are of one account.
fn waiting_job(number: u64) -> JobSpec {
    let mut spec = JobSpec { account: Some(lab(number / 100)), ..distinct_job(number) };
    spec.request.required_nodes = vec!["n1".into()];
    spec.request.time_limit = rota_model::TimeLimit::Of(Seconds(3600));
    spec
}

fn starting_job(number: u64) -> JobSpec {
    JobSpec { name: "burst".into(), account: Some(lab(number / 100 * 51)), ..job(1, 1, GIB, Seconds(3600)) }
}

/// Each limit is checked for every job, and none is reached.
fn directory() -> Directory {
    let limited = |name: AccountName, parent, limits: &[(Extent, Resource)]| {
        let mut account = Account { parent, ..Account::named(name) };
        account.entitlement.limits = limits.iter().map(|(extent, it)| (*extent, it.clone(), 1 << 30)).collect();
        Record::Account(account)
    };
    let faculty = |number: u64| AccountName::from(format!("faculty{}", number % FACULTIES));
    let of_labs = [(Extent::Budget, Resource::Billing), (Extent::QueuedPerUser, Resource::Jobs)];
    let faculties = (0..FACULTIES).map(|it| limited(faculty(it), None, &[(Extent::Running, Resource::Cpus)]));
    let labs = (0..ACCOUNTS).map(|it| limited(lab(it), Some(faculty(it)), &of_labs));
    let users = (0..ACCOUNTS * USERS_PER_ACCOUNT).map(|number| {
        let memberships = vec![Membership::of(lab(number))];
        Record::User(UserRecord { memberships, ..UserRecord::named(format!("user{number}")) })
    });
    let limits = [(Extent::PerJob, Resource::Cpus, 64)].into_iter().collect();
    faculties.chain(labs).chain(users).chain([Record::Qos(Qos { limits, ..Qos::named("normal") })]).collect()
}

fn add_policy(config: &mut Config) {
    config.directory = directory();
    config.policy.weights = Some(Weights { age: 100, fair_share: 1000, qos: 10_000, ..Weights::default() });
}

/// On empty nodes, and of accounts that have started nothing yet.
async fn time_burst(client: &Client, agents: &Pretenders, first: u64) -> Result<f64> {
    run("scancel --name=burst").await?;
    let is_busy = |node: &Node| node.used_cpus > 0 && node.name != "n1";
    until("idle nodes", async || Ok(count_nodes(client, is_busy).await? == 0)).await?;
    await_replicas(client).await?;
    agents.await_starts(0).await?;
    ms_of(async { tokio::try_join!(fill(client, first..first + STARTS, starting_job), agents.await_starts(STARTS)) })
        .await
}

pub async fn measure(jobs: u64, has_policy: bool) -> Result<Value> {
    let client = Client::from_env()?;
    let agents = Pretenders::start(&client, NODES as usize).await?;
    agents.await_welcomes(NODES as usize).await?;
    if has_policy {
        edit_config(&client, add_policy).await?;
    }
    run("sbatch --nodelist=n1 --exclusive --output=/dev/null --wrap=sleep\t3600").await?;
    until("n1 to be busy", async || Ok(run("squeue --noheader --format=%T").await? == "RUNNING")).await?;

    let accepted_per_s = fill(&client, 0..jobs, waiting_job).await?;
    await_replicas(&client).await?;
    let sbatch = Samples::of(&format!("{SBATCH} --account={}", lab(7)), 501).await?;
    let start = time_starts(&client, &agents, || starting_job(0)).await?;
    let mut bursts_ms = 0.0;
    for burst in 0..BURSTS {
        bursts_ms += time_burst(&client, &agents, burst * STARTS).await?;
    }
    Ok(json!({
        "accepted_per_s": accepted_per_s,
        "sbatch_p50_ms": sbatch.percentile(50),
        "start_p50_ms": start.percentile(50),
        "starts_per_s": (BURSTS * STARTS) as f64 * 1000.0 / bursts_ms,
    }))
}
