//! Words from a fixed set: looking one up, and suggesting the nearest.

use anyhow::{Result, anyhow};

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORD: usize = 64;
    let word = (word.len() <= LONGEST_WORD).then(|| word.to_lowercase())?;
    let distance = |candidate: &str| strsim::damerau_levenshtein(&word, &candidate.to_lowercase());
    let (distance, best) = candidates.into_iter().map(|it| (distance(it), it)).min_by_key(|(distance, _)| *distance)?;
    (distance <= word.len().div_ceil(4)).then_some(best)
}

/// `; did you mean X?`, or nothing.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|best| format!("; did you mean {best}?")).unwrap_or_default()
}

/// The value of `word`, in any letter case.
pub fn choose<T: Clone>(word: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        anyhow!("{word:?} is not one of {}", names.join(", "))
    })
}

/// The first word that [`choose`] takes for `value`.
pub fn word_for<T: PartialEq>(value: T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|(_, it)| *it == value).map_or("", |(name, _)| name)
}

pub fn yes_or_no(word: &str) -> Result<bool> {
    let yes = ["yes", "y", "true", "t", "1"].map(|word| (word, true));
    let no = ["no", "n", "false", "f", "0"].map(|word| (word, false));
    choose(word, &[yes, no].concat()).map_err(|_| anyhow!("{word:?} is neither yes nor no"))
}

/// The items of a list with commas, without the empty ones.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
