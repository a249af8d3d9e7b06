//! `rota upgrade status` and `rota upgrade finalize`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Subcommand;
use rota_model::hostlist;
use rota_proto::{Build, Daemon, DaemonKind, Done, RaiseLevelRequest, UpgradeStatus};
use serde::Serialize;

use crate::cluster::Cluster;
use crate::console;
use crate::output::{Column, Output, print_json, print_table};

#[derive(Subcommand)]
pub enum Command {
    /// Show each daemon's version and levels, what to restart next, and whether rolling back is possible
    Status(Output),
    /// Raise the feature level, after which the earlier release refuses the cluster
    Finalize {
        /// Go on without the nodes that do not answer. They are refused until they are upgraded
        #[arg(long)]
        without_silent_nodes: bool,
        #[command(flatten)]
        output: Output,
    },
}

/// Daemons that are alike, and their names.
type Row = (Daemon, Vec<String>);

const COLUMNS: &[Column<Row>] = &[
    ("NAME", |(_, names)| hostlist::fold(names)),
    ("KIND", |(daemon, _)| kind(daemon)),
    ("VERSION", |(daemon, _)| daemon.build.as_ref().map(|build| build.version.clone()).unwrap_or_default()),
    ("LEVELS", |(it, _)| it.build.iter().map(|it| format!("{} to {}", it.min_level, it.max_level)).collect()),
    ("STATE", |(daemon, _)| if daemon.answers { "up" } else { "silent" }.into()),
];

#[derive(Serialize)]
struct LevelJson {
    level: u32,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect()?;
        let status = ask(&cluster)?;
        let (without_silent_nodes, output) = match self {
            Self::Status(output) => return show(&status, output),
            Self::Finalize { without_silent_nodes, output } => (without_silent_nodes, output),
        };
        let level = newest(&status).max_level.clamp(status.level, status.level + 1);
        // Even at the highest level, since an earlier call may have ended before every controller had stored it.
        let request = RaiseLevelRequest { level, without_silent_nodes };
        cluster.block_on(cluster.client().call(|mut stub| async move { stub.raise_level(request).await }))?;
        if level == status.level {
            let words = format_args!("the cluster is at feature level {level}, the highest that it has");
            return output.done(words, LevelJson { level });
        }
        output.done(format_args!("the cluster is now at feature level {level}"), LevelJson { level })
    }
}

fn ask(cluster: &Cluster) -> Result<UpgradeStatus> {
    let call = cluster.client().call(|mut stub| async move { stub.get_upgrade_status(Done {}).await });
    Ok(cluster.block_on(call)?.into_inner())
}

/// The build to which the cluster is on its way. This command may be the first to run it.
fn newest(status: &UpgradeStatus) -> Build {
    let builds = status.daemons.iter().filter_map(|daemon| daemon.build.clone());
    let order =
        |a: &Build, b: &Build| a.max_level.cmp(&b.max_level).then(hostlist::natural_order(&a.version, &b.version));
    builds.fold(Build::of_this_binary(), |newest, build| std::cmp::max_by(newest, build, order))
}

/// One controller at a time with the leader last, and then all agents.
fn to_restart<'a>(status: &'a UpgradeStatus, newest: &Build) -> Vec<&'a String> {
    let is_controller = |daemon: &&Daemon| matches!(daemon.kind(), DaemonKind::Follower | DaemonKind::Leader);
    let behind = || status.daemons.iter().filter(|daemon| daemon.build.as_ref() != Some(newest));
    match behind().filter(is_controller).min_by_key(|daemon| (daemon.answers, daemon.kind())) {
        Some(controller) => vec![&controller.name],
        None => behind().map(|daemon| &daemon.name).collect(),
    }
}

#[derive(Serialize)]
struct DaemonJson {
    name: String,
    kind: String,
    version: Option<String>,
    min_level: Option<u32>,
    max_level: Option<u32>,
    answers: bool,
}

#[derive(Serialize)]
struct UpgradeJson<'a> {
    level: u32,
    newest_version: &'a str,
    restart_next: &'a [&'a String],
    can_finalize: bool,
    can_roll_back: bool,
    daemons: Vec<DaemonJson>,
}

fn show(status: &UpgradeStatus, output: Output) -> Result<()> {
    let (level, newest) = (status.level, newest(status));
    let restart = to_restart(status, &newest);
    // Two releases may end at the same level.
    let is_mixed = status.daemons.iter().flat_map(|daemon| &daemon.build).any(|it| *it != newest && it.works_at(level));
    let can_roll_back = level < newest.max_level || level == newest.min_level || is_mixed;
    let can_finalize = level < newest.max_level
        && status.daemons.iter().all(|it| it.build.as_ref().is_some_and(|build| build.works_at(level + 1)));
    if output.json {
        let daemon = |daemon: &Daemon| {
            let build = daemon.build.as_ref();
            DaemonJson {
                name: daemon.name.clone(),
                kind: kind(daemon),
                version: build.map(|build| build.version.clone()),
                min_level: build.map(|build| build.min_level),
                max_level: build.map(|build| build.max_level),
                answers: daemon.answers,
            }
        };
        return print_json(&UpgradeJson {
            level,
            newest_version: &newest.version,
            restart_next: &restart,
            can_finalize,
            can_roll_back,
            daemons: status.daemons.iter().map(daemon).collect::<Vec<_>>(),
        });
    }
    let mut rows = BTreeMap::<_, Row>::new();
    for daemon in &status.daemons {
        let key = (daemon.kind, daemon.build.as_ref().map(|build| (&build.version, build.max_level)), daemon.answers);
        rows.entry(key).or_insert_with(|| (daemon.clone(), Vec::new())).1.push(daemon.name.clone());
    }
    print_table(&rows.into_values().collect::<Vec<_>>(), COLUMNS)?;
    let way_back = match can_roll_back {
        true => "Rolling back is possible: restart each daemon on the earlier release.".into(),
        false => format!("Rolling back is not possible: releases that end at level {} refuse it.", level - 1),
    };
    let next = match (&restart[..], can_finalize) {
        ([], true) => "Next: once you trust this release, run `rota upgrade finalize`.".into(),
        ([], false) => format!("Every daemon runs {}.", newest.version),
        (names, _) => format!("Next: restart {} on {}.", hostlist::fold(names.iter().copied()), newest.version),
    };
    Ok(console::say(format_args!("\nThe feature level is {level}. {way_back}\n{next}"))?)
}

fn kind(daemon: &Daemon) -> String {
    daemon.kind().as_str_name().trim_start_matches("DAEMON_KIND_").to_lowercase()
}
