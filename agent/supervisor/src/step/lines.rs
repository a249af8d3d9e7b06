//! Cuts a task's output so that the lines of different tasks do not mix, and puts its rank before each.

use bstr::ByteSlice;

/// A longer line is passed on in pieces.
const MAX_HELD_BYTES: usize = 64 << 10;

pub struct Lines {
    /// Empty for none.
    label: String,
    holds_back: bool,
    held: Vec<u8>,
    within_line: bool,
}

impl Lines {
    /// With `holds_back`, a line is passed on only once it is whole.
    pub fn new(label: String, holds_back: bool) -> Self {
        Self { label, holds_back, held: Vec::new(), within_line: false }
    }

    /// As wide as that of the highest rank.
    pub fn label(rank: u32, tasks: usize) -> String {
        format!("{rank:width$}: ", width = tasks.saturating_sub(1).to_string().len())
    }

    /// What can be passed on, now that `bytes` have come.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend(bytes);
        let whole = self.held.rfind_byte(b'\n').map_or(0, |at| at + 1);
        let holds = self.holds_back && self.held.len() - whole < MAX_HELD_BYTES;
        let rest = if holds { self.held.split_off(whole) } else { Vec::new() };
        let ready = std::mem::replace(&mut self.held, rest);
        self.labelled(ready)
    }

    /// What is left at the end. A labelled last line is ended, so that the next label starts its own.
    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        let mut rest = self.labelled(held);
        rest.extend(std::mem::take(&mut self.within_line).then_some(b'\n'));
        rest
    }

    fn labelled(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        if self.label.is_empty() {
            return bytes;
        }
        let mut labelled = Vec::with_capacity(bytes.len());
        for line in bytes.lines_with_terminator() {
            labelled.extend(if self.within_line { &[] } else { self.label.as_bytes() });
            labelled.extend(line);
            self.within_line = !line.ends_with(b"\n");
        }
        labelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(mut lines: Lines, pieces: &[&str]) -> Vec<String> {
        let mut passed: Vec<_> = pieces.iter().map(|piece| lines.feed(piece.as_bytes())).collect();
        passed.push(lines.finish());
        passed.into_iter().map(|bytes| String::from_utf8(bytes).unwrap()).collect()
    }

    #[test]
    fn only_whole_lines_pass_unless_unbuffered() {
        let pieces = ["on", "e\ntw", "o"];
        assert_eq!(pass(Lines::new(String::new(), true), &pieces), ["", "one\n", "", "two"]);
        assert_eq!(pass(Lines::new(Lines::label(3, 11), true), &pieces), ["", " 3: one\n", "", " 3: two\n"]);
        assert_eq!(pass(Lines::new(Lines::label(3, 10), false), &pieces), ["3: on", "e\n3: tw", "o", "\n"]);
    }

    #[test]
    fn an_endless_line_is_not_held_without_bound() {
        let long = "x".repeat(MAX_HELD_BYTES);
        assert_eq!(pass(Lines::new(String::new(), true), &[&long]), [&long, ""]);
    }
}
