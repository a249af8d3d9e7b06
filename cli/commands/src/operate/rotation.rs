//! `rota cluster rotate-authority`.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rota_model::{Rotation, RotationPhase};
use rota_proto::{ClusterStatus, RotateAuthorityRequest};

use crate::cluster::Cluster;
use crate::console;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A phase takes a few seconds where all is well.
const COMPLAIN_AFTER: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct RotateAuthority {
    /// Go on without the hosts that do not answer. They must be invited again
    #[arg(long)]
    without_silent_nodes: bool,
}

impl RotateAuthority {
    /// The cluster goes on if this is interrupted, and another run joins the rotation that is under way.
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect()?;
        // This read waits for the leader, so the status after it has every rotation so far.
        cluster.config()?;
        let number = match rotation(&cluster.status()?) {
            Some(last) if last.phase != RotationPhase::Finished => last.number,
            last => last.map_or(0, |it| it.number) + 1,
        };
        let request = RotateAuthorityRequest { number, without_silent_nodes: self.without_silent_nodes };
        cluster.block_on(cluster.client().call(|mut stub| async move { stub.rotate_authority(request).await }))?;

        let (began, mut told) = (Instant::now(), String::new());
        loop {
            let status = cluster.status()?;
            let is_over = |it: &Rotation| (it.number, it.phase) >= (number, RotationPhase::Finished);
            if rotation(&status).as_ref().is_some_and(is_over) {
                break;
            }
            if let Some(progress) = progress(&status).filter(|it| *it != told && began.elapsed() > COMPLAIN_AFTER) {
                console::note(&progress);
                told = progress;
            }
            std::thread::sleep(LOOK_EVERY);
        }
        console::say("the cluster has a new authority; the old key, all tokens and all invitations are void")?;
        console::say(
            "copy ca.pem and ca.key from a controller's folder into the folder `ca`, for `issue` and `restore`",
        )?;
        Ok(())
    }
}

fn rotation(status: &ClusterStatus) -> Option<Rotation> {
    status.rotation.clone()?.try_into().ok()
}

/// Of a rotation that is under way.
pub fn progress(status: &ClusterStatus) -> Option<String> {
    let phase = match rotation(status)?.phase {
        RotationPhase::Trusting => "to trust the new one",
        RotationPhase::Issuing => "to get new certificates",
        RotationPhase::Finished => return None,
    };
    let hosts = if status.rotation_awaits.is_empty() { "the hosts" } else { &status.rotation_awaits };
    Some(format!("the authority is being rotated, and waits for {hosts} {phase}"))
}
