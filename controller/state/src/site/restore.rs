//! Makes a state from a backup safe to go on from, although the cluster lived on after it was taken.

use rota_model::{Cause, Drain, Hold, HoldCause, JobId, Moment};

use crate::previous_release::Since3;
use crate::{NodeId, State};

impl State {
    /// `last_job_id` must be beyond every id that was given since the backup.
    pub fn begin_epoch(&mut self, now: Moment, last_job_id: JobId) {
        let header = self.header_mut();
        (header.epoch, header.last_job_id) = (now.as_millis(), last_job_id.max(header.last_job_id));
        // A retry of a call from before now may have taken effect in what was lost.
        header.horizon = Some(header.steady);
        header.promised.clear();
        header.preemptors = Default::default();
        self.tokens.clear();
        self.hosts.invitations.clear();

        // The new controllers have the authority that the administrator gave them.
        self.rotation = None;

        // Any node may have been drained since, for a fault that it still has.
        let drain = Drain { since: Some(now), ..self.new_drain(Cause::RestoredFromBackup {}, "restore") };
        for node in (0..self.ledger.node_count()).map(NodeId) {
            self.ledger.edit_status(node, |status| _ = status.drain.get_or_insert_with(|| drain.clone()));
        }
        // A release that was under way would undo the holds.
        while !self.walks.is_empty() {
            self.walk_on();
        }
        // Any job may have run since, even one that was held. For a running one, the hold counts if it is requeued.
        let jobs: Vec<_> = self.jobs.from(JobId::MIN).map(|job| job.id).collect();
        let cause = if self.does(Since3::RestoreIsAHoldCause) { HoldCause::Restore } else { HoldCause::Request };
        for id in jobs {
            self.edit_job(id, |job| (job.hold, job.hold_cause) = (job.hold.max(Hold::User), cause));
        }
        let attempts: Vec<_> = self.ledger.attempts().map(|attempt| attempt.id).collect();
        attempts.into_iter().for_each(|id| self.edit_attempt(id, |attempt| attempt.is_restored = true));
        self.count_queued();
        self.effects.clear();
    }
}
