//! Job scripts as people save them: making them runnable, and finding their directives.

mod directives;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
pub use directives::{Directive, GRID_ENGINE, PBS, Prefix, SLURM};

/// A script without a byte order mark, and with Unix line ends.
#[derive(Clone, Debug)]
pub struct Script {
    text: Vec<u8>,
    /// Where a binary payload begins, or the end.
    payload: usize,
}

impl Script {
    pub fn new(file: &[u8]) -> Result<Self> {
        let is_utf16 = file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") || file.starts_with(b"#\0");
        ensure!(!is_utf16, "the script is saved as UTF-16, which no shell reads; save it as UTF-8");
        ensure!(!file.starts_with(b"\x7fELF"), "this is a program, not a script; call it from a script");
        let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        ensure!(!file.trim_ascii().is_empty(), "the script is empty");

        let line_start = |at: usize| file[..at].rfind_byte(b'\n').map_or(0, |newline| newline + 1);
        let (text, payload) = file.split_at(file.find_byte(0).map_or(file.len(), line_start));
        let mut text = with_unix_line_ends(text);
        let payload_at = text.len();
        text.extend(payload);
        Ok(Self { text, payload: payload_at })
    }

    pub fn has_shebang(&self) -> bool {
        self.text.trim_ascii_start().starts_with(b"#!")
    }

    /// What the node runs: a `#!` comes first, as the kernel needs it.
    pub fn runnable(&self) -> Vec<u8> {
        if self.has_shebang() { self.text.trim_ascii_start() } else { &self.text }.into()
    }

    /// The lines before any payload, by number. Those of a script that is indented as a whole, as
    /// when another program wrote it, come without that margin.
    fn lines(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let lines = self.text[..self.payload].lines();
        let first = lines.clone().find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
        let margin = &first[..first.len() - first.trim_ascii_start().len()];
        (1..).zip(lines.map(move |line| line.strip_prefix(margin).unwrap_or(line)))
    }
}

/// The lines down to the first command tell how the file was saved. If they end as on Unix, a
/// carriage return further down is the script's own data.
fn with_unix_line_ends(text: &[u8]) -> Vec<u8> {
    let lines = || text.lines_with_terminator();
    let header = lines().take_while(|line| !is_command(line)).count();
    if !text.contains(&b'\n') {
        text.replace("\r", "\n")
    } else if lines().take(header + 1).any(|line| line.ends_with(b"\r\n")) {
        text.strip_suffix(b"\r").unwrap_or(text).replace("\r\n", "\n")
    } else {
        text.into()
    }
}

fn is_command(line: &[u8]) -> bool {
    !matches!(line.trim_ascii_start(), [] | [b'#', ..])
}
