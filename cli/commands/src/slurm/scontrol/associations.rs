//! `scontrol show assoc_mgr`: each limit of an association, with its use in parentheses.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rota_dialects::accounting::settings::{ADMIN_LEVELS, write_shares};
use rota_dialects::accounting::{Setting, find, tree, tres};
use rota_dialects::spelling::word_for;
use rota_model::Config;
use rota_model::policy::{Extent, Resource, Resources, Standing, UserRecord};

use super::records::{Record, record};
use super::{Session, abbreviated};
use crate::console;
use crate::slurm::sacctmgr::associations::{Association, with_implicit_records};
use crate::slurm::sacctmgr::query::{Query, Wanted, admits};
use crate::slurm::terms::nullable;

pub fn show(session: &Session, words: &[String]) -> Result<()> {
    let (mut query, mut kinds) = (Query::default(), None);
    for word in words {
        let setting = Setting::parse(word).with_context(|| format!("{word:?} is not users=, accounts= or flags="))?;
        let keys: [(_, &mut Wanted); _] =
            [("Users", &mut query.users), ("Accounts", &mut query.accounts), ("Flags", &mut kinds)];
        *find(&setting.key, keys.into_iter())? = Some(setting.list().map(String::from).collect());
    }
    for kind in kinds.iter_mut().flatten() {
        *kind = abbreviated(kind, ["users", "assoc", "qos"].into_iter().map(|it| (it, it)))?.into();
        ensure!(kind != "qos", "QOS are listed by `sacctmgr show qos`");
    }
    let cluster = session.cluster()?;
    let config =
        Config { directory: with_implicit_records(cluster.directory(&query.excerpt(true))?)?, ..cluster.config()? };
    console::say("Current Association Manager state\n")?;
    if admits(&kinds, "users") {
        console::say("User Records\n")?;
        session.print(config.directory.users().filter(|it| query.selects_user(it)).map(user), "users")?;
    }
    if admits(&kinds, "assoc") {
        let key = |it: &Standing| (it.account.clone(), it.user.clone());
        let standings: BTreeMap<_, _> = cluster.standings()?.into_iter().map(|it| (key(&it), it)).collect();
        let records = Association::all(&config.directory).into_iter().filter(|it| query.selects(*it)).map(|it| {
            let key = (Some(it.account.name.clone()), it.member.map(|(user, _)| user.name.clone()));
            association(it, standings.get(&key), &config)
        });
        console::say("Association Records\n")?;
        session.print(records, "associations")?;
    }
    Ok(())
}

fn user(it: &UserRecord) -> Record {
    record! {
        "UserName" => it.name, "DefAccount" => nullable(tree::default_account(it)),
            "AdminLevel" => word_for(it.admin_level, ADMIN_LEVELS);
    }
}

fn association(it: Association, standing: Option<&Standing>, config: &Config) -> Record {
    let limits = it.limits_in_force();
    let (running, spent) = standing.map(|it| (it.running.clone(), it.spent.clone())).unwrap_or_default();
    let queued = Resources { jobs: standing.map_or(0, |it| it.queued), ..Resources::default() };
    let with_use = |extent, resource: Resource, used: &Resources| {
        let limit = limits.get(extent, resource.clone()).map_or("N".into(), |amount| amount.to_string());
        format!("{limit}({})", used.get(&resource) / resource.parts())
    };
    let each_tres = |extent, used: &Resources| {
        let name = |resource: &Resource| tres::name(resource, |name| config.licences.contains_key(name));
        let items = tres::known(config).into_iter().map(|it| format!("{}={}", name(&it), with_use(extent, it, used)));
        items.collect::<Vec<_>>().join(",")
    };
    let stated = |extent| {
        let amounts = limits.of(extent).filter(|it| *it.0 != Resource::Time);
        tres::write(amounts.map(|(resource, amount)| (resource.clone(), amount)), config)
    };
    let minutes = limits.get(Extent::PerJob, Resource::Time).map(|seconds| seconds.div_ceil(60).to_string());
    record! {
        "ClusterName" => config.name, "Account" => it.account.name,
            "UserName" => it.member.map_or("", |(user, _)| &user.name), "Partition" => it.partition(),
            "Priority" => it.entitlements().priority();
        "SharesRaw" => write_shares(it.shares()), "UsageRaw" => standing.map_or(0, |it| it.usage);
        "ParentAccount" => it.parent();
        "GrpJobs" => with_use(Extent::Running, Resource::Jobs, &running);
        "GrpSubmitJobs" => with_use(Extent::Queued, Resource::Jobs, &queued),
            "GrpWall" => with_use(Extent::Budget, Resource::Jobs, &spent);
        "GrpTRES" => each_tres(Extent::Running, &running);
        "GrpTRESMins" => each_tres(Extent::Budget, &spent);
        "MaxJobs" if it.member.is_some() => with_use(Extent::RunningPerUser, Resource::Jobs, &running),
            "MaxSubmitJobs" if it.member.is_some() => with_use(Extent::QueuedPerUser, Resource::Jobs, &queued),
            "MaxWallPJ" => minutes.unwrap_or_default();
        "MaxTRESPJ" => stated(Extent::PerJob);
        "MaxTRESPN" => stated(Extent::PerNode);
        "MaxTRESMinsPJ" => stated(Extent::MinutesPerJob);
    }
}
