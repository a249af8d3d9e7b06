//! Tables of output fields, and the `--format`, `--Format` and `--sort` that choose among them.

use std::cmp::Ordering;
use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use rota_dialects::spelling::{items, suggestion};
pub use rota_listings::slurm::cell::Cell;
use rota_model::text::printable;

use crate::console;

pub const MAX_WIDTH: usize = 65_535;
const NAMED_FIELD_WIDTH: usize = 20;
/// The least that a field which fits its text gets.
const FITTED_WIDTH: usize = 9;

pub struct Field<T> {
    /// Its letter after a `%`, and its names, with spaces between: `%j Name`.
    pub spelling: &'static str,
    pub heading: &'static str,
    pub value: fn(&T) -> Cell,
}

pub type Fields<T> = &'static [Field<T>];

/// Writes a table. A row is `SPELLING, HEADING => VALUE;`.
macro_rules! fields {
    (|$row:ident| $($spelling:literal, $heading:literal => $value:expr;)+) => {
        &[$($crate::slurm::format::Field {
            spelling: $spelling,
            heading: $heading,
            value: |$row| {
                let _ = $row;
                $value.into()
            },
        }),+]
    };
}
pub(super) use fields;

impl<T> Field<T> {
    pub fn letter(&self) -> Option<char> {
        self.spelling.strip_prefix('%')?.chars().next()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> + use<T> {
        self.spelling.split(' ').filter(|name| !name.starts_with('%'))
    }
}

fn by_letter<T>(fields: Fields<T>, letter: char) -> Result<&'static Field<T>> {
    fields.iter().find(|field| field.letter() == Some(letter)).with_context(|| format!("there is no field %{letter}"))
}

fn by_name<T>(fields: Fields<T>, name: &str) -> Result<&'static Field<T>> {
    let found = fields.iter().find(|field| field.names().any(|it| it.eq_ignore_ascii_case(name)));
    found.with_context(|| {
        format!("there is no field {name:?}{}", suggestion(name, fields.iter().flat_map(Field::names)))
    })
}

/// A format as the user wrote it.
#[derive(Clone, Debug)]
pub enum Format {
    /// `%.8j %t`
    Letters(String),
    /// `Name:.8,State`
    Names(String),
}

pub struct Layout<T: 'static> {
    prefix: String,
    columns: Vec<Column<T>>,
}

struct Column<T: 'static> {
    field: &'static Field<T>,
    /// 0 leaves the text as it is, and `None` fits the longest.
    width: Option<usize>,
    is_right_aligned: bool,
    suffix: String,
}

impl<T> Layout<T> {
    pub fn new(fields: Fields<T>, format: &Format) -> Result<Self> {
        let column = |field, width, is_right_aligned, suffix: &str| {
            Ok(Column { field, width, is_right_aligned, suffix: suffix.into() })
        };
        match format {
            Format::Letters(text) | Format::Names(text) if ["%all", "all"].contains(&&*text.to_lowercase()) => {
                let each = fields.iter().filter_map(|field| Some(format!("%{}", field.letter()?)));
                Self::new(fields, &Format::Letters(each.collect::<Vec<_>>().join("|")))
            }
            Format::Letters(text) => {
                let (prefix, rest) = text.split_at(text.find('%').unwrap_or(text.len()));
                let columns = rest.split('%').filter(|piece| !piece.is_empty()).map(|piece| {
                    let (width, is_right_aligned, rest) = shape(piece)?;
                    let letter = rest.chars().next().with_context(|| format!("%{piece} lacks a field's letter"))?;
                    column(by_letter(fields, letter)?, width, is_right_aligned, &rest[letter.len_utf8()..])
                });
                Ok(Self { prefix: prefix.into(), columns: columns.collect::<Result<_>>()? })
            }
            Format::Names(text) => {
                let columns = text.split(',').filter(|item| !item.is_empty()).map(|item| match item.split_once(':') {
                    None => column(by_name(fields, item.trim())?, Some(NAMED_FIELD_WIDTH), false, ""),
                    Some((name, rest)) => {
                        let (width, is_right_aligned, suffix) = shape(rest)?;
                        column(by_name(fields, name.trim())?, width, is_right_aligned, suffix)
                    }
                });
                Ok(Self { prefix: String::new(), columns: columns.collect::<Result<_>>()? })
            }
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<T>> {
        self.columns.iter().map(|column| column.field)
    }

    /// Shows `field` in place of the one with its spelling.
    pub fn with_field(mut self, field: &'static Field<T>) -> Self {
        self.columns.iter_mut().filter(|it| it.field.spelling == field.spelling).for_each(|it| it.field = field);
        self
    }

    /// Widths that fit the longest text are taken from `sample`.
    pub fn fit(mut self, sample: &[T]) -> Self {
        for Column { field, width, .. } in &mut self.columns {
            let lengths = sample.iter().map(|row| (field.value)(row).text.chars().count());
            width.get_or_insert_with(|| lengths.fold(field.heading.len().max(FITTED_WIDTH), usize::max).min(MAX_WIDTH));
        }
        self
    }

    pub fn print(&self, with_header: bool, rows: impl IntoIterator<Item = T>) -> io::Result<()> {
        let mut out = console::stdout();
        if with_header {
            self.line(&mut out, |field| field.heading.into())?;
        }
        rows.into_iter().try_for_each(|row| self.line(&mut out, |field| (field.value)(&row)))?;
        out.flush()
    }

    fn line(&self, out: &mut impl Write, cell: impl Fn(&Field<T>) -> Cell) -> io::Result<()> {
        out.write_all(self.prefix.as_bytes())?;
        for Column { field, width, is_right_aligned, suffix } in &self.columns {
            let cell = cell(field);
            let text = printable(&cell.text);
            match width.unwrap_or(0) {
                0 => write!(out, "{text}{suffix}"),
                width if *is_right_aligned && cell.overflows => write!(out, "{text:>width$}{suffix}"),
                width if *is_right_aligned => write!(out, "{text:>width$.width$}{suffix}"),
                width => write!(out, "{text:width$.width$}{suffix}"),
            }?;
        }
        writeln!(out)
    }
}

/// Splits `.12rest` into the width, whether it aligns right, and the rest.
fn shape(text: &str) -> Result<(Option<usize>, bool, &str)> {
    let (is_right_aligned, text) = (text.starts_with('.'), text.strip_prefix('.').unwrap_or(text));
    if let Some(rest) = text.strip_prefix('#') {
        return Ok((None, is_right_aligned, rest));
    }
    let text = text.strip_prefix('-').filter(|rest| rest.starts_with(char::is_numeric)).unwrap_or(text);
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let width = if digits.is_empty() { 0 } else { digits.parse().unwrap_or(usize::MAX) };
    ensure!(width <= MAX_WIDTH, "a field may be up to {MAX_WIDTH} wide, not {digits}");
    Ok((Some(width), is_right_aligned, rest))
}

/// Sorts by keys such as `P,-t` or `-SubmitTime`. Rows that agree keep their order.
pub fn sort<T>(fields: Fields<T>, keys: &str, rows: Vec<T>) -> Result<Vec<T>> {
    let key = |key: &str| {
        let name = key.trim_start_matches(['+', '-', '#']);
        let field = name.parse().map_or_else(|_| by_name(fields, name), |letter| by_letter(fields, letter));
        Ok((field.context("--sort")?, key.starts_with('-')))
    };
    let keys: Vec<_> = items(keys).map(key).collect::<Result<_>>()?;
    let with_cells = |row| (keys.iter().map(|(field, _)| (field.value)(&row)).collect::<Vec<_>>(), Box::new(row));
    let mut rows: Vec<_> = rows.into_iter().map(with_cells).collect();
    rows.sort_by(|(left, _), (right, _)| {
        let mut orders = left.iter().zip(right).zip(&keys).map(|((left, right), (_, is_descending))| {
            if *is_descending { right.compare(left) } else { left.compare(right) }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    });
    Ok(rows.into_iter().map(|(_, row)| *row).collect())
}
