//! The accounts, users and QOS that come with a `slurm.conf`, from the files of `sacctmgr`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rota_model::Config;
use rota_model::policy::{Directory, Extent, Qos, Record, RecordName, Resource};

use super::NamedFile;
use super::omissions::Omission;
use super::syntax::Place;
use crate::accounting::dump::{self, Entry, Skipped};
use crate::accounting::settings::Lack;

const UNKNOWN_LIMITS: &str =
    "no file has its limits, so it starts no job; also give the output of `sacctmgr -P show qos` as a dump";

pub fn read(files: &[NamedFile], config: &mut Config) -> Result<Vec<Omission>> {
    let (mut directory, mut omissions, mut named) = (Directory::default(), Vec::new(), BTreeMap::new());
    for NamedFile { name, content } in files {
        let place = |line| Place { file: name.clone(), line };
        let entries = dump::read(content).with_context(|| name.clone())?;
        for Skipped { line, text, lack } in
            dump::load(&entries, &mut directory, config).with_context(|| name.clone())?
        {
            let consequence = matches!(lack, Lack::Restriction(_)).then(|| format!("its QOS starts no job, as {lack}"));
            omissions.push(Omission { place: place(line), text, consequence });
        }
        for entry in &entries {
            qos_named_by(entry).for_each(|qos| _ = named.entry(qos).or_insert_with(|| place(entry.line)));
        }
    }
    for (name, place) in named {
        if directory.record(RecordName::Qos(&name)).is_none() {
            omissions.push(Omission { place, text: format!("QOS {name}"), consequence: Some(UNKNOWN_LIMITS.into()) });
            let limits = [(Extent::Running, Resource::Jobs, 0)].into_iter().collect();
            directory.put(Record::Qos(Qos { limits, ..Qos::named(name) }));
        }
    }
    forget_lost_defaults(&mut directory);
    config.directory = directory;
    Ok(omissions)
}

fn qos_named_by(entry: &Entry) -> impl Iterator<Item = String> {
    let is_list =
        |key: &str| ["qos", "qoslevel", "defaultqos", "preempt"].iter().any(|it| it.eq_ignore_ascii_case(key));
    let names = entry.settings.iter().filter(move |it| is_list(&it.key)).flat_map(|it| it.list());
    names.filter(|name| !name.starts_with('-')).map(|name| name.trim_start_matches('+').to_lowercase())
}

/// A membership for a partition that is gone was left out.
fn forget_lost_defaults(directory: &mut Directory) {
    for mut user in directory.users().cloned().collect::<Vec<_>>() {
        if user.default_account.as_ref().is_some_and(|name| user.memberships_of(name).is_empty()) {
            user.default_account = None;
            directory.put(Record::User(user));
        }
    }
}
