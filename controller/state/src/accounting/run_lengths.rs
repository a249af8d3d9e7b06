//! How long the cluster's jobs run, and so how long fair-share must remember.
//!
//! Use that fades within a few jobs' length is forgotten before others have made up for it, and shares then miss by
//! as much as a third.

use std::time::Duration;

use rota_model::{Moment, Seconds};

use crate::State;

/// The half-life is at least so many typical runs.
const RUNS_PER_HALF_LIFE: u128 = 7;
const MOST_DOUBLINGS: u32 = 5;

/// Of recent attempts, each weighed by what it was billed. So a few long, small jobs count for little.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunLengths {
    /// In square seconds. Its root is the typical run.
    pub mean_square: u64,
    /// The weight of that mean, which fades as use does.
    pub billed_ms: u64,
    pub as_of: Moment,
}

impl State {
    /// How fast use fades in fair-share. A half-life that the site has chosen, or that goes with its weights, stands.
    pub(super) fn half_life_of_use(&self) -> Seconds {
        let (Seconds(least), config) = (self.half_life(), self.config());
        if config.settings.fair_share_half_life.is_some() || config.policy.weights.is_some() {
            return Seconds(least);
        }
        // It moves in doublings, since use fades in steps that must stay where they are.
        let needed = RUNS_PER_HALF_LIFE.pow(2) * u128::from(self.header.run_lengths.map_or(0, |it| it.mean_square));
        let doublings = (0..MOST_DOUBLINGS).take_while(|doublings| u128::from(least << doublings).pow(2) < needed);
        Seconds(least << doublings.count())
    }

    pub(super) fn note_run_length(&mut self, ran: Duration, billed_ms: u64) {
        let (known, now) = (self.header.run_lengths, self.now());
        let earlier_ms = known.map_or(0, |it| self.faded(it.billed_ms, it.as_of, now));
        let earlier_square = known.map_or(0, |it| it.mean_square);
        let square = ran.as_secs().min(i32::MAX as u64).pow(2);
        let sum = u128::from(earlier_square) * u128::from(earlier_ms) + u128::from(square) * u128::from(billed_ms);
        let mean_square = (sum / (u128::from(earlier_ms) + u128::from(billed_ms)).max(1)) as u64;
        self.header_mut().run_lengths =
            Some(RunLengths { mean_square, billed_ms: earlier_ms.saturating_add(billed_ms), as_of: now });
    }
}
