//! The parts of a heterogeneous job or step: options with `:` between them, and directives with `hetjob` between them.

use anyhow::{Context, Result, ensure};
use bstr::BString;
use rota_model::request::MEMORY;
use rota_model::{JobKind, JobSpec, Launch, MAX_HET_PARTS, Request};

use super::{Options, RunOptions, Tool};
use crate::array;
use crate::script::Directive;

pub(super) fn is_separator(directive: &Directive) -> bool {
    matches!(&directive.words[..], [word] if word.eq_ignore_ascii_case(b"hetjob") || word.eq_ignore_ascii_case(b"packjob"))
}

/// The offsets of `--het-group`.
pub(super) fn offsets(list: &str) -> Result<Vec<u32>> {
    let offsets: Vec<_> = array::indices(list)?.iter().take(MAX_HET_PARTS as usize + 1).collect();
    ensure!(offsets.iter().all(|&offset| offset < MAX_HET_PARTS), "a job has at most {MAX_HET_PARTS} parts");
    Ok(offsets)
}

impl Options {
    /// These options, and those of each later part.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.later_parts)
    }

    /// The jobs to submit beside [`Self::job_spec`]. They have no script and no command, and last as long as that does.
    pub fn later_specs(&self) -> Vec<JobSpec> {
        self.later_parts.iter().map(|part| JobSpec { kind: JobKind::Standing, ..part.job_spec() }).collect()
    }

    /// Takes from the operands what follows a `:`. Only in `srun` may that come after a command.
    pub(super) fn split_off_next_part(&mut self) {
        let words = if self.tool == Tool::Srun { self.command.len() } else { usize::from(self.tool != Tool::Update) };
        let colon = self.command.iter().take(words).position(|word| word == ":");
        self.next_arguments = colon.map(|colon| self.command.drain(colon..).skip(1).collect());
    }

    /// For a first part that has been read. `sections` has the directives of each later one.
    pub(super) fn read_later_parts(&mut self, sections: &[&[Directive]]) -> Result<()> {
        let mut parts: Vec<Self> = Vec::new();
        loop {
            let (before, section) = (parts.last().unwrap_or(self), sections.get(parts.len()));
            if before.next_arguments.is_none() && section.is_none() {
                break;
            }
            let offset = parts.len() + 1;
            ensure!(offset < MAX_HET_PARTS as usize, "a job has at most {MAX_HET_PARTS} parts");
            let mut part = before.successor(before.next_arguments.as_deref().unwrap_or_default());
            part.read_directives(section.copied().unwrap_or_default())?;
            part.read_call().with_context(|| format!("part {offset}"))?;
            self.warnings.extend(part.warnings.drain(..).map(|warning| format!("part {offset}: {warning}")));
            parts.push(part);
        }
        self.later_parts = parts;
        self.share_command();
        if let Some(last) = self.later_parts.last().cloned() {
            self.take_options_of_the_whole(last);
        }
        Ok(())
    }

    /// For a batch job, once every option is read.
    pub(super) fn finish_later_parts(&mut self) -> Result<()> {
        let streams = |it: &Self| (it.launch.stdin.clone(), it.launch.stdout.clone(), it.launch.stderr.clone());
        if self.later_parts.iter().any(|part| streams(part) != streams(self)) {
            self.warnings
                .push("the script runs in the first part, so only that part's --output and the like count".into());
        }
        self.later_parts.iter_mut().try_for_each(Self::derive_resources)
    }

    /// The next part begins with those of this one's options that do not say where it runs or how large it is.
    fn successor(&self, arguments: &[BString]) -> Self {
        let Request { time_limit, min_time, deadline, reservation, excluded_nodes, demands, .. } = self.request.clone();
        let demands = demands.into_iter().filter(|it| it.resource == MEMORY && it.spelling == "--mem").collect();
        let run = self.run.clone();
        Self {
            request: Request {
                time_limit,
                min_time,
                deadline,
                reservation,
                excluded_nodes,
                demands,
                ..Request::default()
            },
            spec: JobSpec { dependencies: None, mail: None, ..self.spec.clone() },
            run: RunOptions {
                job_id: run.job_id,
                immediate: run.immediate,
                label: run.label,
                unbuffered: run.unbuffered,
                pty: run.pty,
                input: run.input,
                output: run.output,
                error: run.error,
                append: run.append,
                mpi: run.mpi,
                kill_on_bad_exit: run.kill_on_bad_exit,
                wait: run.wait,
                quit_on_interrupt: run.quit_on_interrupt,
                no_shell: run.no_shell,
                kill_command: run.kill_command,
                ..RunOptions::default()
            },
            launch: Launch { container: None, ..self.launch.clone() },
            batch: self.batch.clone(),
            quiet: self.quiet,
            test_only: self.test_only,
            clusters: self.clusters.clone(),
            distribution: self.distribution,
            keep_if_unsatisfiable: self.keep_if_unsatisfiable,
            export: self.export.clone(),
            ..Self::new(self.tool, &self.caller, arguments, self.siblings.clone())
        }
    }

    /// In `srun`, a part without a command runs the next one's. Elsewhere there is only one.
    fn share_command(&mut self) {
        let is_step = matches!(self.tool, Tool::Srun | Tool::Run);
        let mut next = self.parts().map(|part| &part.command).find(|it| !is_step && !it.is_empty()).cloned();
        let later = self.later_parts.iter_mut().rev().map(|part| &mut part.command);
        for command in later.chain([&mut self.command]) {
            match &next {
                Some(next) if command.is_empty() => command.clone_from(next),
                _ => next = Some(command.clone()),
            }
        }
    }

    /// Some options are about the command itself, wherever they stand. The last part has inherited them all.
    fn take_options_of_the_whole(&mut self, last: Self) {
        (self.batch, self.quiet, self.test_only, self.clusters) =
            (last.batch, last.quiet, last.test_only, last.clusters);
        let (own, last) = (&mut self.run, last.run);
        (own.immediate, own.mpi, own.wait) = (last.immediate, last.mpi, last.wait);
        (own.kill_on_bad_exit, own.quit_on_interrupt) = (last.kill_on_bad_exit, last.quit_on_interrupt);
        (own.no_shell, own.kill_command) = (last.no_shell, last.kill_command);
        for part in &mut self.later_parts {
            (part.batch, part.run.no_shell) = (self.batch.clone(), self.run.no_shell);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Caller;
    use crate::script::Script;

    fn parse(tool: Tool, line: &str) -> Result<Options> {
        Options::parse(tool, &Caller::example(), &Vec::from_iter(line.split_whitespace().map(BString::from)))
    }

    /// Each part's name, tasks, minutes and command.
    fn outline(options: &Options) -> Vec<String> {
        let line = |part: &Options| {
            let (spec, command) = (part.job_spec(), bstr::join(" ", &part.command));
            let minutes = spec.request.time_limit.length().map_or(0, |limit| limit.0 / 60);
            format!("{} {} {minutes} {}", spec.name, spec.request.least().tasks, BString::from(command))
        };
        options.parts().map(line).collect()
    }

    #[test]
    fn a_part_inherits_all_but_its_size_and_place() {
        let options = parse(Tool::Srun, "-n2 -t5 -p gpu --mem=1G ocean -x : -J sky : -n3 air").unwrap();
        assert_eq!(outline(&options), ["ocean 2 5 ocean -x", "sky 1 5 air", "sky 3 5 air"]);
        let last = options.later_specs().remove(1).request;
        assert_eq!((last.partitions.len(), last.least_total(MEMORY)), (0, Some(1 << 30)));
    }

    #[test]
    fn the_command_line_outranks_the_directives_of_the_same_part() {
        let script = Script::new(b"#!/bin/sh\n#SBATCH -n2\n#SBATCH hetjob\n#SBATCH -n3\n#SBATCH hetjob\n#SBATCH -t9\n");
        let mut options = parse(Tool::Sbatch, "-t5 : -n4 --parsable job.sh : x").unwrap();
        assert_eq!(options.script_path().unwrap(), "job.sh");
        options.with_script(&script.unwrap(), None).unwrap();
        assert_eq!(outline(&options), ["job.sh 2 5 job.sh : x", "job.sh 4 5 job.sh : x", "job.sh 1 9 job.sh : x"]);
        assert!(options.batch.parsable);
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn each_colon_begins_a_part(line in "((-n2|a|:|-l) ){0,9}") {
            let parts = parse(Tool::Srun, &line).unwrap().parts().count();
            prop_assert_eq!(parts, line.matches(':').count() + 1);
        }
    }
}
