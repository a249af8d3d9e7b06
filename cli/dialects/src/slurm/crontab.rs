//! The table of `scrontab`: recurring jobs, each a line of times and a command below its `#SCRON` options.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::{BString, ByteSlice};
use rota_model::{Moment, Timetable};

use super::{Options, Tool};
use crate::script::{Prefix, SLURM, Script};
use crate::{Caller, Environment, Submission};

/// Each job carries the table in a variable, which the kernel limits to twice as much.
const MAX_BYTES: usize = 64 << 10;
const VARIABLE: &str = "ROTA_CRONTAB";
const SCRON: Prefix = Prefix { text: "#SCRON", ..SLURM };

/// Without a byte order mark, and with Unix line ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crontab(Vec<u8>);

enum Line<'a> {
    Comment,
    Options,
    Variable(&'a [u8], &'a [u8]),
    Entry,
}

impl Crontab {
    pub fn new(file: &[u8]) -> Result<Self> {
        ensure!(file.len() <= MAX_BYTES, "a crontab has at most {MAX_BYTES} bytes");
        ensure!(!file.contains(&0), "the crontab is not text; save it as UTF-8");
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).replace("\r\n", "\n").replace("\r", "\n");
        Ok(Self(text.lines().flat_map(|line| [line, b"\n"].concat()).collect()))
    }

    /// From the environment of one of its jobs, as the cluster stores that.
    pub fn of_job(environment: &[u8]) -> Option<Self> {
        let prefix = format!("{VARIABLE}=");
        environment.split_str("\0").find_map(|entry| entry.strip_prefix(prefix.as_bytes())).map(|it| Self(it.into()))
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }

    /// Makes comments of the entries that are not on these lines, and of their options.
    pub fn with_only(&self, kept: &BTreeSet<u32>) -> Self {
        let (mut lines, mut is_disabled) = ((1..).zip(self.0.lines_with_terminator()).collect::<Vec<_>>(), false);
        let mut text = Vec::new();
        while let Some((number, line)) = lines.pop() {
            let kind = classify(line);
            if matches!(kind, Line::Entry) {
                is_disabled = !kept.contains(&number);
            }
            let mark = if is_disabled && matches!(kind, Line::Entry | Line::Options) { "#DISABLED: " } else { "" };
            text.push([mark.as_bytes(), line].concat());
        }
        text.reverse();
        Self(text.concat())
    }

    /// They run at home, in a login environment with the table's variables. `zone` is a POSIX time zone.
    pub fn jobs(&self, caller: &Caller, zone: &str) -> Result<Vec<Submission>> {
        let home = caller.environment.get("HOME").context("the variable HOME is not set")?.to_owned();
        let mut of_cluster = Environment::clone(&caller.environment);
        of_cluster.0.retain(|name, _| name.starts_with(b"ROTA_"));
        let caller = Caller { directory: home, environment: of_cluster.into(), ..caller.clone() };

        let (mut jobs, mut options, mut variables) = (Vec::new(), Vec::new(), Environment::default());
        for (number, line) in (1..).zip(self.0.lines()) {
            let mut read = || {
                match classify(line) {
                    Line::Comment => {}
                    Line::Options => options.extend(option_words(line)?),
                    Line::Variable(name, value) => variables.set(name, value),
                    Line::Entry => {
                        let (times, command) = split_entry(line)?;
                        let timetable = Timetable { times, zone: zone.into(), line: number };
                        let mut job = job(&caller, std::mem::take(&mut options), timetable, command)?;
                        job.environment.0.extend(variables.0.clone());
                        job.environment.set(VARIABLE, &self.0);
                        jobs.push(job);
                    }
                }
                anyhow::Ok(())
            };
            read().with_context(|| format!("line {number}"))?;
        }
        ensure!(options.is_empty(), "no job follows the last #SCRON line; options come above their job");
        Ok(jobs)
    }
}

fn classify(line: &[u8]) -> Line<'_> {
    let line = line.trim_ascii();
    let is_name = |name: &[u8]| {
        name.first().is_some_and(|it| !it.is_ascii_digit())
            && name.iter().all(|it| it.is_ascii_alphanumeric() || *it == b'_')
    };
    match line.split_once_str("=") {
        _ if first_word(line) == SCRON.text.as_bytes() => Line::Options,
        _ if matches!(line, [] | [b'#', ..]) => Line::Comment,
        Some((name, value)) if is_name(name.trim_ascii()) => match value.trim_ascii() {
            [b'"', value @ .., b'"'] | [b'\'', value @ .., b'\''] | value => Line::Variable(name.trim_ascii(), value),
        },
        _ => Line::Entry,
    }
}

fn first_word(text: &[u8]) -> &[u8] {
    text.split(u8::is_ascii_whitespace).next().unwrap_or_default()
}

fn option_words(line: &[u8]) -> Result<Vec<BString>> {
    let directives =
        Script::new(line)?.directives(SCRON, &mut Vec::new()).map_err(|it| anyhow!("{}", it.root_cause()))?;
    Ok(directives.into_iter().flat_map(|directive| directive.words).collect())
}

/// Gives its times and its command.
fn split_entry(line: &[u8]) -> Result<(String, &[u8])> {
    let (mut rest, mut fields) = (line.trim_ascii(), Vec::new());
    for _ in 0..if rest.starts_with(b"@") { 1 } else { 5 } {
        let Some(end) = rest.find_byteset(" \t") else {
            bail!("write a minute, hour, day, month, weekday and command, as in: 30 2 * * mon-fri ./backup");
        };
        fields.push(rest[..end].to_str_lossy());
        rest = rest[end..].trim_ascii_start();
    }
    Ok((fields.join(" "), rest))
}

fn job(caller: &Caller, stated: Vec<BString>, timetable: Timetable, command: &[u8]) -> Result<Submission> {
    timetable.next(Moment::from_millis(caller.now.as_millisecond() as u64)).map_err(anyhow::Error::msg)?;
    let program = first_word(command).rsplit_str("/").next().unwrap_or_default();
    let mut arguments: Vec<BString> = vec!["--export=NONE".into(), [b"--job-name=", program].concat().into()];
    arguments.extend(stated);
    arguments.push([b"--wrap=", command].concat().into());
    let mut options = Options::parse(Tool::Sbatch, caller, &arguments)?;
    ensure!(options.parts().count() == 1, "a recurring job is not heterogeneous");
    let mut job = options.wrapped()?.context("the options leave no command")?;
    (job.spec.timetable, job.spec.launch.submit_line) = (Some(timetable.into()), "scrontab".into());
    Ok(job)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TABLE: &str = "\u{feff}# mine\r\nDIR = '/a b'\r\n#SCRON -t 5\r\n  #SCRON -J 'at night'\r\n\r\n\
        30 2\t* * mon-fri  bin/save $DIR x=1\r\n@daily bin/tidy";

    fn jobs(text: &str) -> Result<Vec<Submission>> {
        Crontab::new(text.as_bytes())?.jobs(&Caller::example(), "UTC0")
    }

    #[test]
    fn options_are_for_the_next_job_and_variables_for_all_below() {
        let [save, tidy] = &jobs(TABLE).unwrap()[..] else { panic!() };
        assert_eq!((&*save.spec.name, save.script.as_bstr()), ("at night", "#!/bin/sh\nbin/save $DIR x=1\n".into()));
        assert_eq!(save.spec.timetable.as_ref().map(|it| (&*it.times, it.line)), Some(("30 2 * * mon-fri", 6)));
        assert_eq!((&*tidy.spec.name, tidy.spec.request.time_limit.length()), ("tidy", None));
        assert_eq!(
            (tidy.environment.get("DIR").unwrap(), &tidy.spec.launch.work_dir[..]),
            ("/a b".into(), &b"/home/ada"[..])
        );
    }

    #[test]
    fn a_cancelled_entry_takes_its_options_with_it() {
        let table = Crontab::of_job(&jobs(TABLE).unwrap()[0].environment.encode()).unwrap().with_only(&[7].into());
        let [tidy] = &table.jobs(&Caller::example(), "UTC0").unwrap()[..] else { panic!() };
        assert_eq!((&*tidy.spec.name, table.text().find_iter("#DISABLED: ").count()), ("tidy", 3));
    }

    #[test]
    fn an_error_names_its_line() {
        for (text, cause) in [
            ("\n* * * * true", "line 2: write a minute"),
            ("0 24 * * * true", "line 1: the hour \"24\" is not one of 0 to 23"),
            ("#SCRON --tiem=5\n@daily true", "line 2: sbatch has no option --tiem"),
            ("@daily true\n#SCRON -t 5", "no job follows"),
        ] {
            let error = format!("{:#}", jobs(text).unwrap_err());
            assert!(error.starts_with(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn no_job_is_left_once_all_are_disabled(text in "((#SCRON |@daily |\\* |A=|-t |5|'|é|\r| ){0,7}\n){0,4}") {
            let table = Crontab::new(text.as_bytes()).unwrap();
            if table.jobs(&Caller::example(), "UTC0").is_ok() {
                let left = table.with_only(&BTreeSet::new()).jobs(&Caller::example(), "UTC0");
                prop_assert!(left.unwrap().is_empty());
            }
        }
    }
}
