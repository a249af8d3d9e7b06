//! How rota's own commands print a result: as a table, as labelled lines, or as JSON.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use comfy_table::Table;
use rota_model::Moment;
use rota_model::text::printable;
use serde::Serialize;

use crate::{clock, console};

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// A heading, and how to fill the cells under it.
pub type Column<T> = (&'static str, fn(&T) -> String);

impl Output {
    /// Prints a table, or a JSON array.
    pub fn list<'a, T, J: Serialize>(
        self,
        rows: &'a [T],
        columns: &[Column<T>],
        as_json: impl Fn(&'a T) -> J,
    ) -> Result<()> {
        if !self.json {
            return print_table(rows, columns);
        }
        let mut out = console::stdout();
        serde::Serializer::collect_seq(&mut serde_json::Serializer::pretty(&mut out), rows.iter().map(as_json))
            .map_err(std::io::Error::from)?;
        writeln!(out)?;
        Ok(out.flush()?)
    }

    /// Says what a command did: in words on stdout, or as JSON.
    pub fn done(self, words: impl std::fmt::Display, as_json: impl Serialize) -> Result<()> {
        if self.json { print_json(&as_json) } else { Ok(console::say(words)?) }
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(console::say(serde_json::to_string_pretty(value)?)?)
}

pub fn print_table<T>(rows: &[T], columns: &[Column<T>]) -> Result<()> {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    for row in rows {
        table.add_row(columns.iter().map(|(_, cell)| printable(&cell(row)).into_owned()));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let mut out = console::stdout();
    for line in table.lines() {
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}

/// Prints aligned lines of a label and a value, without those whose value is empty.
pub fn print_details(details: &[(&str, String)]) -> Result<()> {
    let mut out = console::stdout();
    let stated = || details.iter().filter(|(_, value)| !value.is_empty());
    let width = stated().map(|(label, _)| label.len()).max().unwrap_or(0);
    stated().try_for_each(|(label, value)| writeln!(out, "{label:width$}  {}", printable(value)))?;
    Ok(out.flush()?)
}

/// Empty if it is unset.
pub fn local_time(moment: impl Into<Option<Moment>>) -> String {
    clock::written(moment, "%F %T").unwrap_or_default()
}

/// A name in plain words: `OUT_OF_MEMORY` is `out of memory`.
pub fn words(name: &str) -> String {
    name.replace('_', " ").to_lowercase()
}
