//! Where a job's output goes: each dialect's default names and variables, as patterns.

use bstr::{BString, ByteSlice};
use rota_model::Dialect;

use super::{Options, Site};

#[derive(Clone, Debug, Default)]
pub(super) struct Streams {
    pub input: Option<BString>,
    pub out: Option<BString>,
    pub err: Option<BString>,
    pub join: Option<Join>,
    /// For stdout and stderr: the default directory is home.
    pub at_home: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Join {
    Apart,
    IntoOut,
    IntoErr,
}

/// A pattern, and the one for the file inside it, should it be a directory.
type Destination = (Vec<u8>, Vec<u8>);

/// The variables that a dialect replaces in paths.
pub(super) fn variables(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::GridEngine => &["HOME", "USER", "JOB_ID", "JOB_NAME", "HOSTNAME", "TASK_ID"],
        Dialect::Torque => &["PBS_JOBID", "PBS_JOBNAME", "PBS_ARRAYID", "PBS_O_WORKDIR"],
        Dialect::PbsPro | Dialect::Slurm => &[],
    }
}

/// Drops the `host:` before a path. Every host is taken to see the same files.
pub(super) fn without_host(path: &[u8]) -> &[u8] {
    let is_host = |text: &[u8]| text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte));
    let split =
        path.split_once_str(":").filter(|(host, rest)| host.is_empty() || (is_host(host) && rest.starts_with(b"/")));
    split.map_or(path, |(_, rest)| rest)
}

/// The pattern that stands for exactly `text`.
fn literal(text: impl AsRef<[u8]>) -> Vec<u8> {
    text.as_ref().replace("%", "%%").replace("\\", "%\\")
}

impl Options {
    pub(super) fn set_paths(&mut self, site: Site) {
        (self.launch.stdout, self.launch.stdout_in_directory) = self.destination(0, site);
        (self.launch.stderr, self.launch.stderr_in_directory) = self.destination(1, site);
        self.launch.stdin = self.streams.input.as_ref().map(|path| self.pattern(path, site)).unwrap_or_default();
        self.join();
    }

    /// Leaves alone what no option names.
    pub(super) fn set_stated_paths(&mut self, site: Site) {
        let whole = |(path, inside): Destination| if path.ends_with(b"/") { [path, inside].concat() } else { path };
        if self.streams.out.is_some() {
            self.launch.stdout = whole(self.destination(0, site));
        }
        if self.streams.err.is_some() || self.streams.join == Some(Join::Apart) {
            self.launch.stderr = whole(self.destination(1, site));
        }
        match self.streams.join {
            Some(Join::IntoOut) => self.launch.stderr.clear(),
            Some(Join::IntoErr) if !self.launch.stderr.is_empty() => {
                self.launch.stdout = std::mem::take(&mut self.launch.stderr)
            }
            _ => {}
        }
    }

    fn join(&mut self) {
        let launch = &mut self.launch;
        if self.streams.join == Some(Join::IntoErr) {
            std::mem::swap(&mut launch.stdout, &mut launch.stderr);
            std::mem::swap(&mut launch.stdout_in_directory, &mut launch.stderr_in_directory);
        }
        let is_one_file = launch.stdout == launch.stderr && !launch.stdout.ends_with(b"/");
        if is_one_file || self.streams.join.is_some_and(|join| join != Join::Apart) {
            (launch.stderr, launch.stderr_in_directory) = Destination::default();
        }
    }

    /// Stream 0 is stdout, and 1 is stderr.
    fn destination(&self, stream: usize, site: Site) -> Destination {
        let task = match self.dialect {
            _ if self.spec.array.is_none() => "",
            Dialect::Torque => "-%a",
            _ => ".%a",
        };
        let name = literal(self.spec.name.replace('/', "_"));
        let file = [&name[..], [b".o%A", b".e%A"][stream], task.as_bytes()].concat();
        let home = if self.streams.at_home[stream] { self.caller.environment.get("HOME") } else { None };
        match [&self.streams.out, &self.streams.err][stream] {
            None if self.dialect == Dialect::GridEngine => (file, Vec::new()),
            None => {
                let directory = home.unwrap_or(self.caller.directory.as_bstr()).trim_end_with(|c| c == '/');
                ([literal(directory), file].join(&b'/'), Vec::new())
            }
            Some(stated) => {
                let mut path = self.pattern(stated, site);
                if !path.ends_with(b"/") && self.is_directory(&path) {
                    path.push(b'/');
                } else if self.dialect == Dialect::Torque && !path.ends_with(b"/") && !path.starts_with(b"/dev/") {
                    path.extend(task.as_bytes());
                }
                (path, file)
            }
        }
    }

    /// As far as this host can tell. The node looks again.
    fn is_directory(&self, pattern: &[u8]) -> bool {
        let home = self.caller.environment.get("HOME").unwrap_or_default();
        let base = if self.launch.work_dir.is_empty() { home.as_bytes() } else { &self.launch.work_dir[..] };
        let path = pattern.replace("%\\", "\\").replace("%%", "%");
        (self.caller.is_directory)(if path.starts_with(b"/") { path } else { [base, &path[..]].join(&b'/') }.as_bstr())
    }

    fn pattern(&self, stated: &[u8], site: Site) -> Vec<u8> {
        let stated = without_host(stated);
        let mut pattern =
            literal(if self.dialect == Dialect::GridEngine { self.with_home(stated) } else { stated.into() });
        for name in variables(self.dialect) {
            let value = self.value_of(name, site);
            pattern = pattern.replace(format!("${{{name}}}"), &value).replace(format!("${name}"), &value);
        }
        match self.dialect {
            Dialect::GridEngine => pattern,
            _ if pattern.starts_with(b"/") => pattern.replace("^array_index^", "%a"),
            _ => {
                let relative = pattern.strip_prefix(b"./").unwrap_or(&pattern).replace("^array_index^", "%a");
                [literal(self.caller.directory.trim_end_with(|c| c == '/')), relative].join(&b'/')
            }
        }
    }

    fn value_of(&self, variable: &str, site: Site) -> Vec<u8> {
        let server = site.config.map_or("SERVER", |config| &config.name);
        match (variable, self.spec.array.is_some()) {
            ("HOME", _) => literal(self.caller.environment.get("HOME").unwrap_or_default()),
            ("PBS_O_WORKDIR", _) => literal(&self.launch.submit_dir),
            ("JOB_NAME" | "PBS_JOBNAME", _) => literal(&self.spec.name),
            ("USER", _) => "%u".into(),
            ("HOSTNAME", _) => "%N".into(),
            ("JOB_ID", _) => "%A".into(),
            ("PBS_JOBID", true) => format!("%A[%a].{server}").into(),
            ("PBS_JOBID", false) => format!("%j.{server}").into(),
            ("TASK_ID" | "PBS_ARRAYID", true) => "%a".into(),
            ("TASK_ID", false) => "undefined".into(),
            _ => Vec::new(),
        }
    }
}
