//! How every command speaks: results on stdout, and warnings and errors on stderr under its name.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use rota_dialects::flags::Answer;
use rota_model::text::printable;

/// What a shell reports for a command that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

static PROGRAM: OnceLock<&str> = OnceLock::new();

pub fn set_program(name: &'static str) {
    PROGRAM.get_or_init(|| name);
}

/// The name under which the binary was called.
pub fn program() -> &'static str {
    PROGRAM.get().unwrap_or(&"rota")
}

/// Unlike `println!`, writing to it does not panic on a closed pipe. Flush it to learn of errors.
pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(1 << 16, io::stdout().lock())
}

/// Prints `text` and a newline on stdout.
pub fn say(text: impl Display) -> io::Result<()> {
    let mut out = stdout();
    writeln!(out, "{text}")?;
    out.flush()
}

/// Prints `PROGRAM: text` on stderr, as one line.
pub fn note(text: impl Display) {
    let line = format!("{}: {}\n", program(), printable(&text.to_string()));
    // If stderr is gone, there is nowhere left to say so.
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Of very many, the first and a count.
pub fn warn_of(warnings: &[String]) {
    const SHOWN: usize = 50;
    warnings.iter().take(SHOWN).for_each(warn);
    if warnings.len() > SHOWN {
        warn(format_args!("and {} more", warnings.len() - SHOWN));
    }
}

pub fn error(text: impl Display) {
    note(format_args!("error: {text:#}"));
}

/// Reports the error that ends a command.
pub fn fail(failure: anyhow::Error) -> ExitCode {
    if let Some(answer) = failure.downcast_ref::<Answer>() {
        return say(answer).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let is_closed_pipe = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    if failure.chain().count() == 1 && failure.downcast_ref().is_some_and(is_closed_pipe) {
        return CLOSED_PIPE.into();
    }
    error(failure);
    ExitCode::FAILURE
}
