//! `rota host invite`, `join` and `remove`.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, bail, ensure};
use clap::{Args, Subcommand};
use rota_host::store::Operation;
use rota_host::{AGENT_DIR, CONTROLLER_DIR, CONTROLLER_PORT, DATA_FOLDER, pid_file};
use rota_model::{Seconds, hostlist};
use rota_proto::{InviteRequest, RemoveHostsRequest};
use rota_system::Program;
use rota_transport::{Credentials, Grant, Invitation};

use super::host_names::HostNames;
use super::programs::Store;
use super::token;
use crate::cluster::Cluster;
use crate::console;
use crate::output::Output;

#[derive(Subcommand)]
pub enum Command {
    /// Print a token with which each of these hosts can join once
    Invite(Invite),
    /// On an invited host: make the folder for its daemon
    Join(Join),
    /// Void the certificates and invitations of nodes or login hosts
    Remove(Remove),
}

#[derive(Args)]
pub struct Invite {
    #[command(flatten)]
    named: HostNames,
    /// node: runs jobs. login: vouches for any ordinary user. root: also for root. admin: administrators
    /// have their powers there. controller: stands alone
    #[arg(long = "grant", value_delimiter = ',', default_value = "node", value_name = "GRANT,...")]
    grants: Vec<Grant>,
    /// How long the token is valid, such as 30m or 7d
    #[arg(long, default_value = "1h", value_parser = rota_dialects::time::with_units)]
    lifetime: Seconds,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Join {
    /// What `rota host invite` printed [default: read from stdin, where other users cannot see it]
    token: Option<String>,
    /// Which of the invited hosts this is [default: by its host name]
    #[arg(long)]
    name: Option<String>,
    /// The daemon's folder [default: /var/lib/rota-agent, or /var/lib/rota-controller]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// For a controller: where the others reach it [default: its name, and port 7410]
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
}

#[derive(Args)]
pub struct Remove {
    #[command(flatten)]
    named: HostNames,
    /// Also nodes that have jobs. Those fail, and what they hold stays held until `rota declare-dead`
    #[arg(long)]
    force: bool,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Invite(invite) => invite.run(),
            Self::Join(join) => join.run(),
            Self::Remove(remove) => remove.run(),
        }
    }
}

impl Invite {
    fn run(self) -> Result<()> {
        let grants = self.grants.iter().map(Grant::to_string).collect();
        let request = &InviteRequest { names: self.named.names()?, grants, lifetime_seconds: self.lifetime.0 };
        let cluster = Cluster::connect()?;
        let invite = cluster.client().call(|mut stub| async move { stub.invite(request.clone()).await });
        token::print(cluster.block_on(invite)?.into_inner(), self.output)
    }
}

impl Join {
    fn run(self) -> Result<()> {
        let text =
            self.token.clone().map_or_else(|| std::io::stdin().lines().next().unwrap_or(Ok(String::new())), Ok)?;
        let invitation: Invitation = text.parse().map_err(Error::msg)?;
        let (name, is_controller) = (self.own_name(&invitation)?, invitation.is_for_controllers);
        ensure!(
            is_controller || self.address.is_none(),
            "--address is for a controller; an agent takes ROTA_AGENT_ADDRESS"
        );
        let dir = self.dir.unwrap_or(if is_controller { CONTROLLER_DIR } else { AGENT_DIR }.into());
        let shown = dir.display();

        // The token is good only once, so what can fail here is tried first.
        if is_controller {
            Program::Controller.find()?;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).with_context(|| format!("cannot create {shown}"))?;
        let _claim = pid_file::claim(&dir).context("stop its daemon first")?;
        ensure!(!dir.join(DATA_FOLDER).exists(), "{shown} holds a controller's data; move it away first");
        if Credentials::load(&dir)
            .is_ok_and(|earlier| earlier.host().id().is_controller != is_controller || earlier.host().name != name)
        {
            bail!("{shown} belongs to another host or daemon; move it away first");
        }

        let address = is_controller.then(|| self.address.unwrap_or_else(|| format!("{name}:{CONTROLLER_PORT}")));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let credentials = runtime.block_on(rota_rpc::join(&invitation, &name, address.clone()))?;
        credentials.save(&dir)?;
        let Some(address) = address else {
            return Ok(console::say(format_args!("{name} has joined, with its folder in {shown}; start its agent"))?);
        };
        Store { dir: &dir, cluster_id: credentials.cluster_id(), controllers: &[] }
            .perform(Operation::PrepareToJoin)?;
        Ok(console::say(format_args!(
            "{name} has its folder in {shown}; start its controller, then run `rota cluster add {name}={address}` \
             or `rota cluster replace`"
        ))?)
    }

    fn own_name(&self, invitation: &Invitation) -> Result<String> {
        let invited = hostlist::expand(&invitation.names)?;
        let host_name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let candidates = match (&self.name, &invited[..]) {
            (Some(name), _) | (None, [name]) => vec![&**name],
            _ => vec![&*host_name, host_name.split('.').next().unwrap_or_default()],
        };
        let found = invited.iter().find(|name| candidates.contains(&name.as_str())).cloned();
        found.with_context(|| {
            format!("the token invites {}, and not {}; say which this is with --name", invitation.names, candidates[0])
        })
    }
}

impl Remove {
    fn run(self) -> Result<()> {
        let (cluster, names) = (Cluster::connect()?, self.named.names()?);
        let request = &RemoveHostsRequest { names, force: self.force };
        cluster.block_on(cluster.client().call(|mut stub| async move { stub.remove_hosts(request.clone()).await }))?;
        console::say(format_args!("the certificates of {} are void", hostlist::fold(&request.names)))?;

        let is_named = |name: &String| request.names.binary_search_by(|it| hostlist::natural_order(it, name)).is_ok();
        let nodes = hostlist::fold(cluster.config()?.node_names().filter(|name| is_named(name)));
        if !nodes.is_empty() {
            console::say(format_args!("{nodes}: down, until taken out of the configuration or invited again"))?;
        }
        let controllers =
            hostlist::fold(cluster.status()?.members.iter().map(|it| &it.name).filter(|name| is_named(name)));
        if !controllers.is_empty() {
            console::warn(format_args!(
                "{controllers}: that is only its agent; `rota cluster remove` removes a controller"
            ));
        }
        Ok(())
    }
}
