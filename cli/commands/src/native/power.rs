//! `rota power`.

use anyhow::Result;
use clap::{Args, Subcommand};
use rota_model::{AfterReboot, NodeChange, PowerGoal, PowerRequest, Urgency};

use super::nodes::Named;

#[derive(Subcommand)]
pub enum Command {
    /// Switch nodes off once they are idle. Jobs start them again, unless they are drained
    Off(Interruption),
    /// Start nodes, or take back a request to switch them off
    On(Named),
    /// Reboot nodes once they are idle
    Reboot {
        #[command(flatten)]
        interruption: Interruption,
        /// Afterwards, lift the drains that they have now
        #[arg(long)]
        resume: bool,
    },
    /// Take back a reboot that has not begun
    CancelReboot(Named),
}

#[derive(Args)]
pub struct Interruption {
    #[command(flatten)]
    nodes: Named,
    /// Shown with the nodes
    #[arg(short, long)]
    reason: Option<String>,
    /// Start no more jobs there meanwhile
    #[arg(long)]
    asap: bool,
    /// Stop their jobs, as if the nodes had failed
    #[arg(long)]
    stop_jobs: bool,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Off(interruption) => interruption.request(PowerGoal::Stop, AfterReboot::AsBefore),
            Self::On(nodes) => request(nodes, PowerRequest::new(PowerGoal::Start, Urgency::WhenIdle, String::new())),
            Self::Reboot { interruption, resume } => interruption
                .request(PowerGoal::Reboot, if resume { AfterReboot::Resume } else { AfterReboot::AsBefore }),
            Self::CancelReboot(nodes) => nodes.change(NodeChange::CancelReboot, "no longer to be rebooted"),
        }
    }
}

impl Interruption {
    fn request(self, goal: PowerGoal, after_reboot: AfterReboot) -> Result<()> {
        let urgency = match (self.stop_jobs, self.asap) {
            (true, _) => Urgency::Now,
            (false, true) => Urgency::Soon,
            (false, false) => Urgency::WhenIdle,
        };
        let reason = self.reason.unwrap_or_default();
        request(self.nodes, PowerRequest { after_reboot, ..PowerRequest::new(goal, urgency, reason) })
    }
}

fn request(nodes: Named, request: PowerRequest) -> Result<()> {
    let done = request.describe();
    nodes.change(NodeChange::Power(request), &done)
}
