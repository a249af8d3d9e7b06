//! `sacctmgr`. A change reads the records that it concerns, edits a copy, and sends the difference.

mod add;
pub(super) mod associations;
mod delete;
pub(super) mod fields;
mod files;
mod modify;
pub(super) mod query;
mod show;

use std::ffi::OsString;
use std::io::{Write, stdin};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_model::policy::{Directory, UsageReset};
use rota_model::text::printable;

use super::table::Look;
use super::{abbreviated, json, parse, syntax};
use crate::cluster::{Cluster, Excerpt};
use crate::console;

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sacctmgr", ""), "[COMMAND]", "Shows and changes accounts, users and QOS.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-i, --immediate", "makes a change without asking" => { o.immediate = true };
    "-Q, --quiet", "does not say what it has changed" => { o.quiet = true };
    "-n, --noheader", "no lines of headings" => { o.look.no_header = true };
    "-p, --parsable", "ends each field with a |" => { o.look.delimits_the_last = Some(true) };
    "-P, --parsable2", "puts a | between fields" => { o.look.delimits_the_last = Some(false) };
    "-s, --associations", "lists accounts and users as WithAssoc does" => { o.with_associations = true };
    "-r, --readonly", "refuses every change" => { o.read_only = true };
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "--json[=v0.0.42]", "prints JSON" => { o.json = json::asked(v)? };
    "--yaml", "use --json" => (Refused);
};

type Run = fn(&Session, &[String]) -> Result<ExitCode>;

/// Each with its operands and what it does.
pub(super) const COMMANDS: &[(&str, &str, &str, Run)] = &[
    ("show", "ENTITY [CONDITION...]", "lists accounts, users, associations, QOS, the cluster or TRES", show::show),
    ("list", "ENTITY [CONDITION...]", "the same", show::show),
    ("add", "ENTITY NAMES [KEY=VALUE...]", "adds accounts, users, coordinators or QOS", add::add),
    ("create", "ENTITY NAMES [KEY=VALUE...]", "the same", add::add),
    ("modify", "ENTITY CONDITION... set KEY=VALUE...", "changes accounts, users, QOS or the cluster", modify::modify),
    ("update", "ENTITY CONDITION... set KEY=VALUE...", "the same", modify::modify),
    ("delete", "ENTITY CONDITION...", "removes accounts, users, coordinators or QOS", delete::delete),
    ("remove", "ENTITY CONDITION...", "the same", delete::delete),
    ("dump", "CLUSTER [File=PATH]", "writes all of them to a file", files::dump),
    ("load", "PATH [clean]", "adds and changes what such a file has; with clean, it removes the rest", files::load),
    ("rollup", "", "has nothing to do, since use is always summed up", |_, _| Ok(ExitCode::SUCCESS)),
    ("reconfigure", "", "has nothing to do, since a change holds at once", |_, _| Ok(ExitCode::SUCCESS)),
];

#[derive(Default)]
pub(super) struct Options {
    immediate: bool,
    quiet: bool,
    json: bool,
    read_only: bool,
    with_associations: bool,
    look: Look,
}

pub(super) struct Session {
    options: Options,
    cluster: Cluster,
}

pub fn sacctmgr(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, words) = parse(&SYNTAX, arguments)?;
    match words.first().map(|word| word.to_lowercase()).as_deref() {
        Some("help") => console::say(super::help_with_commands(&SYNTAX, COMMANDS))?,
        Some("version") => console::say(SYNTAX.version())?,
        Some(_) => return Session { options, cluster: Cluster::connect()? }.run(&words),
        None => return Session { options, cluster: Cluster::connect()? }.run_lines(),
    }
    Ok(ExitCode::SUCCESS)
}

/// What a command does to its copy of the directory.
#[derive(Default)]
struct Plan {
    /// A heading, and what it is done to.
    parts: Vec<(&'static str, Vec<String>)>,
    resets: Vec<UsageReset>,
}

impl Plan {
    fn note(&mut self, heading: &'static str, line: impl ToString) {
        match self.parts.iter_mut().find(|part| part.0 == heading) {
            Some((_, lines)) => lines.push(line.to_string()),
            None => self.parts.push((heading, vec![line.to_string()])),
        }
    }

    fn print(&self) -> Result<()> {
        let mut out = console::stdout();
        for (heading, lines) in &self.parts {
            writeln!(out, " {heading}")?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
        }
        Ok(out.flush()?)
    }
}

impl Session {
    fn run(&self, words: &[String]) -> Result<ExitCode> {
        let Some((command, operands)) = words.split_first() else { return Ok(ExitCode::SUCCESS) };
        abbreviated(command, COMMANDS.iter().map(|&(name, _, _, run)| (name, run)))?(self, operands)
    }

    /// A command on each line of stdin. One that fails does not stop the rest.
    fn run_lines(&self) -> Result<ExitCode> {
        let mut status = ExitCode::SUCCESS;
        while let Some(line) = next_line()?.filter(|line| !["quit", "exit"].contains(&line.as_str())) {
            let words = shlex::split(&line).with_context(|| format!("{line:?} has a quote that is not closed"));
            let outcome = words.and_then(|words| self.run(&words)).unwrap_or_else(crate::fail);
            if outcome != ExitCode::SUCCESS {
                status = outcome;
            }
        }
        Ok(status)
    }

    /// Portals look for `if_nothing` on stdout, to tell a change that was made before from a failure.
    fn change(
        &self,
        excerpt: &Excerpt,
        if_nothing: &str,
        edit: impl Fn(&mut Directory, &mut Plan) -> Result<()>,
    ) -> Result<ExitCode> {
        ensure!(!self.options.read_only, "--readonly allows no change");
        let mut plan = Plan::default();
        self.cluster.edit_directory(excerpt, |directory| {
            let before = directory.clone();
            plan = Plan::default();
            edit(directory, &mut plan)?;
            if plan.parts.is_empty() {
                *directory = before;
            } else if !self.options.immediate {
                plan.print()?;
                confirm()?;
            }
            Ok(plan.resets.clone())
        })?;
        if plan.parts.is_empty() {
            console::say(format_args!(" {if_nothing}"))?;
            return Ok(ExitCode::FAILURE);
        } else if self.options.immediate && !self.options.quiet {
            plan.print()?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn next_line() -> Result<Option<String>> {
    let line = stdin().lines().next().transpose()?;
    Ok(line.map(|line| line.trim_start_matches('\u{feff}').trim().into()))
}

/// Scripts answer through a pipe, so it needs no terminal.
fn confirm() -> Result<()> {
    let mut out = console::stdout();
    write!(out, "Would you like to commit changes? (N/y): ")?;
    out.flush()?;
    match next_line()?.map(|answer| answer.to_lowercase()).as_deref() {
        Some("y" | "yes") => Ok(()),
        _ => bail!("nothing was changed; answer y, or give -i"),
    }
}
