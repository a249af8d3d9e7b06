//! The names that `-l` takes, as `qconf` and the manual list them.

use std::collections::BTreeMap;
use std::fmt::Write;

use rota_model::{Config, Dialect};

use super::resources::{GRID_ENGINE, Kind, Names, OF_SITES, names};
use crate::quantity::scope_name;

/// What `-l` heeds at this site: each name, with Grid Engine's word for its type, and whether jobs use it up.
pub fn grid_engine_resources(config: &Config) -> BTreeMap<&str, (&'static str, bool)> {
    let typed = |kind: Kind| match kind {
        Kind::Memory(_) | Kind::ProcessMemory(_) => Some(("MEMORY", true)),
        Kind::Shape(_) | Kind::Gpus(_) => Some(("INT", true)),
        Kind::Time | Kind::SoftTime => Some(("TIME", false)),
        Kind::Hosts => Some(("HOST", false)),
        Kind::Exclusive | Kind::Flag | Kind::SubmitDirectory => Some(("BOOL", false)),
        Kind::Ignored(_) => None,
        _ => Some(("STRING", false)),
    };
    let each = |table: Names| table.iter().flat_map(|(names, kind)| names.split(' ').map(|name| (name, *kind)));
    let mut all = BTreeMap::new();
    all.extend(config.nodes.iter().flat_map(|group| &group.features).map(|name| (&**name, ("BOOL", false))));
    let counted = config.nodes.iter().flat_map(|group| group.counters.keys()).chain(config.licences.keys());
    all.extend(counted.map(|name| (&**name, ("INT", true))));
    all.extend(each(GRID_ENGINE).filter_map(|(name, kind)| Some((name, typed(kind)?))));
    for (name, resource) in &config.qsub.resources {
        let of_site = each(OF_SITES).find(|(word, _)| *word == resource.means).and_then(|(_, kind)| typed(kind));
        let meant = of_site.or(all.get(&*resource.means).copied());
        all.insert(name, meant.unwrap_or(("INT", true)));
    }
    all
}

/// A Markdown table of the names that a dialect knows.
pub fn reference(dialect: Dialect) -> String {
    let mut text = String::from("| resource | meaning |\n|---|---|\n");
    for (names, kind) in names(dialect) {
        let meaning = match kind {
            Kind::Shape(help) => (*help).into(),
            Kind::Memory(scope) => format!("resident memory, per {}", scope_name(*scope)),
            Kind::ProcessMemory(limit) => {
                format!("resident memory, per process; beside PBS Pro's mem, only each process's limit {limit}")
            }
            Kind::Software => "NAME[/VERSION][:N][+...]: licences; any other name gets a warning".into(),
            Kind::Flag | Kind::Text | Kind::SubmitDirectory => continue,
            Kind::Gpus(scope) => format!("GPUs, per {}", scope_name(*scope)),
            Kind::Time => "the time limit".into(),
            Kind::SoftTime => {
                "SIGUSR1 after this time; without a longer h_rt, SIGKILL follows after `kill_wait`".into()
            }
            Kind::Hosts => "hosts, with * and ? and joined by \\|; after !, hosts to avoid".into(),
            Kind::Features => "features of the nodes".into(),
            Kind::Queue => "the partition".into(),
            Kind::Exclusive => "whole nodes".into(),
            Kind::Licences => "NAME[:N][+...]: licences and counters, per job".into(),
            Kind::Reservation => "runs in this reservation".into(),
            Kind::Qos => "the quality of service; only a label unless the site declares some".into(),
            Kind::Nice => "runs later than jobs with a lower number".into(),
            Kind::Ignored(why) => format!("Ignored with a warning: {why}"),
        };
        let _ = writeln!(text, "| `{}` | {meaning} |", names.replace(' ', "`, `"));
    }
    text
}
