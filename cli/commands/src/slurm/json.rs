//! `--json`, for each of Slurm's commands.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use rota_dialects::flags::Answer;
use rota_listings::slurm::json::{Listed, Listing, Reply, Site, Style, VERSION};

use crate::console;

/// Takes the option's value, which may name the format.
pub fn asked(format: &str) -> Result<bool> {
    if format == "list" {
        bail!(Answer(VERSION.into()));
    }
    let bare = format.trim_start_matches("data_parser/");
    ensure!(["", "latest", VERSION].contains(&bare), "{format:?} is not a format here; there is only {VERSION}");
    Ok(true)
}

pub fn print<T: Listed>(site: &Site, records: impl IntoIterator<Item = T>) -> Result<()> {
    let mut out = console::stdout();
    Listing::write(&Reply::default(), Style::Indented, site, records, &mut out)?;
    Ok(out.flush()?)
}
