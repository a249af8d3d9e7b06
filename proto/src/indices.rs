//! The indices of an array's tasks, kept as ranges so that ten million cost no more than ten.

use std::fmt;

use crate::IndexRange;

/// The most indices that overlapping ranges may add up to, since those must be merged one by one.
const MAX_OVERLAPPING: u64 = 100_000;

/// Sorted ranges that do not reach into each other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indices(Vec<IndexRange>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the array range {0}-{1} runs backwards")]
    Backwards(u32, u32),
    #[error("array ranges with steps may only overlap in an array of up to {MAX_OVERLAPPING} tasks")]
    Overlapping,
}

impl IndexRange {
    pub fn single(index: u32) -> Self {
        Self { first: index, last: index, step: 1 }
    }

    fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }

    fn contains(self, index: u32) -> bool {
        (self.first..=self.last).contains(&index) && (index - self.first).is_multiple_of(self.step)
    }

    /// Its indices from `low` up to and with `high`.
    fn clip(self, low: u64, high: u64) -> Option<Self> {
        let (start, step) = (u64::from(self.first), u64::from(self.step));
        let first = start + low.saturating_sub(start).next_multiple_of(step);
        let last = first + high.min(self.last.into()).checked_sub(first)? / step * step;
        Some(Self { first: first as u32, last: last as u32, step: if first == last { 1 } else { self.step } })
    }
}

impl Indices {
    /// Takes ranges in any order, also ones that overlap.
    pub fn new(ranges: &[IndexRange]) -> Result<Self, Error> {
        let tidy = |&range: &IndexRange| {
            let range = IndexRange { step: range.step.max(1), ..range };
            range.clip(0, u64::MAX).ok_or(Error::Backwards(range.first, range.last))
        };
        let mut ranges = ranges.iter().map(tidy).collect::<Result<Vec<_>, _>>()?;
        ranges.sort_by_key(|range| range.first);
        let interleaved = |pair: &[IndexRange]| pair[0].last >= pair[1].first;
        if ranges.iter().any(|range| range.step > 1) && ranges.windows(2).any(interleaved) {
            if ranges.iter().map(|range| range.len()).sum::<u64>() > MAX_OVERLAPPING {
                return Err(Error::Overlapping);
            }
            ranges = ranges.iter().flat_map(|range| range.iter()).map(IndexRange::single).collect();
            ranges.sort_by_key(|range| range.first);
        }
        let mut indices = Self::default();
        for range in ranges {
            let unseen = indices.last().map_or(0, |last| u64::from(last) + 1);
            indices.push(range.clip(unseen, u64::MAX));
        }
        Ok(indices)
    }

    pub fn single(index: u32) -> Self {
        Self(vec![IndexRange::single(index)])
    }

    pub fn ranges(&self) -> &[IndexRange] {
        &self.0
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|range| range.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|range| range.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|range| range.last)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|range| range.iter())
    }

    pub fn contains(&self, index: u32) -> bool {
        self.reaching(index).first().is_some_and(|range| range.contains(index))
    }

    /// The indices that are also in `other`, and those that are not.
    pub fn split(&self, other: &Self) -> (Self, Self) {
        let (mut inside, mut outside) = (Self::default(), Self::default());
        for &range in &self.0 {
            let mut done = 0;
            for &cut in other.reaching(range.first).iter().take_while(|cut| cut.first <= range.last) {
                outside.push(cut.first.checked_sub(1).and_then(|before| range.clip(done, before.into())));
                match range.clip(cut.first.into(), cut.last.into()) {
                    Some(both) if !both.step.is_multiple_of(cut.step) || !cut.contains(both.first) => {
                        for index in both.iter() {
                            let side = if cut.contains(index) { &mut inside } else { &mut outside };
                            side.push(Some(IndexRange::single(index)));
                        }
                    }
                    both => inside.push(both),
                }
                done = u64::from(cut.last) + 1;
            }
            outside.push(range.clip(done, u64::MAX));
        }
        (inside, outside)
    }

    /// The ranges that end at or after `index`.
    fn reaching(&self, index: u32) -> &[IndexRange] {
        &self.0[self.0.partition_point(|range| range.last < index)..]
    }

    /// Appends a range that lies above all others, as part of the last where it continues it.
    fn push(&mut self, range: Option<IndexRange>) {
        let Some(range) = range else { return };
        match &mut self.0[..] {
            [.., last] if range.first - last.last == last.step && (range.len() == 1 || range.step == last.step) => {
                last.last = range.last;
            }
            [.., a, b] if a.len() + b.len() + range.len() == 3 && b.first - a.first == range.first - b.first => {
                *a = IndexRange { first: a.first, last: range.last, step: b.first - a.first };
                self.0.pop();
            }
            _ => self.0.push(range),
        }
    }
}

/// As in `1,3,8-10,20-30:5`.
impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let written = self.0.iter().map(|&IndexRange { first, last, step }| match step {
            _ if first == last => first.to_string(),
            1 => format!("{first}-{last}"),
            _ => format!("{first}-{last}:{step}"),
        });
        f.pad(&written.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn ranges() -> impl Strategy<Value = Vec<IndexRange>> {
        let range = (0..40u32, 0..20u32, 0..4u32);
        prop::collection::vec(range.prop_map(|(first, n, step)| IndexRange { first, last: first + n, step }), 0..5)
    }

    fn model(ranges: &[IndexRange]) -> BTreeSet<u32> {
        ranges.iter().flat_map(|range| (range.first..=range.last).step_by(range.step.max(1) as usize)).collect()
    }

    #[test]
    fn taking_a_task_from_a_huge_array_leaves_ranges() {
        let all = Indices::new(&[IndexRange { first: 0, last: u32::MAX, step: 2 }]).unwrap();
        assert_eq!(all.split(&Indices::single(4)).1.to_string(), "0-2:2,6-4294967294:2");
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn ranges_behave_as_sets(left in ranges(), right in ranges()) {
            let (mine, theirs) = (Indices::new(&left).unwrap(), Indices::new(&right).unwrap());
            let (left, right) = (model(&left), model(&right));
            prop_assert!(mine.iter().eq(left.iter().copied()));
            prop_assert_eq!(mine.len(), left.len() as u64);
            prop_assert!((0..70).all(|index| mine.contains(index) == left.contains(&index)));
            let (inside, outside) = mine.split(&theirs);
            prop_assert!(inside.iter().eq(left.intersection(&right).copied()));
            prop_assert!(outside.iter().eq(left.difference(&right).copied()));
        }
    }
}
