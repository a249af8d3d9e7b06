//! Catches the characters that word processors and web pages put in place of `-`, quotes and spaces.

use anyhow::{Result, bail};
use bstr::ByteSlice;

use super::Style;
use super::words::{Role, roles};

/// Each with its name, and what was typed.
const LOOKALIKES: &[(char, &str, &str)] = &[
    ('\u{2010}', "a Unicode hyphen", "-"),
    ('\u{2011}', "a no-break hyphen", "-"),
    ('\u{2012}', "a figure dash", "-"),
    ('\u{2013}', "an en dash", "-"),
    ('\u{2014}', "an em dash", "-"),
    ('\u{2212}', "a minus sign", "-"),
    ('\u{ff0d}', "a full-width hyphen", "-"),
    ('\u{2018}', "a curly quote", "'"),
    ('\u{2019}', "a curly quote", "'"),
    ('\u{201c}', "a curly quote", "\""),
    ('\u{201d}', "a curly quote", "\""),
    ('\u{201e}', "a curly quote", "\""),
    ('\u{a0}', "a no-break space", " "),
    ('\u{2009}', "a thin space", " "),
    ('\u{202f}', "a narrow no-break space", " "),
    ('\u{3000}', "an ideographic space", " "),
    ('\u{200b}', "a zero-width space", ""),
    ('\u{feff}', "a byte order mark", ""),
];

fn lookalike(c: char) -> Option<(&'static str, &'static str)> {
    LOOKALIKES.iter().find(|it| it.0 == c).map(|&(_, name, plain)| (name, plain))
}

fn plain(c: char) -> char {
    lookalike(c).map_or(c, |(_, plain)| plain.chars().next().unwrap_or(' '))
}

pub fn starts_like_an_option(text: &[u8]) -> bool {
    text.chars().map(plain).find(|c| !c.is_whitespace()) == Some('-')
}

/// If `text` ends in spaces of which one is a lookalike: its length without them, and that one's name.
pub fn trailing_space(text: &[u8]) -> Option<(usize, &'static str)> {
    let length = text.trim_end_with(|c| plain(c).is_ascii_whitespace()).len();
    text[length..].chars().find_map(lookalike).map(|(name, _)| (length, name))
}

/// Refuses a word of a command line that was meant as an option.
pub fn check_operand(word: &[u8], style: Style) -> Result<()> {
    if word.chars().next().is_some_and(|first| first != '-' && plain(first) == '-') {
        check_directive("", word, style)?;
    }
    Ok(())
}

/// Refuses a lookalike where it stands for syntax. Within a value, as in `l’été`, it is text.
pub fn check_directive(prefix: &str, text: &[u8], style: Style) -> Result<()> {
    let (roles, _) = roles(text, style);
    let text = &text[..roles.len()];
    let mut culprit = None;
    let mut corrected = String::new();
    let mut word_start = 0;
    for (start, end, c) in text.char_indices() {
        let word = &corrected[word_start..];
        let next: Vec<_> = text[end..].chars().take(2).map(plain).collect();
        let bare = if roles[start] == Role::Bare { lookalike(c) } else { None };
        let found = bare.filter(|&(_, plain)| match plain {
            "-" => word.is_empty() || is_option_name(word) || joins_numbers(word, &next),
            "'" | "\"" => word.is_empty() || word.ends_with('=') || culprit.is_some(),
            _ => style != Style::Slurm || !is_within_a_value(word, &next),
        });
        let begins_a_long_option = word.is_empty() && style == Style::Slurm && next.len() == 2 && {
            next.iter().all(char::is_ascii_lowercase)
        };
        match found {
            Some((_, "-")) if begins_a_long_option => corrected.push_str("--"),
            Some((_, plain)) => corrected.push_str(plain),
            None => corrected.push(c),
        }
        culprit = culprit.or(found.map(|(name, _)| (name, c)));
        if corrected.ends_with([' ', '\t']) {
            word_start = corrected.len();
        }
    }
    match culprit {
        Some((name, c)) => bail!("there is {name} ({c}, U+{:04X}); write: {prefix}{}", c as u32, corrected.trim_end()),
        None => Ok(()),
    }
}

fn is_option_name(word: &str) -> bool {
    const LONGEST: usize = 32;
    word.len() < LONGEST && (word == "-" || (word.starts_with("--") && !word.contains('=')))
}

/// Whether a space between `word` and `next` is part of a text, such as a job's name.
fn is_within_a_value(word: &str, next: &[char]) -> bool {
    let has_begun = word.split_once('=').map_or(!word.is_empty() && !word.starts_with('-'), |it| !it.1.is_empty());
    has_begun && next.first().is_some_and(|next| next.is_alphanumeric())
}

/// As in the range `1–10`.
fn joins_numbers(word: &str, next: &[char]) -> bool {
    let before = word.chars().rev().take(12).find(|c| !c.is_ascii_digit());
    word.ends_with(|c: char| c.is_ascii_digit())
        && before.is_none_or(|c| "=,[".contains(c))
        && next.first().is_some_and(char::is_ascii_digit)
}
