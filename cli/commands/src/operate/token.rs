//! `rota token create`, `list` and `revoke`.

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Subcommand};
use rota_model::units::counted;
use rota_model::{Moment, Seconds, Uid, User};
use rota_proto::{CreateTokenReply, CreateTokenRequest, Done, ListedToken, RevokeTokensRequest};
use rota_transport::Token;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::console;
use crate::output::{Column, Output, local_time, print_json};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token. Where ROTA_TOKEN holds it, commands act as its user
    Create {
        /// How long it is valid, such as 30m or 7d
        #[arg(long, default_value = "1d", value_parser = rota_dialects::time::with_units)]
        lifetime: Seconds,
        /// For administrators: whose token it is
        #[arg(long)]
        user: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// List your tokens, or for an administrator everyone's
    List(Output),
    /// Make tokens stop working, also for commands that are running
    #[command(group = ArgGroup::new("which").required(true))]
    Revoke {
        /// Ids from `rota token list`, or whole tokens
        #[arg(group = "which")]
        tokens: Vec<String>,
        /// All tokens of this user
        #[arg(long, group = "which")]
        user: Option<String>,
        /// All that `rota token list` shows
        #[arg(long, group = "which")]
        all: bool,
    },
}

const COLUMNS: &[Column<ListedToken>] = &[
    ("ID", |token| id(&token.digest)),
    ("USER", user_name),
    ("EXPIRES IN", |token| Seconds::from(Moment::from_millis(token.expires_ms) - Moment::now()).to_string()),
];

#[derive(Serialize)]
struct TokenJson {
    id: String,
    user: String,
    expires: String,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect()?;
        match self {
            Self::Create { lifetime, user, output } => print(create(&cluster, user.as_deref(), lifetime)?, output),
            Self::List(output) => output.list(&list(&cluster)?, COLUMNS, |token| TokenJson {
                id: id(&token.digest),
                user: user_name(token),
                expires: local_time(Moment::from_millis(token.expires_ms)),
            }),
            Self::Revoke { tokens, user, all } => revoke(&cluster, &tokens, |it| all || user == Some(user_name(it))),
        }
    }
}

/// Without a user, it is the caller's.
pub fn create(cluster: &Cluster, user: Option<&str>, lifetime: Seconds) -> Result<CreateTokenReply> {
    let user = user.map(look_up).transpose()?.map(Into::into);
    let request = &CreateTokenRequest { lifetime_seconds: lifetime.0, user, for_web: false };
    let create = cluster.client().call(|mut stub| async move { stub.create_token(request.clone()).await });
    Ok(cluster.block_on(create)?.into_inner())
}

#[derive(Serialize)]
struct NewTokenJson {
    token: String,
    expires: String,
}

pub fn print(reply: CreateTokenReply, output: Output) -> Result<()> {
    if output.json {
        return print_json(&NewTokenJson {
            token: reply.token,
            expires: local_time(Moment::from_millis(reply.expires_ms)),
        });
    }
    Ok(console::say(reply.token)?)
}

fn id(digest: &[u8]) -> String {
    digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

fn user_name(token: &ListedToken) -> String {
    token.user.as_ref().map(|user| user.name.clone()).unwrap_or_default()
}

fn list(cluster: &Cluster) -> Result<Vec<ListedToken>> {
    let list = cluster.client().call(|mut stub| async move { stub.list_tokens(Done {}).await });
    let mut tokens = cluster.block_on(list)?.into_inner().tokens;
    tokens.sort_by_key(|token| token.expires_ms);
    Ok(tokens)
}

fn revoke(cluster: &Cluster, named: &[String], also: impl Fn(&ListedToken) -> bool) -> Result<()> {
    let id_of = |word: &String| Token::presented(word).map_or_else(|| word.to_lowercase(), |token| id(&token.digest()));
    let (ids, mut tokens): (Vec<_>, _) = (named.iter().map(id_of).collect(), list(cluster)?);
    if let Some(unknown) = ids.iter().find(|wanted| tokens.iter().all(|token| id(&token.digest) != **wanted)) {
        bail!("you have no token {unknown:.24}; `rota token list` shows those that are valid");
    }
    tokens.retain(|token| also(token) || ids.contains(&id(&token.digest)));
    let request = &RevokeTokensRequest { digests: tokens.into_iter().map(|token| token.digest).collect() };
    cluster.block_on(cluster.client().call(|mut stub| async move { stub.revoke_tokens(request.clone()).await }))?;
    Ok(console::say(format_args!("{} revoked", counted(request.digests.len(), "token")))?)
}

fn look_up(name: &str) -> Result<User> {
    let entry = nix::unistd::User::from_name(name)?.with_context(|| format!("there is no user {name:?}"))?;
    let groups = nix::unistd::getgrouplist(&std::ffi::CString::new(name)?, entry.gid)?;
    let groups = groups.into_iter().map(Into::into).collect();
    Ok(User { uid: Uid(entry.uid.into()), gid: entry.gid.into(), groups, name: entry.name })
}
