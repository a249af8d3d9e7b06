//! Makes a state from a backup safe to go on from, although the cluster lived on after it was taken.

use rota_proto::{Drain, Hold, HoldCause};

use crate::{JobId, State};

const RESTORED: &str = "restored from a backup, which lacks later drains";

impl State {
    /// `epoch` is the present time. `last_job_id` must be beyond every id that was given since the backup.
    pub fn begin_epoch(&mut self, epoch: u64, last_job_id: u64) {
        let header = self.header_mut();
        (header.epoch, header.last_job_id) = (epoch, last_job_id.max(header.last_job_id));
        // A retry of a call from before now may have taken effect in what was lost.
        header.horizon_ms = Some(header.steady_ms);
        header.promised.clear();
        self.tokens.clear();
        self.hosts.invitations.clear();

        // The new controllers have the authority that the administrator gave them.
        self.rotation = None;

        // Any node may have been drained since, for a fault that it still has.
        let drain = Drain { reason: RESTORED.into(), by: "restore".into(), since_ms: epoch, ..Drain::default() };
        let nodes: Vec<_> = self.ledger.nodes().filter_map(|node| self.ledger.node_id(node.name())).collect();
        for node in nodes {
            self.ledger.edit_status(node, |status| _ = status.drain.get_or_insert_with(|| drain.clone()));
        }
        // Any job may have run since, even one that was held. For a running one, the hold counts if it is requeued.
        let jobs: Vec<_> = self.jobs.from(JobId::MIN).map(|job| job.id).collect();
        let cause = if self.is_at_old_level() { HoldCause::Request } else { HoldCause::Restore };
        for id in jobs {
            self.edit_job(id, |job| (job.hold, job.hold_cause) = (job.hold.max(Hold::User), cause));
        }
        let attempts: Vec<_> = self.ledger.attempts().map(|attempt| attempt.id).collect();
        attempts.into_iter().for_each(|id| self.reorder(id, |progress| progress.is_restored = true));
        self.events.clear();
    }
}
