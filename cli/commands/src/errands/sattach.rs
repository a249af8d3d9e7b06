//! `sattach`: shows the output of a running step, and passes input to it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use futures::future::try_join_all;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::quantity::number;
use rota_model::{Outcome, Step, hostlist};
use rota_proto::to_attached::Message;
use rota_proto::{TaskOutput, ToAttached, errand};
use tokio::sync::mpsc;

use super::{Tunnel, places_of, running_jobs, running_step};
use crate::cluster::worst_status;
use crate::interactive::connect_through_agent;
use crate::interactive::streams::{RawTerminal, Streams};
use crate::slurm::steps::Target;
use crate::slurm::syntax;
use crate::{caller, console};

pub const SYNTAX: CommandSyntax<Options> = syntax(
    ("sattach", "SATTACH"),
    "JOB.STEP",
    "Shows the output of a running step, and passes input to it.",
    &[OPTIONS],
);

/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-l, --label", "starts each line with its task's rank" => { o.label = true };
    "--layout", "prints which tasks run on which node, and exits" => { o.layout = true };
    "--output-filter=RANK", "only this task's stdout" => { o.only[0] = Some(number(v)?) };
    "--error-filter=RANK", "only this task's stderr" => { o.only[1] = Some(number(v)?) };
    "--pty", "for a step that has a terminal: leaves all keys to it" => { o.pty = true };
    "-Q, --quiet", "it prints only output and errors" => (Moot);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "--input-filter=RANK", "input goes to the tasks that get srun's" => (Refused);
};

#[derive(Default)]
pub struct Options {
    label: bool,
    layout: bool,
    /// For stdout and stderr.
    only: [Option<u32>; 2],
    pty: bool,
}

pub fn sattach(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = caller::parse(&SYNTAX, arguments)?;
    let [id] = &operands[..] else { bail!("name one step, as in: sattach 7.0") };
    let target = Target::parse(id)?;
    let name = target.step.as_ref().with_context(|| format!("name a step, as in: sattach {id}.0"))?;
    let cluster = connect_through_agent()?;
    let (job, _) = running_jobs(&cluster, &target)?.swap_remove(0);
    let step = running_step(&job, name)?;
    if options.layout {
        console::say(layout(step))?;
        return Ok(ExitCode::SUCCESS);
    }
    let open = |place| Tunnel::open(cluster.client(), &job, place, errand::Kind::Attach(step.id));
    let tunnels = cluster.block_on(try_join_all(places_of(step).into_iter().map(open)))?;
    let _raw = (options.pty && io::stdin().is_terminal()).then(RawTerminal::enter).transpose()?;
    let tasks = step.shares.iter().map(|share| share.ranks.len()).sum();
    let printer = RefCell::new(Printer { options, tasks, unfinished: BTreeMap::new() });
    let outcomes = cluster.block_on(async {
        let (feeds, inputs): (Vec<_>, Vec<_>) = tunnels.iter().map(|_| mpsc::channel(1)).unzip();
        tokio::spawn(feed(Streams::inherit()?.read_input(), feeds));
        try_join_all(tunnels.into_iter().zip(inputs).map(|(tunnel, input)| follow(tunnel, input, &printer))).await
    })?;
    printer.into_inner().finish()?;
    Ok(worst_status(&outcomes))
}

fn layout(step: &Step) -> String {
    let tasks: usize = step.shares.iter().map(|share| share.ranks.len()).sum();
    let nodes = hostlist::fold(step.shares.iter().map(|share| &share.node));
    let lines = step.shares.iter().enumerate().map(|(number, share)| {
        let ranks: String = share.ranks.iter().map(|rank| format!("{rank} ")).collect();
        format!("\n\tNode {number} ({}), {} task(s): {ranks}", share.node, share.ranks.len())
    });
    format!("Job step layout:\n\t{tasks} tasks, {} nodes ({nodes})\n{}", step.shares.len(), lines.collect::<String>())
}

/// The end of this command's input is not that of the step's.
async fn feed(mut input: mpsc::Receiver<Vec<u8>>, nodes: Vec<mpsc::Sender<Vec<u8>>>) {
    while let Some(piece) = input.recv().await.filter(|piece| !piece.is_empty()) {
        for node in &nodes {
            let _ = node.send(piece.clone()).await;
        }
    }
}

async fn follow(mut tunnel: Tunnel, mut input: mpsc::Receiver<Vec<u8>>, printer: &RefCell<Printer>) -> Result<Outcome> {
    let mut may_send = true;
    loop {
        let ToAttached { message } = tokio::select! {
            told = tunnel.receive() => told?,
            Some(piece) = input.recv(), if may_send => {
                may_send = false;
                tunnel.send(piece).await;
                continue;
            }
        };
        match message {
            Some(Message::Output(output)) => printer.borrow_mut().print(output)?,
            Some(Message::SkippedBytes(count)) => {
                console::warn(format_args!(
                    "{}: {count} bytes are left out, since they were not read in time",
                    tunnel.node
                ));
            }
            Some(Message::InputTaken(_)) => may_send = true,
            Some(Message::Finished(outcome)) => return Ok(outcome.try_into()?),
            None => {}
        }
    }
}

/// Keeps the lines of several tasks apart.
struct Printer {
    options: Options,
    tasks: usize,
    /// By rank, and by whether it is stderr.
    unfinished: BTreeMap<(u32, bool), Vec<u8>>,
}

impl Printer {
    fn print(&mut self, TaskOutput { rank, is_stderr, bytes }: TaskOutput) -> io::Result<()> {
        if self.options.only[usize::from(is_stderr)].is_some_and(|only| only != rank) {
            return Ok(());
        }
        let waiting = self.unfinished.entry((rank, is_stderr)).or_default();
        waiting.extend(bytes);
        let whole_lines = waiting.rfind_byte(b'\n').map_or(0, |end| end + 1);
        let is_unbuffered = self.options.pty || self.tasks == 1 && !self.options.label;
        let length =
            if is_unbuffered || waiting.len() - whole_lines > MAX_LINE_BYTES { waiting.len() } else { whole_lines };
        let ready: Vec<_> = waiting.drain(..length).collect();
        self.write(rank, is_stderr, &ready)
    }

    fn finish(self) -> io::Result<()> {
        self.unfinished.iter().try_for_each(|(&(rank, is_stderr), rest)| self.write(rank, is_stderr, rest))
    }

    fn write(&self, rank: u32, is_stderr: bool, bytes: &[u8]) -> io::Result<()> {
        let mut text = Vec::new();
        for line in bytes.lines_with_terminator() {
            if self.options.label {
                write!(text, "{rank:0$}: ", (self.tasks.max(1) - 1).to_string().len())?;
            }
            text.extend(line);
            if self.options.label && !line.ends_with(b"\n") {
                text.push(b'\n');
            }
        }
        let mut stream: Box<dyn Write> = if is_stderr { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        stream.write_all(&text).and_then(|()| stream.flush())
    }
}
