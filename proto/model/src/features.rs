//! Feature expressions, such as `ssd&(intel|amd)`, `[rack1|rack2]` or `[intel*1&amd*2]`.

const MAX_DEPTH: usize = 32;
const MAX_COUNTS: usize = 8;
const MAX_ALTERNATIVES: usize = 128;
const MAX_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Features {
    Has(String),
    Not(Box<Features>),
    All(Vec<Features>),
    Any(Vec<Features>),
    /// All of a job's nodes meet the same one of these.
    Same(Vec<Features>),
    /// At least so many of a job's nodes meet it.
    Counted(Box<Features>, u32),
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
        let mut parser = Parser { rest: expression, depth: 0, has_alternatives: false };
        let parsed = match expression.trim().len() {
            0 => return Ok(Self::All(Vec::new())),
            1..=MAX_BYTES => parser.any(),
            _ => Err("is longer than 4096 bytes"),
        };
        let whole = parsed.and_then(|features| match parser.rest.trim() {
            "" if features.counts().count() > MAX_COUNTS => Err("has more than 8 counts"),
            "" if features.alternatives().len() > MAX_ALTERNATIVES => Err("has more than 128 choices in brackets"),
            "" if features.of_job().all(Self::is_plain_within) => Ok(features),
            "" => Err("has a count or brackets within |, ! or another count; join those to the rest with &"),
            _ => Err("may only join names with &, |, !, counts and brackets"),
        });
        whole.map_err(|problem| Error { expression: expression.chars().take(200).collect(), problem })
    }

    /// Whether it says something of the job's nodes together, and not only of each.
    pub fn is_of_job(&self) -> bool {
        matches!(self, Self::Same(_) | Self::Counted(..)) || !self.is_plain_within()
    }

    /// Each with how many nodes must meet it. A node counts toward one of them only.
    pub fn counts(&self) -> impl Iterator<Item = (&Self, u32)> {
        self.of_job()
            .filter_map(|part| if let Self::Counted(inner, count) = part { Some((&**inner, *count)) } else { None })
    }

    /// Those of which all nodes must meet the same one.
    pub fn alternatives(&self) -> &[Self] {
        self.of_job().find_map(|part| if let Self::Same(all) = part { Some(&all[..]) } else { None }).unwrap_or(&[])
    }

    /// The parts that must all hold.
    fn of_job(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        match self {
            Self::Any(parts) if parts.len() == 1 => parts[0].of_job(),
            Self::All(parts) => Box::new(parts.iter().flat_map(Self::of_job)),
            part => Box::new([part].into_iter()),
        }
    }

    fn is_plain_within(&self) -> bool {
        self.parts().iter().all(|part| !matches!(part, Self::Same(_) | Self::Counted(..)) && part.is_plain_within())
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::Has(_) => &[],
            Self::Not(inner) | Self::Counted(inner, _) => std::slice::from_ref(inner),
            Self::All(parts) | Self::Any(parts) | Self::Same(parts) => parts,
        }
    }

    /// Whether a node with these features may be one of the job's.
    pub fn are_met_by(&self, features: &[String]) -> bool {
        match self {
            Self::Has(name) => features.contains(name),
            Self::Not(inner) => !inner.are_met_by(features),
            Self::All(parts) => parts.iter().all(|part| part.are_met_by(features)),
            Self::Any(parts) | Self::Same(parts) => parts.iter().any(|part| part.are_met_by(features)),
            Self::Counted(..) => true,
        }
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Has(name) => vec![name],
            _ => self.parts().iter().flat_map(Self::names).collect(),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    has_alternatives: bool,
}

impl Parser<'_> {
    fn any(&mut self) -> Result<Features, &'static str> {
        self.choices().map(Features::Any)
    }

    fn choices(&mut self) -> Result<Vec<Features>, &'static str> {
        let mut parts = vec![self.all()?];
        while self.take('|') {
            parts.push(self.all()?);
        }
        Ok(parts)
    }

    fn bracket(&mut self) -> Result<Features, &'static str> {
        let choices = self.choices()?;
        if !self.take(']') {
            Err("has a [ without its ]")
        } else if choices.len() == 1 {
            Ok(Features::All(choices))
        } else if std::mem::replace(&mut self.has_alternatives, true) {
            Err("has more than one choice in brackets")
        } else {
            Ok(Features::Same(choices))
        }
    }

    fn counted(&mut self) -> Result<Features, &'static str> {
        let term = self.term()?;
        if !self.take('*') {
            return Ok(term);
        }
        let (digits, rest) =
            self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.rest.len()));
        self.rest = rest;
        let count = digits.parse().ok().filter(|&count| count > 0).ok_or("needs a number of nodes after its *")?;
        Ok(Features::Counted(Box::new(term), count))
    }

    fn all(&mut self) -> Result<Features, &'static str> {
        let mut parts = vec![self.counted()?];
        while self.take('&') || self.take(',') {
            parts.push(self.counted()?);
        }
        Ok(Features::All(parts))
    }

    fn term(&mut self) -> Result<Features, &'static str> {
        self.depth += 1;
        let term = if self.depth > MAX_DEPTH {
            Err("is nested more than 32 deep")
        } else if self.take('!') {
            Ok(Features::Not(Box::new(self.term()?)))
        } else if self.take('[') {
            self.bracket()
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
    fn counts_and_brackets_are_of_the_whole_job() {
        let features = Features::parse("ssd&[(intel|amd)*2&gpu*1]&[rack1|rack2]").unwrap();
        let counts: Vec<_> = features.counts().map(|(part, count)| (part.names(), count)).collect();
        assert_eq!(counts, [(vec!["intel", "amd"], 2), (vec!["gpu"], 1)]);
        assert_eq!(features.alternatives().len(), 2);
        assert!(features.are_met_by(&["ssd".into(), "rack2".into()]) && !features.are_met_by(&["ssd".into()]));
        for bad in ["a*2|b", "!(a*2)", "(a*1)*2", "a*0", "a*", "[a|b]&[c|d]", "[a|b"] {
            assert!(Features::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert_eq!(Features::parse(&"(".repeat(1000)).unwrap_err().problem, "is nested more than 32 deep");
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn what_parses_has_names(expression in r"[ab2&|!()\[\]é*, ]{1,12}") {
            if let Ok(features) = Features::parse(&expression) {
                prop_assert_eq!(features.names().is_empty(), expression.trim().is_empty());
            }
        }
    }
}
