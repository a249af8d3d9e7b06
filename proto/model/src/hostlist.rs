//! Host lists such as `n[01-16],gpu[1,3]`: expanding, folding and ordering names.

use std::cmp::Ordering;
use std::fmt::Write;

/// The most names that one list may stand for.
pub const MAX_HOSTS: u64 = 100_000;
const MAX_NAME_BYTES: usize = 253;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("host list {list:?} {problem}")]
    Malformed { list: String, problem: &'static str },
    #[error("host list {0:?} stands for more than {MAX_HOSTS} names")]
    TooMany(String),
}

/// Numbers in brackets, and the text before them.
struct Part<'a> {
    text: &'a str,
    runs: Vec<Run>,
}

struct Run {
    first: u64,
    last: u64,
    width: usize,
}

/// The names in `list`, in the order written. Commas and white space separate.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    let shown = || list.chars().take(200).collect();
    let patterns = parse(list).map_err(|problem| Error::Malformed { list: shown(), problem })?;
    let count = patterns.iter().map(|parts| count(parts)).fold(0, u64::saturating_add);
    if count > MAX_HOSTS {
        return Err(Error::TooMany(shown()));
    }
    Ok(patterns.iter().flat_map(|parts| names(parts)).collect())
}

fn parse(list: &str) -> Result<Vec<Vec<Part<'_>>>, &'static str> {
    let mut in_brackets = false;
    let separates = |c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    list.split(separates).filter(|pattern| !pattern.is_empty()).map(parse_pattern).collect()
}

fn parse_pattern(mut rest: &str) -> Result<Vec<Part<'_>>, &'static str> {
    let mut parts = Vec::new();
    while let Some((text, after)) = rest.split_once('[') {
        let (numbers, after) = after.split_once(']').ok_or("has a [ without its ]")?;
        let runs = numbers.split(',').map(parse_run).collect::<Result<_, _>>()?;
        parts.push(Part { text, runs });
        rest = after;
    }
    parts.push(Part { text: rest, runs: Vec::new() });
    if parts.iter().any(|part| part.text.contains(']')) {
        return Err("has a ] without its [");
    }
    let digits = |part: &Part| part.runs.iter().map(|run| run.width).max().unwrap_or(0);
    if parts.iter().map(|part| part.text.len() + digits(part)).sum::<usize>() > MAX_NAME_BYTES {
        return Err("has a name of more than 253 bytes");
    }
    Ok(parts)
}

fn parse_run(run: &str) -> Result<Run, &'static str> {
    let (from, to) = run.split_once('-').unwrap_or((run, run));
    let number = |text: &str| text.trim().parse().or(Err("needs numbers in its brackets, as in n[1-4,7]"));
    let (first, last) = (number(from)?, number(to)?);
    if first > last {
        return Err("has a range that runs backwards");
    }
    Ok(Run { first, last, width: from.trim().len() })
}

fn count(parts: &[Part]) -> u64 {
    let numbers =
        |part: &Part| part.runs.iter().map(|run| (run.last - run.first).saturating_add(1)).fold(0, u64::saturating_add);
    parts.iter().map(|part| numbers(part).max(1)).fold(1, u64::saturating_mul)
}

fn names(parts: &[Part]) -> Vec<String> {
    parts.iter().fold(vec![String::new()], |stems, Part { text, runs }| {
        let mut names = Vec::new();
        for stem in stems {
            if runs.is_empty() {
                names.push(format!("{stem}{text}"));
            }
            for &Run { first, last, width } in runs {
                names.extend((first..=last).map(|number| format!("{stem}{text}{number:0width$}")));
            }
        }
        names
    })
}

/// The shortest list that [`expand`] turns into these names, in this order.
pub fn fold(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut parts: Vec<(String, Vec<Run>)> = Vec::new();
    for name in names {
        let name = name.as_ref();
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        let Ok(number) = digits.parse::<u64>() else {
            parts.push((name.to_owned(), Vec::new()));
            continue;
        };
        let alone = Run { first: number, last: number, width: digits.len() };
        match parts.last_mut().filter(|(last, runs)| last == stem && !runs.is_empty()) {
            Some((_, runs)) => match runs.last_mut() {
                Some(run) if run.is_followed_by(number, digits) => run.last = number,
                _ => runs.push(alone),
            },
            None => parts.push((stem.to_owned(), vec![alone])),
        }
    }
    let written = parts.iter().map(|(stem, runs)| match &runs[..] {
        [] => stem.clone(),
        [run] if run.first == run.last => format!("{stem}{}", run.written()),
        _ => format!("{stem}[{}]", runs.iter().map(Run::written).collect::<Vec<_>>().join(",")),
    });
    written.collect::<Vec<_>>().join(",")
}

impl Run {
    fn is_followed_by(&self, number: u64, digits: &str) -> bool {
        self.last.checked_add(1) == Some(number) && format!("{number:0width$}", width = self.width) == digits
    }

    fn written(&self) -> String {
        let Self { first, last, width } = self;
        let mut text = format!("{first:0width$}");
        if first != last {
            let _ = write!(text, "-{last:0width$}");
        }
        text
    }
}

/// Orders names as people count: `n2` before `n10`.
pub fn natural_order(left: &str, right: &str) -> Ordering {
    fn words(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let same_kind = |a: &u8, b: &u8| a.is_ascii_digit() == b.is_ascii_digit();
        let length_first = |word: &[u8]| if word[0].is_ascii_digit() { word.len() } else { usize::MAX };
        name.as_bytes().chunk_by(same_kind).map(move |word| (length_first(word), word))
    }
    words(left).cmp(words(right))
}

/// Whether `name` matches `pattern`, in which `*` is any text and `?` any one byte.
pub fn matches(pattern: &str, name: &str) -> bool {
    let name = name.as_bytes();
    // reached[i]: the pattern so far matches the first i bytes.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for symbol in pattern.bytes() {
        if symbol == b'*' {
            (1..=name.len()).for_each(|i| reached[i] |= reached[i - 1]);
        } else {
            for i in (1..=name.len()).rev() {
                reached[i] = reached[i - 1] && (symbol == b'?' || symbol == name[i - 1]);
            }
            reached[0] = false;
        }
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_expand_in_the_order_written() {
        let names = |list| expand(list).unwrap().join(" ");
        assert_eq!(names("a[1,3-4],b c[09-10]"), "a1 a3 a4 b c09 c10");
        assert_eq!(names("r[1-2]n[1-2].ib"), "r1n1.ib r1n2.ib r2n1.ib r2n2.ib");
    }

    #[test]
    fn names_fold_with_their_padding() {
        assert_eq!(fold(["gpu001", "gpu002", "gpu003", "gpu010"]), "gpu[001-003,010]");
        assert_eq!(fold(["c9", "c10", "c11", "head", "n1"]), "c[9-11],head,n1");
    }

    #[test]
    fn a_huge_list_is_refused_without_being_expanded() {
        for list in ["n[0-18446744073709551615]", "a[1-1000]b[1-1000]c[1-1000]"] {
            assert_eq!(expand(list), Err(Error::TooMany(list.into())));
        }
    }

    #[test]
    fn numbers_order_by_value() {
        let mut names = ["n10", "g1", "n2", "compute-0-11", "compute-0-9"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["compute-0-9", "compute-0-11", "g1", "n2", "n10"]);
    }

    #[test]
    fn wildcards_match_whole_names() {
        assert!(matches("i*", "intel7") && matches("n?", "n1") && matches("*", ""));
        assert!(!matches("n?", "n10") && !matches("i*x", "intel"));
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn folding_survives_a_round_trip(names in prop::collection::vec("(n|g-)[019]{0,3}", 0..20)) {
            prop_assert_eq!(expand(&fold(&names)).unwrap(), names);
        }

        #[test]
        fn no_list_panics(list in r"[n\[\]0-9,é -]{0,16}") {
            prop_assert!(expand(&list).map_or(true, |names| names.len() as u64 <= MAX_HOSTS));
        }
    }
}
