//! A line on a terminal that shows how far a long command has come, and is wiped when it is dropped.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console;

pub fn bar(doing: &'static str, length: usize) -> ProgressBar {
    start(doing, "{prefix} [{bar:24}] {human_pos} of {human_len} {msg}({elapsed})", length)
}

/// For a single call, of which nothing can be counted.
pub fn spinner(doing: String) -> ProgressBar {
    start(doing, "{prefix} {spinner} ({elapsed})", 0)
}

/// Other schedulers' commands stay as silent as their models.
fn start(doing: impl Into<std::borrow::Cow<'static, str>>, template: &str, length: usize) -> ProgressBar {
    if console::program() != "rota" || !std::io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let line = ProgressBar::new(length as u64).with_style(style.progress_chars("=> ").tick_chars(r"-\|/ "));
    let line = line.with_prefix(doing).with_finish(ProgressFinish::AndClear);
    line.enable_steady_tick(Duration::from_millis(200));
    line
}
