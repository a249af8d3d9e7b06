//! The file of `rota submit --bulk`: TOML, in which each key of a job is a long option.

use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use rota_model::Dependencies;
use serde::Deserialize;
use toml::{Table, Value};

use crate::config::parse_toml;
use crate::dependency::Siblings;

/// Options that concern the submission as a whole.
const FOR_THE_COMMAND_LINE: &[&str] =
    &["bulk", "json", "wait", "parsable", "test-only", "idempotency-key", "quiet", "help", "usage", "version"];

#[derive(Debug)]
pub struct Bulk {
    pub jobs: Vec<BulkJob>,
    pub positions: Arc<Siblings>,
}

#[derive(Debug, Default)]
pub struct BulkJob {
    /// What messages call it.
    pub title: String,
    pub options: Vec<BString>,
    /// The script's path and arguments. Empty for a job with a command.
    pub script: Vec<BString>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    defaults: Table,
    #[serde(default)]
    jobs: Vec<Table>,
}

impl Bulk {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let File { defaults, jobs: tables } = parse_toml(file)?;
        ensure!(!tables.is_empty(), "there are no jobs; start each with a line [[jobs]]");
        let defaults = with_plain_keys(defaults);
        let (mut jobs, mut positions) = (Vec::new(), Siblings::new());
        for (table, position) in tables.into_iter().map(with_plain_keys).zip(0..) {
            let name = table.get("name").map(|name| text(name, ",")).transpose()?;
            let title = name.as_ref().map_or(format!("job number {}", position + 1), |name| format!("job {name:?}"));
            match name.map(|name| positions.entry(name)) {
                Some(Entry::Occupied(_)) => bail!("{title} is there twice; dependencies need each name to be unique"),
                Some(Entry::Vacant(vacant)) => drop(vacant.insert(position)),
                None => {}
            }
            let inherited = defaults.iter().filter(|(key, _)| !table.contains_key(*key));
            jobs.push(BulkJob { title: title.clone(), ..BulkJob::read(inherited.chain(&table)).context(title)? });
        }
        Ok(Self { jobs, positions: positions.into() })
    }

    /// Takes the dependencies of each job, in order.
    pub fn refuse_cycles(&self, dependencies: &[&Dependencies]) -> Result<()> {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            Due,
            OnPath,
            Done,
        }
        let parents = |job: usize| dependencies[job].conditions.iter().filter(|it| it.in_submission);
        let mut visits = vec![Visit::Due; dependencies.len()];
        for root in 0..dependencies.len() {
            let mut path = vec![(root, parents(root))];
            while let Some((job, unseen)) = path.last_mut() {
                visits[*job] = Visit::OnPath;
                match unseen.next().map(|condition| condition.job.0 as usize) {
                    Some(parent) if visits[parent] == Visit::OnPath => {
                        let cycle = path.iter().map(|(job, _)| *job).skip_while(|&job| job != parent).chain([parent]);
                        let titles: Vec<_> = cycle.map(|job| &*self.jobs[job].title).collect();
                        bail!("the dependencies form a cycle: {}", titles.join(" waits for "));
                    }
                    Some(parent) if visits[parent] == Visit::Due => path.push((parent, parents(parent))),
                    Some(_) => {}
                    None => {
                        visits[*job] = Visit::Done;
                        path.pop();
                    }
                }
            }
        }
        Ok(())
    }
}

impl BulkJob {
    fn read<'a>(keys: impl Iterator<Item = (&'a String, &'a Value)>) -> Result<Self> {
        let mut job = Self::default();
        let (mut arguments, mut dependencies, mut has_command) = (Vec::new(), Vec::new(), false);
        for (key, value) in keys {
            let text = |separator| text(value, separator).with_context(|| key.clone());
            match (&**key, value) {
                ("script", _) => job.script.push(text(" ")?.into()),
                ("arguments", Value::Array(items)) => arguments.extend(items),
                ("arguments", _) => bail!("arguments must be a list, as in [\"one\", \"two\"]"),
                ("name", _) => job.options.push(format!("--job-name={}", text(",")?).into()),
                ("command" | "wrap", _) => {
                    job.options.push(format!("--wrap={}", text("\n")?).into());
                    has_command = true;
                }
                ("after", Value::Array(items)) if items.is_empty() => {}
                ("after", _) => dependencies.push(format!("afterok:{}", text(":")?)),
                ("dependency", _) => dependencies.push(text(",")?),
                (key, _) if FOR_THE_COMMAND_LINE.contains(&key) => bail!("--{key} is for the command line"),
                (_, Value::Boolean(false)) => {}
                (_, Value::Boolean(true)) => job.options.push(format!("--{key}").into()),
                _ => job.options.push(format!("--{key}={}", text(",")?).into()),
            }
        }
        ensure!(has_command == job.script.is_empty(), "needs either a script or a command");
        ensure!(!has_command || arguments.is_empty(), "arguments go with a script; make them part of the command");
        for argument in arguments {
            job.script.push(text(argument, ",")?.into());
        }
        if !dependencies.is_empty() {
            job.options.push(format!("--dependency={}", dependencies.join(",")).into());
        }
        Ok(job)
    }
}

fn with_plain_keys(table: Table) -> Table {
    table.into_iter().map(|(key, value)| (key.to_lowercase().replace('_', "-"), value)).collect()
}

fn text(value: &Value, separator: &str) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(|it| text(it, separator)).collect::<Result<Vec<_>>>()?.join(separator),
        Value::Table(_) => bail!("takes text, a number or a list, not a table"),
        other => other.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dependency;

    fn cycle(jobs: &[(&str, &str)]) -> Result<()> {
        let file: String = jobs.iter().map(|(name, _)| format!("[[jobs]]\nname='{name}'\ncommand='true'\n")).collect();
        let bulk = Bulk::parse(file.as_bytes()).unwrap();
        let parsed: Vec<_> = jobs.iter().map(|(_, it)| dependency::parse(it, &bulk.positions).unwrap()).collect();
        bulk.refuse_cycles(&parsed.iter().collect::<Vec<_>>())
    }

    #[test]
    fn keys_become_options() {
        let file = "\u{feff}[defaults]\r\nmem = '1G'\r\nhold = true\r\n[[jobs]]\r\nName = 'b'\r\nscript = 'b.sh'\r\n\
                    arguments = ['x y', 2]\r\ncpus_per_task = 4\r\nhold = false\r\nafter = ['a', 7]\r\n";
        let job = &Bulk::parse(file.as_bytes()).unwrap().jobs[0];
        let mut options = job.options.clone();
        options.sort();
        assert_eq!(options, ["--cpus-per-task=4", "--dependency=afterok:a:7", "--job-name=b", "--mem=1G"]);
        assert_eq!(job.script, ["b.sh", "x y", "2"]);
    }

    #[test]
    fn mistakes_name_the_job() {
        let refusal = |file: &str| format!("{:#}", Bulk::parse(file.as_bytes()).unwrap_err());
        assert_eq!(refusal("[[jobs]]\nmem = 1"), "job number 1: needs either a script or a command");
        assert!(refusal(&"[[jobs]]\nname = 'a'\ncommand = 'true'\n".repeat(2)).starts_with("job \"a\" is there twice"));
        assert!(refusal("[[job]]").starts_with("line 1"));
    }

    #[test]
    fn a_cycle_is_named_and_a_diamond_is_none() {
        assert!(cycle(&[("d", "afterok:b:c"), ("b", "afterok:a"), ("c", "afterok:a"), ("a", "")]).is_ok());
        let error = cycle(&[("x", "afterok:a"), ("a", "afterok:b"), ("b", "afterany:a")]).unwrap_err();
        assert!(error.to_string().ends_with(r#"cycle: job "a" waits for job "b" waits for job "a""#), "{error}");
    }
}
