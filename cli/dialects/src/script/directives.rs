//! Finds a script's directives, and warns of the lines that look like one but are not.

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};

use super::{Script, is_command};
use crate::flags::{Answer, CommandSyntax, Style, typography, words};

const MAX_WARNINGS: usize = 20;
const MAX_DIRECTIVES: usize = 10_000;

/// How one dialect marks its directives.
#[derive(Clone, Copy, Debug)]
pub struct Prefix<'a> {
    pub text: &'a str,
    pub style: Style,
}

pub const SLURM: Prefix = Prefix { text: "#SBATCH", style: Style::Slurm };
pub const PBS: Prefix = Prefix { text: "#PBS", style: Style::Pbs };
pub const GRID_ENGINE: Prefix = Prefix { text: "#$", style: Style::GridEngine };

#[derive(Clone, Debug)]
pub struct Directive {
    pub line: usize,
    pub words: Vec<BString>,
}

impl Script {
    /// Whether any line is marked with `prefix`, wherever it stands.
    pub fn mentions(&self, prefix: Prefix) -> bool {
        self.lines().any(|(_, line)| prefix.options(line).is_some_and(|rest| !rest.trim_ascii().is_empty()))
    }

    /// For a file of nothing but options and comments, whose lines have no prefix.
    pub fn bare_directives(&self, prefix: Prefix) -> Result<Vec<Directive>> {
        let lines = self.lines().filter(|(_, text)| is_command(text));
        let read = |(line, text)| Ok(Directive { line, words: prefix.words(text).context(format!("line {line}"))? });
        lines.map(read).collect()
    }

    pub fn directives(&self, prefix: Prefix, warnings: &mut Vec<String>) -> Result<Vec<Directive>> {
        let mut directives = Vec::new();
        let mut first_command = None;
        let mut lines = self.lines();
        while let Some((number, line)) = lines.next() {
            let problem = match (prefix.options(line), first_command) {
                (Some(rest), None) => {
                    let mut text = rest.trim_ascii_end().to_vec();
                    while prefix.style == Style::Pbs && text.pop_if(|last| *last == b'\\').is_some() {
                        let next = lines.next().map_or(&[][..], |(_, next)| next);
                        text.extend(prefix.options(next).unwrap_or(next).trim_ascii_end());
                    }
                    if let Some(slip) = trim_slips(&mut text, prefix.style)
                        && warnings.len() < MAX_WARNINGS
                    {
                        warnings.push(format!("line {number}: {slip}"));
                    }
                    let words = prefix.words(&text).with_context(|| format!("line {number}"))?;
                    directives.push(Directive { line: number, words });
                    ensure!(directives.len() <= MAX_DIRECTIVES, "a script may have up to {MAX_DIRECTIVES} directives");
                    None
                }
                (Some(_), Some(command)) => {
                    Some(format!("directives end at the first command, on line {command}; move it above that"))
                }
                (None, _) if warnings.len() < MAX_WARNINGS => prefix.near_miss(line),
                (None, _) => None,
            };
            if let Some(problem) = problem
                && warnings.len() < MAX_WARNINGS
            {
                warnings.push(format!("line {number} is ignored: {problem}"));
            }
            if prefix.style != Style::GridEngine && is_command(line) {
                first_command.get_or_insert(number);
            }
        }
        Ok(directives)
    }
}

/// Takes from the end of a directive what its author cannot have meant as part of a value, and says what that was.
fn trim_slips(text: &mut Vec<u8>, style: Style) -> Option<String> {
    let (roles, _) = words::roles(text, style);
    if text.ends_with(b"\\") && roles.len() == text.len() && roles.last() == Some(&words::Role::Syntax) {
        text.pop();
        return Some("the backslash at its end is ignored: a directive does not go on in the next line".into());
    }
    let (length, name) = typography::trailing_space(&text[..roles.len()])?;
    text.truncate(length);
    Some(format!("{name} at its end is ignored"))
}

impl Prefix<'_> {
    /// What follows the prefix, if `line` is a directive. Only PBS lets one be indented.
    fn options<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        let line = if self.style == Style::Pbs { line.trim_ascii_start() } else { line };
        let rest = line.strip_prefix(self.text.as_bytes())?;
        let is_directive = match self.style {
            // `#$HOME/bin/tool` and `#$ make` are comments.
            Style::GridEngine => typography::starts_like_an_option(rest),
            _ => rest.chars().next().is_none_or(|next| !next.is_alphanumeric() && next != '_'),
        };
        is_directive.then_some(rest)
    }

    fn words(&self, text: &[u8]) -> Result<Vec<BString>> {
        let words = words::split(text, self.style);
        typography::check_directive(self.text, text, self.style)?;
        words
    }

    fn near_miss(&self, line: &[u8]) -> Option<String> {
        let text = line.trim_ascii_start();
        let marker = text[..text.iter().take(16).position(|&byte| byte == b'-')?].to_str().ok()?;
        if self.options(text).is_some() {
            return Some(format!("{} must be at the start of its line", self.text));
        }
        // These are the usual ways to switch a directive off.
        let is_off = marker.starts_with("##") || marker.starts_with("#!");
        let squeezed = marker.strip_prefix('#').map_or(marker.trim().into(), |rest| format!("#{}", rest.trim()));
        // Without the `#`, only capitals set it apart from a call of the command.
        let squeezed = if marker.starts_with('#') { squeezed.to_uppercase() } else { squeezed };
        let is_near = match self.style {
            Style::GridEngine => ["#$", "$#"].contains(&&*squeezed) && marker.starts_with(['#', '$']),
            Style::Slurm => strsim::damerau_levenshtein(&squeezed, self.text) <= 1,
            Style::Pbs => squeezed.starts_with('#') && strsim::damerau_levenshtein(&squeezed, self.text) <= 1,
        };
        (is_near && !is_off).then(|| format!("it starts with {:?}; did you mean {}?", marker.trim(), self.text))
    }
}

impl Directive {
    /// Applies its options, and returns the warnings. `expanded` names the variables that the
    /// dialect replaces by itself.
    pub fn apply<T>(&self, syntax: &CommandSyntax<T>, target: &mut T, expanded: &[&str]) -> Result<Vec<String>> {
        let line = self.line;
        let parsed = syntax.parse(target, &self.words).map_err(|error| match error.is::<Answer>() {
            true => anyhow::anyhow!("line {line}: a directive cannot ask for help or a version"),
            false => error.context(format!("line {line}")),
        })?;
        if let Some(stray) = parsed.operands.first() {
            anyhow::bail!("line {line}: {}", self.explain_stray(stray, self.words.len() - parsed.operands.len()));
        }
        let unexpanded = self.words.iter().find_map(|word| unexpanded_variable(word, expanded)).map(|variable| {
            format!("{variable} stays as written, since no shell reads directives; give the option on the command line")
        });
        Ok(parsed.warnings.into_iter().chain(unexpanded).map(|warning| format!("line {line}: {warning}")).collect())
    }

    fn explain_stray(&self, stray: &BString, position: usize) -> String {
        if stray == "hetjob" || stray == "packjob" {
            return format!("{stray} stands alone, on an #SBATCH line between the options of two parts");
        }
        let Some(before) = position.checked_sub(1).map(|at| &self.words[at]) else {
            return format!("{stray:?} is not an option; options start with a dash");
        };
        let value = match before.split_once_str("=") {
            Some((_, value)) if before.starts_with(b"-") => value,
            _ => &before[..],
        };
        let quoted = format!("\"{} {stray}\"", value.as_bstr());
        format!("{stray:?} belongs to no option; if it is part of the value before it, quote that value: {quoted}")
    }
}

fn unexpanded_variable(word: &[u8], expanded: &[&str]) -> Option<String> {
    let word = word.to_str_lossy();
    if expanded.is_empty() && (word.starts_with("~/") || word.contains("=~/")) {
        return Some("~".into());
    }
    word.split('$').skip(1).find_map(|after| {
        let name = after.trim_start_matches(['{', '(']);
        let length = name.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(name.len());
        let stays = length > 0 && !expanded.iter().any(|known| name.starts_with(known));
        stays.then(|| format!("${}", &name[..length]))
    })
}
