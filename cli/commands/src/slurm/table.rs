//! The tables of Slurm's accounting commands: padded under a line of dashes, or between delimiters.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use rota_dialects::quantity::number;
use rota_dialects::spelling::suggestion;
use rota_model::text::printable;

use super::format::MAX_WIDTH;
use crate::console;

/// How a table is printed.
#[derive(Clone, Default)]
pub struct Look {
    pub no_header: bool,
    /// Whether the delimiter also ends each line. `None` pads the fields.
    pub delimits_the_last: Option<bool>,
    pub delimiter: Option<String>,
}

pub struct Column<'a, T> {
    /// With spaces between.
    pub names: &'static str,
    pub heading: String,
    /// Below 0, it aligns left.
    pub width: i32,
    pub value: Box<dyn Fn(&T) -> String + 'a>,
}

/// Gives columns. A row is `NAMES, HEADING, WIDTH => VALUE;`.
macro_rules! columns {
    (|$row:ident: $kind:ty| $($names:literal, $heading:literal, $width:literal => $value:expr;)+) => {
        vec![$($crate::slurm::table::Column {
            names: $names,
            heading: $heading.into(),
            width: $width,
            value: Box::new(move |$row: &$kind| {
                let _ = $row;
                $value.to_string()
            }),
        }),+]
    };
}
pub(super) use columns;

/// The names in `Name,Other%30`, each with its width if it has one.
pub fn named_widths(format: &str) -> Result<Vec<(&str, Option<i32>)>> {
    let mut named = Vec::new();
    for item in format.split([',', ' ']).filter(|item| !item.is_empty()) {
        let (name, width) = item.split_once('%').map_or((item, None), |(name, width)| (name, Some(width)));
        let width = width.map(number::<i32>).transpose().with_context(|| format!("the width of {name}"))?;
        ensure!(width.unwrap_or(0).unsigned_abs() as usize <= MAX_WIDTH, "a field may be up to {MAX_WIDTH} wide");
        named.push((name, width));
    }
    Ok(named)
}

/// Those of `all` that `format` names. A name may be cut short: the first that begins so is taken.
pub fn choose<'a, T>(format: &str, all: impl Fn() -> Vec<Column<'a, T>>) -> Result<Vec<Column<'a, T>>> {
    let find = |(word, width): (&str, Option<i32>)| {
        let mut all = all();
        let position = |length| {
            let matches =
                |name: &str| name.get(..name.len().min(length)).is_some_and(|it| it.eq_ignore_ascii_case(word));
            all.iter().position(|column| column.names.split(' ').any(matches))
        };
        let hint = || suggestion(word, all.iter().flat_map(|column| column.names.split(' ')));
        let found = position(usize::MAX).or(position(word.len().max(1)));
        let column = all.swap_remove(found.with_context(|| format!("there is no field {word:?}{}", hint()))?);
        Ok(Column { width: width.unwrap_or(column.width), ..column })
    };
    named_widths(format)?.into_iter().map(find).collect()
}

impl Look {
    pub fn print<T>(&self, columns: &[Column<T>], rows: impl IntoIterator<Item = T>) -> Result<()> {
        let mut out = console::stdout();
        if !self.no_header {
            let cut = |column: &Column<T>| column.heading.chars().take(column.width.unsigned_abs() as usize).collect();
            match self.delimits_the_last {
                Some(_) => self.line(&mut out, columns, |column| column.heading.clone())?,
                None => {
                    self.line(&mut out, columns, cut)?;
                    self.line(&mut out, columns, |column| "-".repeat(column.width.unsigned_abs() as usize))?;
                }
            }
        }
        for row in rows {
            self.line(&mut out, columns, |column| printable(&(column.value)(&row)).into())?;
        }
        Ok(out.flush()?)
    }

    fn line<T>(
        &self,
        out: &mut impl Write,
        columns: &[Column<T>],
        text: impl Fn(&Column<T>) -> String,
    ) -> io::Result<()> {
        if let Some(ends_the_line) = self.delimits_the_last {
            let delimiter = self.delimiter.as_deref().unwrap_or("|");
            let mut cells: Vec<_> = columns.iter().map(text).collect();
            // A job's name may be anything, and must not shift the fields after it.
            for cell in cells.iter_mut().rev().skip(1).filter(|cell| delimiter == "|" && cell.contains('|')) {
                *cell = cell.replace('|', r"\u{7c}");
            }
            let line = cells.join(delimiter);
            return writeln!(out, "{line}{}", if ends_the_line { delimiter } else { "" });
        }
        for column in columns {
            match (text(column), column.width.unsigned_abs() as usize) {
                (text, width) if width > 0 && text.chars().count() > width => write!(out, "{text:.0$}+ ", width - 1),
                (text, width) if column.width < 0 => write!(out, "{text:width$} "),
                (text, width) => write!(out, "{text:>width$} "),
            }?;
        }
        writeln!(out)
    }
}
