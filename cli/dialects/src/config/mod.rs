//! The written forms of a cluster's configuration: `rota.toml`, and what rota reads of a `slurm.conf`.

mod directory_tables;
mod keys;
mod limit_tables;
mod policy_tables;
mod revision;
mod rota_toml;
mod slurm_conf;
#[cfg(test)]
mod tests;
mod values;

use anyhow::{Result, anyhow, ensure};
use bstr::ByteSlice;
pub use keys::REFERENCE;
pub use revision::{revision_line, revision_of};
pub use rota_toml::{from_toml, to_toml};
pub use slurm_conf::{Imported, from_slurm_conf};
pub use values::{ADMIN_LEVELS, DIALECTS, PARTITION_STATES, PERIODS, PREEMPT_MODES, PRIVATE, QOS_FLAGS};

const DEFAULT_NAME: &str = "rota";

/// A file's text, without a byte order mark, and with every line ended as on Unix.
pub fn text_of(file: &[u8]) -> Result<String> {
    let text = str::from_utf8(file).map_err(|error| {
        let line = file[..error.valid_up_to()].find_iter("\n").count() + 1;
        anyhow!("line {line} is not UTF-8; save the file in that encoding")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A failed export leaves an empty file, and applying that would remove every node.
fn require_content(file: &[u8]) -> Result<()> {
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('#');
    ensure!(text_of(file)?.lines().any(is_content), "the file has no settings");
    Ok(())
}

/// Reads TOML, with an error of one line that says where.
pub fn parse_toml<T: serde::de::DeserializeOwned>(file: &[u8]) -> Result<T> {
    let text = text_of(file)?;
    toml::from_str(&text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
        let number = before.find_iter("\n").count();
        let line: String = text.lines().nth(number).unwrap_or_default().trim().chars().take(80).collect();
        anyhow!("line {} ({line}): {}", number + 1, error.message())
    })
}
