//! Keeps the manual's tables the same as those that parse. `UPDATE_DOCS=1 cargo test` rewrites them.

use std::fs;
use std::path::Path;

const MARK: &str =
    "<!-- What follows comes from the tables that parse it. Rewrite it with: UPDATE_DOCS=1 cargo test -->\n";

/// Each section has a heading and a text.
#[track_caller]
pub fn check(page: &str, sections: &[(&str, String)]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page);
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

/// A section for each command at the end of a branch.
fn describe(command: &clap::Command, sections: &mut Vec<(String, String)>) {
    if command.get_arguments().any(|it| it.get_id() != "help" && it.get_id() != "version") || !command.has_subcommands()
    {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let mut text = format!("{about}.\n\n");
        let shown = command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help");
        for argument in shown {
            let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
            let help = argument.get_help().map(|help| format!(": {help}")).unwrap_or_default();
            let defaults = if argument.get_action().takes_values() { argument.get_default_values() } else { &[] };
            let defaults: String = defaults.iter().map(|it| format!(" [default: {}]", it.display())).collect();
            text += &format!("- `{short}{argument}`{help}{defaults}\n");
        }
        sections.push((format!("`{}`", command.get_bin_name().unwrap_or_default()), text));
    }
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    shown.for_each(|command| describe(command, sections));
}

#[test]
fn the_manual_lists_every_native_command_and_option() {
    let (mut command, mut sections) = (<crate::Command as clap::CommandFactory>::command(), Vec::new());
    command.build();
    describe(&command, &mut sections);
    check("reference.md", &sections.iter().map(|(heading, text)| (&**heading, text.clone())).collect::<Vec<_>>());
}

#[test]
fn the_manual_lists_every_key_of_the_configuration() {
    let sections = rota_dialects::config::REFERENCE.iter().map(|&(heading, text)| (heading, text.into()));
    check("configuration.md", &sections.collect::<Vec<_>>());
}
