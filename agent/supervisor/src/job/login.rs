//! Login shells, whose profiles are where sites define `module` and `PATH`.
//!
//! PBS and Grid Engine start a script from one. Slurm only collects its variables, and only on request.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{AccessFlags, access};
use rota_launch::environment::Environment;
use rota_model::{Dialect, Seconds};
use rota_system::process::{self, user};

use crate::attempt::Attempt;

const PROFILE_PATIENCE: Duration = Duration::from_secs(120);
/// Parts the variables from whatever a profile prints.
const MARK: &str = "ROTA-LOGIN-VARIABLES";
/// Holds the commands that follow the profile. Arguments would not do, since a profile may replace them.
const START: &str = "ROTA_START";

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Bourne,
    C,
    Fish,
}

#[derive(Clone, Copy)]
struct Shell<'a> {
    path: &'a Path,
    family: Family,
}

impl<'a> Shell<'a> {
    /// `None` for another program, such as `python` or `nologin`, and for a shell that this node lacks.
    fn at(path: &'a Path) -> Option<Self> {
        let family = match path.file_name()?.to_str()? {
            "sh" | "ash" | "dash" | "bash" | "ksh" | "ksh93" | "mksh" | "zsh" => Family::Bourne,
            "csh" | "tcsh" => Family::C,
            "fish" => Family::Fish,
            _ => return None,
        };
        (path.is_relative() || path.exists()).then_some(Self { path, family })
    }

    fn plain() -> Self {
        Self { path: Path::new("/bin/sh"), family: Family::Bourne }
    }

    /// Reads the profile, and then runs `commands`.
    fn login(self, commands: &str, environment: &Environment) -> Command {
        let mut command = Command::new(self.path);
        // A C shell takes `-l` only by itself, and else goes by its name.
        if self.family == Family::C {
            command.arg0([OsStr::new("-"), self.path.file_name().unwrap_or_default()].join(OsStr::new("")));
        } else {
            command.arg("-l");
        }
        command.args(["-c", commands]).env_clear().envs(environment.iter());
        command
    }
}

/// The variables that a login on this node would give. For a process that has become the user.
pub fn variables(attempt: &Attempt) -> Result<Environment> {
    let shell = Shell::at(user::path(&attempt.account.shell)).unwrap_or_else(Shell::plain);
    let (mut basics, local_dir) = (Environment::default(), attempt.setup.settings.local_dir.as_deref());
    basics.add_login(&attempt.account, None);
    basics.set("ENVIRONMENT", "BATCH");
    // A file and not a pipe, which a daemon that the profile starts would hold open.
    let mut output = File::from(memfd_create("login", MFdFlags::MFD_CLOEXEC)?);
    let mut command = shell.login(&format!("echo {MARK}; exec /usr/bin/env -0"), &basics);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null()).process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot run the login shell {}", shell.path.display()))?;
    process::wait_at_most(&mut child, PROFILE_PATIENCE)?.with_context(|| {
        format!("the profile of {} did not finish within {}", shell.path.display(), Seconds(PROFILE_PATIENCE.as_secs()))
    })?;

    let mut printed = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut printed))?;
    let mut variables = match printed.split_once_str(&format!("{MARK}\n")) {
        Some((_, entries)) => Environment::parse(entries),
        None => {
            warn_of_ended_shell();
            basics
        }
    };
    for name in ["_", "SHLVL", "OLDPWD"] {
        variables.remove(name);
    }
    if let Some(dir) = local_dir {
        variables.lead_path_with(&dir.join("bin"));
    }
    Ok(variables)
}

pub fn warn_of_ended_shell() {
    let _ = writeln!(std::io::stderr(), "rota: your profile ends the login shell, so its variables are missing");
}

/// The shell empties this file once it is past the profile. Emptying works on a full disk too.
fn progress_file(attempt: &Attempt) -> PathBuf {
    attempt.folder.path().join("in-profile")
}

/// Comes before [`Start::after_login`], in the supervisor.
pub fn prepare(attempt: &Attempt) -> Result<()> {
    attempt.give_file(&progress_file(attempt), b"yes", 0o600).map(drop)
}

/// As when the profile runs `exec zsh`, which reads no commands and exits with 0.
pub fn never_came_to_script(attempt: &Attempt) -> bool {
    progress_file(attempt).metadata().is_ok_and(|file| file.len() > 0)
}

/// A script, and how it is to run once the profile has been read.
pub struct Start<'a> {
    pub interpreter: &'a Path,
    pub option: Option<&'a OsStr>,
    pub script: &'a Path,
    pub arguments: Vec<&'a OsStr>,
    pub work_dir: &'a Path,
    /// The `PATH` that the submitter exported.
    pub own_path: Option<OsString>,
}

impl Start<'_> {
    /// Replaces this process by the interpreter.
    pub fn directly(&self, environment: &Environment) -> Result<Infallible> {
        let arguments: Vec<_> = self.words().map(OsString::from).collect();
        Err(environment.execute(self.interpreter.as_os_str(), &arguments)).with_context(|| self.cannot_run())
    }

    pub fn command(&self) -> Vec<OsString> {
        [self.interpreter.as_os_str()].into_iter().chain(self.words()).map(Into::into).collect()
    }

    /// Replaces this process by a login shell, which in turn becomes the interpreter.
    pub fn after_login(&self, attempt: &Attempt, mut environment: Environment) -> Result<Infallible> {
        if self.interpreter.is_absolute() {
            access(self.interpreter, AccessFlags::X_OK)
                .map_err(std::io::Error::from)
                .with_context(|| self.cannot_run())?;
        }
        let shell = self.shell(attempt);
        environment.set(START, OsStr::from_bytes(&self.commands(attempt, shell)?));
        let evaluate = format!("eval \"${START}\"");
        let error = match shell.family {
            Family::Bourne => shell.login(&evaluate, &environment).arg(self.script).exec(),
            Family::C | Family::Fish => shell.login(&format!("exec /bin/sh -c '{evaluate}'"), &environment).exec(),
        };
        Err(error).with_context(|| format!("cannot run the login shell {}", shell.path.display()))
    }

    fn cannot_run(&self) -> String {
        format!("cannot run the interpreter {}", self.interpreter.display())
    }

    /// What reads the script: `bash` for `#!/usr/bin/env bash`.
    fn program(&self) -> &Path {
        match self.option {
            Some(name) if self.interpreter.ends_with("env") => Path::new(name),
            _ => self.interpreter,
        }
    }

    /// The interpreter's arguments.
    fn words(&self) -> impl Iterator<Item = &OsStr> {
        self.option.into_iter().chain([self.script.as_os_str()]).chain(self.arguments.iter().copied())
    }

    /// Grid Engine logs in with the script's shell, and PBS with that of `-S` or else the user's.
    fn shell<'s>(&'s self, attempt: &'s Attempt) -> Shell<'s> {
        let launch = &attempt.job().spec.launch;
        // A shell that only `env` would find may be missing, or on a path that the profile adds.
        let in_bin = Path::new("/bin").join(self.program());
        let of_script = Shell::at(self.program())
            .filter(|shell| shell.path.is_absolute() || self.option.is_none() || in_bin.exists());
        // Any other Bourne shell reads the profile of a plain `sh` too, and has more to hand down.
        let of_user = Shell::at(user::path(&attempt.account.shell)).filter(|shell| !shell.path.ends_with("sh"));
        let is_the_scripts = launch.dialect == Dialect::GridEngine || !launch.shell.is_empty();
        let chosen = if is_the_scripts { of_script.or(of_user) } else { of_user.or(of_script) };
        chosen.unwrap_or_else(Shell::plain)
    }

    fn commands(&self, attempt: &Attempt, shell: Shell) -> Result<Vec<u8>> {
        let mut text = format!("unset {START}\n").into_bytes();
        let mut add = |line: &str, words: &[&OsStr]| {
            let quoted = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()))?;
            text.extend(line.as_bytes().replace("WORDS", quoted));
            text.push(b'\n');
            anyhow::Ok(())
        };
        add("true >| WORDS || exit", &[progress_file(attempt).as_os_str()])?;
        add("cd WORDS >/dev/null || exit", &[self.work_dir.as_os_str()])?;
        // Debian's profile replaces PATH, where others add to it.
        let local_commands = attempt.setup.settings.local_dir.as_ref().map(|dir| dir.join("bin").into_os_string());
        if let Some(kept) = self.own_path.as_ref().or(local_commands.as_ref()).filter(|path| !path.is_empty()) {
            add("case :$PATH: in *:WORDS:*) ;; *) PATH=WORDS:$PATH ;; esac", &[kept])?;
        }
        if let Some(commands) = attempt.node().commands {
            add("PATH=WORDS:$PATH", &[commands.as_os_str()])?;
        }
        // The script gets the functions of its own shell's profile. Only bash can hand them to a new process.
        if shell.family == Family::Bourne && shell.path.file_name() == self.program().file_name() {
            add("[ -z \"${BASH-}\" ] || export -f $(compgen -A function) >/dev/null 2>&1", &[])?;
            if self.option.is_none() {
                add("set -- WORDS", &self.arguments)?;
                add("[ -n \"${BASH-}\" ] || { . WORDS; exit; }", &[self.script.as_os_str()])?;
            }
        }
        add("exec WORDS", &[self.interpreter.as_os_str()].into_iter().chain(self.words()).collect::<Vec<_>>())?;
        Ok(text)
    }
}
