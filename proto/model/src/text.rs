//! Keeps users' text from acting on a terminal or forging a line.

use std::borrow::Cow;

/// `text` with control characters, and those that reorder what follows, written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_characters_that_act_are_escaped() {
        assert_eq!(super::printable("é 名\n\x1b[2J"), r"é 名\n\u{1b}[2J");
    }
}
