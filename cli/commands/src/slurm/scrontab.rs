//! `scrontab`. The cluster keeps no table: each entry is a recurring job, which carries the table that it came from.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use jiff::tz::TimeZone;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::slurm::Crontab;
use rota_model::{Job, JobChange, JobFilter, JobId, JobRef, JobState, JobUpdate, RefusalKind, Requeue, Uid};
use rota_proto::NEW_LEVEL;
use rota_submit::bundle::JobBundle;

use super::{parse, syntax};
use crate::cluster::{Cluster, Ended, report};
use crate::submit::send;
use crate::{caller, console, users};

pub(super) const SYNTAX: CommandSyntax<Options> = syntax(
    ("scrontab", "SCRONTAB"),
    "[FILE]",
    "Edits your table of recurring jobs, or replaces it with a file. - is stdin.",
    &[OPTIONS],
);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-e", "edits the table with $VISUAL or $EDITOR, which is the default at a terminal" => { o.action = Some(Action::Edit) };
    "-l", "prints it" => { o.action = Some(Action::List) };
    "-r", "removes it; a job that is running finishes" => { o.action = Some(Action::Remove) };
    "-u USER", "with -l or -r, for an administrator: this user's" => { o.user = Some(users::uid(v)?) };
};

const TEMPLATE: &str = "\
# Each job is one line: minute, hour, day, month, weekday, and a command that runs in your home.
# Options of sbatch for it go on #SCRON lines above it. For example, without the first # of each:
#
##SCRON --time=10 --mem=1G
#30 2 * * mon-fri bin/backup
";

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Edit,
    List,
    Remove,
}

#[derive(Default)]
pub(super) struct Options {
    action: Option<Action>,
    user: Option<Uid>,
}

pub fn scrontab(arguments: Vec<OsString>) -> Result<ExitCode> {
    let caller = caller::current()?;
    let (Options { action, user }, files) = parse(&SYNTAX, arguments)?;
    ensure!(files.len() <= usize::from(action.is_none()), "give either one file, or one of -e, -l and -r");
    let action = action.or((files.is_empty() && std::io::stdin().is_terminal()).then_some(Action::Edit));
    let table = Table { cluster: Cluster::connect()?, owner: user.unwrap_or_else(users::own_uid) };
    let is_own = table.owner == users::own_uid();
    ensure!(is_own || matches!(action, Some(Action::List | Action::Remove)), "only its owner writes a table");
    match action {
        Some(Action::List) => {
            let mut out = console::stdout();
            out.write_all(table.read()?.context("there is no crontab")?.text())?;
            out.flush()?;
        }
        Some(Action::Remove) => table.retire_before(JobId::MAX)?,
        Some(Action::Edit) => table.edit(&caller)?,
        None => {
            let path = files.first().map_or("-", String::as_str);
            let text = caller.read(path.into())?;
            // As from a pipe that has failed, or a job's empty stdin.
            ensure!(!text.trim_ascii().is_empty(), "the new table is empty; remove the old one with -r");
            table.replace(&caller, &Crontab::new(&text)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

struct Table {
    cluster: Cluster,
    owner: Uid,
}

impl Table {
    /// Also those of an earlier table that are on their last run.
    fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs = self.cluster.jobs(JobFilter { uids: vec![self.owner], ..JobFilter::default() }, Ended::None)?;
        jobs.retain(|job| job.spec.timetable.is_some());
        Ok(jobs)
    }

    /// The entries whose jobs were cancelled have become comments.
    fn read(&self) -> Result<Option<Crontab>> {
        let mut jobs = self.jobs()?;
        let is_cancelled = |job: &Job| job.outcome.as_ref().is_some_and(|it| it.cancelled_by.is_some());
        jobs.retain(|job| job.spec.requeue != Requeue::Never && !is_cancelled(job));
        let Some(newest) = jobs.iter().map(|job| job.id).max() else { return Ok(None) };
        let lines = jobs.iter().flat_map(|job| &job.spec.timetable).map(|it| it.line).collect();
        let environment = self.cluster.files(&JobRef::whole(newest))?.environment;
        Ok(Crontab::of_job(&environment).map(|table| table.with_only(&lines)))
    }

    fn edit(&self, caller: &rota_dialects::Caller) -> Result<()> {
        let before = self.read()?.map_or_else(|| Crontab::new(TEMPLATE.as_bytes()), Ok)?;
        let path = tempfile::Builder::new().prefix("scrontab.").tempfile()?.into_temp_path();
        fs::write(&path, before.text())?;
        let editor = ["VISUAL", "EDITOR"].into_iter().find_map(|name| env::var(name).ok().filter(|it| !it.is_empty()));
        let editor = editor.unwrap_or("vi".into());
        // The variable may have options too.
        let status = Command::new("/bin/sh").args(["-c", &format!("{editor} \"$0\"")]).arg(&path).status()?;
        ensure!(status.success(), "{editor} has failed, so the table stays as it was");
        let replaced = Crontab::new(&fs::read(&path)?).and_then(|after| {
            if after != before {
                return self.replace(caller, &after);
            }
            console::note("nothing has changed");
            Ok(())
        });
        replaced.or_else(|error| Err(error.context(format!("your text is kept in {}", path.keep()?.display()))))
    }

    /// The new jobs come first, so that a table which is refused leaves the old one as it is.
    fn replace(&self, caller: &rota_dialects::Caller, table: &Crontab) -> Result<()> {
        let jobs = table.jobs(caller, &posix_zone())?;
        if jobs.is_empty() {
            console::warn("the table has no job, so it is not kept");
            return self.retire_before(JobId::MAX);
        }
        // A controller of the last release would run each of them once, and at once.
        let level = self.cluster.status()?.level;
        ensure!(level >= NEW_LEVEL, "recurring jobs need `rota upgrade finalize`, from level {level}");
        let mut bundle = JobBundle::default();
        jobs.into_iter().for_each(|job| bundle.add(job));
        self.retire_before(JobId(send(&self.cluster, bundle, None, false)?.first_id))
    }

    /// One that runs may finish, and does not come again.
    fn retire_before(&self, first_new: JobId) -> Result<()> {
        let last_run = JobChange::Update(JobUpdate { requeue: Some(Requeue::Never), ..JobUpdate::default() }.into());
        for (change, only_pending) in [(last_run, false), (JobChange::Cancel, true)] {
            let mut old = self.jobs()?;
            old.retain(|job| job.id < first_new && (!only_pending || job.state == JobState::Pending));
            let references: Vec<_> = old.iter().map(|job| JobRef::whole(job.id)).collect();
            let mut refusals = self.cluster.change(&references, change)?;
            refusals.retain(|(_, refusal)| refusal.kind != RefusalKind::AlreadyEnded);
            ensure!(report(&refusals), "some jobs of the old table remain");
        }
        Ok(())
    }
}

/// This process's time zone as a rule, which the last line of a zone's file gives.
fn posix_zone() -> String {
    let stated = env::var("TZ").ok().filter(|zone| !zone.is_empty());
    let in_database = |name: &String| Path::new("/usr/share/zoneinfo").join(name.trim_start_matches(':'));
    let file = fs::read(stated.as_ref().map_or("/etc/localtime".into(), in_database)).unwrap_or_default();
    let rule = file.lines().next_back().map(|line| line.to_str_lossy().into_owned());
    rule.into_iter().chain(stated).find(|rule| TimeZone::posix(rule).is_ok()).unwrap_or("UTC0".into())
}
