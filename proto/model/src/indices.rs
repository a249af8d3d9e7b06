//! The indices of an array's tasks, kept as ranges so that ten million cost no more than ten.

use std::fmt;

use imbl::OrdMap;

/// The most indices that overlapping ranges may add up to, since those must be merged one by one.
const MAX_OVERLAPPING: u64 = 100_000;

/// `first`, `first + step`, ... up to and with `last`. As users write it, a step of 0 counts as 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexRange {
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

/// A set of indices. Copying it, and taking one out, cost the same however many ranges it has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indices {
    /// By their first index. None reaches into another.
    ranges: OrdMap<u32, IndexRange>,
    count: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IndicesError {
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

    fn is_continued_by(self, next: Self) -> bool {
        next.first - self.last == self.step && (next.len() == 1 || next.step == self.step)
    }

    /// Its pieces that are in `wanted`, and those that are not, each in order.
    fn divide(self, wanted: &Indices) -> (Vec<Self>, Vec<Self>) {
        let (mut inside, mut outside, mut done) = (Vec::new(), Vec::new(), 0);
        for cut in wanted.reaching_into(self) {
            outside.extend(cut.first.checked_sub(1).and_then(|before| self.clip(done, before.into())));
            match self.clip(cut.first.into(), cut.last.into()) {
                Some(both) if !both.lies_on(cut) => both.pick_out(cut, &mut inside, &mut outside),
                both => inside.extend(both),
            }
            done = u64::from(cut.last) + 1;
        }
        outside.extend(self.clip(done, u64::MAX));
        (inside, outside)
    }

    /// For a range within the bounds of `cut`: whether the steps fit, so that `cut` has all of it.
    fn lies_on(self, cut: Self) -> bool {
        self.step.is_multiple_of(cut.step) && cut.contains(self.first)
    }

    /// Those of its indices or of `cut`'s, whichever are fewer, among which are all that the two share.
    fn candidates(self, cut: Self) -> Option<Self> {
        if cut.step > self.step { cut.clip(self.first.into(), self.last.into()) } else { Some(self) }
    }

    /// The indices that must be looked at one by one to divide it by `cut`.
    fn to_pick_from(self, cut: Self) -> Option<Self> {
        self.clip(cut.first.into(), cut.last.into()).filter(|both| !both.lies_on(cut))?.candidates(cut)
    }

    fn pick_out(self, cut: Self, inside: &mut Vec<Self>, outside: &mut Vec<Self>) {
        let candidates = self.candidates(cut).into_iter().flat_map(Self::iter);
        let mut done = 0;
        for index in candidates.filter(|&index| self.contains(index) && cut.contains(index)) {
            let gap = index.checked_sub(1).and_then(|before| self.clip(done, before.into()));
            outside.extend(gap.into_iter().flat_map(Self::joinable_pieces));
            inside.push(Self::single(index));
            done = u64::from(index) + 1;
        }
        outside.extend(self.clip(done, u64::MAX).into_iter().flat_map(Self::joinable_pieces));
    }

    /// Its first indices one by one, since they may join the ranges before them. After four, its own step has won.
    fn joinable_pieces(self) -> impl Iterator<Item = Self> {
        let rest = self.clip(u64::from(self.first) + 4 * u64::from(self.step), u64::MAX);
        self.iter().take(4).map(Self::single).chain(rest)
    }
}

impl Indices {
    /// Takes ranges in any order, also ones that overlap.
    pub fn new(ranges: &[IndexRange]) -> Result<Self, IndicesError> {
        let tidy = |&range: &IndexRange| {
            let range = IndexRange { step: range.step.max(1), ..range };
            range.clip(0, u64::MAX).ok_or(IndicesError::Backwards(range.first, range.last))
        };
        let mut ranges = ranges.iter().map(tidy).collect::<Result<Vec<_>, _>>()?;
        ranges.sort_by_key(|range| range.first);
        let interleaved = |pair: &[IndexRange]| pair[0].last >= pair[1].first;
        if ranges.iter().any(|range| range.step > 1) && ranges.windows(2).any(interleaved) {
            if ranges.iter().map(|range| range.len()).sum::<u64>() > MAX_OVERLAPPING {
                return Err(IndicesError::Overlapping);
            }
            return Ok(ranges.iter().flat_map(|range| range.iter()).collect());
        }
        let mut indices = Self::default();
        for range in ranges {
            let unseen = indices.last().map_or(0, |last| u64::from(last) + 1);
            if let Some(range) = range.clip(unseen, u64::MAX) {
                indices.add(range);
            }
        }
        Ok(indices)
    }

    pub fn single(index: u32) -> Self {
        Self { ranges: OrdMap::unit(index, IndexRange::single(index)), count: 1 }
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = IndexRange> {
        self.ranges.iter().map(|(_, range)| *range)
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn first(&self) -> Option<u32> {
        self.ranges.get_min().map(|(_, range)| range.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.ranges.get_max().map(|(_, range)| range.last)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ranges().flat_map(IndexRange::iter)
    }

    /// The one after so many others. It costs as much as the ranges before it.
    pub fn nth(&self, mut position: u64) -> Option<u32> {
        for range in self.ranges() {
            if position < range.len() {
                return Some(range.first + position as u32 * range.step);
            }
            position -= range.len();
        }
        None
    }

    pub fn contains(&self, index: u32) -> bool {
        self.ranges.get_prev(&index).is_some_and(|(_, range)| range.contains(index))
    }

    /// The first of them from `index` on.
    pub fn first_from(&self, index: u32) -> Option<u32> {
        let mut ranges = self.reaching_into(IndexRange { first: index, last: u32::MAX, step: 1 });
        Some(ranges.next()?.clip(index.into(), u64::MAX)?.first)
    }

    pub fn insert(&mut self, index: u32) {
        let single = IndexRange::single(index);
        let around = self.reaching_into(single).next();
        around.into_iter().for_each(|range| self.remove(range));
        let below = around.and_then(|range| range.clip(0, index.checked_sub(1)?.into()));
        let above = around.and_then(|range| range.clip(u64::from(index) + 1, u64::MAX));
        for piece in [below, Some(single), above].into_iter().flatten() {
            self.add(piece);
        }
        self.join_up(above.unwrap_or(single).last, u32::MAX);
    }

    /// As many of `wanted`, from the index `from` on, as can be split off in about `steps`, which it counts down. A
    /// step is a range, or an index that is picked out. Unless that is all, it also gives the index from which to go
    /// on.
    pub fn affordable_part(&self, wanted: &Self, from: u32, steps: &mut usize) -> (Self, Option<u32>) {
        let mut part = Self::default();
        let own_span = self.first().zip(self.last()).map(|(first, last)| IndexRange { first, last, step: 1 });
        let Some(span) = own_span.and_then(|span| span.clip(from.into(), u64::MAX)) else { return (part, None) };
        for cut in wanted.reaching_into(span).filter_map(|cut| cut.clip(span.first.into(), span.last.into())) {
            let stop = self.where_steps_run_out(cut, steps);
            let piece = cut.clip(0, stop.unwrap_or(cut.last).into()).expect("it stops within the cut");
            // Joined into a stride, pieces would reach into ranges that have not been counted.
            part.ranges.insert(piece.first, piece);
            part.count += piece.len();
            if let Some(stop) = stop {
                return (part, stop.checked_add(1));
            }
        }
        (part, None)
    }

    fn where_steps_run_out(&self, cut: IndexRange, steps: &mut usize) -> Option<u32> {
        *steps = steps.saturating_sub(1);
        for range in self.reaching_into(cut) {
            let picks = range.to_pick_from(cut);
            let first_unpaid = picks.and_then(|picks| picks.iter().nth(*steps));
            *steps = steps.saturating_sub(1 + picks.map_or(0, IndexRange::len) as usize);
            if *steps == 0 {
                return Some(first_unpaid.unwrap_or(range.last.min(cut.last)));
            }
        }
        (*steps == 0).then_some(cut.last)
    }

    /// As it is displayed, but with only the first `most` ranges and the last index, as in `1,3,...,99`.
    pub fn abridged(&self, most: usize) -> String {
        let mut written: Vec<_> = self.ranges().take(most).map(|range| range.to_string()).collect();
        if self.ranges.len() > most {
            written.push("...".into());
            written.extend(self.last().map(|last| last.to_string()));
        }
        written.join(",")
    }

    /// How many indices `split` must look at one by one, where the steps of `wanted` do not fit its own.
    pub fn cost_of_split(&self, wanted: &Self) -> u64 {
        let cost = |range: IndexRange, cut| range.to_pick_from(cut).map(IndexRange::len);
        let touched = self.touched_by(wanted).into_iter();
        touched.flat_map(|range| wanted.reaching_into(range).filter_map(move |cut| cost(range, cut))).sum()
    }

    /// The indices that are also in `wanted`, and those that are not. It costs as much as the ranges that meet, and
    /// `cost_of_split`.
    pub fn split(&self, wanted: &Self) -> (Self, Self) {
        let touched = self.touched_by(wanted);
        let (mut inside, mut outside) = (Self::default(), self.clone());
        touched.iter().for_each(|&range| outside.remove(range));
        for (position, range) in touched.iter().enumerate() {
            let (inside_pieces, outside_pieces) = range.divide(wanted);
            inside_pieces.into_iter().for_each(|piece| _ = inside.add(piece));
            outside_pieces.into_iter().for_each(|piece| _ = outside.add(piece));
            outside.join_up(range.last, touched.get(position + 1).map_or(u32::MAX, |next| next.first));
        }
        (inside, outside)
    }

    fn touched_by(&self, other: &Self) -> Vec<IndexRange> {
        if self.ranges.len() <= other.ranges.len() {
            return self.ranges().filter(|&range| other.reaching_into(range).next().is_some()).collect();
        }
        let mut touched: Vec<_> = other.ranges().flat_map(|cut| self.reaching_into(cut)).collect();
        touched.dedup();
        touched
    }

    fn reaching_into(&self, span: IndexRange) -> impl Iterator<Item = IndexRange> {
        let from = self.ranges.get_prev(&span.first).map_or(0, |(first, _)| *first);
        self.ranges.range(from..=span.last).map(|(_, range)| *range).filter(move |range| range.last >= span.first)
    }

    fn before(&self, index: u32) -> Option<IndexRange> {
        self.ranges.get_prev(&index.checked_sub(1)?).map(|(_, range)| *range)
    }

    /// Adds a range that reaches into no other. Tells whether it has become part of the one before it.
    fn add(&mut self, range: IndexRange) -> bool {
        self.count += range.len();
        let previous = self.before(range.first);
        let joined = match (previous.and_then(|previous| self.before(previous.first)), previous) {
            (_, Some(previous)) if previous.is_continued_by(range) => IndexRange { last: range.last, ..previous },
            // Three single indices at equal distances are a stride.
            (Some(a), Some(b))
                if a.len() + b.len() + range.len() == 3 && b.first - a.first == range.first - b.first =>
            {
                self.ranges.remove(&b.first);
                IndexRange { first: a.first, last: range.last, step: b.first - a.first }
            }
            _ => range,
        };
        self.ranges.insert(joined.first, joined);
        joined != range
    }

    fn remove(&mut self, range: IndexRange) {
        self.ranges.remove(&range.first);
        self.count -= range.len();
    }

    /// Lets the ranges from `low` to `high` join those before them, which have changed. A range looks back by two, so
    /// once two in a row stay as they are, so do the rest.
    fn join_up(&mut self, mut low: u32, high: u32) {
        let mut unchanged = 0;
        while unchanged < 2
            && low < high
            && let Some((_, &range)) = self.ranges.range(low + 1..=high).next()
        {
            self.remove(range);
            unchanged = if self.add(range) { 0 } else { unchanged + 1 };
            low = range.last;
        }
    }
}

impl FromIterator<u32> for Indices {
    fn from_iter<I: IntoIterator<Item = u32>>(indices: I) -> Self {
        let mut sorted: Vec<_> = indices.into_iter().collect();
        sorted.sort_unstable();
        sorted.dedup();
        let mut indices = Self::default();
        sorted.into_iter().for_each(|index| _ = indices.add(IndexRange::single(index)));
        indices
    }
}

/// As in `1,3,8-10,20-30:5`.
impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.abridged(usize::MAX))
    }
}

impl fmt::Display for IndexRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { first, last, step } = self;
        match step {
            _ if first == last => write!(f, "{first}"),
            1 => write!(f, "{first}-{last}"),
            _ => write!(f, "{first}-{last}:{step}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn ranges() -> impl Strategy<Value = Vec<IndexRange>> {
        let length = prop_oneof![3 => Just(0), 1 => 0..20u32];
        let range =
            (0..50u32, length, 0..4u32).prop_map(|(first, n, step)| IndexRange { first, last: first + n, step });
        prop::collection::vec(range, 0..12)
    }

    fn model(ranges: &[IndexRange]) -> BTreeSet<u32> {
        ranges.iter().flat_map(|range| (range.first..=range.last).step_by(range.step.max(1) as usize)).collect()
    }

    #[test]
    fn taking_a_task_from_a_huge_array_leaves_ranges() {
        let all = Indices::new(&[IndexRange { first: 0, last: u32::MAX, step: 2 }]).unwrap();
        assert_eq!(all.split(&Indices::single(4)).1.to_string(), "0-2:2,6-4294967294:2");
        let two = Indices::new(&[IndexRange { first: 10, last: u32::MAX, step: 3_000_000_000 }]).unwrap();
        assert_eq!(all.split(&two).1.to_string(), "0-8:2,12-3000000008:2,3000000012-4294967294:2");
        assert_eq!([all.cost_of_split(&two), all.cost_of_split(&all)], [2, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4096, ..crate::seeded!() })]

        #[test]
        fn ranges_behave_as_sets(left in ranges(), right in ranges()) {
            let (mine, theirs) = (Indices::new(&left).unwrap(), Indices::new(&right).unwrap());
            let (left, right) = (model(&left), model(&right));
            prop_assert!(mine.iter().eq(left.iter().copied()));
            prop_assert!((0..70).all(|index| mine.contains(index) == left.contains(&index)));
            prop_assert!((0..70).all(|index| mine.first_from(index) == left.range(index..).next().copied()));
            let (inside, outside) = mine.split(&theirs);
            prop_assert!(inside.iter().eq(left.intersection(&right).copied()));
            prop_assert!(outside.iter().eq(left.difference(&right).copied()));
            prop_assert_eq!([mine.len(), inside.len() + outside.len()], [left.len() as u64; 2]);
        }

        #[test]
        fn indices_can_be_inserted_in_any_order(inserted in prop::collection::vec(0..40u32, 0..40)) {
            let (mut indices, mut set) = (Indices::default(), BTreeSet::new());
            for index in inserted {
                indices.insert(index);
                set.insert(index);
                prop_assert!(indices.iter().eq(set.iter().copied()));
                prop_assert_eq!(&indices, &Indices::new(&indices.ranges().collect::<Vec<_>>()).unwrap());
            }
        }

        #[test]
        fn splitting_in_parts_takes_each_wanted_index_once(left in ranges(), right in ranges(), steps in 0..6usize) {
            let (mut rest, wanted) = (Indices::new(&left).unwrap(), Indices::new(&right).unwrap());
            let (mut from, mut taken) = (Some(0), Vec::new());
            while let Some(index) = from {
                let part;
                (part, from) = rest.affordable_part(&wanted, index, &mut steps.clone());
                prop_assert!(rest.cost_of_split(&part) <= steps as u64 + 1);
                let (inside, outside) = rest.split(&part);
                taken.extend(inside.iter());
                rest = outside;
            }
            prop_assert!(taken.iter().eq(model(&left).intersection(&model(&right))));
        }

        #[test]
        fn picking_out_leaves_the_ranges_that_adding_each_index_would(
            before in ranges(), (first, count, step) in (70..75u32, 1..30u32, 1..4u32), cut in (60..80u32, 2..20u32),
        ) {
            let range = IndexRange { first, last: first + count * step, step };
            let cut = IndexRange { first: cut.0, last: cut.0 + 100 * cut.1, step: cut.1 };
            let (mut inside, mut outside) = (Vec::new(), Vec::new());
            range.pick_out(cut, &mut inside, &mut outside);
            let mut fast = Indices::new(&before).unwrap();
            let mut slow = fast.clone();
            outside.into_iter().for_each(|piece| _ = fast.add(piece));
            range.iter().filter(|&index| !cut.contains(index)).for_each(|index| _ = slow.add(IndexRange::single(index)));
            prop_assert_eq!(fast, slow);
        }

        /// Replicas compare the ranges themselves, and some have built theirs anew from a snapshot.
        #[test]
        fn a_split_leaves_the_ranges_that_one_pass_over_all_would(left in ranges(), right in ranges()) {
            let (mine, theirs) = (Indices::new(&left).unwrap(), Indices::new(&right).unwrap());
            let pieces: Vec<_> = mine.ranges().flat_map(|range| range.divide(&theirs).1).collect();
            let outside = mine.split(&theirs).1;
            prop_assert_eq!(&outside, &Indices::new(&pieces).unwrap());
            prop_assert_eq!(&outside, &Indices::new(&outside.ranges().collect::<Vec<_>>()).unwrap());
        }
    }
}
