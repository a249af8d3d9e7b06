//! Finds what the history has about one moment, without reading the rest.

use std::io;
use std::ops::Range;

use rota_model::Moment;
use rota_state::{QUARTER, Quarter};

use super::database::Key;
use super::history_index::{SPANS, STAYS, SUBJECTS, keys_near};
use super::{CLOCK_SLACK, History, Subject};

/// Entries that are no further apart are likely to be in one piece, and so are read together.
const LARGEST_GAP: u64 = 16;

impl History {
    /// What ended before this has expired. `None` if nothing has.
    pub fn expired_before(&self, length: u64) -> io::Result<Option<Moment>> {
        let first = self.entries(0..length).next().transpose()?;
        Ok(first.filter(|&(position, _)| position > 0).map(|(_, entry)| Moment::from_millis(entry.ended_ms)))
    }

    /// Positions, in order, among which are those of all attempts that were running at `moment`.
    pub fn running_at(&self, moment: Moment, length: u64) -> io::Result<Vec<Range<u64>>> {
        self.around(moment, length, SPANS, |position, started_ms| {
            (started_ms <= moment.as_millis()).then_some(position..position + 1)
        })
    }

    /// The same for all attempts that ended later, of the jobs that had been submitted by then.
    pub fn unfinished_at(&self, moment: Moment, length: u64) -> io::Result<Vec<Range<u64>>> {
        self.around(moment, length, STAYS, |last, first| Some(first..last + 1))
    }

    /// What ended in the rest of the moment's quarter, and what the index has across the end of that.
    fn around(
        &self,
        moment: Moment,
        length: u64,
        index: u8,
        positions_of: impl Fn(u64, u64) -> Option<Range<u64>>,
    ) -> io::Result<Vec<Range<u64>>> {
        let next_quarter = Quarter::start_for(moment) + QUARTER;
        let near =
            self.position_at(moment, length)?..self.position_at(next_quarter + CLOCK_SLACK + CLOCK_SLACK, length)?;
        let mut found = vec![near];
        for stored in keys_near(index, next_quarter).flat_map(|keys| self.database.scan::<u64>(keys)) {
            let (Key(_, _, position), value) = stored?;
            found.extend(positions_of(position, value));
        }
        found.sort_by_key(|positions| positions.start);

        let mut joined: Vec<Range<u64>> = Vec::new();
        for positions in found.into_iter().map(|it| it.start..it.end.min(length)).filter(|it| !it.is_empty()) {
            match joined.last_mut() {
                Some(last) if positions.start <= last.end + LARGEST_GAP => last.end = last.end.max(positions.end),
                _ => joined.push(positions),
            }
        }
        Ok(joined)
    }

    /// Those of these numbers that are of events about `subject`.
    pub fn events_about(
        &self,
        subject: &Subject,
        numbers: Range<u64>,
    ) -> impl Iterator<Item = io::Result<u64>> + use<'_> {
        self.database.scan::<u64>(keys_of(subject, numbers)).map(|stored| stored.map(|(Key(_, _, number), _)| number))
    }

    pub fn last_event_about(&self, subject: &Subject, below: u64) -> io::Result<Option<u64>> {
        Ok(self.database.last_key(keys_of(subject, 0..below))?.map(|Key(_, _, number)| number))
    }
}

fn keys_of(subject: &Subject, numbers: Range<u64>) -> Range<Key> {
    let hash = subject.hash();
    Key(SUBJECTS, hash, numbers.start)..Key(SUBJECTS, hash, numbers.end)
}
