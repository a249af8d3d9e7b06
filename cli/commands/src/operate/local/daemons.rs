//! The daemons of a local cluster: which there are, and how each is started and killed.

use std::error::Error;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rota_host::pid_file;
use rota_proto::{ClusterStatusRequest, Controller};
use rota_rpc::rota_client::RotaClient;
use rota_system::process::{send_signal, tree};
use rota_transport::{Credentials, socket};
use serde::{Deserialize, Serialize};

/// No host's name starts with a dot.
const FILE: &str = ".daemons.toml";
/// The agent that the user's commands talk to.
pub const LOGIN: &str = "login";
pub const LOOK_AGAIN: Duration = Duration::from_millis(5);
/// A controller reads its whole state before it answers.
const START_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Controller,
    Agent,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Daemon {
    pub name: String,
    pub role: Role,
    /// Unset for an agent that is no node.
    pub address: Option<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct Daemons {
    #[serde(skip)]
    pub dir: PathBuf,
    pub daemons: Vec<Daemon>,
}

impl Daemons {
    pub fn load(dir: PathBuf) -> Result<Self> {
        let text =
            fs::read_to_string(dir.join(FILE)).with_context(|| format!("{} holds no local cluster", dir.display()))?;
        Ok(Self { dir, ..toml::from_str(&text)? })
    }

    pub fn save(&self) -> Result<()> {
        Ok(fs::write(self.dir.join(FILE), toml::to_string(self)?)?)
    }

    pub fn named(&self, name: &str) -> Result<&Daemon> {
        let names = || rota_model::hostlist::fold(self.daemons.iter().map(|daemon| &daemon.name));
        let found = self.daemons.iter().find(|daemon| daemon.name == name);
        found.with_context(|| format!("there is no daemon {name:?}; there are {}", names()))
    }

    pub fn folder(&self, daemon: &Daemon) -> PathBuf {
        self.dir.join(&daemon.name)
    }

    pub fn login_socket(&self) -> PathBuf {
        self.dir.join(LOGIN).join(socket::FILE_NAME)
    }

    pub fn spawn(&self, daemon: &Daemon, binary: &Path) -> Result<Starting> {
        let folder = self.folder(daemon);
        if let Some(pid) = pid_file::holder(&folder) {
            bail!("{} is already running, as process {pid}", daemon.name);
        }
        let mut command = Command::new(binary);
        match daemon.role {
            Role::Controller => command.arg("controller"),
            Role::Agent => (command.arg("agent").arg("--socket").arg(folder.join(socket::FILE_NAME)))
                .arg("--tmp-dir")
                .arg(std::path::absolute(std::env::temp_dir())?)
                .args(daemon.address.map(|address| format!("--address={address}"))),
        };
        let log = File::options().append(true).create(true).open(folder.join("log"))?;
        let log_start = log.metadata()?.len();
        command.arg("--dir").arg(&folder).arg("--local").arg(&self.dir).current_dir("/").env_remove("NOTIFY_SOCKET");
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot run {}", binary.display()))?;
        Ok(Starting { daemon: daemon.clone(), folder, child, log_start })
    }

    /// Returns once it is gone.
    pub async fn kill(&self, daemon: &Daemon) -> Result<()> {
        let pid = pid_file::holder(&self.folder(daemon)).with_context(|| format!("{} is not running", daemon.name))?;
        send_signal(pid, nix::libc::SIGKILL);
        while tree::start_time(pid).is_some() {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        // Its id stays in use until its parent has noticed.
        let until = Instant::now() + Duration::from_secs(1);
        while nix::sys::signal::kill(pid, None).is_ok() && Instant::now() < until {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }
}

pub struct Starting {
    daemon: Daemon,
    folder: PathBuf,
    child: Child,
    log_start: u64,
}

impl Starting {
    /// Returns once it answers, with a quorum or without.
    pub async fn listening(&mut self) -> Result<()> {
        let began = Instant::now();
        loop {
            let answers = self.answers().await?;
            self.check_alive()?;
            if answers {
                return Ok(());
            }
            ensure!(
                began.elapsed() < START_PATIENCE,
                "{} does not answer; see {}/log",
                self.daemon.name,
                self.folder.display()
            );
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let (mut log, mut bytes) = (File::open(self.folder.join("log"))?, Vec::new());
        log.seek(SeekFrom::Start(self.log_start))?;
        log.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let last_words = text.lines().last().unwrap_or("it logged nothing").trim_start_matches("rota: error: ");
        bail!("{} has exited ({status}): {last_words}", self.daemon.name)
    }

    async fn answers(&self) -> Result<bool> {
        let (Role::Controller, Some(address)) = (self.daemon.role, self.daemon.address) else {
            return Ok(socket::connect(&self.folder.join(socket::FILE_NAME)).await.is_ok());
        };
        let controller = Controller { name: self.daemon.name.clone(), address: address.to_string() };
        let channel = Credentials::load(&self.folder.with_file_name(LOGIN))?.controller_channel(&controller)?;
        // A refusal is an answer too. Only a failure of the connection has a source.
        let answer = RotaClient::new(channel).get_cluster_status(ClusterStatusRequest {}).await;
        Ok(!answer.is_err_and(|status| status.source().is_some()))
    }
}
