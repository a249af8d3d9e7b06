//! `sreport job SizesByAccount`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rota_model::policy::ROOT_ACCOUNT;

use super::Report;
use super::sums::payer;
use crate::facts::JobFacts;
use crate::slurm::table::{Column, choose, columns};

const USUAL_GROUPING: [u64; 4] = [50, 250, 500, 1000];

struct Run {
    cpus: u64,
    /// In seconds of the report's resource.
    used: u64,
}

/// An account, and its runs.
type Row = (String, Vec<Run>);

pub fn print(report: &Report) -> Result<()> {
    let options = &report.options;
    ensure!(report.resources.len() == 1, "this report takes one TRES");
    let (resource, mut rows) = (&report.resources[0], BTreeMap::<String, Vec<Run>>::new());
    for (job, seconds) in report.runs()? {
        let used = job.resources().get(resource).saturating_mul(seconds) / resource.parts();
        let run = Run { cpus: job.size().cpus, used };
        rows.entry(heading_account(report, &payer(&job.spec.account, "").0)).or_default().push(run);
    }
    let total = used(rows.values().flatten());
    let names = || {
        columns! { |row: Row|
            "Cluster", "Cluster", 9 => report.config.name;
            "Accounts", "Account", 9 => row.0;
        }
    };
    let format = if options.formats.is_empty() { "Cluster,Account".into() } else { options.formats.join(",") };
    let mut all = choose(&format, names)?;
    for (heading, least, most) in groups(report, rows.values().flatten()) {
        let value = move |row: &Row| {
            let runs = row.1.iter().filter(|run| (least..=most).contains(&run.cpus));
            if options.counts_jobs { runs.count().to_string() } else { options.unit.write(used(runs), total) }
        };
        all.push(Column { names: "", heading, width: 13, value: Box::new(value) });
    }
    all.extend(columns! { |row: Row|
        "", "Total Count", 11 => row.1.len();
        "", "% of cluster", 12 => format!("{:.2}%", used(&row.1) as f64 * 100.0 / total.max(1) as f64);
    });
    let what = match options.counts_jobs {
        true => "Units are in number of jobs ran".into(),
        false => format!("Time reported in {}", options.unit.name),
    };
    report.print_title("Job Sizes", &what)?;
    options.look.print(&all, rows)
}

fn used<'a>(runs: impl IntoIterator<Item = &'a Run>) -> u64 {
    runs.into_iter().fold(0, |sum, run| sum.saturating_add(run.used))
}

/// The account in whose line a job counts: one that was named, or else one directly under the root.
fn heading_account(report: &Report, account: &str) -> String {
    let (options, lineage) = (&report.options, report.lineage(account));
    let top = lineage.iter().position(|name| report.is_named(name) || name == ROOT_ACCOUNT).unwrap_or(0);
    let is_parent = options.accounts_are_parents || options.accounts.is_empty();
    lineage[if options.is_flat { 0 } else { top.saturating_sub(is_parent.into()) }].clone()
}

/// Each one's heading, and its least and most CPUs.
fn groups<'a>(report: &Report, runs: impl Iterator<Item = &'a Run>) -> Vec<(String, u64, u64)> {
    let bounds = report.options.grouping.as_deref().unwrap_or(&USUAL_GROUPING);
    let Some(&last) = bounds.last() else {
        let sizes: BTreeSet<_> = runs.map(|run| run.cpus).collect();
        return sizes.into_iter().map(|cpus| (format!("{cpus} CPUs"), cpus, cpus)).collect();
    };
    let spans = [0].iter().chain(bounds).zip(bounds).map(|(&least, &next)| (least, next - 1));
    let bounded = spans.map(|(least, most)| (format!("{least}-{most} CPUs"), least, most));
    bounded.chain([(format!(">= {last} CPUs"), last, u64::MAX)]).collect()
}
