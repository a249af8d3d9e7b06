//! `rota web`.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rota_model::{Moment, Seconds};
use rota_proto::{CreateTokenRequest, Role};
use serde::Serialize;

use crate::cluster::Cluster;
use crate::json;
use crate::output::Output;

#[derive(Args)]
pub struct Web {
    /// How long the link works, such as 30m or 7d
    #[arg(long, default_value = "12h", value_parser = rota_dialects::time::with_units)]
    lifetime: Seconds,
    /// Where your browser finds the page, if that is a proxy or a tunnel
    #[arg(long, env = "ROTA_WEB_URL")]
    url: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct LinkJson<'a> {
    link: &'a str,
    expires: Option<String>,
}

impl Web {
    pub fn run(self) -> Result<()> {
        let stated = self.url.filter(|url| !url.is_empty());
        ensure!(stated.iter().all(|url| url.contains("://")), "--url needs a scheme, as in http://localhost:7410");
        let cluster = Cluster::connect()?;
        let request = &CreateTokenRequest { lifetime_seconds: self.lifetime.0, user: None, for_web: true };
        let create = cluster.client().call(|mut stub| async move { stub.create_token(request.clone()).await });
        let key = cluster.block_on(create)?.into_inner();
        let url = stated.map_or_else(|| of_a_controller(&cluster), Ok)?;
        // A browser never sends the fragment, so the key stays out of proxies' logs.
        let link = format!("{}/#key={}", url.trim_end_matches('/'), key.token);
        self.output.done(&link, LinkJson { link: &link, expires: json::time(Moment::from_millis(key.expires_ms)) })
    }
}

/// A follower, since it has less to do than the leader.
fn of_a_controller(cluster: &Cluster) -> Result<String> {
    let members = cluster.status()?.members;
    let serving = |role| members.iter().find(|member| member.role() == role);
    let address = &serving(Role::Follower).or(serving(Role::Leader)).context("no controller answers")?.address;
    let is_local = address.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback());
    Ok(format!("{}://{address}", if is_local { "http" } else { "https" }))
}
