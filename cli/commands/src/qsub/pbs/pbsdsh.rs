//! `pbsdsh`: runs a program on each slot of the present job, as one step.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bstr::BString;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::quantity::{number, positive};
use rota_model::request::MAX_OVERCOMMITTED_TASKS;

use crate::qsub::syntax;
use crate::{caller, console, interactive};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> = CommandSyntax {
    runs_a_program: true,
    ..syntax(
        "pbsdsh",
        Style::Pbs,
        "PROGRAM [ARGUMENT...]",
        "Runs a program once for each line of $PBS_NODEFILE.",
        &[OPTIONS],
    )
};

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-c COPIES", "so many times, going round those lines" => { o.copies = Some(positive(v)? as usize) };
    "-n SLOT", "once, for this line, counted from 0" => { o.slot = Some(number(v)?) };
    "-h HOST", "once, on this host" => { o.host = Some(v.string()) };
    "-u", "once on each host" => { o.once_per_host = true };
    "-s", "one after the other, until one fails" => { o.in_turn = true };
    "-v", "says where they run" => { o.is_verbose = true };
    "-o", "their output always comes here, and pbsdsh always waits for them" => (Moot);
    "-E", "they always get this environment" => (Moot);
};

/// Sets a task's variables from the lists in its first two arguments, by its rank, and runs the others.
const LAUNCHER: &str = r#"pick() { shift "$SLURM_PROCID"; picked=$1; }
pick $1; PBS_VNODENUM=$picked; pick $2; PBS_NODENUM=$picked; PBS_TASKNUM=$((PBS_VNODENUM + 2))
export PBS_VNODENUM PBS_NODENUM PBS_TASKNUM; shift 2; exec "$@""#;

#[derive(Default)]
pub(in crate::qsub) struct Options {
    copies: Option<usize>,
    slot: Option<usize>,
    host: Option<String>,
    once_per_host: bool,
    in_turn: bool,
    is_verbose: bool,
}

/// A line of the node file.
#[derive(Clone, Copy)]
struct Slot<'a> {
    number: usize,
    host: &'a str,
    host_number: usize,
}

pub fn pbsdsh(arguments: Vec<OsString>) -> Result<ExitCode> {
    let mut options = Options::default();
    let program = SYNTAX.parse(&mut options, &caller::words(arguments))?.operands;
    ensure!(!program.is_empty(), "name the program to run");
    let path = env::var_os("PBS_NODEFILE").context("this works only within a job of PBS, which has $PBS_NODEFILE")?;
    let file = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let slots = options.choose(slots(&file))?;
    for slots in slots.chunks(if options.in_turn { 1 } else { slots.len() }) {
        for Slot { number, host, .. } in slots.iter().filter(|_| options.is_verbose) {
            console::note(format_args!("task {number} runs on {host}"));
        }
        let list = |of: fn(&Slot) -> usize| slots.iter().map(|slot| format!("{} ", of(slot))).collect::<String>();
        let launcher =
            ["/bin/sh", "-c", LAUNCHER, "pbsdsh", &list(|it| it.number), &list(|it| it.host_number)].map(BString::from);
        let hosts: Vec<_> = slots.iter().map(|slot| slot.host).collect();
        let status = interactive::run_on_hosts(&hosts, false, [&launcher[..], &program].concat())?;
        if status != ExitCode::SUCCESS {
            return Ok(status);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn slots(file: &str) -> Vec<Slot<'_>> {
    let hosts: Vec<_> = file.split_whitespace().collect();
    let each =
        hosts.chunk_by(|a, b| a == b).enumerate().flat_map(|(at, lines)| lines.iter().map(move |host| (at, *host)));
    each.enumerate().map(|(number, (host_number, host))| Slot { number, host, host_number }).collect()
}

impl Options {
    fn choose<'a>(&self, mut slots: Vec<Slot<'a>>) -> Result<Vec<Slot<'a>>> {
        ensure!(!slots.is_empty(), "$PBS_NODEFILE names no host");
        if let Some(wanted) = self.slot {
            let slot = slots.get(wanted).with_context(|| format!("the job has the slots 0 to {}", slots.len() - 1))?;
            return Ok(vec![*slot]);
        }
        if let Some(host) = &self.host {
            let slot = slots.iter().find(|slot| slot.host == host);
            return Ok(vec![*slot.with_context(|| format!("the job has no slot on {host}"))?]);
        }
        if self.once_per_host {
            let mut seen = BTreeSet::new();
            slots.retain(|slot| seen.insert(slot.host));
        }
        let (copies, most) = (self.copies.unwrap_or(slots.len()), slots.len() * MAX_OVERCOMMITTED_TASKS as usize);
        ensure!(copies <= most, "-c {copies} is more than the {most} tasks that the job's slots can take");
        Ok(slots.into_iter().cycle().take(copies).collect())
    }
}
