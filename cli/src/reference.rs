//! Keeps the manual's tables the same as those that parse. `UPDATE_DOCS=1 cargo test` rewrites them.

use std::fs;
use std::path::Path;

const MARK: &str =
    "<!-- What follows comes from the tables that parse it. Rewrite it with: UPDATE_DOCS=1 cargo test -->\n";

/// Each section has a heading and a text.
#[track_caller]
pub fn check(page: &str, sections: &[(&str, String)]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
    let present = fs::read_to_string(&path).unwrap();
    let written = present.split(MARK).next().unwrap_or_default().trim_end();
    let tables: String =
        sections.iter().map(|(heading, text)| format!("\n## {heading}\n\n{}\n", text.trim_end())).collect();
    let wanted = format!("{written}\n\n{MARK}{tables}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &wanted).unwrap();
    } else {
        assert!(present == wanted, "docs/{page} is out of date; run: UPDATE_DOCS=1 cargo test");
    }
}

/// `a`, `b`, `c`.
pub fn code_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}
