//! The hosts that a command names.

use anyhow::{Result, ensure};
use clap::Args;
use rota_model::hostlist;

#[derive(Args)]
pub struct HostNames {
    /// Names, or lists such as n[1-8]. A node's must be its name in the configuration
    #[arg(required = true)]
    hosts: Vec<String>,
}

impl HostNames {
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = hostlist::expand(&self.hosts.join(","))?;
        names.sort_by(|a, b| hostlist::natural_order(a, b));
        names.dedup();
        ensure!(!names.is_empty(), "name at least one host");
        Ok(names)
    }
}
