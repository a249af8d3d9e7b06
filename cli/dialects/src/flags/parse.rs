//! Applies a command line, a directive or the environment to a table of options.

use anyhow::{Context, Result, bail, ensure};
use bstr::{BString, ByteSlice};

use super::{Answer, CommandSyntax, Effect, Flag, Style, Value, typography};
use crate::Environment;
use crate::spelling::suggestion;

#[derive(Debug, Default)]
pub struct Parsed {
    pub operands: Vec<BString>,
    pub warnings: Vec<String>,
}

type Words<'a> = std::slice::Iter<'a, BString>;

impl<T> CommandSyntax<T> {
    /// Fails with an [`Answer`] for `--help` and `--version`.
    pub fn parse(&self, target: &mut T, arguments: &[BString]) -> Result<Parsed> {
        let mut parsed = Parsed::default();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            match &word[..] {
                b"--" => parsed.operands.extend(words.by_ref().cloned()),
                [b'-', second, ..] if *second == b'-' || self.style == Style::GridEngine => {
                    self.whole_word(target, word, &mut words, &mut parsed)?;
                }
                [b'-', letters @ ..] if !letters.is_empty() => {
                    self.letters(target, letters, &mut words, &mut parsed)?;
                }
                _ => {
                    typography::check_operand(word, self.style)?;
                    parsed.operands.push(word.clone());
                    if self.runs_a_program {
                        parsed.operands.extend(words.by_ref().cloned());
                    }
                }
            }
        }
        Ok(parsed)
    }

    /// Applies the variables that stand for options, and returns the warnings.
    pub fn read_variables(&self, target: &mut T, environment: &Environment) -> Result<Vec<String>> {
        let mut parsed = Parsed::default();
        for flag in self.rows() {
            for name in self.variables(flag) {
                let Some(value) = environment.get(&name).filter(|value| !value.is_empty()) else { continue };
                let result = match flag.required_values() {
                    0 if !flag.takes_value() && (value == "0" || value == "no") => Ok(()),
                    0 if !flag.takes_value() => apply(flag, target, b"", &mut parsed),
                    _ => apply(flag, target, value, &mut parsed),
                };
                result.with_context(|| format!("the variable {name}"))?;
            }
        }
        Ok(parsed.warnings)
    }

    fn whole_word(&self, target: &mut T, word: &[u8], words: &mut Words, parsed: &mut Parsed) -> Result<()> {
        let (name, attached) = word.split_once_str("=").map_or((word, None), |(name, value)| (name, Some(value)));
        let flag = self.find(&name.to_str_lossy())?;
        ensure!(attached.is_none() || flag.takes_value(), "{} takes no value", flag.name());
        match attached {
            Some(value) => apply(flag, target, value, parsed),
            None => apply(flag, target, &following(flag, words)?, parsed),
        }
    }

    fn letters(&self, target: &mut T, mut letters: &[u8], words: &mut Words, parsed: &mut Parsed) -> Result<()> {
        let word = letters.to_str_lossy();
        while let Some((_, end, letter)) = letters.char_indices().next() {
            let flag = self.find(&format!("-{letter}"))?;
            letters = &letters[end..];
            if flag.takes_value() && !letters.is_empty() {
                let long = format!("--{}", word.split('=').next().unwrap_or_default());
                let result = apply(flag, target, letters, parsed);
                let lacks_a_dash = result.is_err() && self.exactly(&long).is_some();
                return if lacks_a_dash { result.context(format!("write {long} with two dashes")) } else { result };
            }
            apply(flag, target, &following(flag, words)?, parsed)?;
        }
        Ok(())
    }

    pub fn knows(&self, name: &str) -> bool {
        self.exactly(name).is_some()
    }

    fn exactly(&self, name: &str) -> Option<&'static Flag<T>> {
        self.rows().find(|flag| flag.spelling.contains(name) && flag.names().any(|it| it == name))
    }

    fn find(&self, written: &str) -> Result<&'static Flag<T>> {
        let is_long = written.starts_with("--");
        let name = if is_long { written.replace('_', "-") } else { written.into() };
        if let Some(flag) = self.exactly(&name) {
            return Ok(flag);
        }
        match (&*name, self.style) {
            ("--help" | "--usage" | "-h" | "-help", _) => bail!(Answer(self.help())),
            ("--version", _) | ("-V", Style::Slurm) => bail!(Answer(self.version())),
            _ => {}
        }
        let begins = |flag: &Flag<T>| flag.names().find(|it| is_long && it.starts_with(&name));
        let mut candidates: Vec<_> = self.rows().filter_map(begins).collect();
        candidates.sort_unstable();
        candidates.dedup();
        match candidates[..] {
            [only] => self.find(only),
            [] if name.chars().count() <= 2 => bail!("{} has no option {written}; see {0} --help", self.name),
            [] => {
                let hint = suggestion(&name, self.rows().flat_map(Flag::names));
                bail!("{} has no option {written}{hint}", self.name)
            }
            _ => bail!("{written} could be any of {}", candidates.join(", ")),
        }
    }
}

/// The words that `flag` takes, with spaces between.
fn following<T>(flag: &Flag<T>, words: &mut Words) -> Result<Vec<u8>> {
    let values: Vec<_> = words.take(flag.required_values()).collect();
    ensure!(values.len() == flag.required_values(), "{} needs a value: {}", flag.name(), flag.spelling);
    Ok(bstr::join(" ", values))
}

fn apply<T>(flag: &Flag<T>, target: &mut T, value: &[u8], parsed: &mut Parsed) -> Result<()> {
    let name = flag.name();
    match flag.effect {
        Effect::Set(set) => {
            set(target, &Value { bytes: value.as_bstr(), text: &value.to_str_lossy(), flag: name }).context(name)?;
        }
        Effect::Moot => {}
        Effect::Ignored => parsed.warnings.push(format!("{name} is ignored: {}", flag.help)),
        Effect::Refused => bail!("{name} is not supported: {}", flag.help),
    }
    Ok(())
}
