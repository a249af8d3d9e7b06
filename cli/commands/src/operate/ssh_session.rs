//! `rota ssh-session`: what lets only the users of a node's jobs log in to it, and puts them inside those jobs.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use rota_launch::environment::Environment;
use rota_model::policy::{AdminLevel, GROUP_MARK, Person};
use rota_model::{Config, Uid, User};
use rota_proto::convert::read;
use rota_proto::{Done, EnterRequest, GetConfigRequest};
use rota_rpc::Client;
use rota_rpc::local_jobs_client::LocalJobsClient;
use rota_transport::{is_transient, socket};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use crate::cluster::Cluster;
use crate::console;

/// Enough for an agent to restart.
const AGENT_PATIENCE: Duration = Duration::from_secs(5);
/// Below the time that sshd gives a login.
const ENTRY_PATIENCE: Duration = Duration::from_secs(60);
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub enum Command {
    /// For pam_exec in sshd's account and session stacks: refuse a user without a job here, and put others into theirs
    Admit(Admit),
    /// Print the variables of the job that this session is in, for a shell's eval
    Env,
}

#[derive(Args)]
pub struct Admit {
    /// Users and @groups who, like root, always get in, and into no job
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    allow: Vec<String>,
    /// The socket of this node's agent
    #[arg(long, default_value = socket::SYSTEM_PATH)]
    socket: PathBuf,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Admit(admit) => admit.run(),
            Self::Env => print_variables(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// pam_exec puts its own after any of that name which another module has set.
fn from_pam(name: &str) -> Result<String> {
    let value = std::env::vars_os().filter(|(own, _)| own == name).last().and_then(|it| it.1.into_string().ok());
    value.with_context(|| format!("{name} is not set; this command is for pam_exec"))
}

impl Admit {
    fn run(self) -> Result<()> {
        let pid = match &*from_pam("PAM_TYPE")? {
            "account" => 0,
            // The sshd of this connection, which starts the session next.
            "open_session" => nix::unistd::getppid().as_raw(),
            "close_session" => return Ok(()),
            other => bail!("this command is for PAM's account and session stacks, and not for {other}"),
        };
        let name = from_pam("PAM_USER")?;
        let entry = nix::unistd::User::from_name(&name)?.with_context(|| format!("there is no user {name:?}"))?;
        if entry.uid.is_root() {
            return Ok(());
        }
        let user = User { uid: Uid(entry.uid.as_raw()), gid: entry.gid.as_raw(), groups: Vec::new(), name: entry.name };
        let groups: Vec<_> = rota_system::groups::names(&user)?.iter().map(|it| format!("{GROUP_MARK}{it}")).collect();
        let person = Person { name: &user.name, groups: &groups };
        if person.is_among(&self.allow) {
            return Ok(());
        }
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            // Not by the environment, in which the user may have a say.
            let client = Client::with_socket(self.socket);
            let entered = timeout(ENTRY_PATIENCE, enter(&client, EnterRequest { uid: user.uid.0, pid })).await;
            match entered.unwrap_or_else(|_| Err(anyhow!("this node's agent does not answer"))) {
                Err(_) if is_administrator(&client, person).await => Ok(()),
                verdict => verdict.context("access is denied"),
            }
        })
    }
}

async fn enter(client: &Client, request: EnterRequest) -> Result<()> {
    let until = Instant::now() + AGENT_PATIENCE;
    loop {
        match LocalJobsClient::new(client.channel()).enter(request).await {
            Ok(_) => return Ok(()),
            Err(status) if !is_transient(&status) => bail!("{}", status.message()),
            Err(_) if Instant::now() < until => sleep(Duration::from_millis(200)).await,
            Err(_) => bail!("this node's agent does not answer"),
        }
    }
}

/// Nobody is, unless a controller says so.
async fn is_administrator(client: &Client, person: Person<'_>) -> bool {
    let (mut stub, request) = (client.stub(), GetConfigRequest { stale: true, ..GetConfigRequest::default() });
    let Ok(Ok(reply)) = timeout(CONTROLLER_PATIENCE, stub.get_config(request)).await else { return false };
    read(reply.into_inner().config).is_ok_and(|config: Config| {
        person.is_among(&config.administrators) || config.directory.admin_level(person) == AdminLevel::Administrator
    })
}

/// Outside a job it prints nothing, since a profile runs it for everyone.
fn print_variables() -> Result<()> {
    let cluster = Cluster::connect()?;
    let variables = match cluster.block_on(LocalJobsClient::new(cluster.client().channel()).get_variables(Done {})) {
        Err(status) if status.code() == Code::NotFound => return Ok(()),
        answer => Environment::parse(&answer?.into_inner().environment),
    };
    let mut out = console::stdout();
    for (name, value) in variables.iter() {
        let quoted = shlex::bytes::try_quote(value.as_bytes())?;
        out.write_all(&[b"export ", name.as_bytes(), b"=", &quoted, b"\n"].concat())?;
    }
    Ok(out.flush()?)
}
