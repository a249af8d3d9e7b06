//! `sacctmgr dump` and `load`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rota_dialects::accounting::dump::{self, Kind, Skipped};
use rota_dialects::accounting::settings::Lack;
use rota_dialects::accounting::{Setting, find};
use rota_model::policy::{Directory, Edit, Record};

use super::Session;
use crate::cluster::everything;
use crate::{config_file, console};

#[derive(Default)]
struct Operands {
    file: Option<String>,
    cluster: Option<String>,
    is_clean: bool,
}

type Operand = fn(&mut Operands) -> &mut Option<String>;

/// `bare` is what a word without a key names.
fn operands(words: &[String], bare: Operand) -> Result<Operands> {
    const KEYS: [(&str, Operand); 2] = [("File", |it| &mut it.file), ("Cluster Name", |it| &mut it.cluster)];
    let mut operands = Operands::default();
    for word in words {
        match Setting::parse(word) {
            Some(setting) => *find(&setting.key, KEYS.into_iter())?(&mut operands) = Some(setting.value),
            None if word.eq_ignore_ascii_case("clean") => operands.is_clean = true,
            None => ensure!(bare(&mut operands).replace(word.clone()).is_none(), "{word:?} is one name too many"),
        }
    }
    Ok(operands)
}

pub fn dump(session: &Session, words: &[String]) -> Result<ExitCode> {
    let Operands { file, cluster, .. } = operands(words, |it| &mut it.cluster)?;
    let config = session.cluster.whole_config()?.config;
    let name = cluster.unwrap_or(config.name.clone());
    ensure!(name.eq_ignore_ascii_case(&config.name), "there is no cluster {name:?}; this one is {}", config.name);
    if dump::has_more_than_a_dump_holds(&config.directory) {
        console::warn("a dump has no open accounts, no `*` and no values for a whole user; `rota config show` has all");
    }
    let path = file.unwrap_or(format!("{}.cfg", config.name));
    std::fs::write(&path, dump::write(&config.directory, &config)).with_context(|| format!("cannot write {path}"))?;
    Ok(ExitCode::SUCCESS)
}

pub fn load(session: &Session, words: &[String]) -> Result<ExitCode> {
    let Operands { file, cluster, is_clean } = operands(words, |it| &mut it.file)?;
    let path = file.context("name the file, as in: load site.cfg")?;
    let entries = dump::read(&config_file::read(Path::new(&path))?).with_context(|| path.clone())?;
    let config = session.cluster.config()?;
    if let Some(name) = cluster.or(entries.iter().find(|it| it.kind == Kind::Cluster).map(|it| it.name.clone())) {
        let own = &config.name;
        ensure!(name.eq_ignore_ascii_case(own), "{path} is for cluster {name}; to load it here, add Cluster={own}");
    }
    session.change(&everything(), "Nothing new added.", |directory, plan| {
        let before = directory.clone();
        // As in Slurm, the QOS stay, since most dumps have none.
        if is_clean {
            *directory = before.all_qos().cloned().map(Record::Qos).collect::<Directory>();
        }
        for Skipped { line, text, lack } in dump::load(&entries, directory, &config).with_context(|| path.clone())? {
            match lack {
                Lack::Harmless(_) => console::warn(format_args!("{path}: line {line}: {text}: {lack}")),
                Lack::Restriction(_) => bail!("{path}: line {line}: {text}: {lack}"),
            }
        }
        for edit in before.edits_to(directory) {
            let heading = match edit {
                Edit::Add(_) => "Adding",
                Edit::Replace { .. } => "Changing",
                Edit::Remove(_) => "Deleting",
            };
            plan.note(heading, edit.name());
        }
        // A file that is loaded again, as from cron, has not failed.
        if plan.parts.is_empty() {
            plan.parts.push(("Nothing new added.", Vec::new()));
        }
        Ok(())
    })
}
