//! The written forms of a cluster's configuration: `rota.toml`, and what rota reads of a `slurm.conf`.

mod directory_tables;
mod keys;
mod limit_tables;
pub mod partition_keys;
mod policy_tables;
mod power_tables;
mod revision;
mod rota_toml;
mod slurm_conf;
#[cfg(test)]
mod tests;
mod values;

use anyhow::{Result, anyhow, ensure};
use bstr::ByteSlice;
pub use keys::REFERENCE;
pub use limit_tables::{limit_in_words, set_limit};
pub use revision::{revision_line, revision_of};
pub use rota_toml::{from_toml, to_toml};
pub use slurm_conf::{Hooks, Imported, NamedFile, Omission, from_slurm_conf};
pub use values::{ADMIN_LEVELS, DIALECTS, PARTITION_STATES, PERIODS, PREEMPT_MODES, PRIVATE, QOS_FLAGS, USAGE_PERIODS};

const DEFAULT_NAME: &str = "rota";

/// A file's text, without a byte order mark, and with every line ended as on Unix.
pub fn text_of(file: &[u8]) -> Result<String> {
    let text = str::from_utf8(file).map_err(|error| {
        let line = file[..error.valid_up_to()].find_iter("\n").count() + 1;
        anyhow!("line {line} is not UTF-8; save the file in that encoding")
    })?;
    Ok(with_plain_lines(text))
}

/// The same for Slurm's files, whose comments may be in any encoding. What is not UTF-8 or UTF-16 becomes U+FFFD.
pub fn lenient_text_of(file: &[u8]) -> String {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    with_plain_lines(&match file {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => file.to_str_lossy().into(),
    })
}

fn with_plain_lines(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// A failed export leaves an empty file, and applying that would remove every node.
fn require_content(file: &[u8]) -> Result<()> {
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('#');
    ensure!(lenient_text_of(file).lines().any(is_content), "the file has no settings");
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
