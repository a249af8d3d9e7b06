//! What a forecast says of a job that waits.

use crate::{Hold, Job, JobState, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// Of the task. 0 for a job that is not of an array.
    pub index: u32,
    /// 1 for the next job to start in its partition.
    pub place: u64,
    /// `None` if it cannot be foreseen.
    pub start: Option<Moment>,
}

impl Turn {
    /// `known` are in the order of their indices. Between two of them, tasks follow evenly.
    fn of_task(known: &[Self], index: u32) -> Option<Self> {
        let position = known.partition_point(|turn| turn.index < index);
        let after = *known.get(position)?;
        if after.index == index {
            return Some(after);
        }
        let before = known[position.checked_sub(1)?];
        let (part, whole) = (i128::from(index - before.index), i128::from(after.index - before.index));
        let between =
            |low: u64, high: u64| (i128::from(low) + (i128::from(high) - i128::from(low)) * part / whole) as u64;
        let start = before.start.zip(after.start).map(|(low, high)| between(low.as_millis(), high.as_millis()));
        Some(Self { index, place: between(before.place, after.place), start: start.map(Moment::from_millis) })
    }
}

impl Job {
    pub fn is_in_line(&self) -> bool {
        self.state == JobState::Pending && self.hold == Hold::None
    }

    /// The turn of one of the tasks that it stands for.
    pub fn turn_of(&self, index: u32) -> Option<Turn> {
        Turn::of_task(&self.turns, index)
    }

    /// Shows that turn as its own, if it is known.
    pub fn show_turn(&mut self, turn: Option<Turn>) {
        if let Some(turn) = turn {
            (self.place_in_line, self.expected_start) = (Some(turn.place), turn.start);
        }
    }
}
