//! Prologs, epilogs, `HealthCheckProgram` and `RebootProgram`. In rota these are files on each node, and not in the
//! configuration.

use std::collections::BTreeMap;

use super::syntax::Pair;

const PROGRAMS: &[(&str, &str)] = &[
    ("Prolog", "prolog"),
    ("Epilog", "epilog"),
    ("TaskProlog", "task-prolog"),
    ("TaskEpilog", "task-epilog"),
    ("HealthCheckProgram", "health"),
];
const TIMES: &[(&str, &str)] =
    &[("HealthCheckInterval", "ROTA_AGENT_HEALTH_INTERVAL"), ("PrologEpilogTimeout", "ROTA_AGENT_HOOK_TIMEOUT")];

#[derive(Debug, Default)]
pub struct Hooks {
    /// For each hook, the site's programs. A path may have wildcards.
    pub programs: BTreeMap<&'static str, Vec<String>>,
    /// The agent's variables, with their values.
    pub variables: BTreeMap<&'static str, String>,
}

impl Hooks {
    /// Whether the key is one of a hook. Slurm runs every program that is named, so a later one replaces none.
    pub(super) fn take(&mut self, Pair { key, value, .. }: &Pair) -> bool {
        let find =
            |table: &[(&str, &'static str)]| table.iter().find(|it| it.0.eq_ignore_ascii_case(key)).map(|it| it.1);
        match (find(PROGRAMS), find(TIMES), value.parse::<u32>()) {
            (Some(hook), ..) if !value.is_empty() => self.programs.entry(hook).or_default().push(value.clone()),
            (_, Some(variable), Ok(seconds @ 1..)) => _ = self.variables.insert(variable, format!("{seconds}s")),
            _ => return false,
        }
        true
    }

    /// Each hook's name, and a script that runs its programs until one fails.
    pub fn scripts(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.programs.iter().map(|(&hook, programs)| {
            // Sites write arguments after this one, as in `/sbin/shutdown -r now`.
            let line = |path: &String| if hook == "reboot" { with_arguments(path) } else { command(path) };
            let lines: String = programs.iter().map(line).collect();
            (hook, format!("#!/bin/sh\n# The programs that slurm.conf names.\nset -e\n{lines}"))
        })
    }
}

fn with_arguments(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
    words.join(" ") + "\n"
}

/// Of the programs that a wildcard matches, Slurm runs the last in the alphabet first.
fn command(path: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-*?[]".contains(c);
    let word: String = path.chars().map(|c| if is_plain(c) { c.into() } else { format!("\\{c}") }).collect();
    if !path.contains(['*', '?', '[']) {
        return format!("{word}\n");
    }
    format!(
        "set --\nfor program in {word}; do set -- \"$program\" \"$@\"; done\n\
         for program; do if [ -f \"$program\" ]; then \"$program\"; fi; done\n"
    )
}
