//! Runs bash scripts against a cluster, in the test's own folder. Every wait has a bound.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGKILL, killpg};
use nix::unistd::Pid;

/// Far above what anything takes on a busy machine. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives `wanted`.
#[track_caller]
pub fn eventually<T: PartialEq<W> + Debug, W: Debug>(mut probe: impl FnMut() -> T, wanted: W) {
    let began = Instant::now();
    loop {
        let got = probe();
        if got == wanted {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "still {got:?}, and not {wanted:?}");
        std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

#[derive(Clone)]
pub struct Shell {
    work: PathBuf,
    local_dir: PathBuf,
    user: Option<u32>,
}

/// What a script did. Its output lacks the last newline.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A script in the background. Its process group is killed if it is dropped unfinished.
pub struct Running {
    child: Child,
    streams: [File; 2],
}

impl Shell {
    pub(super) fn new(work: PathBuf, local_dir: PathBuf) -> Self {
        Self { work, local_dir, user: None }
    }

    pub(super) fn local_dir(&self) -> &Path {
        &self.local_dir
    }

    /// Needs root, and a cluster that is `shared`. The group has the same number.
    pub fn as_user(&self, uid: u32) -> Self {
        Self { user: Some(uid), ..self.clone() }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.work.join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Without the last newline. Empty if there is no such file.
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        text(&fs::read(self.path(name)).unwrap_or_default())
    }

    /// With rota's commands first on `PATH`, and none of the tester's variables.
    pub fn command(&self, script: impl AsRef<str>) -> Command {
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.local_dir.display());
        let mut command = Command::new("/bin/bash");
        command.args(["--norc", "-c", script.as_ref()]).current_dir(&self.work).stdin(Stdio::null()).env_clear();
        command.env("PATH", path).env("ROTA_LOCAL_DIR", &self.local_dir).env("HOME", &self.work).env("TZ", "UTC");
        if let Some(uid) = self.user {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub fn spawn(&self, script: impl AsRef<str>) -> Running {
        let streams = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [stdout, stderr] = streams.each_ref().map(|file| file.try_clone().unwrap());
        Running { child: self.command(script).stdout(stdout).stderr(stderr).process_group(0).spawn().unwrap(), streams }
    }

    #[track_caller]
    pub fn try_run(&self, script: impl AsRef<str>) -> Ran {
        self.spawn(script).finish()
    }

    /// The stdout of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: impl AsRef<str>) -> String {
        let ran = self.try_run(&script);
        assert_eq!(ran.code, 0, "{}\n{ran:#?}", script.as_ref());
        ran.stdout
    }

    /// The stderr of a script that must fail.
    #[track_caller]
    pub fn refused(&self, script: impl AsRef<str>) -> String {
        let ran = self.try_run(&script);
        assert_ne!(ran.code, 0, "{}\n{ran:#?}", script.as_ref());
        ran.stderr
    }

    /// Takes the arguments of `sbatch`, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, arguments: impl AsRef<str>) -> String {
        self.run(format!("sbatch --parsable {}", arguments.as_ref()))
    }

    /// As `squeue` gives it, such as `RUNNING`.
    pub fn state(&self, job: &str) -> String {
        self.try_run(format!("squeue -h -t all -j {job} -o %T")).stdout
    }

    #[track_caller]
    pub fn await_state(&self, job: &str, state: &str) {
        eventually(|| self.state(job), state);
    }

    #[track_caller]
    pub fn await_output(&self, script: impl AsRef<str>, stdout: &str) {
        eventually(|| self.try_run(&script).stdout, stdout);
    }

    #[track_caller]
    pub fn await_file(&self, name: impl AsRef<Path>) {
        eventually(|| self.path(&name).exists(), true);
    }
}

impl Running {
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        eventually(|| self.child.try_wait().unwrap().map_or("running", |_| "ended"), "ended");
        let status = self.child.wait().unwrap();
        let [stdout, stderr] = self.streams.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            text(&bytes)
        });
        Ran { code: status.code().or(status.signal().map(|number| 128 + number)).unwrap(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), SIGKILL);
            let _ = self.child.wait();
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes)).into()
}

#[track_caller]
pub fn assert_mentions(text: impl AsRef<str>, wanted: &str) {
    assert!(text.as_ref().contains(wanted), "{:?} lacks {wanted:?}", text.as_ref());
}
