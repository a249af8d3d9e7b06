//! `rota usage`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use rota_model::text::printable;
use rota_model::{Moment, Tally};
use serde::Serialize;
use serde_json::Value;

use super::Reading;
use super::period::past_moment;
use crate::cluster::Cluster;
use crate::console;
use crate::output::Column;

const HOUR_MS: f64 = 3_600_000.0;
const MIB_SECONDS_PER_GIB_HOUR: f64 = 1024.0 * 3600.0;

#[derive(Args)]
pub struct Usage {
    /// What each row sums up
    #[arg(long, value_delimiter = ',', default_value = "user,account")]
    by: Vec<Payer>,
    /// Only these users
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only these accounts
    #[arg(short = 'A', long, value_delimiter = ',')]
    account: Vec<String>,
    /// Count from then on, also a part of a run: a length such as 7d, a time such as 2030-01-01, or all
    #[arg(short = 'S', long, value_name = "TIME", value_parser = past_moment, default_value = "30d")]
    since: Moment,
    /// And until then [default: now]
    #[arg(short = 'E', long, value_name = "TIME", value_parser = past_moment)]
    until: Option<Moment>,
    /// Print CSV for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Payer {
    User,
    Account,
}

const FIGURES: &[Column<Tally>] = &[
    ("RUNS", |it| it.attempts.to_string()),
    ("CPU HOURS", |it| format!("{:.2}", it.cpu_ms as f64 / HOUR_MS)),
    ("GPU HOURS", |it| format!("{:.2}", it.gpu_ms as f64 / HOUR_MS)),
    ("GIB HOURS", |it| format!("{:.2}", it.memory_mib_seconds as f64 / MIB_SECONDS_PER_GIB_HOUR)),
    ("CPU USED", |it| percent(it.used_cpu_ms, measured_cpu(it))),
    ("MEMORY USED", |it| percent(it.used_memory_mib_seconds, measured_memory(it))),
    ("TIME USED", |it| percent(it.used_limit_ms, it.limit_ms)),
    ("BILLED HOURS", |it| format!("{:.2}", it.billed_ms() as f64 / HOUR_MS)),
];

/// A payer by whom the rows are not grouped is left out. An account of null is none.
#[derive(Serialize)]
struct UsageJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<Option<&'a str>>,
    runs: u64,
    cpu_hours: Option<f64>,
    gpu_hours: Option<f64>,
    memory_gib_hours: Option<f64>,
    cpu_used: Option<f64>,
    memory_used: Option<f64>,
    time_used: Option<f64>,
    billed_hours: Option<f64>,
}

impl Usage {
    pub fn run(self) -> Result<()> {
        ensure!(self.until.is_none_or(|until| until > self.since), "--until must be after --since, 30d by default");
        let rows = self.rows(Cluster::connect_to_read(self.reading.stale)?.usage(self.since, self.until)?);
        if self.csv {
            let as_value = |row: &Tally| serde_json::to_value(self.as_json(row));
            let values = rows.iter().map(as_value).collect::<Result<Vec<_>, _>>()?;
            return Ok(console::say(csv(&as_value(&Tally::default())?, values.into_iter()))?);
        }
        let payers = self.by.iter().map(|payer| -> Column<Tally> {
            match payer {
                Payer::User => ("USER", |it| it.user.clone()),
                Payer::Account => ("ACCOUNT", |it| it.account.as_deref().unwrap_or("-").into()),
            }
        });
        self.reading
            .output
            .list(&rows, &payers.chain(FIGURES.iter().copied()).collect::<Vec<_>>(), |it| self.as_json(it))
    }

    /// The largest use of CPUs comes first.
    fn rows(&self, tallies: Vec<Tally>) -> Vec<Tally> {
        let is_in = |wanted: &[String], name: &str| wanted.is_empty() || wanted.iter().any(|it| it == name);
        let mut sums = BTreeMap::<_, Tally>::new();
        for tally in tallies
            .iter()
            .filter(|it| is_in(&self.user, &it.user) && is_in(&self.account, it.account.as_deref().unwrap_or_default()))
        {
            let user = if self.by.contains(&Payer::User) { tally.user.clone() } else { String::new() };
            let account = tally.account.clone().filter(|_| self.by.contains(&Payer::Account));
            sums.entry((user, account)).or_default().add(tally);
        }
        let mut rows: Vec<_> = sums.into_iter().map(|((user, account), sum)| Tally { user, account, ..sum }).collect();
        rows.sort_by_key(|row| Reverse(row.cpu_ms));
        rows
    }

    fn as_json<'a>(&self, row: &'a Tally) -> UsageJson<'a> {
        let over = |part: u64, whole: f64| (whole > 0.0).then(|| (part as f64 / whole * 1e4).round() / 1e4);
        let account = row.account.as_deref();
        UsageJson {
            user: self.by.contains(&Payer::User).then_some(&row.user),
            account: self.by.contains(&Payer::Account).then_some(account),
            runs: row.attempts,
            cpu_hours: over(row.cpu_ms, HOUR_MS),
            gpu_hours: over(row.gpu_ms, HOUR_MS),
            memory_gib_hours: over(row.memory_mib_seconds, MIB_SECONDS_PER_GIB_HOUR),
            cpu_used: over(row.used_cpu_ms, measured_cpu(row) as f64),
            memory_used: over(row.used_memory_mib_seconds, measured_memory(row) as f64),
            time_used: over(row.used_limit_ms, row.limit_ms as f64),
            billed_hours: over(row.billed_ms(), HOUR_MS),
        }
    }
}

/// What a run has used is known only once it has ended, so the shares leave out those that still run.
fn measured_cpu(tally: &Tally) -> u64 {
    tally.cpu_ms.saturating_sub(tally.running_cpu_ms)
}

fn measured_memory(tally: &Tally) -> u64 {
    tally.memory_mib_seconds.saturating_sub(tally.running_memory_mib_seconds)
}

fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.0}%", part as f64 * 100.0 / whole as f64) }
}

/// With a byte order mark, without which Excel does not read UTF-8. `like` gives the headings.
fn csv(like: &Value, rows: impl Iterator<Item = Value>) -> String {
    let headings: Vec<_> = like.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    let lines = rows.map(|row| headings.iter().map(|key| csv_cell(&row[key])).collect::<Vec<_>>().join(","));
    format!("\u{feff}{}", [headings.join(",")].into_iter().chain(lines).collect::<Vec<_>>().join("\n"))
}

/// A spreadsheet runs text that starts like a formula, even in quotes. After an apostrophe it is text.
fn csv_cell(value: &Value) -> String {
    let is_formula =
        |text: &str| text.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            // Where lists are separated by semicolons, each of those begins a cell.
            let text = printable(text);
            let parts = text.split(';').map(|part| format!("{}{part}", if is_formula(part) { "'" } else { "" }));
            format!("\"{}\"", parts.collect::<Vec<_>>().join(";").replace('"', "\"\""))
        }
        number => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula() {
        let cells = ["=1+1", " @SUM(A1)", "a;-2", "say \"hi\", Zoë", "a\n=b"].map(|text| csv_cell(&text.into()));
        assert_eq!(cells, [r#""'=1+1""#, r#""' @SUM(A1)""#, r#""a;'-2""#, r#""say ""hi"", Zoë""#, r#""a\n=b""#]);
    }
}
