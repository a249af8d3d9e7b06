//! The columns of `sacct`, padded or between delimiters.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use rota_dialects::quantity::number;
use rota_dialects::spelling::suggestion;
use rota_model::text::printable;

use super::fields::{FIELDS, Row, UNMEASURED};
use crate::slurm::format::{Cell, MAX_WIDTH};

const UNMEASURED_WIDTH: i32 = 10;

pub struct Column {
    pub name: &'static str,
    width: i32,
    value: fn(&Row) -> Cell,
}

pub fn all_columns() -> impl Iterator<Item = Column> {
    let measured = FIELDS.iter().map(|it| Column { name: it.name, width: it.width, value: it.value });
    let empty = |name| Column { name, width: UNMEASURED_WIDTH, value: |_| Cell::default() };
    measured.chain(UNMEASURED.split(' ').map(empty))
}

/// `JobID,JobName%30`. A name may be cut short: the first in the alphabet that begins so is taken.
pub fn columns(format: &str) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for item in format.split([',', ' ']).filter(|item| !item.is_empty()) {
        let (name, width) = item.split_once('%').map_or((item, None), |(name, width)| (name, Some(width)));
        let width = width.map(number::<i32>).transpose().with_context(|| format!("the width of {name}"))?;
        ensure!(width.unwrap_or(0).unsigned_abs() as usize <= MAX_WIDTH, "a field may be up to {MAX_WIDTH} wide");
        let sized = |column: Column| Column { width: width.unwrap_or(column.width), ..column };
        if name.eq_ignore_ascii_case("all") {
            columns.extend(all_columns().map(sized));
            continue;
        }
        let begins = |it: &Column| it.name.get(..name.len().max(1)).is_some_and(|it| it.eq_ignore_ascii_case(name));
        let hint = || suggestion(name, all_columns().map(|it| it.name));
        let found = all_columns().filter(begins).min_by_key(|it| it.name.to_lowercase());
        columns.push(sized(found.with_context(|| format!("there is no field {name:?}{}", hint()))?));
    }
    Ok(columns)
}

pub struct Layout {
    pub columns: Vec<Column>,
    /// What is between the fields, and whether it also ends the line. Without one, they are padded.
    pub delimiter: Option<(String, bool)>,
}

impl Layout {
    pub fn header(&self, out: &mut impl Write) -> io::Result<()> {
        let width = |column: &Column| column.width.unsigned_abs() as usize;
        if self.delimiter.is_some() {
            return self.line(out, |column| column.name.into());
        }
        self.line(out, |column| column.name.chars().take(width(column)).collect())?;
        self.line(out, |column| "-".repeat(width(column)))
    }

    pub fn row(&self, out: &mut impl Write, row: &Row) -> io::Result<()> {
        self.line(out, |column| printable(&(column.value)(row).text).into())
    }

    fn line(&self, out: &mut impl Write, text: impl Fn(&Column) -> String) -> io::Result<()> {
        if let Some((delimiter, ends_the_line)) = &self.delimiter {
            let mut cells: Vec<_> = self.columns.iter().map(text).collect();
            // A job's name may be anything, and must not shift the fields after it.
            for cell in cells.iter_mut().rev().skip(1).filter(|cell| delimiter == "|" && cell.contains('|')) {
                *cell = cell.replace('|', r"\u{7c}");
            }
            let line = cells.join(delimiter);
            return writeln!(out, "{line}{}", if *ends_the_line { delimiter } else { "" });
        }
        for column in &self.columns {
            match (text(column), column.width.unsigned_abs() as usize) {
                (text, width) if width > 0 && text.chars().count() > width => write!(out, "{text:.0$}+ ", width - 1),
                (text, width) if column.width < 0 => write!(out, "{text:width$} "),
                (text, width) => write!(out, "{text:>width$} "),
            }?;
        }
        writeln!(out)
    }
}
