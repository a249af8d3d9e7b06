//! `rota token create`.

use anyhow::{Context, Result};
use clap::Subcommand;
use rota_proto::{CreateTokenRequest, User};
use serde_json::json;

use crate::cluster::Cluster;
use crate::console;
use crate::native::{Output, local_time, print_json};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token. Where ROTA_TOKEN holds it, commands act as its user
    Create {
        /// How long it is valid, such as 30m or 7d
        #[arg(long, default_value = "1d", value_parser = rota_dialects::time::with_units)]
        lifetime: u64,
        /// For administrators: whose token it is
        #[arg(long)]
        user: Option<String>,
        #[command(flatten)]
        output: Output,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Create { lifetime, user, output } = self;
        let request = &CreateTokenRequest {
            lifetime_seconds: lifetime,
            user: user.as_deref().map(look_up).transpose()?,
            for_web: false,
        };
        let cluster = Cluster::connect()?;
        let create = cluster.client().call(|mut stub| async move { stub.create_token(request.clone()).await });
        let reply = cluster.block_on(create)?.into_inner();
        if output.json {
            return print_json(&json!({ "token": reply.token, "expires": local_time(reply.expires_ms) }));
        }
        Ok(console::say(reply.token)?)
    }
}

fn look_up(name: &str) -> Result<User> {
    let entry = nix::unistd::User::from_name(name)?.with_context(|| format!("there is no user {name:?}"))?;
    let groups = nix::unistd::getgrouplist(&std::ffi::CString::new(name)?, entry.gid)?;
    let groups = groups.into_iter().map(Into::into).collect();
    Ok(User { uid: entry.uid.into(), gid: entry.gid.into(), groups, name: entry.name })
}
