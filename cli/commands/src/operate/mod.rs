//! The commands that found, run and look after a cluster.

mod backup;
mod doctor;
mod drill;
mod founding;
mod host_names;
mod hosts;
mod links;
mod local;
mod manual;
mod members;
mod programs;
mod rotation;
mod ssh_session;
mod status;
pub mod token;
mod upgrade;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use rota_host::options;
use rota_system::Program;

#[derive(Subcommand)]
pub enum Command {
    /// Run a whole cluster on this machine, for as long as a command or a shell runs
    Local(local::Local),
    /// Found a cluster, and see, change, back up or test its controllers
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Let hosts into the cluster, or remove them
    #[command(subcommand)]
    Host(hosts::Command),
    /// Run a controller
    Controller(options::Controller),
    /// Run the agent of a compute or login node
    Agent(options::Agent),
    /// Make or revoke tokens, with which commands reach the cluster from elsewhere
    #[command(subcommand)]
    Token(token::Command),
    /// See how far an upgrade has come, or make it final
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Check this host and the cluster for common faults, and say how to mend each
    Doctor(doctor::Doctor),
    /// Let only the users of a node's jobs log in to it, and put them inside those jobs
    #[command(subcommand)]
    SshSession(ssh_session::Command),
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
    #[command(flatten)]
    Members(members::Command),
    /// Check in full that all controllers have the same state and history
    Verify(status::Verify),
    /// Write the state and the history to a file
    Backup(backup::Backup),
    /// Make new controllers' folders from a backup, after a majority is lost for good
    Restore(backup::Restore),
    /// Give the cluster a new certificate authority while jobs run, as after the theft of a controller's disk
    RotateAuthority(rotation::RotateAuthority),
    /// Force a failover under probe jobs, and report the pause. It is safe in production
    Drill(drill::Drill),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Local(local) => return local.run(),
            Self::SshSession(command) => return command.run(),
            Self::Doctor(doctor) => return doctor.run(),
            Self::Manual(manual) => manual.run(),
            Self::Cluster(ClusterCommand::Init(init)) => init.run(),
            Self::Cluster(ClusterCommand::Issue(issue)) => issue.run(),
            Self::Cluster(ClusterCommand::Status(status)) => status.run(),
            Self::Cluster(ClusterCommand::Members(command)) => command.run(),
            Self::Cluster(ClusterCommand::Verify(verify)) => verify.run(),
            Self::Cluster(ClusterCommand::Backup(backup)) => backup.run(),
            Self::Cluster(ClusterCommand::Restore(restore)) => restore.run(),
            Self::Cluster(ClusterCommand::RotateAuthority(rotate)) => rotate.run(),
            Self::Cluster(ClusterCommand::Drill(drill)) => drill.run(),
            Self::Controller(_) => programs::become_daemon(Program::Controller),
            Self::Agent(_) => programs::become_daemon(Program::Agent),
            Self::Host(command) => command.run(),
            Self::Token(command) => command.run(),
            Self::Upgrade(command) => command.run(),
            Self::InstallLinks(links) => links.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
