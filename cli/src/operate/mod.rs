//! The commands that found, run and look after a cluster.

mod daemon;
mod doctor;
mod founding;
mod links;
mod local;
mod manual;
mod pid_file;
mod status;
mod systemd;
mod telemetry;
mod token;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Run a whole cluster on this machine, for as long as a command or a shell runs
    Local(local::Local),
    /// Found a cluster, issue its hosts' certificates, or see its controllers
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Run a controller
    Controller(daemon::Controller),
    /// Run the agent of a compute or login node
    Agent(daemon::Agent),
    /// Make tokens, with which commands reach the cluster from elsewhere
    #[command(subcommand)]
    Token(token::Command),
    /// Check this host and the cluster for common faults, and say how to mend each
    Doctor(doctor::Doctor),
    /// Write the manual pages and shell completions
    #[command(hide = true)]
    Manual(manual::Manual),
    /// Make the links sbatch, qsub and the rest
    InstallLinks(links::InstallLinks),
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Make a new cluster's certificate authority, and a folder for each controller
    Init(founding::Init),
    /// Make a folder with a certificate for each of some hosts
    Issue(founding::Issue),
    /// Show the leader, and each controller's role, version and lag
    Status(status::Status),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Local(local) => return local.run(),
            Self::Doctor(doctor) => return doctor.run(),
            Self::Manual(manual) => manual.run(),
            Self::Cluster(ClusterCommand::Init(init)) => init.run(),
            Self::Cluster(ClusterCommand::Issue(issue)) => issue.run(),
            Self::Cluster(ClusterCommand::Status(status)) => status.run(),
            Self::Controller(controller) => controller.run(),
            Self::Agent(agent) => agent.run(),
            Self::Token(command) => command.run(),
            Self::InstallLinks(links) => links.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
