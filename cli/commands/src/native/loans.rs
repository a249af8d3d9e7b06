//! `rota nodes lend`, `reclaim` and `share`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use rota_dialects::time;
use rota_model::{Liveness, LoanChange, LoanPhase, Seconds, Sharing, hostlist};

use crate::cluster::Cluster;
use crate::output::Output;
use crate::{console, json, progress};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Subcommand)]
pub enum Change {
    /// Let the jobs on nodes end, and then hand the nodes to another scheduler
    Lend {
        #[command(flatten)]
        nodes: Moved,
        /// The other scheduler. Each node needs the hook lend-NAME
        #[arg(long, value_name = "NAME")]
        to: String,
    },
    /// Close lent nodes in the other scheduler, and use them again once they are empty
    Reclaim {
        #[command(flatten)]
        nodes: Moved,
        /// Also close those in this scheduler that have no loan on record
        #[arg(long, value_name = "NAME")]
        from: Option<String>,
        /// Run no hook: give your word that the other scheduler does not use them
        #[arg(long)]
        force: bool,
    },
    /// Lend nodes while they are idle and another scheduler has jobs waiting, and reclaim them when rota has
    Share {
        /// Nodes, such as n[1-4]
        #[arg(value_name = "HOSTS", required = true)]
        names: Vec<String>,
        /// The other scheduler. Each node needs the hook lend-NAME
        #[arg(long, value_name = "NAME")]
        with: String,
        /// The least time between two changes of a node's owner
        #[arg(long, value_name = "LENGTH", default_value = "10m", value_parser = time::with_units)]
        hold: Seconds,
    },
}

#[derive(Args)]
pub struct Moved {
    /// Nodes, such as n[1-4]. It also ends their sharing
    #[arg(value_name = "HOSTS", required = true)]
    names: Vec<String>,
    /// Return once the nodes have changed hands, or fail if something is in the way
    #[arg(long)]
    wait: bool,
}

impl Change {
    pub fn run(self, output: Output) -> Result<()> {
        let force = matches!(self, Self::Reclaim { force: true, .. });
        let (Moved { names, wait }, action) = match self {
            Self::Lend { nodes, to } => (nodes, LoanChange::Lend(to)),
            Self::Reclaim { nodes, from, .. } => (nodes, LoanChange::Reclaim(from.filter(|name| !name.is_empty()))),
            Self::Share { names, with, hold } => {
                (Moved { names, wait: false }, LoanChange::Share(Sharing { borrower: with, hold, problem: None }))
            }
        };
        let (names, cluster) = (hostlist::expand(&names.join(","))?, Cluster::connect()?);
        if action == LoanChange::Reclaim(None) {
            let nodes = crate::cluster::choose_nodes(cluster.nodes()?.nodes, &names)?;
            let unlent =
                hostlist::fold(nodes.iter().filter(|it| it.loan.is_none() && it.sharing.is_none()).map(|it| &it.name));
            if !unlent.is_empty() {
                console::warn(format_args!("there is no loan of {unlent}; if another scheduler has it, give --from"));
            }
        }
        cluster.change_loans(names.clone(), action.clone(), force)?;
        if wait {
            await_handover(&cluster, &names, matches!(action, LoanChange::Lend(_)))?;
        }
        let being = if wait { "" } else { "being " };
        let done = match action {
            LoanChange::Lend(borrower) => format!("{being}lent to {borrower}"),
            LoanChange::Reclaim(_) => format!("{being}reclaimed"),
            LoanChange::Share(sharing) => format!("shared with {}", sharing.borrower),
        };
        output.done(format_args!("{} {done}", hostlist::fold(&names)), json::ChangedNodes { nodes: &names })
    }
}

fn await_handover(cluster: &Cluster, names: &[String], lends: bool) -> Result<()> {
    let mut awaited: HashSet<_> = names.iter().collect();
    let (line, mut pause) = (progress::bar("handed over", awaited.len()), Duration::from_millis(20));
    loop {
        let mut nodes = cluster.nodes()?.nodes;
        nodes.retain(|node| awaited.contains(&node.name));
        for node in &nodes {
            let (name, loan) = (&node.name, node.loan.as_ref());
            match (loan.map(|loan| loan.phase), lends) {
                (Some(LoanPhase::Lent), true) | (None, false) => line.inc(awaited.remove(name).into()),
                (Some(LoanPhase::Emptying | LoanPhase::Opening), true) | (Some(LoanPhase::Closing), false) => {
                    if let Some(loan) = loan.filter(|loan| loan.problem.is_some()) {
                        bail!("{name} {}; its agent keeps trying", loan.describe());
                    } else if matches!(node.liveness, Liveness::Lost | Liveness::Unknown) {
                        bail!("{name} is {}; it changes hands once its agent connects", node.state());
                    }
                }
                _ => bail!("the loan of {name} has been changed meanwhile"),
            }
        }
        if nodes.iter().all(|node| !awaited.contains(&node.name)) {
            return Ok(());
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
    }
}
