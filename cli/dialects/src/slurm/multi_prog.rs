//! The file of `srun --multi-prog`, which gives each rank its command.

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};

use crate::quantity::number;
use crate::spelling::items;

#[derive(Clone, Debug)]
pub struct MultiProg(Vec<Line>);

#[derive(Clone, Debug)]
struct Line {
    /// First and last, in the order written. None stands for every rank that no earlier line names.
    ranks: Vec<(u32, u32)>,
    command: Vec<BString>,
}

impl MultiProg {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).replace("\r\n", "\n").replace("\\\n", "");
        let lines = text.lines().zip(1..).map(|(line, n)| Line::parse(line).with_context(|| format!("line {n}")));
        Ok(Self(lines.filter_map(Result::transpose).collect::<Result<_>>()?))
    }

    /// How many tasks the file implies: one more than the highest rank that it names.
    pub fn tasks(&self) -> u32 {
        self.0.iter().flat_map(|line| &line.ranks).map(|&(_, last)| last.saturating_add(1)).max().unwrap_or(1)
    }

    /// With `%t` as the rank, and `%o` as its offset among the ranks of its line.
    pub fn command(&self, rank: u32) -> Result<Vec<BString>> {
        let found = self.0.iter().find_map(|line| Some((line, line.offset(rank)?)));
        let (line, offset) = found.with_context(|| format!("the file gives no command for rank {rank}"))?;
        let expand = |word: &BString| word.replace("%t", rank.to_string()).replace("%o", offset.to_string()).into();
        Ok(line.command.iter().map(expand).collect())
    }
}

impl Line {
    fn parse(line: &[u8]) -> Result<Option<Self>> {
        let words = shlex::bytes::split(line).context("a quote is not closed")?;
        let Some((ranks, command)) = words.split_first() else { return Ok(None) };
        ensure!(!command.is_empty(), "there are ranks, but no command");
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last)?);
            ensure!(first <= last, "the range {range} runs backwards");
            Ok((first, last))
        };
        let ranks = items(&ranks.to_str_lossy()).filter(|&item| item != "*").map(range).collect::<Result<_>>()?;
        Ok(Some(Self { ranks, command: command.iter().cloned().map(BString::from).collect() }))
    }

    fn offset(&self, rank: u32) -> Option<u64> {
        let mut before = 0;
        for &(first, last) in &self.ranks {
            if (first..=last).contains(&rank) {
                return Some(before + u64::from(rank - first));
            }
            before += u64::from(last - first) + 1;
        }
        self.ranks.is_empty().then_some(rank.into())
    }
}
