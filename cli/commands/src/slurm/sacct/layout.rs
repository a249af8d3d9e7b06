//! The columns that a format of `sacct` names.

use anyhow::{Context, Result};
use rota_dialects::spelling::suggestion;

use super::fields::{FIELDS, Row, UNMEASURED};
use crate::slurm::format::Cell;
use crate::slurm::table::{Column, named_widths};

const UNMEASURED_WIDTH: i32 = 10;

pub fn all_columns() -> impl Iterator<Item = Column<'static, Row>> {
    let column = |name: &'static str, width, value: fn(&Row) -> Cell| Column {
        names: name,
        heading: name.into(),
        width,
        value: Box::new(move |row| value(row).text),
    };
    let measured = FIELDS.iter().map(move |it| column(it.name, it.width, it.value));
    measured.chain(UNMEASURED.split(' ').map(move |name| column(name, UNMEASURED_WIDTH, |_| Cell::default())))
}

/// `JobID,JobName%30`. A name may be cut short: the first in the alphabet that begins so is taken.
pub fn columns(format: &str) -> Result<Vec<Column<'static, Row>>> {
    let mut columns = Vec::new();
    for (name, width) in named_widths(format)? {
        let sized = |column: Column<'static, Row>| Column { width: width.unwrap_or(column.width), ..column };
        if name.eq_ignore_ascii_case("all") {
            columns.extend(all_columns().map(sized));
            continue;
        }
        let begins =
            |it: &Column<Row>| it.names.get(..name.len().max(1)).is_some_and(|it| it.eq_ignore_ascii_case(name));
        let hint = || suggestion(name, all_columns().map(|it| it.names));
        let found = all_columns().filter(begins).min_by_key(|it| it.names.to_lowercase());
        columns.push(sized(found.with_context(|| format!("there is no field {name:?}{}", hint()))?));
    }
    Ok(columns)
}
