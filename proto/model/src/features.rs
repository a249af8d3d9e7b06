//! Feature expressions, such as `ssd&(intel|amd)`.

const MAX_DEPTH: usize = 32;
const MAX_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Features {
    Has(String),
    Not(Box<Features>),
    All(Vec<Features>),
    Any(Vec<Features>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("feature expression {expression:?} {problem}")]
pub struct Error {
    expression: String,
    problem: &'static str,
}

impl Features {
    /// `&` and `,` bind more tightly than `|`. Every node meets the empty expression.
    pub fn parse(expression: &str) -> Result<Self, Error> {
        let mut parser = Parser { rest: expression, depth: 0 };
        let parsed = match expression.trim().len() {
            0 => return Ok(Self::All(Vec::new())),
            1..=MAX_BYTES => parser.any(),
            _ => Err("is longer than 4096 bytes"),
        };
        let whole = parsed.and_then(|features| match parser.rest.trim() {
            "" => Ok(features),
            _ => Err("may only join names with &, |, ! and parentheses"),
        });
        whole.map_err(|problem| Error { expression: expression.chars().take(200).collect(), problem })
    }

    pub fn are_met_by(&self, features: &[String]) -> bool {
        match self {
            Self::Has(name) => features.contains(name),
            Self::Not(inner) => !inner.are_met_by(features),
            Self::All(parts) => parts.iter().all(|part| part.are_met_by(features)),
            Self::Any(parts) => parts.iter().any(|part| part.are_met_by(features)),
        }
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Has(name) => vec![name],
            Self::Not(inner) => inner.names(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::names).collect(),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn any(&mut self) -> Result<Features, &'static str> {
        let mut parts = vec![self.all()?];
        while self.take('|') {
            parts.push(self.all()?);
        }
        Ok(Features::Any(parts))
    }

    fn all(&mut self) -> Result<Features, &'static str> {
        let mut parts = vec![self.term()?];
        while self.take('&') || self.take(',') {
            parts.push(self.term()?);
        }
        Ok(Features::All(parts))
    }

    fn term(&mut self) -> Result<Features, &'static str> {
        self.depth += 1;
        let term = if self.depth > MAX_DEPTH {
            Err("is nested more than 32 deep")
        } else if self.take('!') {
            Ok(Features::Not(Box::new(self.term()?)))
        } else if self.take('(') {
            let inner = self.any()?;
            self.take(')').then_some(inner).ok_or("has a ( without its )")
        } else {
            let end = self.rest.find(|c: char| "&|,!()[]*".contains(c) || c.is_whitespace());
            let (name, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
            self.rest = rest;
            (!name.is_empty()).then(|| Features::Has(name.into())).ok_or("lacks a feature's name")
        };
        self.depth -= 1;
        term
    }

    fn take(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).inspect(|rest| self.rest = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn expressions_select_nodes() {
        let met = |expression| Features::parse(expression).unwrap().are_met_by(&["amd".into(), "ssd".into()]);
        assert!(met("") && met("amd&ssd") && met("ssd & (intel|amd)") && met("!intel") && met("a&b|amd"));
        assert!(!met("intel") && !met("amd,intel") && !met("!(amd|intel)"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert_eq!(Features::parse(&"(".repeat(1000)).unwrap_err().problem, "is nested more than 32 deep");
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn what_parses_has_names(expression in r"[ab&|!()é*, ]{1,12}") {
            if let Ok(features) = Features::parse(&expression) {
                prop_assert_eq!(features.names().is_empty(), expression.trim().is_empty());
            }
        }
    }
}
