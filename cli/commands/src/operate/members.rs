//! `rota cluster add`, `remove`, `replace` and `transfer`.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use rota_proto::change_members_request::Action;
use rota_proto::{ChangeMembersRequest, Controller, Replacement, Role};

use super::founding::controller;
use crate::cluster::Cluster;
use crate::console;

#[derive(Subcommand)]
pub enum Command {
    /// Make a running, new controller a member. It catches up before it votes
    Add {
        #[arg(value_name = "NAME[=HOST:PORT]", value_parser = controller)]
        new: Controller,
    },
    /// Take a controller out of the cluster
    Remove { name: String },
    /// Put a running, new controller in another's place
    Replace {
        old: String,
        /// The new one [default: the same name and address]
        #[arg(value_name = "NAME[=HOST:PORT]", value_parser = controller)]
        new: Option<Controller>,
    },
    /// Hand leadership to another controller
    Transfer {
        /// [default: whichever is furthest ahead]
        name: Option<String>,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect()?;
        let before = cluster.status()?;
        let member = |name: &str| {
            let found = before.members.iter().find(|member| member.name == name);
            let names: Vec<_> = before.members.iter().map(|member| &*member.name).collect();
            ensure!(found.is_some(), "there is no controller {name:?}; there are {}", names.join(", "));
            Ok(Controller { name: name.into(), address: found.map(|it| it.address.clone()).unwrap_or_default() })
        };
        let action = match self {
            Self::Add { new } => Action::Add(new),
            Self::Remove { name } => Action::Remove(member(&name)?.name),
            Self::Replace { old, new } => Action::Replace(Replacement { new: new.or(Some(member(&old)?)), old }),
            Self::Transfer { name: Some(name) } => Action::Transfer(member(&name)?.name),
            // Chosen here, so that a retry does not hand over once more.
            Self::Transfer { name: None } => {
                let followers = before.members.iter().filter(|member| member.role() == Role::Follower);
                Action::Transfer(followers.min_by_key(|member| member.lag).context("no follower answers")?.name.clone())
            }
        };
        change(&cluster, action)?;
        let after = cluster.status()?;
        let names: Vec<_> = after.members.iter().map(|member| &*member.name).collect();
        if names.len() % 2 == 0 {
            console::warn(format_args!(
                "{} controllers outlast no more failures than {}",
                names.len(),
                names.len() - 1
            ));
        }
        Ok(console::say(format_args!("the controllers are {}; {} leads", names.join(", "), after.leader))?)
    }
}

pub fn change(cluster: &Cluster, action: Action) -> Result<()> {
    let request = &ChangeMembersRequest { action: Some(action) };
    cluster.block_on(
        cluster.client().call_waiting(|mut stub| async move { stub.change_members(request.clone()).await }),
    )?;
    Ok(())
}
