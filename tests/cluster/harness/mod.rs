//! A real cluster for one test, and shell scripts to drive it as a user would.
//!
//! ```ignore
//! let cluster = Cluster::start("NodeName=n[1-2] CPUs=4 RealMemory=8000");
//! let job = cluster.submit("--wrap 'echo hello'");
//! cluster.await_state(&job, "COMPLETED");
//! assert_eq!(cluster.read(format!("slurm-{job}.out")), "hello");
//! ```

mod shell;

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rota_system::Program;
use rota_transport::Credentials;
use tempfile::TempDir;

pub use self::shell::{Running, Shell, assert_mentions, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_rota");

pub fn copy_programs(programs: &[Program], folder: &Path) {
    for program in programs {
        let (built, copy) = (Path::new(BINARY).with_file_name(program.name()), folder.join(program.name()));
        if fs::hard_link(&built, &copy).is_err() {
            // By another process, so that no fork of this one holds the copy open for writing.
            assert!(Command::new("cp").arg(built).arg(copy).status().unwrap().success());
        }
    }
}

/// Stops when it is dropped. After a failure, it prints the end of each daemon's log.
pub struct Cluster {
    local: Option<Child>,
    options: Options,
    shell: Shell,
    root: TempDir,
}

#[derive(Clone)]
pub struct Options {
    flag: &'static str,
    config: String,
    controllers: u32,
    variables: Vec<(String, String)>,
    shared: bool,
}

impl Options {
    /// Unless the lines name a partition, all nodes are in one called `main`. As in rota's own default, no job is
    /// requeued unasked.
    pub fn slurm_conf(lines: &str) -> Self {
        let partition = if lines.contains("PartitionName") { "" } else { "PartitionName=main Nodes=ALL Default=YES" };
        Self { flag: "--slurm-conf", ..Self::toml(&format!("JobRequeue=0\n{lines}\n{partition}\n")) }
    }

    pub fn toml(text: &str) -> Self {
        Self { flag: "--config", config: text.into(), controllers: 1, variables: Vec::new(), shared: false }
    }

    /// One by default.
    pub fn controllers(self, controllers: u32) -> Self {
        Self { controllers, ..self }
    }

    /// For the daemons that start with the cluster.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Puts the programs where other users can run them.
    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    pub fn start(self) -> Cluster {
        let root = TempDir::with_prefix("rota-test-").unwrap();
        let work = root.path().join("work");
        fs::create_dir(&work).unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(&work, Permissions::from_mode(0o1777)).unwrap();
        fs::write(root.path().join("config"), &self.config).unwrap();
        if self.shared {
            copy_programs(&Program::ALL, root.path());
        }
        let shell = Shell::new(work, root.path().join("cluster"));
        let mut cluster = Cluster { local: None, options: self, shell, root };
        cluster.resume();
        cluster
    }
}

impl Cluster {
    /// With one controller, from the lines of a `slurm.conf`.
    pub fn start(slurm_conf: &str) -> Self {
        Options::slurm_conf(slurm_conf).start()
    }

    /// Ends `rota local`, and keeps its data.
    pub fn stop(&mut self) {
        if let Some(mut local) = self.local.take() {
            drop(local.stdin.take());
            let status = local.wait().unwrap();
            assert!(status.success() || std::thread::panicking(), "rota local ended with {status}");
        }
    }

    pub fn resume(&mut self) {
        let Options { flag, controllers, variables, shared, .. } = &self.options;
        let mut command = Command::new(if *shared { self.root.path().join("rota") } else { BINARY.into() });
        command.args(["local", "--controllers", &controllers.to_string(), "--dir"]).arg(self.dir());
        if !self.dir().exists() {
            command.arg(flag).arg(self.root.path().join("config"));
        }
        command.args(["--", "sh", "-c", "echo ready; exec cat"]).envs(variables.iter().cloned());
        let local = self.local.insert(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(local.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "the cluster did not start");
    }

    /// `ROTA_LOCAL_DIR`. A controller's store is in `NAME/data` there.
    pub fn dir(&self) -> &Path {
        self.shell.local_dir()
    }

    /// Takes a name or `leader`, and returns the name.
    pub fn kill(&self, daemon: &str) -> String {
        self.run(format!("rota local kill {daemon}"))
    }

    pub fn revive(&self, daemon: &str) {
        self.run(format!("rota local start {daemon}"));
    }

    /// Such as SIGSTOP, to make it silent.
    pub fn signal(&self, daemon: &str, signal: Signal) {
        let pid = fs::read_to_string(self.dir().join(daemon).join("pid")).unwrap();
        nix::sys::signal::kill(Pid::from_raw(pid.trim().parse().unwrap()), signal).unwrap();
    }

    /// Kills a node's agent and jobs, and starts it again with a new boot id.
    pub fn reboot(&self, node: &str) {
        self.kill(node);
        rota_supervisor::power_off(&self.dir().join(node)).unwrap();
        self.revive(node);
    }

    /// With which to speak to a controller as that host.
    pub fn credentials(&self, daemon: &str) -> Credentials {
        Credentials::load(&self.dir().join(daemon)).unwrap()
    }

    /// For `rota_rpc::Client::with_socket`.
    pub fn socket(&self) -> PathBuf {
        self.dir().join("login").join(rota_transport::socket::FILE_NAME)
    }

    pub fn log(&self, daemon: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(daemon).join("log")).unwrap_or_default()).into()
    }
}

impl std::ops::Deref for Cluster {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for entry in fs::read_dir(self.dir()).into_iter().flatten().flatten().filter(|_| std::thread::panicking()) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let log = self.log(&name);
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(12)..].iter().for_each(|line| eprintln!("{name}: {line}"));
        }
        self.stop();
    }
}
