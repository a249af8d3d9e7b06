//! How long the cluster's users take for a turn, and so how long fair-share must remember.
//!
//! Use that fades within a few turns is forgotten before others have made up for it, and shares then miss by as much
//! as a third. A turn is a job's run. For a user who then waits with nothing running, it is that wait too.

use std::time::Duration;

use rota_model::{Moment, Seconds};

use super::Charge;
use crate::State;

/// The half-life is at least so many typical turns. It shrinks again only if it would still be that many.
const TURNS_TO_GROW: u128 = 7;
const TURNS_TO_SHRINK: u128 = 10;
const MOST_DOUBLINGS: u32 = 6;
/// A share of a sixteenth explains a turn of so many runs. A longer wait has another cause, such as a hold.
const MOST_RUNS_IN_A_TURN: u32 = 16;

/// Of recent attempts, each weighed by what it was billed. So a few long, small jobs count for little.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunLengths {
    /// In square seconds. Its root is the typical turn.
    pub mean_square: u64,
    /// The weight of that mean, which fades as use does.
    pub billed_ms: u64,
    pub as_of: Moment,
    /// Of the half-life. It moves in doublings, since use fades in steps that must stay where they are. And it must
    /// move seldom: each change favours either those who have just run or the others.
    pub doublings: u32,
}

impl State {
    /// How fast use fades in fair-share. A half-life that the site has chosen, or that goes with its weights, stands.
    pub(super) fn half_life_of_use(&self) -> Seconds {
        let (Seconds(least), config) = (self.half_life(), self.config());
        if config.settings.fair_share_half_life.is_some() || config.policy.weights.is_some() {
            return Seconds(least);
        }
        Seconds(least << self.header.run_lengths.map_or(0, |it| it.doublings.min(MOST_DOUBLINGS)))
    }

    /// For a user who had nothing running, and whose job starts now. It has waited since their last one ended.
    pub(super) fn note_wait(&mut self, charge: &Charge) {
        let Some(last) = charge.last_runs.first() else { return };
        let turn = (last.length + (self.now() - charge.as_of)).min(last.length * MOST_RUNS_IN_A_TURN);
        // It weighs about as much as they would have used meanwhile, at their usual rate.
        let (waited, half_life) = ((turn - last.length).as_millis(), u128::from(self.half_life_of_use().as_millis()));
        let weight = u128::from(charge.spell_billed_ms) * waited.min(half_life) / half_life.max(1);
        self.note_turn(turn, weight as u64);
    }

    pub(super) fn note_turn(&mut self, turn: Duration, billed_ms: u64) {
        let (known, now) = (self.header.run_lengths, self.now());
        let earlier_ms = known.map_or(0, |it| self.faded(it.billed_ms, it.as_of, now));
        let all_ms = (u128::from(earlier_ms) + u128::from(billed_ms)).max(1);
        let turn = u128::from(turn.as_secs().min(i32::MAX as u64));
        let earlier_square = u128::from(known.map_or(0, |it| it.mean_square));
        let mean_square = (earlier_square * u128::from(earlier_ms) + turn.pow(2) * u128::from(billed_ms)) / all_ms;
        let doublings_for = |turns: u128| {
            let is_too_short = |doublings: &u32| {
                (u128::from(self.half_life().0) << doublings).saturating_pow(2) < turns.pow(2) * mean_square
            };
            (0..MOST_DOUBLINGS).take_while(is_too_short).count() as u32
        };
        let (least, most) = (doublings_for(TURNS_TO_GROW), doublings_for(TURNS_TO_SHRINK));
        self.header_mut().run_lengths = Some(RunLengths {
            mean_square: mean_square as u64,
            billed_ms: earlier_ms.saturating_add(billed_ms),
            as_of: now,
            doublings: known.map_or(0, |it| it.doublings).clamp(least, most),
        });
    }
}
