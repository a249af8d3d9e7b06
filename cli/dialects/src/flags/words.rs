//! Splits a directive into words. Quotes and backslashes work as in a shell; nothing is expanded.

use anyhow::{Result, ensure};
use bstr::BString;

use super::Style;

/// What one byte of a directive is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Bare,
    Quoted,
    /// A quotation mark or a backslash at work.
    Syntax,
}

/// The role of each byte before any comment, and whether every quote is closed.
pub fn roles(text: &[u8], style: Style) -> (Vec<Role>, bool) {
    let mut roles = Vec::new();
    let (mut quote, mut escaped, mut in_word) = (None, false, false);
    for &byte in text {
        let role = match (byte, quote) {
            _ if std::mem::take(&mut escaped) => Role::Quoted,
            (b'\\', None | Some(b'"')) => {
                escaped = true;
                Role::Syntax
            }
            (b'"' | b'\'', None) => {
                quote = Some(byte);
                Role::Syntax
            }
            (_, Some(open)) if byte == open => {
                quote = None;
                Role::Syntax
            }
            (_, Some(_)) => Role::Quoted,
            (b'#', None) if !in_word || style == Style::Slurm => break,
            _ => Role::Bare,
        };
        in_word = role != Role::Bare || !byte.is_ascii_whitespace();
        roles.push(role);
    }
    (roles, quote.is_none())
}

pub fn split(text: &[u8], style: Style) -> Result<Vec<BString>> {
    let (roles, is_closed) = roles(text, style);
    ensure!(is_closed, "a quote is not closed");
    let bytes: Vec<_> = text.iter().copied().zip(roles).collect();
    let mut words: Vec<BString> = Vec::new();
    for word in bytes.split(|&(byte, role)| role == Role::Bare && byte.is_ascii_whitespace()) {
        let Some(&(_, first)) = word.first() else { continue };
        // In qsub's list of variables, the quotes say which commas separate.
        let keeps_quotes = style != Style::Slurm && first == Role::Bare && words.last().is_some_and(|it| it == "-v");
        let stays = |&&(byte, role): &&(u8, Role)| role != Role::Syntax || (keeps_quotes && byte != b'\\');
        words.push(word.iter().filter(stays).map(|&(byte, _)| byte).collect());
    }
    Ok(words)
}
