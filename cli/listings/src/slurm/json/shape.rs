//! A record is one table of rows, from which come both its JSON and its schema in the OpenAPI document.

use std::marker::PhantomData;

use serde_json::{Map, Value, json};

use super::Site;

pub trait Shape {
    fn json(&self, site: &Site) -> Value;
    fn schema(schemas: &mut Schemas) -> Value;
}

/// The named schemas of an OpenAPI document.
#[derive(Default)]
pub struct Schemas(pub Map<String, Value>);

impl Schemas {
    /// Gives a reference to it.
    pub fn define(&mut self, name: &str, schema: impl FnOnce(&mut Self) -> Value) -> Value {
        let name = format!("{}_{name}", super::VERSION);
        if !self.0.contains_key(&name) {
            let schema = schema(self);
            self.0.insert(name.clone(), schema);
        }
        json!({ "$ref": format!("#/components/schemas/{name}") })
    }
}

/// A row is `KEYS => VALUE;`, with spaces between keys that have the same value, and dots for nesting.
macro_rules! shape {
    ($name:literal for $kind:ty: |$it:ident, $site:ident| $($keys:literal => $value:expr;)+) => {
        impl $crate::slurm::json::Shape for $kind {
            fn json(&self, $site: &$crate::slurm::json::Site) -> serde_json::Value {
                let ($it, mut record) = (self, serde_json::Value::Null);
                $($crate::slurm::json::shape::put(&mut record, $keys, $crate::slurm::json::Shape::json(&$value, $site));)+
                record
            }

            fn schema(schemas: &mut $crate::slurm::json::Schemas) -> serde_json::Value {
                schemas.define($name, |schemas| {
                    let mut record = serde_json::Value::Null;
                    $($crate::slurm::json::shape::declare::<Self, _>(&mut record, $keys, schemas, |$it, $site| {
                        let _ = ($it, $site);
                        $value
                    });)+
                    record
                })
            }
        }
    };
}
pub(super) use shape;

pub fn put(record: &mut Value, keys: &str, value: Value) {
    for (path, value) in keys.split(' ').zip(std::iter::repeat_n(value, keys.split(' ').count())) {
        *path.split('.').fold(&mut *record, |inner, key| &mut inner[key]) = value;
    }
}

/// `_row` is never called. It only gives the type of the value.
pub fn declare<'a, T: 'a, V: Shape>(
    record: &mut Value,
    keys: &str,
    schemas: &mut Schemas,
    _row: impl FnOnce(&'a T, &'a Site) -> V,
) {
    keys.split(' ').for_each(|path| declare_at(record, path, V::schema(schemas)));
}

pub fn declare_at(record: &mut Value, path: &str, schema: Value) {
    let mut inner = record;
    for key in path.split('.') {
        inner["type"] = "object".into();
        inner = &mut inner["properties"][key];
    }
    *inner = schema;
}

macro_rules! plain {
    ($($($kind:ty),+ => $schema:tt;)+) => {$($(
        impl Shape for $kind {
            fn json(&self, _: &Site) -> Value {
                json!(self)
            }

            fn schema(_: &mut Schemas) -> Value {
                json!($schema)
            }
        }
    )+)+};
}

plain! {
    bool => { "type": "boolean" };
    i32, i64, u32, u64, usize => { "type": "integer", "format": "int64" };
    f64 => { "type": "number", "format": "double" };
    str, String => { "type": "string" };
}

impl<T: Shape + ?Sized> Shape for &T {
    fn json(&self, site: &Site) -> Value {
        T::json(self, site)
    }

    fn schema(schemas: &mut Schemas) -> Value {
        T::schema(schemas)
    }
}

impl<T: Shape> Shape for Vec<T> {
    fn json(&self, site: &Site) -> Value {
        self.iter().map(|item| item.json(site)).collect()
    }

    fn schema(schemas: &mut Schemas) -> Value {
        json!({ "type": "array", "items": T::schema(schemas) })
    }
}

impl<T: Shape> Shape for Option<T> {
    fn json(&self, site: &Site) -> Value {
        self.as_ref().map_or(Value::Null, |it| it.json(site))
    }

    fn schema(schemas: &mut Schemas) -> Value {
        json!({ "type": "object", "nullable": true, "allOf": [T::schema(schemas)] })
    }
}

pub const NO_WORDS: Vec<String> = Vec::new();

/// Slurm has kept a few keys whose value is always `{}`.
pub struct Nothing;

impl Shape for Nothing {
    fn json(&self, _: &Site) -> Value {
        json!({})
    }

    fn schema(_: &mut Schemas) -> Value {
        json!({ "type": "object" })
    }
}

/// A record that is worked out once, for many others to repeat.
pub struct Rendered<T>(Value, PhantomData<T>);

impl<T: Shape> Rendered<T> {
    pub fn new(record: &T, site: &Site) -> Self {
        Self(record.json(site), PhantomData)
    }
}

impl<T: Shape> Shape for Rendered<T> {
    fn json(&self, _: &Site) -> Value {
        self.0.clone()
    }

    fn schema(schemas: &mut Schemas) -> Value {
        T::schema(schemas)
    }
}
