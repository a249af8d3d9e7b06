//! `sacctmgr show`.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rota_listings::slurm::json::{Cluster, ListedAccount, ListedUser, Site, Tres};
use rota_model::Config;
use rota_model::policy::{Directory, ROOT_ACCOUNT, Resource};

use super::Session;
use super::associations::{Association, with_implicit_records};
use super::fields::{self, Row};
use super::modify::selected_qos;
use super::query::{Entity, Query, Verb, admits};
use crate::cluster::Excerpt;
use crate::slurm::table::{choose, columns};
use crate::slurm::{json, tres};

const ACCOUNT: &str = "Account,Description,Organization";
const OF_ACCOUNT: &str = ",Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,\
                          GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const USER: &str = "User,DefaultAccount,AdminLevel";
const OF_USER: &str =
    ",Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const ASSOCIATION: &str = "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,\
                           MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,\
                   GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,\
                   MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxTRESRunMinsPA,MaxTRESRunMinsPU,MaxJobsPA,MaxSubmitPA,\
                   MinTRES";
const CLUSTER: &str = "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,\
                       MaxWall,QOS,DefaultQOS";

pub fn show(session: &Session, words: &[String]) -> Result<ExitCode> {
    let (entity, mut query) = Query::parse(Verb::Show, words)?;
    ensure!(query.settings.is_empty(), "show takes conditions, and no `set`");
    query.with_associations |= session.options.with_associations;
    let mut config = session.cluster.config()?;
    let part = |is_wanted: bool, fields: &'static str| if is_wanted { fields } else { "" };
    let coordinators = part(query.with_coordinators, ",Coordinators");
    let (usual, excerpt) = match entity {
        Entity::Account => (
            [ACCOUNT, part(query.with_associations, OF_ACCOUNT), coordinators].concat(),
            query.excerpt(query.with_associations),
        ),
        Entity::User => ([USER, coordinators, part(query.with_associations, OF_USER)].concat(), query.excerpt(true)),
        Entity::Association => (ASSOCIATION.into(), query.excerpt(true)),
        Entity::Qos => (QOS.into(), Excerpt::default()),
        Entity::Cluster => (CLUSTER.into(), Excerpt { accounts: vec![ROOT_ACCOUNT.into()], ..Excerpt::default() }),
        Entity::Tres => return show_tres(session, &query, &config),
        Entity::Coordinator => bail!("coordinators are listed with: show account WithCoord"),
    };
    let excerpt = match (query.with_coordinators, entity) {
        (false, _) => excerpt,
        // A user also coordinates the accounts below theirs, and an account has the coordinators of those above it.
        (true, Entity::User) => Excerpt { all_accounts: true, ..excerpt },
        _ if excerpt.all_accounts => Excerpt { all_users: true, ..excerpt },
        _ => {
            let found = session.cluster.directory(&excerpt)?;
            let accounts = found.accounts().map(|it| it.name.to_string()).chain([ROOT_ACCOUNT.into()]).collect();
            Excerpt { accounts, with_members: true, with_subaccounts: false, ..excerpt }
        }
    };
    config.directory = with_implicit_records(session.cluster.directory(&excerpt)?)?;
    let qos = selected_qos(&query, &config.directory)?;
    let rows = match entity {
        _ if !query.is_for(&config.name) => Vec::new(),
        Entity::Account => accounts(&config.directory, &query),
        Entity::User => users(&config.directory, &query),
        Entity::Qos => {
            qos.iter().map(|it| Row { qos: Some(it), limits: it.limits.clone(), ..Row::default() }).collect()
        }
        Entity::Cluster => {
            Association::all(&config.directory).into_iter().take(1).map(|it| Row::of(it, &query)).collect()
        }
        _ => rows(Association::all(&config.directory), &query).collect(),
    };
    if session.options.json {
        return print_json(session, entity, &query, config.clone(), &rows).map(|()| ExitCode::SUCCESS);
    }
    let format = query.format.as_ref().map_or(usual, |names| names.join(","));
    session.options.look.print(&choose(&format, || fields::all(&config, &query))?, rows).map(|()| ExitCode::SUCCESS)
}

/// An account or a user is one record, where the table has a row for each of its associations.
fn print_json(session: &Session, entity: Entity, query: &Query, config: Config, rows: &[Row]) -> Result<()> {
    let (site, with_coordinators) = (Site::here(config), query.with_coordinators);
    let names = |row: &Row| (row.account.map(|it| it.name.clone()), row.user.map(|it| it.name.clone()));
    let groups = rows.chunk_by(|a, b| names(a) == names(b));
    let groups = groups.map(|rows| (&rows[0], rows.iter().filter_map(|row| row.association).collect()));
    match entity {
        Entity::Account => {
            let accounts = groups.filter_map(|(row, associations)| {
                Some(ListedAccount { account: row.account?, associations, with_coordinators })
            });
            json::print(&site, accounts)
        }
        Entity::User => {
            let users = groups.filter_map(|(row, associations)| {
                Some(ListedUser { user: row.user?, associations, with_coordinators })
            });
            json::print(&site, users)
        }
        Entity::Qos => json::print(&site, rows.iter().filter_map(|row| row.qos)),
        Entity::Cluster => json::print(&site.with_nodes(session.cluster.nodes()?.nodes), rows.iter().map(|_| Cluster)),
        _ => json::print(&site, rows.iter().filter_map(|row| row.association)),
    }
}

fn rows<'a>(all: impl IntoIterator<Item = Association<'a>>, query: &Query) -> impl Iterator<Item = Row<'a>> {
    all.into_iter().filter(|it| query.selects(*it)).map(|it| Row::of(it, query))
}

fn accounts<'a>(directory: &'a Directory, query: &Query) -> Vec<Row<'a>> {
    let mut listed = Vec::new();
    for account in directory.accounts().filter(|account| query.selects_account(directory, account)) {
        let selected = rows(Association::within(directory, account), query);
        match query.with_associations {
            true => listed.extend(selected.map(|row| Row { account: Some(account), ..row })),
            false => listed.extend(selected.take(1).map(|_| Row { account: Some(account), ..Row::default() })),
        }
    }
    listed
}

fn users<'a>(directory: &'a Directory, query: &Query) -> Vec<Row<'a>> {
    let mut listed = Vec::new();
    for user in directory.users().filter(|user| query.selects_user(user)) {
        let selected: Vec<_> = rows(Association::of_user(directory, user), query).collect();
        if query.with_associations && !selected.is_empty() {
            listed.extend(selected.into_iter().map(|row| Row { user: Some(user), ..row }));
        } else if !selected.is_empty() || !query.narrows_memberships() {
            listed.push(Row { user: Some(user), ..Row::default() });
        }
    }
    listed
}

fn show_tres(session: &Session, query: &Query, config: &Config) -> Result<ExitCode> {
    let chosen = tres::numbered(config).filter(|(it, _)| admits(&query.qos, &tres::type_and_name(it, config).1));
    if session.options.json {
        json::print(&Site::here(config.clone()), chosen.map(|(resource, _)| Tres(resource, 0)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let row = |(resource, id): (Resource, u32)| {
        let (kind, name) = tres::type_and_name(&resource, config);
        (kind, name, id)
    };
    let all = || {
        columns! { |row: (String, String, u32)|
            "Type", "Type", 8 => row.0;
            "Name", "Name", 15 => row.1;
            "ID", "ID", 6 => row.2;
        }
    };
    let format = query.format.as_ref().map_or("Type,Name,ID".into(), |names| names.join(","));
    session.options.look.print(&choose(&format, all)?, chosen.map(row)).map(|()| ExitCode::SUCCESS)
}
