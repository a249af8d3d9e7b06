//! `rota local`: real controllers and agents on this machine, for as long as one command runs.

mod daemons;
mod session;

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use rota_host::{local_lock, pid_file};
use rota_proto::ClusterStatusRequest;
use rota_rpc::Client;

use self::daemons::{Daemons, LOOK_AGAIN};
use self::session::{Interrupts, Session};
use super::founding::ConfigSource;
use crate::console;

const ELECTION_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Local {
    /// How many controllers to run [default: 3]
    #[arg(long, value_name = "N", value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|n| n.parse::<usize>()))]
    controllers: Option<usize>,
    #[command(flatten)]
    source: ConfigSource,
    /// Keep the cluster's data here, and resume what is there
    #[arg(long)]
    dir: Option<PathBuf>,
    /// What to run once the cluster is ready [default: a shell]
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Send SIGKILL to a controller or an agent, and print its name once it is gone
    Kill {
        /// Its name, or `leader`
        name: String,
    },
    /// Start a controller or an agent again, on its own data and address
    Start {
        name: String,
        /// Another build of rota to run it from
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
    },
}

impl Local {
    pub fn run(self) -> Result<ExitCode> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        match self.action {
            Some(action) => runtime.block_on(action.run()).map(|()| ExitCode::SUCCESS),
            None => runtime.block_on(self.run_cluster()).map(Into::into),
        }
    }

    async fn run_cluster(mut self) -> Result<u8> {
        let config = self.source.read()?;
        let mut interrupts = Interrupts::catch()?;
        let (dir, _temporary) = match &self.dir {
            Some(dir) => (dir.clone(), None),
            None => {
                let made = tempfile::TempDir::with_prefix("rota-local-").context("cannot make a temporary folder")?;
                // Other users reach the socket, and their own scripts, through it.
                fs::set_permissions(&made, Permissions::from_mode(0o755))?;
                (made.path().into(), Some(made))
            }
        };
        let dir = fs::create_dir_all(&dir)
            .and_then(|()| dir.canonicalize())
            .with_context(|| format!("cannot use {}", dir.display()))?;
        let _lock = local_lock::take(&dir)?;

        let mut session = Session::new(dir.clone())?;
        let result = async {
            tokio::select! {
                started = session.start(self.controllers, config, self.source.keeps_directory()) => started?,
                number = interrupts.next() => return Ok(128 + number as u8),
            }
            if self.command.is_empty() {
                console::note(format_args!("a cluster runs in {} until this shell exits", dir.display()));
                self.command.push(std::env::var_os("SHELL").unwrap_or("/bin/sh".into()));
            }
            session.host(&self.command, &mut interrupts).await
        };
        let result = result.await;
        if let Err(error) = session.stop() {
            console::warn(format_args!("{error:#}"));
        }
        result
    }
}

impl Action {
    async fn run(self) -> Result<()> {
        let dir =
            std::env::var_os("ROTA_LOCAL_DIR").context("ROTA_LOCAL_DIR is not set; run this within `rota local`")?;
        let daemons = Daemons::load(std::path::absolute(dir)?)?;
        ensure!(!local_lock::has_ended(&daemons.dir), "no `rota local` runs in {}", daemons.dir.display());
        match self {
            Self::Kill { name } => {
                let name = if name == "leader" { leader(&daemons).await? } else { name };
                daemons.kill(daemons.named(&name)?).await?;
                Ok(console::say(name)?)
            }
            Self::Start { name, binary } => {
                let binary = binary.map_or_else(std::env::current_exe, std::path::absolute)?;
                daemons.spawn(daemons.named(&name)?, &binary)?.listening().await
            }
        }
    }
}

/// Waits out an election.
async fn leader(daemons: &Daemons) -> Result<String> {
    let (client, began) = (Client::with_socket(daemons.login_socket()).with_timeout(ELECTION_PATIENCE), Instant::now());
    while began.elapsed() < ELECTION_PATIENCE {
        let status = client.call(|mut stub| async move { stub.get_cluster_status(ClusterStatusRequest {}).await });
        let leader = status.await?.into_inner().leader;
        if daemons.named(&leader).is_ok_and(|daemon| pid_file::holder(&daemons.folder(daemon)).is_some()) {
            return Ok(leader);
        }
        tokio::time::sleep(10 * LOOK_AGAIN).await;
    }
    bail!("no controller leads; `rota cluster status` shows which are running")
}
