//! Keeps the CPUs of suspended jobs that wait to go on, and resumes those that have them all.
//!
//! Each CPU is kept as it comes free, or other jobs could take turns on them for ever.

use rota_model::{Amounts, Share};
use rota_state::{Attempt, NodeId};

use super::Pass;
use crate::stages::victims::Part;
use crate::timeline::{Claim, Pool};

/// A suspended job that waits to go on.
pub struct Resumer<'a> {
    pub attempt: &'a Attempt,
    /// The free CPUs that are kept for it.
    pub kept: Vec<(NodeId, Part)>,
    has_all: bool,
}

impl Pass<'_> {
    /// Where two wait for one CPU, the one that was suspended last had it last, and goes first.
    pub(super) fn keep_cpus_of_suspended(&mut self) {
        let ledger = self.state.ledger();
        let since = |attempt: &Attempt| attempt.suspension().filter(|it| it.by.is_none()).map(|it| it.since);
        let mut waiting: Vec<_> = ledger.suspended().filter(|attempt| since(attempt).is_some()).collect();
        waiting.sort_by_key(|attempt| std::cmp::Reverse(since(attempt)));
        for attempt in waiting {
            let (from, until) = (self.timeline.resumption_of(attempt), self.timeline.end_of(attempt));
            let (job, owner, now) = (attempt.id.job, attempt.class.user.uid, self.timeline.now);
            let claim = |from, cpus: usize| Claim {
                job,
                owner,
                from,
                until,
                amounts: Amounts { cpus: cpus as u64, ..Amounts::default() },
            };
            let mut resumer = Resumer { attempt, kept: Vec::new(), has_all: true };
            for (position, share) in attempt.held_shares() {
                let Some(id) = ledger.node_id(&share.node) else { continue };
                let taken = share.cpus.without(&self.fitter.free(id, ledger.node(id)).cpus);
                let free = share.cpus.without(&taken);
                let is_spoken_for = self.fitter.has_handed_out_any(id, &share.cpus);
                let is_paused = attempt.paused.contains(position as u32);
                resumer.has_all &= !is_spoken_for && (!is_paused || ledger.can_take_back(attempt, share));
                self.timeline.claim(Pool::Node(id), claim(now, free.len()));
                if !is_spoken_for {
                    self.timeline.claim(Pool::Node(id), claim(from, taken.len()));
                }
                self.fitter.record(id, &Share { cpus: free.clone(), ..Share::default() });
                resumer.kept.push((id, Part::of_cpus(free)));
            }
            self.resumers.push(resumer);
        }
    }

    /// It comes last, since a job that could preempt one of them has its CPUs without that.
    pub(super) fn resume_suspended(&mut self) {
        let is_spared = |attempt: &Attempt| {
            let mut taken = self.plan.takeovers.iter().flat_map(|it| &it.preemptor.allocation.shares);
            let overlaps = |share: &Share, own: &Share| own.node == share.node && !own.cpus.is_disjoint(&share.cpus);
            !self.preemption.has_chosen(attempt.id)
                && !taken.any(|share| attempt.allocation.shares.iter().any(|own| overlaps(share, own)))
        };
        let resumed = self.resumers.iter().filter(|it| it.has_all && is_spared(it.attempt));
        self.plan.resumes = resumed.map(|it| it.attempt.id).collect();
    }
}
