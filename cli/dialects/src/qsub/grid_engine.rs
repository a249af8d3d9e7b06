//! The options of `qsub` in Grid Engine.

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use rota_model::{AccountName, ConditionKind};

use super::paths::{Join, without_host};
use super::pbs::conditions_on;
use super::{Options, ids};
use crate::flags::{Flag, Value};
use crate::quantity::number;
use crate::spelling::{choose, items, yes_or_no};
use crate::{array, flags, moment};

pub const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-N NAME", "the job's name" => { o.spec.name = v.string() };
    "-q QUEUE[@HOST],...", "partitions, and hosts within them" => { o.add_queues(v) };
    "-l RESOURCES", "NAME=VALUE[/SCOPE],..." => { o.add_resources(v)? };
    "-pe NAME SLOTS", "N or MIN-MAX slots, spread by the parallel environment's rule"
        => { o.slots = v.rsplit_once(' ').map(|(name, slots)| (name.into(), slots.into())) };
    "-hard", "the -l and -q that follow are required" => { o.is_soft = false };
    "-soft", "the -l and -q that follow are ignored, with a warning" => { o.is_soft = true };
    "-A ACCOUNT", "the account to charge" => { o.spec.account = AccountName::new(v) };
    "-P PROJECT", "the account, unless -A names one" => { o.project = v.string() };
    "-ar RESERVATION", "runs in this reservation" => { o.request.reservation = v.string() };
    "-t FIRST[-LAST[:STEP]]", "an array" => { o.spec.array = Some(array::parse_grid_engine(v)?) };
    "-tc N", "how many of its tasks run at once" => { o.throttle = Some(number(v)?) };
    "-hold_jid JOBS", "waits until these jobs have ended: ids, names or patterns"
        => { o.wait_for(ConditionKind::AfterAny, v)? };
    "-hold_jid_ad JOBS", "each task waits for the same task of these arrays to end"
        => { o.wait_for(ConditionKind::AfterCorresponding, v)? };
    "-cwd", "runs in the present directory; by default, at home" => { o.launch.work_dir = o.caller.directory.to_vec() };
    "-wd DIRECTORY", "runs in this one" => { o.launch.work_dir = o.caller.absolute(&o.with_home(v.bytes)) };
    "-o PATH", "the file or directory for stdout" => { o.streams.out = Some(v.bytes.into()) };
    "-e PATH", "the same, for stderr" => { o.streams.err = Some(v.bytes.into()) };
    "-i PATH", "the file for stdin" => { o.streams.input = Some(v.bytes.into()) };
    "-j y|n", "joins stderr to stdout"
        => { o.streams.join = Some(if yes_or_no(v)? { Join::IntoOut } else { Join::Apart }) };
    "-S SHELL", "runs the script, whatever its first line says" => { o.launch.shell = without_host(v.bytes).into() };
    "-b y|n", "the operands are a command, not a script" => { o.is_command = yes_or_no(v)? };
    "-shell y|n", "whether a shell reads that command" => { o.is_literal = !yes_or_no(v)? };
    "-V", "exports all variables" => { o.exports_all = true };
    "-v VARIABLES", "exports NAME or NAME=VALUE,...; quotes protect commas" => { o.export(v)? };
    "-ac CONTEXT", "adds to the job's comment" => { o.add_context(v) };
    "-sc CONTEXT", "sets it" => { o.spec.comment = v.string() };
    "-a TIME", "starts no earlier than [[CC]YY]MMDDhhmm[.SS]"
        => { o.spec.begin = Some(moment::qsub(v, &o.caller.local_time())?) };
    "-h", "waits until released" => { o.spec.hold = true };
    "-p PRIORITY", "below 0, runs later than other jobs" => { o.set_priority(v)? };
    "-r y|n", "whether it runs again if a node fails" => { o.set_rerun(v)? };
    "-m EVENTS", "mail on a (failure), b (begin), e (end), or n (none)" => { o.set_mail_events(v)? };
    "-M ADDRESS", "who gets that mail" => { o.spec.mail.get_or_insert_default().to = v.string() };
    "-sync y|n", "returns when the job ends, with its exit code" => { o.wait = yes_or_no(v)? };
    "-terse", "prints the id alone" => { o.terse = true };
    "-verify", "checks the request, and submits nothing" => { o.verify = true };
    "-w e|w|n|p|v", "p and v are as -verify; every request is checked"
        => { o.verify = choose(v, &[("e", false), ("w", false), ("n", false), ("p", true), ("v", true)])? };
    "-R y|n", "the first jobs that are blocked always get a reservation" => { yes_or_no(v)?; };
    "-now y|n", "only n: a job waits its turn"
        => { ensure!(!yes_or_no(v)?, "y is not supported; use srun --immediate") };
    "-clear", "forgets the options before it" => { o.clear() };
    "-C PREFIX", "what marks a directive, in place of #$" => { o.prefix = Some(v.string()) };
    "--idempotency-key=KEY", "repeats a submission whose outcome is unknown" => { o.key = Some(v.string()) };
    "-verbose", "there is nothing more to print" => (Ignored);
    "-notify", "SIGUSR2 announces its end, in place of SIGTERM" => { o.launch.notifies = true };
    "-binding STRATEGY", "a job is bound to its own CPUs wherever nodes have cgroups" => (Ignored);
    "-js SHARE", "the order follows fair-share, age and -p" => (Ignored);
    "-dl TIME", "the order follows fair-share, age and -p" => (Ignored);
    "-c OCCASION", "rota takes no checkpoints" => (Ignored);
    "-ckpt NAME", "rota takes no checkpoints" => (Ignored);
    "-masterq QUEUES", "the script runs on the job's first node" => (Ignored);
    "-pty y|n", "a script gets no terminal; use srun --pty" => (Ignored);
    "-jsv URL", "rota runs no verifiers" => (Refused);
    "-@ FILE", "put the options in the script" => (Refused);
};

impl Options {
    fn add_queues(&mut self, list: &Value) {
        if self.is_soft {
            return self
                .warn(self.line, format_args!("the soft -q {} is ignored: a queue is required or not", list.bytes));
        }
        // The command line replaces the script's queues.
        if std::mem::take(&mut self.has_default_queues) || self.line.is_none() {
            self.queues.clear();
        }
        self.queues.extend(list.list());
    }

    fn wait_for(&mut self, kind: ConditionKind, list: &str) -> Result<()> {
        let conditions = &mut self.spec.dependencies.get_or_insert_default().conditions;
        for job in items(list).filter(|job| !["0", "none", "NONE"].contains(job)) {
            match ids::job_ref(job) {
                Ok(_) => conditions.extend(conditions_on(kind, job)?),
                Err(_) => self.awaited_names.push((kind, job.into())),
            }
        }
        Ok(())
    }

    fn add_context(&mut self, context: &str) {
        self.spec.comment = items(&self.spec.comment).chain([context]).collect::<Vec<_>>().join(",");
    }

    fn clear(&mut self) {
        let (line, warnings) = (self.line, std::mem::take(&mut self.warnings));
        *self = Self { line, warnings, ..self.afresh() };
    }

    /// Replaces a leading `~` or `$HOME`.
    pub(super) fn with_home(&self, path: &[u8]) -> Vec<u8> {
        let (first, rest) = path.split_at(path.find_byte(b'/').unwrap_or(path.len()));
        match self.caller.environment.get("HOME") {
            Some(home) if [&b"~"[..], b"$HOME", b"${HOME}"].contains(&first) => [home.as_bytes(), rest].concat(),
            _ => path.into(),
        }
    }
}
