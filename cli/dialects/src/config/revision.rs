//! The comment in which a `rota.toml` says which revision of the cluster's configuration it was made from.

use anyhow::Result;

use super::text_of;

pub fn revision_line(revision: u64) -> String {
    format!("# revision {revision}")
}

/// An editor or a person may have put other comments above it.
pub fn revision_of(file: &[u8]) -> Result<Option<u64>> {
    let text = text_of(file)?.to_lowercase();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut comments = lines.map_while(|line| line.strip_prefix('#'));
    Ok(comments.find_map(|comment| comment.trim().strip_prefix("revision")?.trim().parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_revision_is_found_however_the_file_was_saved() {
        let read = |text: &str| revision_of(text.as_bytes()).unwrap();
        assert_eq!(read(&revision_line(7)), Some(7));
        assert_eq!(read("\u{feff}\r\n# for the new racks\r\n#Revision  12 \r\nname = 'a'\r\n"), Some(12));
        assert_eq!(read("# revision control is in git\nname = 'a'\n# revision 3"), None);
    }
}
