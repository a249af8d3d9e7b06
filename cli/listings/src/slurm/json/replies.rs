//! What surrounds the records, and the small replies of the REST API.

use std::io::{self, Write};

use rota_dialects::flags::SLURM_VERSION;
use serde_json::Value;

use super::number::{or_unset, time};
use super::shape::{NO_WORDS, declare_at, put, shape};
use super::{Schemas, Shape, Site, VERSION};
use crate::clock;

/// A record that comes in lists.
pub trait Listed: Shape {
    /// The name of the reply's schema.
    const REPLY: &str;
    /// The key of the list.
    const KEY: &str;
    /// Keys that say when the list was last changed. Any read is current, so they give its time.
    const STAMPS: &[&str] = &[];
    /// Keys that are always 0, in Slurm too.
    const ZEROS: &[&str] = &[];
}

macro_rules! listed {
    ($kind:ty: $reply:literal, $key:literal $(, $stamp:literal)*) => {
        impl $crate::slurm::json::Listed for $kind {
            const REPLY: &'static str = $reply;
            const KEY: &'static str = $key;
            const STAMPS: &'static [&'static str] = &[$($stamp),*];
        }
    };
}
pub(super) use listed;

impl<T: Listed> Listed for &T {
    const REPLY: &'static str = T::REPLY;
    const KEY: &'static str = T::KEY;
    const STAMPS: &'static [&'static str] = T::STAMPS;
    const ZEROS: &'static [&'static str] = T::ZEROS;
}

/// An error or a warning.
#[derive(Clone, Debug)]
pub struct Notice {
    pub description: String,
    /// The field that it is about, as in `#/job/tasks`.
    pub source: String,
    /// Slurm's number for an error, and its words for that.
    pub code: (u32, &'static str),
}

struct Warning<'a>(&'a Notice);

shape! { "openapi_error" for Notice: |it, site|
    "description" => &it.description;
    "error_number" => it.code.0;
    "error" => it.code.1;
    "source" => &it.source;
}

shape! { "openapi_warning" for Warning<'_>: |it, site|
    "description" => &it.0.description;
    "source" => &it.0.source;
}

/// What every reply has.
#[derive(Default)]
pub struct Reply {
    pub errors: Vec<Notice>,
    pub warnings: Vec<Notice>,
}

fn version(part: usize) -> &'static str {
    SLURM_VERSION.split('.').nth(part).unwrap_or_default()
}

shape! { "openapi_resp" for Reply: |it, site|
    "meta.plugin.type meta.plugin.accounting_storage" => "";
    "meta.plugin.name" => concat!("rota ", env!("CARGO_PKG_VERSION"));
    "meta.plugin.data_parser" => format!("data_parser/{VERSION}");
    "meta.client.source" => "";
    "meta.client.user" => &site.user;
    "meta.client.group" => &site.group;
    "meta.command" => NO_WORDS;
    "meta.slurm.version.major" => version(0);
    "meta.slurm.version.minor" => version(1);
    "meta.slurm.version.micro" => version(2);
    "meta.slurm.release" => SLURM_VERSION;
    "meta.slurm.cluster" => &site.config.name;
    "errors" => &it.errors;
    "warnings" => it.warnings.iter().map(Warning).collect::<Vec<_>>();
}

impl Reply {
    /// Its own keys, after those of `body`.
    pub fn around(&self, mut body: Value, site: &Site) -> Value {
        if let Value::Object(own) = self.json(site) {
            own.into_iter().for_each(|(key, value)| body[key] = value);
        }
        body
    }

    pub fn schema_around<T: Shape>(schemas: &mut Schemas) -> Value {
        serde_json::json!({ "allOf": [T::schema(schemas), Self::schema(schemas)] })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Compact,
    Indented,
}

impl Style {
    fn text(self, value: &Value) -> String {
        if self == Self::Compact { value.to_string() } else { format!("{value:#}") }
    }
}

/// Writes a list a record at a time, so that a million jobs are never in memory as JSON.
pub struct Listing {
    style: Style,
    /// From the list's closing bracket on.
    tail: String,
    is_empty: bool,
}

impl Listing {
    pub fn begin<T: Listed>(reply: &Reply, style: Style, site: &Site, out: &mut impl Write) -> io::Result<Self> {
        let mut body = Value::Null;
        put(&mut body, T::KEY, Value::Array(Vec::new()));
        T::STAMPS.iter().for_each(|key| put(&mut body, key, time(clock::now()).json(site)));
        T::ZEROS.iter().for_each(|key| put(&mut body, key, 0.into()));
        let mut head = style.text(&reply.around(body, site));
        // The list is the first value.
        let tail = head.split_off(head.find(']').unwrap_or_default());
        out.write_all(head.as_bytes())?;
        Ok(Self { style, tail, is_empty: true })
    }

    pub fn add(&mut self, record: &impl Listed, site: &Site, out: &mut impl Write) -> io::Result<()> {
        let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        let text = self.style.text(&record.json(site));
        match self.style {
            Style::Compact => write!(out, "{comma}{text}"),
            Style::Indented => write!(out, "{comma}\n    {}", text.replace('\n', "\n    ")),
        }
    }

    pub fn end(&self, out: &mut impl Write) -> io::Result<()> {
        let gap = if self.style == Style::Indented && !self.is_empty { "\n  " } else { "" };
        writeln!(out, "{gap}{}", self.tail)
    }

    pub fn write<T: Listed>(
        reply: &Reply,
        style: Style,
        site: &Site,
        records: impl IntoIterator<Item = T>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let mut listing = Self::begin::<T>(reply, style, site, out)?;
        records.into_iter().try_for_each(|record| listing.add(&record, site, out))?;
        listing.end(out)
    }

    pub fn schema<T: Listed>(schemas: &mut Schemas) -> Value {
        schemas.define(T::REPLY, |schemas| {
            let mut body = Value::Null;
            declare_at(&mut body, T::KEY, Vec::<T>::schema(schemas));
            T::STAMPS.iter().for_each(|key| declare_at(&mut body, key, <super::number::Number>::schema(schemas)));
            T::ZEROS.iter().for_each(|key| declare_at(&mut body, key, u64::schema(schemas)));
            serde_json::json!({ "allOf": [body, Reply::schema(schemas)] })
        })
    }
}

pub struct Ping {
    pub controller: String,
    pub responds: bool,
    pub leads: bool,
    /// Of the question that went to all controllers at once.
    pub latency: std::time::Duration,
}

listed!(Ping: "openapi_ping_array_resp", "pings");
shape! { "controller_ping" for Ping: |it, site|
    "hostname" => &it.controller;
    "pinged" => if it.responds { "UP" } else { "DOWN" };
    "responding" => it.responds;
    "latency" => it.latency.as_micros() as u64;
    "mode" => if it.leads { "primary" } else { "backup" };
    "primary" => it.leads;
}

pub struct Submitted {
    /// 0 for a test.
    pub id: u64,
    pub messages: Vec<String>,
}

shape! { "job_submit_response" for Submitted: |it, site|
    "job_id" => it.id;
    "step_id" => "batch";
    "job_submit_user_msg" => it.messages.join("\n");
}

/// A job that an update has left as it was.
pub struct Refused {
    pub id: u64,
    pub label: String,
    pub code: (u32, &'static str),
    pub why: String,
}

listed!(Refused: "openapi_job_post_response", "results");
shape! { "job_array_response_msg_entry" for Refused: |it, site|
    "job_id" => it.id;
    "step_id" => &it.label;
    "error" => it.code.1;
    "error_code" => it.code.0;
    "why" => &it.why;
}

/// The same for a cancellation or a signal.
pub struct Cancellation(pub Refused);

listed!(Cancellation: "openapi_kill_jobs_resp", "status");
shape! { "kill_jobs_resp_job" for Cancellation: |it, site|
    "error.string" => it.0.code.1;
    "error.code" => it.0.code.0;
    "error.message" => &it.0.why;
    "step_id" => &it.0.label;
    "job_id" => or_unset(Some(it.0.id));
    "federation.sibling" => "";
}
