//! Reads a body or a query by a table of fields. The same table gives its schema.

use std::collections::BTreeSet;
use std::fmt::Display;

use rota_dialects::spelling::{items, suggestion};
use rota_listings::slurm::json::{Notice, Schemas};
use rota_model::MAX_HET_PARTS;
use serde_json::{Map, Value, json};

use super::failure::{Failure, Outcome, notice};

pub const INFINITE: &str = "INFINITE";
const MAX_UNKNOWN_FIELDS: usize = 64;

pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub role: Role,
}

/// Like Slurm, this also takes a number in quotes, a bare number for a `Number`, and a list as text with commas.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// Text that may be written as a number.
    Id,
    Whole,
    /// `{"set": true, "infinite": false, "number": 5}`
    Number,
    Flag,
    Texts,
    Words(&'static [&'static str]),
    /// A list of `NAME=value`, or an object.
    Variables,
    Object(&'static str, &'static [Field]),
    Objects(&'static str, &'static [Field]),
    Any,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// With what it means.
    Read(&'static str),
    /// It is the value of this option of `sbatch`.
    Option(&'static str),
    /// These three are as for a command's options, and have the reason.
    Moot(&'static str),
    Ignored(&'static str),
    Refused(&'static str),
}

macro_rules! fields {
    ($($name:literal: $kind:expr => $role:expr;)*) => {{
        #[allow(unused_imports)]
        use $crate::web::rest::input::{Kind::*, Role::*};
        &[$($crate::web::rest::input::Field { name: $name, kind: $kind, role: $role }),*]
    }};
}
pub(super) use fields;

/// The fields that were given. A number is kept as its digits, and a flag as `true` or `false`.
#[derive(Default)]
pub struct Input {
    /// Where it stands in the request, as in `#/job`.
    pub place: String,
    values: Vec<(&'static Field, Vec<String>)>,
    objects: Vec<(&'static str, Input)>,
    /// Lists that were given, and have nothing in them.
    pub empty_lists: Vec<&'static Field>,
}

impl Input {
    pub fn of_query(fields: &'static [Field], query: &str, warnings: &mut Vec<Notice>) -> Outcome<Self> {
        let mut given = Map::new();
        for (name, text) in form_urlencoded::parse(query.as_bytes()) {
            let kind = fields.iter().find(|field| field.name == name).map(|field| field.kind);
            let value = match (kind, given.get(&*name).and_then(Value::as_str)) {
                (Some(Kind::Flag), _) => {
                    text.to_lowercase().parse().map_or(text.is_empty().then_some(true), Some).into()
                }
                (_, Some(earlier)) => format!("{earlier},{text}").into(),
                _ => Value::from(&*text),
            };
            if value.is_null() {
                return Err(Failure::invalid(&format!("#/{name}"), "must be true or false"));
            }
            given.insert(name.into(), value);
        }
        Self::read(fields, "#".into(), given.into(), warnings)
    }

    pub fn read(fields: &'static [Field], place: String, value: Value, warnings: &mut Vec<Notice>) -> Outcome<Self> {
        let Value::Object(given) = value else { return Err(Failure::invalid(&place, "must be a JSON object")) };
        if given.len() > fields.len() + MAX_UNKNOWN_FIELDS {
            return Err(Failure::invalid(&place, format!("has over {MAX_UNKNOWN_FIELDS} unknown fields")));
        }
        let mut input = Self { place, ..Self::default() };
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            match fields.iter().find(|field| field.name == name) {
                Some(field) => input.add(field, value, warnings)?,
                None => {
                    let name = format!("{name:.80}");
                    let hint = suggestion(&name, fields.iter().map(|field| field.name));
                    warnings.push(notice(&input.source(&name), format!("is unknown, and is ignored{hint}")));
                }
            }
        }
        // So that a request means the same in whichever order it has its fields.
        input.values.sort_by_key(|(given, _)| fields.iter().position(|field| field.name == given.name));
        Ok(input)
    }

    fn add(&mut self, field: &'static Field, value: Value, warnings: &mut Vec<Notice>) -> Outcome<()> {
        let source = self.source(field.name);
        match (field.kind, value) {
            (Kind::Object(_, fields), value) => {
                self.objects.push((field.name, Self::read(fields, source, value, warnings)?));
            }
            (Kind::Objects(_, fields), Value::Array(all)) if all.len() <= MAX_HET_PARTS as usize => {
                for (position, value) in all.into_iter().enumerate() {
                    self.objects
                        .push((field.name, Self::read(fields, format!("{source}/{position}"), value, warnings)?));
                }
            }
            (kind, value) => {
                let words = kind.words(value).ok_or_else(|| Failure::invalid(&source, kind.expectation()))?;
                if words.iter().any(|word| word.contains('\0')) && field.name != "script" {
                    return Err(Failure::invalid(&source, "must not have a NUL"));
                }
                // Generated clients send these for what their user has left out.
                let asks_nothing = words.iter().all(|word| ["", "0", "false"].contains(&word.as_str()));
                match field.role {
                    Role::Refused(why) if !asks_nothing => {
                        return Err(Failure::invalid(&source, format!("is not supported: {why}")));
                    }
                    Role::Ignored(why) if !asks_nothing => warnings.push(notice(&source, format!("is ignored: {why}"))),
                    Role::Read(_) | Role::Option(_) if !words.is_empty() => self.values.push((field, words)),
                    Role::Read(_) | Role::Option(_) if matches!(kind, Kind::Texts) => self.empty_lists.push(field),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn source(&self, name: &str) -> String {
        format!("{}/{name}", self.place)
    }

    pub fn fault(&self, name: &str, why: impl Display) -> Failure {
        Failure::invalid(&self.source(name), why)
    }

    pub fn values(&self) -> impl Iterator<Item = (&'static Field, &[String])> {
        self.values.iter().map(|(field, words)| (*field, &words[..]))
    }

    pub fn list(&self, name: &str) -> &[String] {
        self.values().find(|(field, _)| field.name == name).map_or(&[], |(_, words)| words)
    }

    pub fn has(&self, name: &str, word: &str) -> bool {
        self.list(name).iter().any(|it| it == word)
    }

    /// `None` also if it is empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.list(name).first().map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.text(name)?.parse().ok()
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    pub fn parse<T>(&self, name: &str, parse: impl FnOnce(&str) -> anyhow::Result<T>) -> Outcome<Option<T>> {
        let text = Some(self.list(name).join(",")).filter(|text| !text.is_empty());
        text.map(|text| parse(&text).map_err(|error| self.fault(name, error))).transpose()
    }

    pub fn objects(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.objects.iter().filter(move |it| it.0 == name).map(|it| &it.1)
    }
}

impl Kind {
    /// `None` for a value of another kind.
    fn words(self, value: Value) -> Option<Vec<String>> {
        Some(match (self, value) {
            (Self::Text | Self::Id, Value::String(text)) => vec![text],
            (Self::Flag, Value::Bool(flag)) => vec![flag.to_string()],
            (Self::Number, Value::Object(parts)) => Vec::from_iter(number(&parts)?),
            (Self::Id | Self::Whole | Self::Number, value) => vec![digits(&value)?],
            (Self::Texts, Value::String(list)) => items(&list).map(String::from).collect(),
            (Self::Texts | Self::Variables, Value::Array(all)) => {
                all.into_iter().map(|it| it.as_str().map(String::from)).collect::<Option<_>>()?
            }
            (Self::Variables, Value::Object(all)) => {
                all.into_iter().map(|(name, it)| Some(format!("{name}={}", it.as_str()?))).collect::<Option<_>>()?
            }
            (Self::Words(known), value) if value != "" => {
                let find =
                    |word: String| known.iter().find(|it| it.eq_ignore_ascii_case(&word)).map(|it| it.to_string());
                Vec::from_iter(Self::Texts.words(value)?.into_iter().map(find).collect::<Option<BTreeSet<_>>>()?)
            }
            (Self::Any, Value::Array(all)) if all.is_empty() => Vec::new(),
            (Self::Any, Value::Object(parts)) if parts.get("set") == Some(&false.into()) => Vec::new(),
            (Self::Any, Value::String(text)) => vec![text],
            (Self::Any, value) => vec![value.to_string()],
            _ => return None,
        })
    }

    fn expectation(self) -> String {
        match self {
            Self::Text => "must be a string".into(),
            Self::Id => "must be a string or a whole number".into(),
            Self::Whole => "must be a whole number".into(),
            Self::Number => r#"must be a whole number, or an object such as {"set": true, "number": 5}"#.into(),
            Self::Flag => "must be true or false".into(),
            Self::Texts => "must be a list of strings".into(),
            Self::Words(known) => format!("must be a list of {}", known.join(", ")),
            Self::Variables => "must be a list of strings such as NAME=value".into(),
            Self::Objects(..) => format!("must be a list of up to {MAX_HET_PARTS} objects"),
            Self::Object(..) | Self::Any => "must be an object".into(),
        }
    }

    fn schema(self, schemas: &mut Schemas) -> Value {
        let (text, flag) = (json!({ "type": "string" }), json!({ "type": "boolean", "nullable": true }));
        let whole = json!({ "type": "integer", "format": "int64", "nullable": true });
        let digits = json!({ "type": "string", "pattern": "^[+-]?[0-9]+$" });
        let list = |items: &Value| json!({ "type": "array", "items": items, "nullable": true });
        match self {
            Self::Text => json!({ "type": "string", "nullable": true }),
            Self::Id => json!({ "anyOf": [text, whole] }),
            Self::Whole => json!({ "anyOf": [whole, digits] }),
            Self::Number => {
                let parts = json!({ "set": flag, "infinite": flag, "number": { "anyOf": [whole, digits] } });
                json!({ "anyOf": [{ "type": "object", "properties": parts, "additionalProperties": false }, whole, digits] })
            }
            Self::Flag => flag,
            Self::Texts => json!({ "anyOf": [list(&text), text] }),
            Self::Words(known) => {
                let word = json!({ "type": "string", "enum": known });
                json!({ "anyOf": [list(&word), word] })
            }
            Self::Variables => json!({ "anyOf": [list(&text), { "type": "object", "additionalProperties": text }] }),
            Self::Object(name, fields) => {
                json!({ "type": "object", "nullable": true, "allOf": [schema(name, fields, schemas)] })
            }
            Self::Objects(name, fields) => list(&schema(name, fields, schemas)),
            Self::Any => json!({}),
        }
    }
}

fn digits(value: &Value) -> Option<String> {
    // JavaScript and Python write the result of a division as 2.0.
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    let number = value.as_i64().or(value.as_f64().filter(is_whole).map(|number| number as i64));
    number.or_else(|| value.as_str()?.parse().ok()).map(|number| number.to_string())
}

/// The inner `None` is one that is unset. One with only a `number` is set, so that it is not silently dropped.
fn number(parts: &Map<String, Value>) -> Option<Option<String>> {
    if parts.keys().any(|key| !["set", "infinite", "number"].contains(&key.as_str())) {
        return None;
    }
    let given = |key| parts.get(key).filter(|value| !value.is_null());
    let flag = |key| given(key).map_or(Some(None), |value| value.as_bool().map(Some));
    let number = given("number").map_or(Some(None), |value| digits(value).map(Some))?;
    Some(match (flag("infinite")?, flag("set")?) {
        (Some(true), _) => Some(INFINITE.into()),
        (_, Some(false)) => None,
        (_, Some(true)) => Some(number.unwrap_or("0".into())),
        (_, None) => number,
    })
}

pub fn schema(name: &str, fields: &[Field], schemas: &mut Schemas) -> Value {
    schemas.define(name, |schemas| {
        let mut object = json!({ "type": "object", "properties": {} });
        for field in fields {
            object["properties"][field.name] = field.kind.schema(schemas);
            object["properties"][field.name]["description"] = field.role.description().into();
        }
        object
    })
}

impl Role {
    pub fn description(self) -> String {
        match self {
            Self::Read(meaning) => meaning.into(),
            Self::Option(option) => format!("As {option} of sbatch."),
            Self::Moot(why) => format!("Accepted, and changes nothing: {why}."),
            Self::Ignored(why) => format!("Ignored, with a warning: {why}."),
            Self::Refused(why) => format!("Refused: {why}."),
        }
    }
}
