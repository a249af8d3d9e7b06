//! One trace for each job. Its ids follow from the job alone, so every daemon finds them and none stores them.

use std::ops::Range;
use std::sync::OnceLock;

use crate::{Job, JobId, Moment};

static EXPORTER: OnceLock<Box<dyn Fn(Span) + Send + Sync>> = OnceLock::new();

/// Gives this process somewhere to send spans. It must not block.
pub fn export_with(exporter: impl Fn(Span) + Send + Sync + 'static) {
    EXPORTER.get_or_init(|| Box::new(exporter));
}

/// Unless this is so, nobody needs to make spans.
pub fn is_exported() -> bool {
    EXPORTER.get().is_some()
}

/// Names a span, as W3C's `traceparent` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    pub trace: u128,
    pub span: u64,
}

/// A span that is over.
#[derive(Clone, Debug)]
pub struct Span {
    pub name: &'static str,
    pub id: Context,
    pub parent: Option<Context>,
    pub link: Option<Context>,
    pub times: Range<Moment>,
    pub attributes: Vec<(&'static str, String)>,
    pub error: Option<String>,
}

impl Context {
    /// The root of a job's trace. Each task of an array has its own, beside that of the array's submission.
    pub fn of_job(JobId(id): JobId, index: Option<u32>, submitted: Moment) -> Self {
        let submitted_ms = submitted.as_millis();
        let high = [id, index.map_or(u64::MAX, u64::from), submitted_ms].into_iter().fold(0, mix);
        let low = [submitted_ms, id].into_iter().fold(high, mix);
        Self { trace: u128::from(high) << 64 | u128::from(low), span: mix(high, low) }
    }

    /// `instance` tells those of one name apart.
    pub fn child(self, name: &str, instance: u64) -> Self {
        Self { span: name.bytes().map(u64::from).chain([instance]).fold(self.span, mix), ..self }
    }

    pub fn span(self, name: &'static str, parent: Option<Self>, times: Range<Moment>) -> Span {
        let times = times.start..times.end.max(times.start);
        Span { name, id: self, parent, link: None, times, attributes: Vec::new(), error: None }
    }

    pub fn child_span(self, name: &'static str, instance: u64, times: Range<Moment>) -> Span {
        self.child(name, instance).span(name, Some(self), times)
    }

    pub fn traceparent(self) -> String {
        format!("00-{:032x}-{:016x}-01", self.trace, self.span)
    }

    pub fn from_traceparent(text: &str) -> Option<Self> {
        let [_version, trace, span, _flags, ..] = text.trim().split('-').collect::<Vec<_>>()[..] else { return None };
        let context = Self { trace: u128::from_str_radix(trace, 16).ok()?, span: u64::from_str_radix(span, 16).ok()? };
        ((trace.len(), span.len()) == (32, 16) && context.trace != 0 && context.span != 0).then_some(context)
    }
}

impl Span {
    pub fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.attributes.push((key, value.to_string()));
        self
    }

    /// Ends it at this moment.
    pub fn export_now(mut self) {
        self.times.end = Moment::now().max(self.times.start);
        self.export();
    }

    pub fn export(self) {
        if let Some(export) = EXPORTER.get() {
            export(self);
        }
    }
}

impl Job {
    pub fn trace(&self) -> Context {
        Context::of_job(self.submission_id(), self.index(), self.submitted)
    }

    /// The span of its present attempt on one node.
    pub fn run_span(&self, node: &str) -> Context {
        self.trace().child(node, self.restarts.into()).child("run", 0)
    }
}

/// A step of SplitMix64. Daemons of different versions must agree on it, so it never changes.
fn mix(state: u64, word: u64) -> u64 {
    let z = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceparent_survives_a_round_trip_and_a_broken_one_is_none() {
        let context = Context::of_job(JobId(7), Some(3), Moment::from_millis(1_900_000_000_000)).child("run", 1);
        assert_eq!(Context::from_traceparent(&context.traceparent()), Some(context));
        let zeros = Context { trace: 0, ..context }.traceparent();
        assert_eq!(["", "00-1-2-01", &zeros].map(Context::from_traceparent), [None; 3]);
    }
}
