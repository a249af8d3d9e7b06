//! What an agent tells a supervisor. It states what should be, so only the latest matters.

use rota_model::gpu::GpuGrant;
use rota_model::{Assignment, UserAccount};

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    /// `None` from an agent that has restarted and not yet heard from the leader.
    pub assignment: Option<Assignment>,
    pub node: String,
    pub cluster: String,
    /// Processes that have just asked for a job to be changed. A stop lets those of this job finish.
    pub requesters: Vec<i32>,
    /// The attempt was given up: kill it now.
    pub kill: bool,
    /// These two are in the first instruction only.
    pub account: Option<UserAccount>,
    pub gpus: GpuGrant,
}

rota_proto::convert_structs! {
    Instruction = rota_proto::Instruction { assignment, node, cluster, requesters: changers, kill, account, gpus }
}

impl Instruction {
    pub fn is_stop(&self) -> bool {
        self.kill || self.assignment.as_ref().is_some_and(|assignment| assignment.stop.is_some())
    }
}
