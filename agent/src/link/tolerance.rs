//! How many heartbeats may go unanswered before the agent leaves the leader.
//!
//! An answer waits behind the orders before it, which on a slow link takes longer than a failover. If the leader that
//! was left turns out to lead still, the link was slow, and the next stream is given longer.

use std::time::Duration;

use tokio::time::Instant;

pub const MISSED_AT_MOST: u32 = 4;
const MOST_DOUBLINGS: u32 = 6;
/// How long a link counts as slow after it last seemed so.
const SLOW_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Tolerance {
    term: u64,
    has_left: bool,
    /// With the time of the last.
    doublings: Option<(u32, Instant)>,
}

impl Tolerance {
    pub fn welcomed_in(&mut self, term: u64) {
        if term != self.term {
            self.doublings = None;
        } else if self.has_left {
            self.doublings = Some((MOST_DOUBLINGS.min(self.doublings() + 1), Instant::now()));
        }
        (self.term, self.has_left) = (term, false);
    }

    pub fn gives_up_after(&mut self, missed: u32) -> bool {
        self.has_left = missed > MISSED_AT_MOST << self.doublings();
        self.has_left
    }

    fn doublings(&self) -> u32 {
        self.doublings.filter(|(_, at)| at.elapsed() < SLOW_FOR).map_or(0, |(count, _)| count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leader_that_was_left_in_vain_gets_longer() {
        let mut tolerance = Tolerance::default();
        let mut missed_until_left = |term| {
            tolerance.welcomed_in(term);
            (0..).find(|&missed| tolerance.gives_up_after(missed)).unwrap()
        };
        assert_eq!([1, 1, 1, 2].map(&mut missed_until_left), [5, 9, 17, 5]);
    }
}
