//! How a job's script is started. Paths and arguments are bytes, and need not be UTF-8.

use crate::Container;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    pub dialect: Dialect,
    /// The script's path at submission, for display. Empty if it came from no file.
    pub command: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    /// Absolute. Empty is the user's home on the node.
    pub work_dir: Vec<u8>,
    pub submit_dir: Vec<u8>,
    pub submit_host: String,
    /// Patterns, relative to `work_dir`. An empty `stdin` or `stdout` is /dev/null; an empty `stderr` joins stdout.
    pub stdin: Vec<u8>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// If the path above ends in `/` or is a directory, the file inside it.
    pub stdout_in_directory: Vec<u8>,
    pub stderr_in_directory: Vec<u8>,
    pub append: bool,
    pub umask: u32,
    /// The submitter's soft limits.
    pub limits: Vec<ProcessLimit>,
    /// Runs the script, whatever its first line says. Empty is its `#!` line, else the login shell.
    pub shell: Vec<u8>,
    /// The submitted environment is partial: HOME, USER, PATH and the like come from the node.
    pub login_environment: bool,
    pub parallel_environment: String,
    /// The submitter has named `TMPDIR`, so the node's own does not replace it.
    pub keeps_tmp_dir: bool,
    /// SIGUSR2 announces its end, in place of SIGTERM.
    pub notifies: bool,
    pub container: Option<Container>,
    /// The command that submitted the job, for display.
    pub submit_line: Vec<u8>,
}

/// The scheduler that a job was written for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dialect {
    #[default]
    Slurm,
    Torque,
    PbsPro,
    GridEngine,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessLimit {
    /// Without `RLIMIT_`, such as `NOFILE`.
    pub name: String,
    /// `u64::MAX` is unlimited.
    pub soft: u64,
    /// Carried over even if lower than the node's.
    pub propagate: bool,
}

/// A limit that a job really got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppliedLimit {
    pub name: String,
    pub soft: u64,
    pub origin: LimitOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitOrigin {
    Node,
    /// The node's hard limit: raised to it, or capped by it.
    NodeHard,
    /// Higher at submission than on the node.
    Submission,
    Propagated,
}
