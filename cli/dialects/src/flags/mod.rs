//! Tables of options. One row gives an option's spellings, its variables, its help and its effect;
//! parsing, `--help` and the reference page all come from it.

mod help;
mod parse;
pub(crate) mod typography;
pub(crate) mod words;

use std::fmt;
use std::ops::Deref;

use anyhow::Result;
use bstr::BStr;
pub use help::SLURM_VERSION;
pub use parse::Parsed;

/// The options and operands of one command.
pub struct CommandSyntax<T: 'static> {
    pub name: &'static str,
    pub operands: &'static str,
    pub about: &'static str,
    pub style: Style,
    /// Whether the first operand and all after it belong to another program.
    pub runs_a_program: bool,
    /// What `*` stands for in the names of variables. Empty if the command reads none.
    pub variable_prefix: &'static str,
    /// An earlier table hides the same spelling in a later one.
    pub tables: &'static [&'static [Flag<T>]],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `-abc`, `-n2`, `--name=value`, and any beginning of a long name that is unambiguous.
    Slurm,
    /// The same, without Slurm's `-V` and version line.
    Pbs,
    /// Whole words after one dash, such as `-cwd`.
    GridEngine,
}

pub struct Flag<T> {
    /// As help shows it: `-J, --job-name=NAME`, `--nice[=N]`, `-pe NAME SLOTS`.
    pub spelling: &'static str,
    /// The variables that stand for it, with spaces between.
    pub variables: &'static str,
    pub help: &'static str,
    pub effect: Effect<T>,
}

pub enum Effect<T> {
    Set(fn(&mut T, &Value) -> Result<()>),
    /// It asks for what rota does anyway.
    Moot,
    /// Accepted with a warning: the job runs the same without it.
    Ignored,
    /// Leaving it out would change what runs.
    Refused,
}

/// An option's value: text where it is parsed, and bytes where it is passed on. Empty if it has none.
pub struct Value<'a> {
    pub bytes: &'a BStr,
    text: &'a str,
    /// The option's last spelling, such as `--job-name`.
    pub flag: &'static str,
}

impl Value<'_> {
    pub fn string(&self) -> String {
        self.text.into()
    }

    /// Its items between commas.
    pub fn list(&self) -> Vec<String> {
        crate::spelling::items(self.text).map(String::from).collect()
    }
}

impl Deref for Value<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.text
    }
}

/// Ends parsing as an error does, but is what was asked for: print it on stdout, and exit with 0.
#[derive(Debug)]
pub struct Answer(pub String);

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Answer {}

/// Writes a table. A row is `SPELLING [in VARIABLES], HELP => EFFECT;`, where the effect is
/// `(Moot)`, `(Ignored)`, `(Refused)`, or a block that uses the two names given first.
#[macro_export]
macro_rules! flags {
    (|$target:ident, $value:ident| $($spelling:literal $(in $variables:literal)?, $help:literal => $effect:tt;)+) => {
        &[$($crate::flags::Flag {
            spelling: $spelling,
            variables: concat!($($variables)?),
            help: $help,
            effect: $crate::flags!(@effect $target $value $effect),
        }),+]
    };
    (@effect $target:ident $value:ident ($kind:ident)) => { $crate::flags::Effect::$kind };
    (@effect $target:ident $value:ident $body:block) => {
        $crate::flags::Effect::Set(|$target, $value| {
            let _ = (&$target, &$value);
            let () = $body;
            Ok(())
        })
    };
}

impl<T> Flag<T> {
    /// Its names, and what follows them.
    fn parts(&self) -> (&'static str, &'static str) {
        let last_name = self.spelling.rfind(", -").map_or(0, |at| at + 2);
        let end = self.spelling[last_name..].find(['=', '[', ' ']).map_or(self.spelling.len(), |at| last_name + at);
        self.spelling.split_at(end)
    }

    fn names(&self) -> impl DoubleEndedIterator<Item = &'static str> + use<T> {
        self.parts().0.split(',').map(str::trim_start)
    }

    fn name(&self) -> &'static str {
        self.names().next_back().unwrap_or_default()
    }

    fn takes_value(&self) -> bool {
        !self.parts().1.is_empty()
    }

    /// How many words it takes from those after it.
    fn required_values(&self) -> usize {
        self.parts().1.split_whitespace().filter(|word| !word.starts_with('[')).count()
    }
}

impl<T> CommandSyntax<T> {
    fn rows(&self) -> impl Iterator<Item = &'static Flag<T>> + use<T> {
        self.tables.iter().copied().flatten()
    }

    fn variables(&self, flag: &Flag<T>) -> impl Iterator<Item = String> + use<T> {
        let prefix = self.variable_prefix;
        flag.variables.split_whitespace().filter(move |_| !prefix.is_empty()).map(move |name| name.replace('*', prefix))
    }
}
