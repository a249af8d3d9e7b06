//! The report as one web page, which loads nothing and runs no script.

use std::io::{self, Write};

use rota_model::text::printable;

use super::words::MEASURES;
use super::{Breakdown, Report, charts};

const STYLE: &str = include_str!("style.css");

impl Report {
    pub fn write_html(&self, out: &mut impl Write) -> io::Result<()> {
        let (log, headline) = (escaped(&self.log), escaped(&self.headline()));
        writeln!(
            out,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>rota replay: {log}</title>
<style>{STYLE}</style>
<h1>rota replay</h1>
<p>{headline}</p>"#
        )?;
        self.write_overall(out)?;
        self.write_charts(out)?;
        for breakdown in self.breakdowns() {
            self.write_groups(breakdown, out)?;
        }
        writeln!(out, "</html>")
    }

    fn write_overall(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "<section><h2>Overall</h2><table><tr><th><th>CPUs{}", headings(1))?;
        for (series, schedule) in self.schedules.iter().enumerate() {
            write!(out, r#"<tr><th class="s{series}">{}<td>{}"#, escaped(&schedule.name), schedule.cpus)?;
            MEASURES.iter().try_for_each(|measure| write!(out, "<td>{}", (measure.cell)(&schedule.overall)))?;
        }
        writeln!(out, "</table><ul>")?;
        for remark in self.remarks() {
            let details: String = remark.details.iter().map(|detail| format!("<li>{}", escaped(detail))).collect();
            writeln!(out, "<li>{}<ul>{details}</ul>", escaped(&remark.sentence))?;
        }
        writeln!(out, "</ul></section>")
    }

    fn write_charts(&self, out: &mut impl Write) -> io::Result<()> {
        let in_use: Vec<_> = self.schedules.iter().map(|it| &it.timeline.percent_in_use[..]).collect();
        let queued: Vec<_> = self.schedules.iter().map(|it| &it.timeline.queued_jobs[..]).collect();
        let sizes: Vec<_> = self.schedules.iter().map(|it| &it.by_size[..]).collect();
        let charts = [
            ("CPUs in use", charts::over_time(&in_use, "%", self.period)),
            ("Jobs in the queue", charts::over_time(&queued, "", self.period)),
            ("Mean wait, by a job's CPUs", charts::mean_waits(&sizes)),
        ];
        for (title, drawing) in charts {
            writeln!(out, "<section><h2>{title}{}</h2>{}</section>", self.legend(), charts::svg(title, &drawing))?;
        }
        Ok(())
    }

    fn write_groups(&self, breakdown: &Breakdown, out: &mut impl Write) -> io::Result<()> {
        let (noun, legend, headings) = (breakdown.noun, self.legend(), headings(self.schedules.len()));
        writeln!(out, r#"<section><h2>By {noun}{legend}</h2><div class="rows"><table><tr><th>{noun}{headings}"#)?;
        for (position, group) in self.groups(breakdown).iter().enumerate() {
            write!(out, "<tr><th>{}", escaped(group.label()))?;
            for measure in &MEASURES {
                for (series, schedule) in self.schedules.iter().enumerate() {
                    let cell = (measure.cell)(&(breakdown.of)(schedule)[position].figures);
                    write!(out, r#"<td class="s{series}">{cell}"#)?;
                }
            }
            writeln!(out)?;
        }
        writeln!(out, "</table></div></section>")
    }

    fn legend(&self) -> String {
        let names = self.schedules.iter().map(|schedule| escaped(&schedule.name)).enumerate();
        names.map(|(series, name)| format!(r#" <span class="s{series}">{name}</span>"#)).collect()
    }
}

fn headings(columns_each: usize) -> String {
    MEASURES.iter().map(|measure| format!(r#"<th colspan="{columns_each}">{}"#, measure.heading)).collect()
}

/// For the text of an element. No user's text goes into an attribute.
fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
