//! File name patterns such as `%x-%j.out`, and the paths that they give.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::Job;

/// What `%a` stands for outside an array, as in Slurm.
const NO_INDEX: u64 = 4_294_967_294;
const MAX_WIDTH: usize = 10;

/// Who writes the file. The default is the job's script.
#[derive(Clone, Copy, Debug, Default)]
pub struct Writer<'a> {
    pub step: Option<u32>,
    pub rank: u32,
    /// The node's name and its position in the step, if that is not the job's first node.
    pub node: Option<(&'a str, u32)>,
}

/// Replaces `%j %J %A %a %b %x %u %N %n %s %t %%`. A number after the `%` pads with zeros. `%\` is a
/// backslash, and as in Slurm any other backslash turns all of it off.
pub fn expand(pattern: &[u8], job: &Job, writer: Writer) -> PathBuf {
    let mut path = Vec::new();
    let mut rest = pattern;
    while let [byte, after @ ..] = rest {
        let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count().min(MAX_WIDTH);
        let width = after[..digits].iter().fold(0, |n, digit| (n * 10 + usize::from(digit - b'0')).min(MAX_WIDTH));
        let letter = if *byte == b'%' { after.get(digits) } else { None };
        if let Some(value) = letter.and_then(|&letter| field(letter, width, job, writer)) {
            path.extend(value.as_bytes());
            rest = &after[digits + 1..];
        } else if *byte == b'\\' {
            path = pattern.iter().copied().filter(|&byte| byte != b'\\').collect();
            break;
        } else {
            path.push(*byte);
            rest = after;
        }
    }
    OsString::from_vec(path).into()
}

fn field(letter: u8, width: usize, job: &Job, writer: Writer) -> Option<String> {
    let number = |number: u64| format!("{number:0width$}");
    let index = job.array.as_ref().and_then(|part| part.index).map_or(NO_INDEX, u64::from);
    let (node, node_number) = writer.node.unwrap_or((job.nodes().next().map_or("", String::as_str), 0));
    Some(match (letter, writer.step) {
        (b'%' | b'\\', _) => char::from(letter).into(),
        (b'J', Some(step)) => format!("{}.{step}", number(job.id)),
        (b'j' | b'J', _) => number(job.id),
        (b'A', _) => number(job.array.as_ref().map_or(job.id, |part| part.array_id)),
        (b'a', _) => number(index),
        (b'b', _) => number(index % 10),
        (b'x', _) => job.spec().name.clone(),
        (b'u', _) => job.user().name.clone(),
        (b'N', _) => node.into(),
        (b'n', _) => number(node_number.into()),
        (b's', Some(step)) => number(step.into()),
        (b's', None) => "batch".into(),
        (b't', _) => number(writer.rank.into()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ArrayPart, JobSpec};

    #[test]
    fn patterns_name_the_job() {
        let job = Job {
            id: 12,
            spec: Some(JobSpec { name: "sweep".into(), ..JobSpec::default() }),
            array: Some(ArrayPart { array_id: 7, index: Some(9), ..ArrayPart::default() }),
            ..Job::default()
        };
        let path = |pattern: &str| expand(pattern.as_bytes(), &job, Writer::default());
        assert_eq!(path("%x-%A-%2a.%J.100%%"), PathBuf::from("sweep-7-09.12.100%"));
        assert_eq!(path("50%z%"), PathBuf::from("50%z%"));
        assert_eq!(path(r"\%j"), PathBuf::from("%j"));
        assert_eq!(path(r"a%\b.%j"), PathBuf::from(r"a\b.12"));
    }
}
