//! The options that Grid Engine's `qrsh` and `qlogin` have beside those of `qsub`.

use anyhow::{Result, ensure};
use bstr::BString;
use rota_model::Dialect;

use super::{Options, grid_engine};
use crate::flags::{CommandSyntax, Flag, Style};
use crate::spelling::yes_or_no;
use crate::{Caller, flags};

#[derive(Clone, Debug, Default)]
pub struct Session {
    pub command: &'static str,
    /// It fails in place of waiting its turn.
    pub is_immediate: bool,
    /// The first operand is a host of the present job.
    pub inherits: bool,
    pub ignores_stdin: bool,
    /// No shell reads the command.
    pub is_literal: bool,
    /// By default, only a shell without a command gets one.
    pub has_terminal: Option<bool>,
}

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-now y|n", "with y, it fails unless the job starts at once; by default it waits its turn"
        => { o.session_mut().is_immediate = yes_or_no(v)? };
    "-inherit", "runs the command within the present job, on the host that comes before it"
        => { o.session_mut().inherits = true };
    "-nostdin", "the command reads nothing" => { o.session_mut().ignores_stdin = true };
    "-noshell", "no shell reads the command" => { o.session_mut().is_literal = true };
    "-pty y|n", "whether it gets a terminal; by default, only without a command"
        => { o.session_mut().has_terminal = Some(yes_or_no(v)?) };
    "-b y|n", "only y: the command is run where it is"
        => { ensure!(yes_or_no(v)?, "n is not supported; make the script executable, or run it with sh") };
    "-verbose", "a job that has to wait always says so" => (Moot);
    "-t FIRST[-LAST[:STEP]]", "an array needs a script; use qsub" => (Refused);
};

pub fn session_syntax(name: &'static str) -> CommandSyntax<Options> {
    CommandSyntax {
        name,
        operands: "[COMMAND [ARGUMENT...]]",
        about: "Gets a job, and runs a command or your shell in it.",
        style: Style::GridEngine,
        runs_a_program: true,
        variable_prefix: "",
        tables: &[OPTIONS, grid_engine::OPTIONS],
    }
}

impl Options {
    /// Reads the command line of `qrsh` or `qlogin`, on top of the user's defaults.
    pub fn parse_session(command: &'static str, caller: &Caller, arguments: &[BString]) -> Result<Self> {
        let mut options = Self::new(Dialect::GridEngine, caller, arguments).into_session(command);
        options.read_in_full(None)?;
        if options.spec.name.is_empty() && options.operands.is_empty() {
            options.spec.name = if command == "qrsh" { "QRLOGIN" } else { "QLOGIN" }.into();
        }
        Ok(options)
    }

    pub(super) fn into_session(mut self, command: &'static str) -> Self {
        self.launch = self.caller.launch(self.dialect, command, &self.arguments);
        Self { interactive: true, session: Some(Session { command, ..Session::default() }), ..self }
    }

    fn session_mut(&mut self) -> &mut Session {
        self.session.get_or_insert_default()
    }
}
