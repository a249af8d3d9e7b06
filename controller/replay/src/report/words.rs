//! The headings, numbers and sentences that the text and the page have in common.

use jiff::Timestamp;
use rota_model::Moment;
use rota_model::units::counted;

use super::figures::Figures;
use super::{Group, Omission, Report};

const CAUSES_SHOWN: usize = 5;

pub struct Measure {
    pub heading: &'static str,
    pub cell: fn(&Figures) -> String,
}

pub const MEASURES: [Measure; 7] = [
    Measure { heading: "jobs", cell: |it| it.jobs.to_string() },
    Measure { heading: "utilisation", cell: |it| format!("{:.1}%", it.utilisation * 100.0) },
    Measure { heading: "mean wait", cell: |it| wait(it.mean_wait_seconds) },
    Measure { heading: "median wait", cell: |it| wait(it.median_wait_seconds) },
    Measure { heading: "95% wait", cell: |it| wait(it.p95_wait_seconds) },
    Measure { heading: "longest wait", cell: |it| wait(it.longest_wait_seconds) },
    Measure { heading: "slowdown", cell: |it| it.bounded_slowdown.map_or("-".into(), |it| format!("{it:.1}")) },
];

/// The units of a length of time, the largest first.
pub const TIME_UNITS: [(u64, &str); 4] = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];

/// In one unit, so that two are easy to compare.
pub fn wait(seconds: Option<u64>) -> String {
    let Some(seconds) = seconds else { return "-".into() };
    match TIME_UNITS.into_iter().find(|(length, _)| seconds >= *length) {
        Some((length, unit)) if length > 1 => format!("{:.1}{unit}", seconds as f64 / length as f64),
        _ => format!("{seconds}s"),
    }
}

pub fn timestamp(moment: Moment) -> Timestamp {
    moment.as_secs().try_into().ok().and_then(|it| Timestamp::from_second(it).ok()).unwrap_or(Timestamp::MAX)
}

impl Group {
    pub fn label(&self) -> &str {
        if self.name.is_empty() { "(none)" } else { &self.name }
    }
}

/// A sentence, and the lines that go under it.
pub struct Remark {
    pub sentence: String,
    pub details: Vec<String>,
}

impl Report {
    pub(super) fn headline(&self) -> String {
        let day = |timestamp: &str| timestamp.split('T').next().unwrap_or_default().to_owned();
        let days = self.first_submission.as_deref().map(day).zip(self.last_submission.as_deref().map(day));
        let period = days.map(|(first, last)| format!(", submitted from {first} to {last}")).unwrap_or_default();
        format!("{} of {}{period}", counted(self.jobs, "job"), self.log)
    }

    /// What was left out and what was assumed: first for the log, and then for each replay.
    pub(super) fn remarks(&self) -> Vec<Remark> {
        let mut remarks = remarks("", &self.left_out, &self.notes);
        for schedule in &self.schedules {
            let mut notes = schedule.notes.clone();
            notes.extend(schedule.forecasts.iter().map(|it| it.sentence()));
            notes.extend(schedule.spans.iter().map(|it| it.sentence()));
            remarks.extend(self::remarks(&format!("{}: ", schedule.name), &schedule.left_out, &notes));
        }
        remarks
    }
}

fn remarks(prefix: &str, left_out: &[Omission], notes: &[String]) -> Vec<Remark> {
    let omission = |Omission { reason, jobs, example, causes }: &Omission| {
        let shown = causes.iter().take(CAUSES_SHOWN);
        let mut details: Vec<_> = shown.map(|it| format!("{}: {}", counted(it.jobs, "job"), it.cause)).collect();
        if causes.len() > CAUSES_SHOWN {
            details.push(format!("--json has all {} causes", causes.len()));
        }
        let sentence = format!("{prefix}{} left out, such as {example}: {}.", counted(*jobs, "job"), reason.words());
        Remark { sentence, details }
    };
    let note = |note: &String| Remark { sentence: format!("{prefix}{note}"), details: Vec::new() };
    left_out.iter().map(omission).chain(notes.iter().map(note)).collect()
}
