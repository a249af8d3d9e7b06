//! Makes a state from a backup safe to go on from, although the cluster lived on after it was taken.

use rota_proto::Hold;

use crate::{JobId, State};

impl State {
    /// `last_job_id` must be beyond every id that was given since the backup.
    pub fn begin_epoch(&mut self, epoch: u64, last_job_id: u64) {
        let header = self.header_mut();
        (header.epoch, header.last_job_id) = (epoch, last_job_id.max(header.last_job_id));
        // A retry of a call from before now may have taken effect in what was lost.
        header.horizon_ms = Some(header.steady_ms);
        header.promised.clear();
        self.tokens.clear();
        self.hosts.invitations.clear();

        // Any of them may have run since. For a running job, the hold counts if it is requeued.
        let jobs: Vec<_> = self.jobs.from(JobId::MIN).map(|job| job.id).collect();
        jobs.into_iter().for_each(|id| self.edit_job(id, |job| job.hold = job.hold.max(Hold::User)));
        let attempts: Vec<_> = self.ledger.attempts().map(|attempt| attempt.id).collect();
        attempts.into_iter().for_each(|id| self.reorder(id, |progress| progress.is_restored = true));
        self.events.clear();
    }
}
