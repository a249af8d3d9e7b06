//! Lines and bars in SVG. The class `s0` or `s1` gives each schedule its colour.

use rota_model::Seconds;

use super::words::{TIME_UNITS, timestamp, wait};
use super::{Group, Period};

const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 220.0;
/// The edges of the area inside the axes.
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 48.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = HEIGHT - 24.0;
const LABELS_Y: f64 = HEIGHT - 6.0;
const TIME_STEPS: u32 = 6;

pub fn svg(title: &str, drawing: &str) -> String {
    format!(r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img"><title>{title}</title>{drawing}</svg>"#)
}

/// Each series has a value for each of the period's equal slices.
pub fn over_time(series: &[&[f64]], unit: &str, period: Period) -> String {
    let scale = Scale::up_to(series.iter().copied().flatten().copied().fold(0.0, f64::max));
    let mut drawing = scale.grid(unit);
    for step in 0..=TIME_STEPS {
        drawing += &label(across(step.into(), TIME_STEPS.into()), LABELS_Y, &time_label(period, step));
    }
    for (number, values) in series.iter().enumerate() {
        let point = |(slice, &value): (usize, &f64)| {
            format!("{:.1},{:.1} ", across(slice as f64 + 0.5, values.len() as f64), scale.y(value))
        };
        let points: String = values.iter().enumerate().map(point).collect();
        drawing += &format!(r#"<polyline class="s{number}" points="{points}"/>"#);
    }
    drawing
}

/// Each series has the same groups, whose names are numbers.
pub fn mean_waits(series: &[&[Group]]) -> String {
    let longest = series.iter().copied().flatten().filter_map(|group| group.figures.mean_wait_seconds).max();
    let longest = longest.unwrap_or(0);
    let (length, unit) = TIME_UNITS.into_iter().find(|(length, _)| longest >= 2 * length).unwrap_or((1, "s"));
    let scale = Scale::up_to(longest as f64 / length as f64);
    let mut drawing = scale.grid(unit);
    for (number, groups) in series.iter().enumerate() {
        let width = ((RIGHT - LEFT) / groups.len() as f64 * 0.8 / series.len() as f64).min(64.0);
        for (position, group) in groups.iter().enumerate() {
            let middle = across(position as f64 + 0.5, groups.len() as f64);
            let x = middle + width * (number as f64 - series.len() as f64 / 2.0);
            let y = scale.y(group.figures.mean_wait_seconds.unwrap_or(0) as f64 / length as f64);
            let size = format!(r#"width="{:.1}" height="{:.1}""#, width - 2.0, BOTTOM - y);
            drawing += &format!(r#"<rect class="s{number}" x="{:.1}" y="{y:.1}" {size}/>"#, x + 1.0);
            drawing += &label(x + width / 2.0, y - 4.0, &wait(group.figures.mean_wait_seconds));
            if number == 0 {
                drawing += &label(middle, LABELS_Y, &group.name);
            }
        }
    }
    drawing
}

/// The x of a point so many parts from the left.
fn across(parts: f64, of: f64) -> f64 {
    LEFT + (RIGHT - LEFT) * parts / of
}

fn label(x: f64, y: f64, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="middle">{text}</text>"#)
}

fn time_label(period: Period, step: u32) -> String {
    let length = period.until - period.from;
    let elapsed = length * step / TIME_STEPS;
    if !period.is_dated {
        return wait(Some(elapsed.as_secs()));
    }
    let format = if length >= Seconds::days(TIME_STEPS.into()).duration() { "%F" } else { "%a %T UTC" };
    timestamp(period.from + elapsed).strftime(format).to_string()
}

/// A vertical axis from 0, in round steps.
struct Scale {
    step: f64,
    steps: u32,
}

impl Scale {
    fn up_to(largest: f64) -> Self {
        const MOST_STEPS: f64 = 5.0;
        // A sum of shares can pass 100 by a rounding error.
        let largest = (largest - 1e-6).max(1.0);
        let power = 10f64.powf((largest / MOST_STEPS).log10().floor());
        let mut round_steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
        let step = round_steps.find(|step| step * MOST_STEPS >= largest).unwrap_or(10.0 * power).max(1.0);
        Self { step, steps: (largest / step).ceil() as u32 }
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value / (self.step * f64::from(self.steps))
    }

    fn grid(&self, unit: &str) -> String {
        let line = |step: u32| {
            let value = self.step * f64::from(step);
            let (x, y) = (LEFT - 8.0, self.y(value));
            let text = format!(r#"<text x="{x}" y="{y:.1}" dy="4" text-anchor="end">{value:.0}{unit}</text>"#);
            format!(r#"<path d="M{LEFT} {y:.1}H{RIGHT}"/>{text}"#)
        };
        (0..=self.steps).map(line).collect()
    }
}
