//! Sets of small numbers, such as the CPUs or GPUs of a node.

use std::fmt;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct BitSet {
    /// The last is never 0, so that equal sets have equal words.
    words: Vec<u64>,
    /// Kept, since the scheduler asks for it of every running job, and a large node has hundreds of words.
    len: usize,
}

fn word_and_mask(number: u32) -> (usize, u64) {
    (number as usize / 64, 1 << (number % 64))
}

impl BitSet {
    /// The numbers below `count`.
    pub fn first_n(count: u32) -> Self {
        let (full_words, mask) = word_and_mask(count);
        let mut words = vec![u64::MAX; full_words];
        words.push(mask - 1);
        Self::trimmed(words)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn contains(&self, number: u32) -> bool {
        let (position, mask) = word_and_mask(number);
        self.word(position) & mask != 0
    }

    pub fn insert(&mut self, number: u32) {
        let (position, mask) = word_and_mask(number);
        if position >= self.words.len() {
            self.words.resize(position + 1, 0);
        }
        self.len += usize::from(self.words[position] & mask == 0);
        self.words[position] |= mask;
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone {
        self.words.iter().zip((0..).step_by(64)).flat_map(|(&word, base): (_, u32)| {
            let without_lowest = |&word: &u64| Some(word & word.checked_sub(1)?);
            let rests = std::iter::successors(Some(word), without_lowest).take_while(|&rest| rest != 0);
            rests.map(move |rest| base + rest.trailing_zeros())
        })
    }

    pub fn union(&self, other: &Self) -> Self {
        let length = self.words.len().max(other.words.len());
        Self::trimmed((0..length).map(|position| self.word(position) | other.word(position)).collect())
    }

    pub fn without(&self, other: &Self) -> Self {
        Self::trimmed(self.words.iter().enumerate().map(|(position, word)| word & !other.word(position)).collect())
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.words.iter().enumerate().all(|(position, word)| word & !other.word(position) == 0)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).all(|(mine, theirs)| mine & theirs == 0)
    }

    fn word(&self, position: usize) -> u64 {
        self.words.get(position).copied().unwrap_or(0)
    }

    fn trimmed(mut words: Vec<u64>) -> Self {
        while words.last() == Some(&0) {
            words.pop();
        }
        Self { len: words.iter().map(|word| word.count_ones() as usize).sum(), words }
    }
}

impl Extend<u32> for BitSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, numbers: I) {
        numbers.into_iter().for_each(|number| self.insert(number));
    }
}

impl FromIterator<u32> for BitSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let mut set = Self::default();
        set.extend(numbers);
        set
    }
}

impl fmt::Debug for BitSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn bits_behave_as_sets(left in btree_set(0..200u32, 0..9), right in btree_set(0..200u32, 0..9), count in 0..200u32) {
            let (mine, theirs) = (BitSet::from_iter(left.clone()), BitSet::from_iter(right.clone()));
            prop_assert!(mine.iter().eq(left.iter().copied()));
            prop_assert_eq!((mine.len(), mine.contains(count)), (left.len(), left.contains(&count)));
            prop_assert_eq!(mine.union(&theirs), left.union(&right).copied().collect());
            prop_assert_eq!(mine.without(&theirs), left.difference(&right).copied().collect());
            prop_assert_eq!(mine.is_disjoint(&theirs), left.is_disjoint(&right));
            prop_assert_eq!(BitSet::first_n(count), (0..count).collect());
            prop_assert_eq!(mine.is_subset(&BitSet::first_n(count)), left.iter().all(|&number| number < count));
        }
    }
}
