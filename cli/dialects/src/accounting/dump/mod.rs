//! The files of `sacctmgr dump` and `load`, and the listing of `sacctmgr -P show qos`, which older dumps lack.

mod loading;
mod writing;

use anyhow::{Context, Result, bail, ensure};

pub use self::loading::{Skipped, load};
pub use self::writing::{has_more_than_a_dump_holds, write};
use super::{Setting, unquoted};
use crate::config::lenient_text_of;
use crate::spelling::choose;

/// One line, such as `Account - 'physics':Fairshare=3`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub line: usize,
    pub kind: Kind,
    pub name: String,
    pub settings: Vec<Setting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cluster,
    /// The accounts and users on the lines after it belong to this account.
    Parent,
    Account,
    User,
    Qos,
}

const KINDS: &[(&str, Kind)] = &[
    ("Cluster", Kind::Cluster),
    ("Parent", Kind::Parent),
    ("Account", Kind::Account),
    ("User", Kind::User),
    ("QOS", Kind::Qos),
    ("Machine", Kind::Cluster),
    ("Project", Kind::Account),
];

pub fn read(file: &[u8]) -> Result<Vec<Entry>> {
    let text = lenient_text_of(file);
    let lines = text.lines().map(str::trim).zip(1..);
    let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).peekable();
    let headings = lines.next_if(|(line, _)| line.to_lowercase().starts_with("name|")).map(|(line, _)| line);
    let entry = |(line, number): (&str, usize)| {
        let read = headings.map_or_else(|| entry(line, number), |headings| listed_qos(headings, line, number));
        read.with_context(|| format!("line {number}"))
    };
    let entries = lines.map(entry).collect::<Result<Vec<_>>>()?;
    ensure!(!entries.is_empty(), "the file has no accounts, users or QOS");
    Ok(entries)
}

fn entry(line: &str, number: usize) -> Result<Entry> {
    let Some((kind, rest)) = line.split_once('-') else { bail!("write a line as in: Account - 'physics':Fairshare=3") };
    let mut fields = fields(rest)?.into_iter();
    let name = unquoted(&fields.next().unwrap_or_default()).to_owned();
    ensure!(!name.is_empty() && !name.contains(char::REPLACEMENT_CHARACTER), "the name is empty, or is not UTF-8");
    let setting = |field: String| Setting::parse(&field).with_context(|| format!("{field:?} is not Key=value"));
    let settings = fields.filter(|field| !field.trim().is_empty()).map(setting).collect::<Result<_>>()?;
    Ok(Entry { line: number, kind: choose(kind, KINDS)?, name, settings })
}

/// Splits at the colons outside quotes, except those of a time or of a GPU's type.
fn fields(text: &str) -> Result<Vec<String>> {
    let mut fields: Vec<String> = Vec::new();
    let mut is_quoted = false;
    for piece in text.split(':') {
        match fields.last_mut() {
            Some(field) if is_quoted || goes_on(field, piece) => *field = format!("{field}:{piece}"),
            _ => fields.push(piece.into()),
        }
        let field = fields.last().map_or("", String::as_str);
        let value = if fields.len() == 1 { field } else { field.split_once('=').map_or("", |it| it.1) }.trim();
        is_quoted = value.starts_with(['\'', '"']) && unquoted(value) == value;
    }
    ensure!(!is_quoted, "a quote is not closed");
    Ok(fields)
}

fn goes_on(field: &str, piece: &str) -> bool {
    let last = field.split_once('=').and_then(|(_, value)| value.rsplit(',').next()).unwrap_or_default();
    let is_within_a_name = last.to_lowercase().starts_with("gres/") && !last.contains('=');
    is_within_a_name || (!last.is_empty() && !piece.is_empty() && piece.trim().bytes().all(|it| it.is_ascii_digit()))
}

fn listed_qos(headings: &str, line: &str, number: usize) -> Result<Entry> {
    let (wanted, found) = (headings.split('|').count(), line.split('|').count());
    ensure!(found == wanted, "it has {found} fields, and the line of headings has {wanted}");
    let mut cells = headings.split('|').zip(line.split('|'));
    let name = cells.next().unwrap_or_default().1.trim().into();
    let stated = cells.filter(|(heading, cell)| !cell.trim().is_empty() && !heading.eq_ignore_ascii_case("id"));
    let settings = stated.map(|(heading, cell)| Setting::new(heading.trim(), cell.trim())).collect();
    Ok(Entry { line: number, kind: Kind::Qos, name, settings })
}
