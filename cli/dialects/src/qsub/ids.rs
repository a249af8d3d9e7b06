//! Job ids as PBS and Grid Engine write them.

use anyhow::{Context, Result};
use rota_model::{Indices, JobId, JobRef};

use crate::array;

/// `7`, `7.server`, `7[].server`, `7[3]`, Grid Engine's `7.3` and `7.1-9:2`, or Slurm's `7_3`.
pub fn job_ref(text: &str) -> Result<JobRef> {
    let read = || {
        let (id, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let is_range = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || b"-:,".contains(&byte));
        let tasks = match rest.split_at_checked(1) {
            _ if rest.is_empty() || rest.starts_with('@') => "",
            Some(("[", rest)) => rest.split_once(']').filter(|(_, after)| is_server(after))?.0,
            Some(("_", tasks)) => tasks,
            Some((".", tasks)) if is_range(tasks) => tasks,
            Some((".", _)) => "",
            _ => return None,
        };
        let indices = if tasks.is_empty() { Indices::default() } else { array::indices(tasks).ok()? };
        Some(JobRef { id: JobId(id.parse().ok()?), indices })
    };
    read().with_context(|| format!("{text:?} is not a job id"))
}

fn is_server(suffix: &str) -> bool {
    suffix.is_empty() || suffix.starts_with(['.', '@'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dialects_ids_are_read() {
        let read = |text| array::label(&job_ref(text).unwrap());
        assert_eq!(["7", "7.lab", "7[].lab.org", "7.lab@head"].map(read), ["7"; 4]);
        assert_eq!(["7[3].lab", "7.3", "7_3", "7[3]"].map(read), ["7_3"; 4]);
        assert_eq!(read("7.1-9:4"), "7_[1-9:4]");
        assert!(["", "x", "7x", "7[", "7[3]x", "7[9-1]", "7é"].iter().all(|text| job_ref(text).is_err()));
    }
}
