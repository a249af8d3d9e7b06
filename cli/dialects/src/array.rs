//! The indices of an array, and the names of its tasks.

use anyhow::{Context, Result, ensure};
use rota_model::{ArraySpec, IndexRange, Indices, JobId, JobRef};

use crate::quantity::{number, positive};
use crate::spelling::items;

/// `1,3,10-20:2%5`, which may be in brackets. Nothing is expanded.
pub fn parse(text: &str) -> Result<ArraySpec> {
    let (ranges, throttle) = text.split_once('%').unwrap_or((text, "0"));
    let throttle = number(throttle.trim_end_matches(']')).context("the number after the %")?;
    Ok(ArraySpec { ranges: indices(ranges)?.ranges().collect(), throttle })
}

/// Grid Engine also takes a `:` for the `-`: `1:22` is 22 tasks.
pub fn parse_grid_engine(text: &str) -> Result<ArraySpec> {
    let ranges = items(text).map(|range| if range.contains('-') { range.into() } else { range.replacen(':', "-", 1) });
    parse(&ranges.collect::<Vec<_>>().join(","))
}

pub fn indices(text: &str) -> Result<Indices> {
    let ranges = items(text.trim().trim_start_matches('[').trim_end_matches(']')).map(range);
    let indices = Indices::new(&ranges.collect::<Result<Vec<_>>>()?)?;
    ensure!(!indices.is_empty(), "names no index; write a range such as 1-10");
    Ok(indices)
}

fn range(text: &str) -> Result<IndexRange> {
    let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
    ensure!(bounds == text || bounds.contains('-'), "{text:?} has a step but no range; write FIRST-LAST[:STEP]");
    let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
    let index = |index| number(index).with_context(|| format!("the range {text:?}"));
    Ok(IndexRange { first: index(first)?, last: index(last)?, step: positive(step).context("the step")? })
}

/// `7`, `7_3`, `7_[1-4,9]` or `7_*`, or `7+1` for a part of a heterogeneous job.
pub fn job_ref(text: &str) -> Result<JobRef> {
    if let Some((leader, offset)) = text.split_once('+')
        && let (Ok(leader), Ok(offset)) = (leader.parse(), offset.parse())
    {
        return Ok(JobRef::task(JobId(leader), offset));
    }
    let (id, tasks) = text.split_once('_').unwrap_or((text, "*"));
    let id = id.parse().ok().map(JobId).with_context(|| format!("{text:?} is not a job id"))?;
    let indices = if tasks == "*" {
        Indices::default()
    } else {
        parse(tasks).with_context(|| format!("job {text}"))?.indices()?
    };
    Ok(JobRef { id, indices })
}

/// As [`job_ref`] reads it.
pub fn label(job: &JobRef) -> String {
    match &job.indices {
        indices if indices.is_empty() => job.id.to_string(),
        indices if indices.len() == 1 => format!("{}_{indices}", job.id),
        indices => format!("{}_[{indices}]", job.id),
    }
}

/// The ids in `7,8_[1,3] 9`: commas within brackets do not separate.
pub fn split_ids(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let separates = move |c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    list.split(separates).filter(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn arrays_stay_ranges() {
        let read = |text| parse(text).map(|it| format!("{}%{}", it.indices().unwrap(), it.throttle));
        assert_eq!(read("[0-8]").unwrap(), "0-8%0");
        assert_eq!(read("1,10,50-100%5").unwrap(), "1,10,50-100%5");
        assert_eq!(read("0-4294967295:1").unwrap(), "0-4294967295%0");
        assert!(["", "3-1", "1-9:0", "1:22", "1-x", "1-99999999999", "1%x"].iter().all(|text| read(text).is_err()));
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn job_names_survive_a_round_trip(text in r"[0-9]{1,2}(_\[?[0-9,:*%-]{0,7}\]?)?") {
            if let Ok(job) = job_ref(&text) {
                let tasks = |job: &JobRef| job.indices.iter().take(200).collect::<Vec<_>>();
                prop_assert_eq!(tasks(&job_ref(&label(&job)).unwrap()), tasks(&job));
            }
        }
    }
}
