//! Writes what serde would write as JSON as XML, so that a listing is put together once for all its forms.

use std::fmt::Write;
use std::io;

use rota_model::text::printable;
use serde::Serialize;
use serde_json::Value;

pub const DECLARATION: &str = "<?xml version='1.0'?>";

/// A list repeats its element, a key that starts with `@` is an attribute, the key `$` is the text
/// beside attributes, and null is left out. Each element has a line.
pub fn document(name: &str, value: &impl Serialize) -> serde_json::Result<String> {
    let mut text = String::from(DECLARATION);
    element(&mut text, name, &serde_json::to_value(value)?, Some(0));
    Ok(text)
}

/// For a list that may be too long to hold. With a `depth`, each element has a line that is indented so far.
pub fn write_each(
    out: &mut impl io::Write,
    name: &str,
    mut values: impl Iterator<Item = impl Serialize>,
    depth: Option<usize>,
) -> io::Result<()> {
    values.try_for_each(|value| {
        let mut text = String::new();
        element(&mut text, name, &serde_json::to_value(value)?, depth);
        out.write_all(text.as_bytes())
    })
}

fn element(out: &mut String, name: &str, value: &Value, depth: Option<usize>) {
    let margin = depth.map(|depth| format!("\n{}", "  ".repeat(depth))).unwrap_or_default();
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter().for_each(|item| element(out, name, item, depth)),
        Value::Object(members) => {
            let attributes =
                members.iter().filter_map(|(key, it)| Some(format!(" {}=\"{}\"", key.strip_prefix('@')?, escaped(it))));
            let _ = write!(out, "{margin}<{name}{}>", attributes.collect::<String>());
            for (key, member) in members.iter().filter(|(key, _)| !key.starts_with(['@', '$'])) {
                element(out, &key.replace(['@', ':'], "_"), member, depth.map(|depth| depth + 1));
            }
            let _ = write!(out, "{}</{name}>", members.get("$").map_or(margin, escaped));
        }
        scalar => drop(write!(out, "{margin}<{name}>{}</{name}>", escaped(scalar))),
    }
}

fn escaped(value: &Value) -> String {
    let text = printable(&plain(value)).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Without JSON's quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
