//! The reports of use by the cluster, its accounts and its users.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rota_dialects::accounting::tres;
use rota_model::policy::{Resource, Resources};

use super::Report;
use crate::slurm::table::{Column, choose, columns};
use crate::users;

const USUAL_TOP_COUNT: u32 = 10;

#[derive(Clone, Default)]
struct Line {
    account: String,
    user: String,
    depth: usize,
    used: Resources,
}

/// A line, for one of the resources.
struct Row {
    line: Line,
    resource: Resource,
}

fn fields<'a>(report: &'a Report, capacity: &'a Resources) -> Vec<Column<'a, Row>> {
    let (options, licences) = (&report.options, &report.config.licences);
    let seconds = |of: &Resources, row: &Row| of.get(&row.resource) / row.resource.parts();
    let write = move |amount, row: &Row| options.unit.write(amount, seconds(capacity, row));
    let mut all = columns! { |row: Row|
        "Accounts", "Account", 15 => " ".repeat(if options.as_tree { row.line.depth } else { 0 }) + &row.line.account;
        "Used", "Used", 8 => write(seconds(&row.line.used, row), row);
        "Allocated", "Allocated", 8 => write(seconds(&row.line.used, row), row);
        "Idle", "Idle", 8 => write(seconds(capacity, row).saturating_sub(seconds(&row.line.used, row)), row);
        "Reported", "Reported", 8 => write(seconds(capacity, row), row);
        "Down", "Down", 8 => write(0, row);
        "PlannedDown", "PLND Down", 9 => write(0, row);
        "Planned Reserved", "Planned", 8 => write(0, row);
        "OverCommitted", "Over Comm", 9 => write(0, row);
        "Energy", "Energy", 8 => 0;
        "Cluster", "Cluster", 9 => report.config.name;
        "Login", "Login", 9 => row.line.user;
        "Proper ProperName", "Proper Name", 15 => users::full_name(&row.line.user);
        "TresName", "TRES Name", 14 => tres::name(&row.resource, |name| licences.contains_key(name));
    };
    // No amount is cut short, since none is above what the cluster could give.
    let totals = report.resources.iter().map(|it| capacity.get(it) / it.parts());
    let widest = totals.map(|total| options.unit.write(total, total).len()).max().unwrap_or(0) as i32;
    all[1..9].iter_mut().for_each(|column| column.width = column.width.max(widest));
    if options.as_tree {
        all[0].width = -20;
    }
    all
}

/// `names` and `amounts` make the usual format.
fn print(report: &Report, title: &str, (names, amounts): (&str, &str), lines: Vec<Line>) -> Result<()> {
    let (options, capacity) = (&report.options, report.capacity()?);
    let format = match (&options.formats[..], &options.resources[..]) {
        ([], []) => format!("Cluster,{names},{amounts}"),
        ([], _) => format!("Cluster,{names},TresName,{}", amounts.trim_end_matches(",Energy")),
        (formats, _) => formats.join(","),
    };
    let columns = choose(&format, || fields(report, &capacity))?;
    let resource = match options.unit.seconds {
        0 => "",
        _ if options.resources.is_empty() => "CPU ",
        _ => "TRES ",
    };
    report.print_title(title, &format!("Usage reported in {resource}{}", options.unit.name))?;
    let rows = |line: Line| report.resources.iter().map(move |it| Row { line: line.clone(), resource: it.clone() });
    options.look.print(&columns, lines.into_iter().flat_map(rows))
}

pub fn of_cluster(report: &Report) -> Result<()> {
    let mut line = Line::default();
    report.sums()?.values().for_each(|used| line.used.add(used));
    print(report, "Cluster Utilization", ("", "Allocated,Down,PlannedDown,Idle,Planned,Reported"), vec![line])
}

pub fn by_account(report: &Report) -> Result<()> {
    // In the order of its keys, each account comes before its users, and those before the accounts below it.
    let mut tree = BTreeMap::<(Vec<String>, String), Resources>::new();
    for ((account, user), used) in report.sums()? {
        let mut path = report.lineage(&account);
        path.reverse();
        let first_named = path.iter().position(|name| report.is_named(name)).unwrap_or(0);
        for depth in (first_named..path.len()).filter(|_| report.options.users.is_empty()) {
            tree.entry((path[..=depth].to_vec(), String::new())).or_default().add(&used);
        }
        tree.insert((path, user), used);
    }
    let line = |((mut path, user), used): ((Vec<String>, String), _)| {
        let account = path.pop().unwrap_or_default();
        Line { account, depth: path.len() + usize::from(!user.is_empty()), user, used }
    };
    let lines = tree.into_iter().map(line).collect();
    print(report, "Cluster/Account/User Utilization", ("Account,Login,Proper", "Used,Energy"), lines)
}

pub fn by_user(report: &Report) -> Result<()> {
    print(report, "Cluster/User/Account Utilization", ("Login,Proper,Account", "Used,Energy"), largest_first(report)?)
}

pub fn of_top_users(report: &Report) -> Result<()> {
    let (mut lines, count) = (largest_first(report)?, report.options.top_count.unwrap_or(USUAL_TOP_COUNT));
    lines.truncate(count as usize);
    print(report, &format!("Top {count} Users"), ("Login,Proper,Account", "Used,Energy"), lines)
}

/// With `Group`, a user has one line for all their accounts.
fn largest_first(report: &Report) -> Result<Vec<Line>> {
    let mut lines = BTreeMap::<_, Line>::new();
    for ((account, user), used) in report.sums()? {
        let key = (user.clone(), (!report.options.groups_accounts).then(|| account.clone()));
        let line = lines.entry(key).or_insert_with(|| Line { user, ..Line::default() });
        line.account = if line.account.is_empty() { account } else { format!("{}, {account}", line.account) };
        line.used.add(&used);
    }
    let mut lines: Vec<_> = lines.into_values().collect();
    lines.sort_by_key(|line| Reverse(line.used.get(&report.resources[0])));
    Ok(lines)
}
