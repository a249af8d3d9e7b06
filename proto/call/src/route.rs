//! What a command's variables say about its calls. An error is a message for the user.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The socket's name within an agent's folder.
pub const FILE_NAME: &str = "agent.sock";
/// Where the socket of an installed agent is.
pub const SYSTEM_PATH: &str = "/run/rota/agent.sock";
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// A command that has had no answer for this long says why it waits.
pub const WARN_AFTER: Duration = Duration::from_secs(3);

pub enum Route {
    Socket(PathBuf),
    Token(String),
}

impl Route {
    /// Goes by `ROTA_SOCKET`, `ROTA_TOKEN`, `ROTA_LOCAL_DIR` or the system's socket, in that order.
    pub fn from_env() -> Result<Self, String> {
        if let Some(path) = variable("ROTA_SOCKET") {
            Self::socket(std::path::absolute(&path).unwrap_or(path.into()), "Correct or unset ROTA_SOCKET")
        } else if let Some(token) = variable("ROTA_TOKEN") {
            Ok(Self::Token(token.to_string_lossy().into()))
        } else if let Some(dir) = variable("ROTA_LOCAL_DIR") {
            Self::socket(Path::new(&dir).join("login").join(FILE_NAME), "Correct or unset ROTA_LOCAL_DIR")
        } else {
            let hint = "Start `rota agent` on this host, set ROTA_TOKEN, or try a cluster with `rota local`";
            Self::socket(SYSTEM_PATH.into(), hint)
        }
    }

    fn socket(path: PathBuf, hint: &str) -> Result<Self, String> {
        match path.parent().filter(|dir| dir.try_exists().ok() == Some(false)) {
            Some(dir) => Err(format!("no cluster found: there is no {}. {hint}", dir.display())),
            None => Ok(Self::Socket(path)),
        }
    }
}

/// How long a call is tried.
pub fn timeout() -> Result<Duration, String> {
    let Some(text) = variable("ROTA_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.to_string_lossy().trim().parse().ok().filter(|&seconds| seconds > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| format!("ROTA_TIMEOUT: {text:?} is not a number of seconds above 0"))
}

/// The trace of the command's caller.
pub fn traceparent() -> Option<String> {
    env::var("TRACEPARENT").ok().filter(|text| text.len() < 256)
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
