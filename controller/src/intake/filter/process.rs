//! The filter's process, and the exchange of lines with it.

use std::io;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rota_model::Seconds;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::{Answer, Question};

const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// A file that has been edited is another program.
#[derive(PartialEq)]
pub struct Program {
    path: String,
    modified: Option<SystemTime>,
}

impl Program {
    pub fn at(path: &str) -> Self {
        Self { path: path.into(), modified: std::fs::metadata(path).and_then(|file| file.modified()).ok() }
    }
}

/// Each completes the sentence "the filter ...".
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot be started ({0})")]
    CannotStart(io::Error),
    #[error("has exited without an answer")]
    Exited,
    #[error("has not answered within {0} (setting submit_filter_timeout)")]
    Late(Seconds),
    #[error("has given an answer that cannot be read ({0})")]
    Unreadable(String),
}

/// It is killed when this is dropped.
pub struct Process {
    pub program: Program,
    _child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    next_id: u64,
}

#[derive(Serialize)]
struct Line<'a> {
    id: u64,
    #[serde(flatten)]
    question: &'a Question,
}

impl Process {
    pub fn start(program: Program) -> Result<Self, Failure> {
        let mut command = Command::new(&program.path);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(Failure::CannotStart)?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        Ok(Self { program, _child: child, input, output: BufReader::new(output), next_id: 1 })
    }

    /// It has `patience` for each answer.
    pub async fn ask(&mut self, questions: &[Question], patience: Duration) -> Result<Vec<Answer>, Failure> {
        let ids = self.next_id..self.next_id + questions.len() as u64;
        self.next_id = ids.end;
        let mut lines = Vec::new();
        for (id, question) in ids.clone().zip(questions) {
            serde_json::to_writer(&mut lines, &Line { id, question }).expect("a question has only plain values");
            lines.push(b'\n');
        }
        let Self { input, output, .. } = self;
        // Side by side, since neither pipe may hold a whole batch. A broken pipe shows as the end of the answers.
        let write = async {
            drop(input.write_all(&lines).await);
            std::future::pending().await
        };
        let read = async {
            let mut answers = Vec::new();
            for id in ids {
                let answer = timeout(patience, read_answer(output, id)).await;
                answers.push(answer.map_err(|_| Failure::Late(patience.into()))??);
            }
            Ok(answers)
        };
        tokio::select! { biased; never = write => never, answers = read => answers }
    }
}

async fn read_answer(output: &mut BufReader<ChildStdout>, id: u64) -> Result<Answer, Failure> {
    let mut line = Vec::new();
    match output.take(MAX_ANSWER_BYTES).read_until(b'\n', &mut line).await {
        Ok(_) if line.ends_with(b"\n") => {}
        Ok(length) if length as u64 == MAX_ANSWER_BYTES => {
            return Err(Failure::Unreadable(format!("it has more than {MAX_ANSWER_BYTES} bytes")));
        }
        _ => return Err(Failure::Exited),
    }
    let answer: Answer = serde_json::from_slice(&line).map_err(|error| Failure::Unreadable(error.to_string()))?;
    // A stray line would otherwise let each job pass with the answer about another.
    if answer.id != id {
        return Err(Failure::Unreadable(format!("it has the id {}, and the question had {id}", answer.id)));
    }
    Ok(answer)
}
