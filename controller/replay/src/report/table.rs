//! The report as text for a terminal.

use std::io::{self, Write};

use comfy_table::Table;
use rota_model::text::printable;

use super::words::MEASURES;
use super::{Breakdown, Report, Summary};

const GROUPS_SHOWN: usize = 10;

impl Report {
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", printable(&self.headline()))?;
        for remark in self.remarks() {
            writeln!(out, "{}", printable(&remark.sentence))?;
            remark.details.iter().try_for_each(|detail| writeln!(out, "  {}", printable(detail)))?;
        }
        writeln!(out)?;
        let row = |heading: &str, cell: &dyn Fn(&Summary) -> String| {
            [heading.to_owned()].into_iter().chain(self.schedules.iter().map(cell)).collect()
        };
        let mut rows = vec![row("", &|it| it.name.clone()), row("CPUs", &|it| it.cpus.to_string())];
        rows.extend(MEASURES.iter().map(|measure| row(measure.heading, &|it| (measure.cell)(&it.overall))));
        write_table(rows, out)?;

        if let [first, second] = &self.schedules[..] {
            writeln!(out, "\nBelow, each pair is {} -> {}.", printable(&first.name), printable(&second.name))?;
        }
        self.breakdowns().try_for_each(|breakdown| self.write_breakdown(breakdown, out))
    }

    fn write_breakdown(&self, breakdown: &Breakdown, out: &mut impl Write) -> io::Result<()> {
        let groups = self.groups(breakdown);
        let shown = if breakdown.is_ranked { groups.len().min(GROUPS_SHOWN) } else { groups.len() };
        let headings = [breakdown.noun].into_iter().chain(MEASURES.iter().map(|measure| measure.heading));
        let mut rows = vec![headings.map(str::to_uppercase).collect()];
        for (position, group) in groups[..shown].iter().enumerate() {
            let mut row = vec![group.label().to_owned()];
            for measure in &MEASURES {
                let cell = |schedule| (measure.cell)(&(breakdown.of)(schedule)[position].figures);
                let mut cells: Vec<_> = self.schedules.iter().map(cell).collect();
                cells.dedup();
                row.push(cells.join(" -> "));
            }
            rows.push(row);
        }
        writeln!(out)?;
        write_table(rows, out)?;
        if shown < groups.len() {
            writeln!(out, "and {} more that used less, which --json and --html have", groups.len() - shown)?;
        }
        Ok(())
    }
}

fn write_table(rows: Vec<Vec<String>>, out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell).into_owned()));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}
