//! The options of `qsub` in Torque and PBS Pro.

use anyhow::{Context, Result, bail, ensure};
use rota_model::{AccountName, Condition, ConditionKind};

use super::paths::Join;
use super::{Options, ids};
use crate::flags::{Flag, Value};
use crate::quantity::number;
use crate::spelling::{choose, items, yes_or_no};
use crate::{array, flags, moment};

type Table = &'static [Flag<Options>];

/// What both take.
pub const OPTIONS: Table = flags! { |o, v|
    "-N NAME", "the job's name" => { o.spec.name = v.string() };
    "-q QUEUE[@SERVER]", "the partition"
        => { o.queues = v.split('@').take(1).flat_map(items).map(Into::into).collect() };
    "-l RESOURCES", "NAME=VALUE[/SCOPE],..." => { o.add_resources(v)? };
    "-A ACCOUNT", "the account to charge" => { o.spec.account = AccountName::new(v) };
    "-P PROJECT", "the account, unless -A names one" => { o.project = v.string() };
    "-o PATH", "the file or directory for stdout" => { o.streams.out = Some(v.bytes.into()) };
    "-e PATH", "the same, for stderr" => { o.streams.err = Some(v.bytes.into()) };
    "-j oe|eo|n", "joins stderr to stdout, or stdout to stderr" => { o.streams.join = Some(choose(v, JOINS)?) };
    "-k o|e|oe|eod|n", "puts those files in the home directory; with d, where they go anyway" => { o.keep(v)? };
    "-S SHELL", "runs the script, whatever its first line says"
        => { o.launch.shell = v.bytes.split(|byte| b"@,".contains(byte)).next().unwrap_or_default().into() };
    "-V", "exports all variables" => { o.exports_all = true };
    "-v VARIABLES", "exports NAME or NAME=VALUE,...; quotes protect commas" => { o.export(v)? };
    "-W ATTRIBUTES", "depend=TYPE:ID..., block=true, umask=MASK, max_run_subjobs=N" => { o.set_attributes(v)? };
    "-a TIME", "starts no earlier than [[[[CC]YY]MM]DD]hhmm[.SS]"
        => { o.spec.begin = Some(moment::qsub(v, &o.caller.local_time())?) };
    "-h", "waits until released" => { o.spec.hold = true };
    "-p PRIORITY", "below 0, runs later than other jobs" => { o.set_priority(v)? };
    "-r y|n", "whether it runs again if a node fails" => { o.set_rerun(v)? };
    "-m EVENTS", "mail on a (failure), b (begin), e (end), or n (none)" => { o.set_mail_events(v)? };
    "-M ADDRESS", "who gets that mail" => { o.spec.mail.get_or_insert_default().to = v.string() };
    "-I", "runs a shell on this terminal" => { o.interactive = true };
    "-z", "prints no id" => { o.quiet = true };
    "-C PREFIX", "what marks a directive, in place of #PBS" => { o.prefix = Some(v.string()) };
    "--idempotency-key=KEY", "repeats a submission whose outcome is unknown" => { o.key = Some(v.string()) };
    "-c CHECKPOINTS", "rota takes no checkpoints" => (Ignored);
    "-X", "rota does not forward X11" => (Ignored);
    "-u USERS", "a job runs as its submitter" => (Refused);
};

pub const TORQUE: Table = flags! { |o, v|
    "-t INDICES", "an array, such as 1,10,50-100%5" => { o.spec.array = Some(array::parse(v)?) };
    "-d DIRECTORY", "the working directory; by default, home" => { o.launch.work_dir = o.caller.absolute(v.bytes) };
    "-w DIRECTORY", "sets PBS_O_WORKDIR" => { o.launch.submit_dir = o.caller.absolute(v.bytes) };
    "-F ARGUMENTS", "the script's arguments"
        => { o.launch.arguments = shlex::bytes::split(v.bytes).context("a quote is not closed")? };
    "-n", "whole nodes" => { o.request.exclusive = true };
    "-x", "with -I, runs the operands in place of a shell" => { o.runs_script = true };
    "-b SECONDS", "ignored with a warning: calls are retried until they get through" => { o.set_patience(v)? };
    "-f", "a job ends when one of its nodes fails" => (Ignored);
    "-D DIRECTORY", "a job has its node's root directory" => (Refused);
    "-L TASKS", "use -l nodes= or -l procs=, or the options of sbatch for sockets and cores" => (Refused);
    "-T SCRIPT", "call the prologue from the job's script" => (Refused);
};

pub const PBS_PRO: Table = flags! { |o, v|
    "-J INDICES", "an array, such as 0-9:2%5" => { o.spec.array = Some(array::parse(v)?) };
    "-f", "qsub always stays in the foreground" => (Moot);
    "-R o|e|oe", "rota removes no output" => (Ignored);
};

const JOINS: &[(&str, Join)] = &[("oe", Join::IntoOut), ("eo", Join::IntoErr), ("n", Join::Apart)];

const DEPENDENCIES: &[(&str, ConditionKind)] = &[
    ("after", ConditionKind::After),
    ("afterok", ConditionKind::AfterOk),
    ("afternotok", ConditionKind::AfterNotOk),
    ("afterany", ConditionKind::AfterAny),
    ("afterstartarray", ConditionKind::After),
    ("afterokarray", ConditionKind::AfterOk),
    ("afternotokarray", ConditionKind::AfterNotOk),
    ("afteranyarray", ConditionKind::AfterAny),
];

impl Options {
    fn keep(&mut self, letters: &str) -> Result<()> {
        ensure!(letters.chars().all(|it| "oedn".contains(it)), "{letters:?} has letters other than o, e, d and n");
        self.streams.at_home = ['o', 'e'].map(|stream| letters.contains(stream) && !letters.contains('d'));
        Ok(())
    }

    /// It takes only a number, which tells it from Grid Engine's `-b y`.
    fn set_patience(&mut self, seconds: &str) -> Result<()> {
        number::<u32>(seconds)?;
        self.warn(self.line, "-b is ignored: calls are retried until they get through");
        Ok(())
    }

    /// A comma within `depend=` is followed by no `=`.
    fn set_attributes(&mut self, list: &Value) -> Result<()> {
        let mut name = String::new();
        for item in items(list) {
            let value = item.split_once('=').map_or(item, |(written, value)| {
                name = written.to_ascii_lowercase();
                value
            });
            match &*name {
                "depend" => self.add_dependency(value).context("depend")?,
                "block" => self.wait = yes_or_no(value)?,
                "max_run_subjobs" => self.throttle = Some(number(value)?),
                "umask" => {
                    let mask = u32::from_str_radix(value, 8).ok().filter(|&mask| mask <= 0o777);
                    self.launch.umask = mask.with_context(|| format!("{value:?} is not a mask such as 027"))?;
                }
                "x" if value.to_ascii_lowercase().ends_with("singlejob") => self.request.exclusive = true,
                "group_list" => self.warn(self.line, "group_list is ignored: a job runs with its submitter's groups"),
                "x" | "sandbox" | "run_count" | "tolerate_node_failures" | "release_nodes_on_stageout" => {
                    self.warn(self.line, format_args!("{item} is ignored: rota has no such setting"));
                }
                "stagein" | "stageout" => bail!("{name} is not supported; copy the files in the script"),
                _ => bail!("{item:?} sets none of depend, block, umask, max_run_subjobs"),
            }
        }
        Ok(())
    }

    fn add_dependency(&mut self, clause: &str) -> Result<()> {
        let conditions = &mut self.spec.dependencies.get_or_insert_default().conditions;
        let (kind, jobs) = match (clause.split_once(':'), conditions.last()) {
            (_, Some(last)) if clause.starts_with(|c: char| c.is_ascii_digit()) => (last.kind, clause),
            (Some((kind, jobs)), _) => (choose(kind, DEPENDENCIES)?, jobs),
            (None, _) if clause.is_empty() => return Ok(()),
            (None, _) => bail!("{clause:?} is not TYPE:ID, as in afterok:7"),
        };
        for job in jobs.split(':') {
            ensure!(!job.contains("]["), "a count of tasks, as in {job}, is not supported");
            conditions.extend(conditions_on(kind, job)?);
        }
        Ok(())
    }
}

/// One for a job or a whole array, or one for each task that `id` names.
pub(super) fn conditions_on(kind: ConditionKind, id: &str) -> Result<Vec<Condition>> {
    const MOST_TASKS: u64 = 20_000;
    let job = ids::job_ref(id)?;
    let tasks = &job.indices;
    ensure!(tasks.len() <= MOST_TASKS, "{id} names over {MOST_TASKS} tasks; depend on the whole array");
    let indices = tasks.iter().map(Some).chain(tasks.is_empty().then_some(None));
    Ok(indices.map(|index| Condition { kind, job: job.id, index, ..Condition::default() }).collect())
}
