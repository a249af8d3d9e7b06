//! `rota qos`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use rota_dialects::accounting::settings::{change_set, thousandths};
use rota_dialects::accounting::{Setting, tree};
use rota_dialects::config::{PREEMPT_MODES, QOS_FLAGS};
use rota_dialects::spelling::{choose, word_for};
use rota_dialects::time;
use rota_model::Seconds;
use rota_model::policy::{Directory, FULL_USAGE, NORMAL_QOS, PreemptMode, Preemption, Qos, Record, UsageReset};
use serde::Serialize;

use super::{LimitOptions, LimitsJson, change, joined, limits_in_words, limits_json};
use crate::cluster::{Cluster, Excerpt, everything};
use crate::output::{Column, Output};

#[derive(Args)]
#[command(disable_help_subcommand = true)]
pub struct AllQos {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Change {
    /// Add a QOS
    Add(Settings),
    /// Change a QOS
    Set {
        #[command(flatten)]
        settings: Settings,
        /// Forget what its jobs have spent of its budget
        #[arg(long)]
        reset_use: bool,
    },
    /// Remove a QOS, also from every list that names it
    Remove { qos: String },
}

#[derive(Args)]
struct Settings {
    qos: String,
    /// One line of text
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The jobs of a higher one go first
    #[arg(long, value_name = "N")]
    priority: Option<u32>,
    /// Fair-share and budgets count its jobs so many times
    #[arg(long, value_name = "FACTOR", value_parser = thousandths)]
    usage_factor: Option<u32>,
    /// All of them, or a change such as +no_reserve
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    flags: Option<String>,
    /// The QOS whose jobs give way to its own, or a change such as +low
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    preempts: Option<String>,
    /// How its own jobs give way: off, requeue, cancel or suspend
    #[arg(long, value_name = "MODE", value_parser = |word: &str| choose(word, PREEMPT_MODES))]
    preemption: Option<PreemptMode>,
    /// From the warning to the end
    #[arg(long, value_name = "TIME", value_parser = time::with_units)]
    grace: Option<Seconds>,
    /// A job is safe until it has run for so long
    #[arg(long, value_name = "TIME", value_parser = time::with_units)]
    min_run: Option<Seconds>,
    #[command(flatten)]
    limits: LimitOptions,
}

const COLUMNS: &[Column<Qos>] = &[
    ("QOS", |it| it.name.clone()),
    ("PRIORITY", |it| it.priority.to_string()),
    ("USAGE FACTOR", |it| usage_factor(it).to_string()),
    ("PREEMPTS", |it| joined(&it.preempts)),
    ("GIVES WAY", |it| mode(it).unwrap_or_default().into()),
    ("FLAGS", |it| flags(it).join(",")),
    ("LIMITS", |it| limits_in_words(&it.limits)),
];

fn usage_factor(qos: &Qos) -> f64 {
    f64::from(qos.usage_factor) / f64::from(FULL_USAGE)
}

fn mode(qos: &Qos) -> Option<&'static str> {
    qos.preemption.mode.map(|mode| word_for(mode, PREEMPT_MODES))
}

fn flags(qos: &Qos) -> Vec<&'static str> {
    qos.flags.iter().map(|&flag| word_for(flag, QOS_FLAGS)).collect()
}

#[derive(Serialize)]
struct QosJson<'a> {
    name: &'a str,
    description: &'a str,
    priority: u32,
    usage_factor: f64,
    flags: Vec<&'static str>,
    preempts: Vec<&'a String>,
    preemption: Option<&'static str>,
    grace_seconds: Option<u64>,
    min_run_seconds: Option<u64>,
    limits: LimitsJson,
}

fn as_json(qos: &Qos) -> QosJson<'_> {
    QosJson {
        name: &qos.name,
        description: &qos.description,
        priority: qos.priority,
        usage_factor: usage_factor(qos),
        flags: flags(qos),
        preempts: qos.preempts.iter().collect(),
        preemption: mode(qos),
        grace_seconds: qos.preemption.grace.map(|time| time.0),
        min_run_seconds: qos.preemption.min_run.map(|time| time.0),
        limits: limits_json(&qos.limits),
    }
}

impl AllQos {
    pub fn run(self) -> Result<()> {
        match self.change {
            None => {
                let directory = Cluster::connect()?.directory(&Excerpt::default())?;
                let others = directory.all_qos().filter(|qos| qos.name != NORMAL_QOS);
                let all: Vec<_> = directory.qos(NORMAL_QOS).into_iter().chain(others).cloned().collect();
                self.output.list(&all, COLUMNS, as_json)
            }
            Some(Change::Add(settings)) => change(self.output, Excerpt::default(), |directory, _| {
                ensure!(tree::qos(directory, &settings.qos).is_err(), "there is already a QOS {}", settings.qos);
                // Lists of QOS are kept in lower case.
                settings.put(Qos::named(settings.qos.to_lowercase()), directory)
            }),
            Some(Change::Set { settings, reset_use }) => {
                change(self.output, Excerpt::default(), |directory, resets| {
                    let qos = tree::qos(directory, &settings.qos)?;
                    resets.extend(reset_use.then(|| UsageReset::Qos { qos: qos.name.clone() }));
                    settings.put(qos, directory)
                })
            }
            Some(Change::Remove { qos }) => change(self.output, everything(), |directory, _| {
                let name = tree::qos(directory, &qos)?.name;
                tree::remove_qos(directory, &name)
            }),
        }
    }
}

impl Settings {
    fn put(&self, mut qos: Qos, directory: &mut Directory) -> Result<()> {
        qos.description = self.description.clone().unwrap_or(qos.description);
        qos.priority = self.priority.unwrap_or(qos.priority);
        qos.usage_factor = self.usage_factor.unwrap_or(qos.usage_factor);
        qos.preemption =
            Preemption { mode: self.preemption, grace: self.grace, min_run: self.min_run }.or(qos.preemption);
        if let Some(list) = &self.flags {
            change_set(&mut qos.flags, &Setting::new("flags", list), |word| choose(word, QOS_FLAGS))?;
        }
        if let Some(list) = &self.preempts {
            change_set(&mut qos.preempts, &Setting::new("preempts", list), |name| Ok(name.into()))?;
        }
        self.limits.apply_to(&mut qos.limits)?;
        directory.put(Record::Qos(qos));
        Ok(())
    }
}
