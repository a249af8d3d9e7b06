//! Slurm's options and directives, as real scripts have them.

use proptest::prelude::*;
use rota_model::request::MEMORY;
use rota_model::units::{GIB, MIB};
use rota_model::{Demand, JobId, Scope, Seconds, TimeLimit};

use super::*;
use crate::Submission;
use crate::script::Script;

fn words(line: &str) -> Vec<BString> {
    shlex::split(line).unwrap().into_iter().map(Into::into).collect()
}

fn caller_with(variables: &str) -> Caller {
    let mut environment = Environment::default();
    environment.import(variables.as_bytes(), &Environment::default()).unwrap();
    Caller { environment: environment.into(), ..Caller::example() }
}

fn sbatch(caller: &Caller, arguments: &str, script: impl AsRef<[u8]>) -> Result<Submission> {
    Options::parse(Tool::Sbatch, caller, &words(arguments))?.with_script(&Script::new(script.as_ref())?, None)
}

fn read(lines: &str) -> Submission {
    sbatch(&Caller::example(), "job.sh", format!("#!/bin/sh\n{lines}\ntrue\n")).unwrap()
}

fn refusal(lines: &str) -> String {
    format!("{:#}", sbatch(&Caller::example(), "job.sh", format!("#!/bin/sh\n{lines}\n")).unwrap_err())
}

fn demands(options: &str) -> Vec<(String, u64, Scope)> {
    let spec = read(&format!("#SBATCH {options}")).spec;
    spec.request.demands.iter().map(|it| (it.resource.clone(), it.amount, it.scope)).collect()
}

#[test]
fn a_script_reads_the_same_however_it_was_saved() {
    let clean = "#!/bin/sh\n#SBATCH -J été -t 5\necho hello\n";
    let submit = |script: &str| sbatch(&Caller::example(), "job.sh", script).unwrap();
    for saved in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        format!("\n\n  {clean}"),
        format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n")),
    ] {
        assert_eq!(submit(&saved), submit(clean), "{saved:?}");
    }
    assert_eq!(submit("\n    #!/bin/sh\n    #SBATCH -J indented\n    true\n").spec.name, "indented");
}

#[test]
fn payloads_and_deliberate_carriage_returns_stay() {
    let runnable = |script: &[u8]| BString::from(Script::new(script).unwrap().runnable());
    assert_eq!(runnable(b"#!/bin/sh\r\nexit\r\n\x1f\x8b\0\r\n\xff"), &b"#!/bin/sh\nexit\n\x1f\x8b\0\r\n\xff"[..]);
    assert_eq!(runnable(b"#!/bin/sh\ncat <<END\nGET /\r\nEND\n"), "#!/bin/sh\ncat <<END\nGET /\r\nEND\n");
}

#[test]
fn typographic_characters_are_refused_with_the_corrected_text() {
    assert_eq!(refusal("#SBATCH –mem=2G"), "line 2: there is an en dash (–, U+2013); write: #SBATCH --mem=2G");
    assert!(refusal("#SBATCH –t 5").ends_with("write: #SBATCH -t 5"));
    assert!(refusal("#SBATCH -J “a b”").ends_with("a curly quote (“, U+201C); write: #SBATCH -J \"a b\""));
    assert!(refusal("#SBATCH\u{a0}-n\u{a0}2").ends_with("U+00A0); write: #SBATCH -n 2"));
    assert!(refusal("#SBATCH --array=1–9").ends_with("write: #SBATCH --array=1-9"));
    assert_eq!(read("#SBATCH -J l’été–2 # a “comment”").spec.name, "l’été–2");
}

#[test]
fn lines_that_only_look_like_directives_are_warned_of() {
    let late = read("set -e\n#SBATCH -t 5");
    assert_eq!(late.spec.request.time_limit, TimeLimit::Unstated);
    assert!(late.warnings[0].starts_with("line 3 is ignored: directives end at the first command, on line 2"));
    for line in ["#BATCH -t 5", "#sbatch -t 5", "# SBATCH -t 5", "  #SBATCH -t 5", "SBATCH -t 5"] {
        assert!(read(line).warnings[0].starts_with("line 2 is ignored"), "{line}");
    }
    assert_eq!(read("##SBATCH -t 5\n#!SBATCH -t 5\n# a batch - of work\nsbatch -t 5 next.sh").warnings, [""; 0]);
}

#[test]
fn mistakes_are_refused_with_a_hint() {
    assert!(refusal("#SBATCH -J first try").ends_with("quote that value: \"first try\""));
    assert_eq!(refusal("#SBATCH --tiem=5"), "line 2: sbatch has no option --tiem; did you mean --time?");
    assert!(refusal("#SBATCH -mem=2G").contains("write --mem with two dashes"));
    assert!(refusal("#SBATCH --mem-per=1").ends_with("could be any of --mem-per-cpu, --mem-per-gpu"));
    assert!(refusal("#SBATCH --container=x").starts_with("line 2: --container is not supported"));
    assert!(refusal("#SBATCH --mem=1G\n#SBATCH --mem-per-cpu=1G").ends_with("together with --mem"));
}

#[test]
fn what_has_no_effect_is_warned_of() {
    assert!(read("#SBATCH -o $HOME/run.log").warnings[0].starts_with("line 2: $HOME stays as written"));
    assert!(read("#SBATCH --cpu-freq=high").warnings[0].starts_with("line 2: --cpu-freq is ignored"));
    assert!(read("#SBATCH --mem=100K").warnings[0].contains("under 1 MiB"));
}

#[test]
fn forms_that_real_scripts_use() {
    let job = read(concat!(
        "#SBATCH --array=[0-8] --time=20-0 --mem 16384 # a comment\n",
        "#SBATCH --mail-type=all --mail-user= --job=名前 --part=short -o %A-%J.log"
    ));
    let (spec, request) = (&job.spec, &job.spec.request);
    assert_eq!(
        (spec.array.as_ref().unwrap().ranges[0].last, request.time_limit.length()),
        (8, Some(Seconds::days(20)))
    );
    assert_eq!((&*spec.name, &*request.partitions[0], request.least_total(MEMORY)), ("名前", "short", Some(16 * GIB)));
    assert!(spec.mail.as_ref().is_some_and(|mail| mail.on_begin && mail.on_fail && mail.to.is_empty()));
    assert_eq!((&spec.launch.stdout[..], job.warnings.len()), (&b"%A-%J.log"[..], 0));
    assert!(matches!(read("#SBATCH --mem=0").spec.request.demands[..], [Demand { whole_node: true, .. }]));
    for shebang in ["#!/bin/bash -l", "#!/bin/tcsh", "#!/usr/bin/env Rscript"] {
        assert_eq!(sbatch(&Caller::example(), "", format!("{shebang}\n#SBATCH -J x\n")).unwrap().spec.name, "x");
    }
}

#[test]
fn values_arrive_byte_for_byte() {
    let job = sbatch(&Caller::example(), "job.sh '' 'a\nb' -J", b"#!/bin/sh\n#SBATCH -o 'caf\xe9 #1,\"x\"'\n").unwrap();
    assert_eq!(job.spec.launch.stdout, b"caf\xe9 #1,\"x\"");
    assert_eq!(job.spec.launch.arguments, [&b""[..], b"a\nb", b"-J"]);
}

#[test]
fn every_demand_has_a_default_scope_and_takes_a_suffix() {
    assert_eq!(demands("--mem=1gb"), [(MEMORY.into(), GIB, Scope::Node)]);
    assert_eq!(demands("--mem=0.5G/task"), [(MEMORY.into(), 512 * MIB, Scope::Task)]);
    assert_eq!(demands("--gres=gpu:a100:2"), [("gpu:a100".into(), 2, Scope::Node)]);
    assert_eq!(demands("--gres=gpu:1080ti"), [("gpu:1080ti".into(), 1, Scope::Node)]);
    assert_eq!(demands("--gres=scratch:10/cpu"), [("scratch".into(), 10, Scope::Cpu)]);
    assert_eq!(demands("-L ansys@flex:2/node"), [("ansys@flex".into(), 2, Scope::Node)]);
    assert_eq!(demands("-G 2 --mem-per-gpu=4G"), [("gpu".into(), 2, Scope::Job), (MEMORY.into(), 8 * GIB, Scope::Job)]);
    assert_eq!(read("#SBATCH -n 2 -G 4 --cpus-per-gpu=3").spec.request.groups[0].cpus_per_task, 6);
}

#[test]
fn the_command_line_beats_variables_which_beat_the_script() {
    let script = "#!/bin/sh\n#SBATCH -J script -t 5 --mem=1G -A script\n";
    let caller = caller_with("SBATCH_JOB_NAME=variable,SBATCH_TIMELIMIT=6");
    let spec = sbatch(&caller, "-t 7 --mem-per-cpu=2G job.sh", script).unwrap().spec;
    assert_eq!(
        (spec.account_name(), &*spec.name, spec.request.time_limit.length()),
        ("script", "variable", Some(Seconds(420)))
    );
    assert_eq!(spec.request.demands.iter().map(|it| it.scope).collect::<Vec<_>>(), [Scope::Cpu]);
}

#[test]
fn export_chooses_the_variables() {
    let exported = |option| sbatch(&caller_with("A=1,B=2"), option, "#!/bin/sh\n").unwrap().environment.encode();
    assert_eq!(exported("--export=ALL,B=3"), b"A=1\0B=3\0");
    assert_eq!(exported("--export=A,C=x"), b"A=1\0C=x\0");
    assert_eq!(exported("--export=NONE"), b"");
}

#[test]
fn a_step_states_only_what_its_own_options_do() {
    let caller = caller_with("SLURM_JOB_ID=7,SLURM_NTASKS=8,SLURM_MEM_PER_NODE=100,SLURM_CPU_BIND=none");
    let options = Options::parse(Tool::Srun, &caller, &words("-lK --input none -N2 /bin/echo -n")).unwrap();
    let (step, run) = (options.step_request(), &options.run);
    assert_eq!((&*step.name, step.tasks, step.min_nodes, step.demands.len()), ("echo", 0, 2, 0));
    assert_eq!(
        (run.job_id, &run.input, run.binding.cpus),
        (Some(JobId(7)), &Route::None, rota_model::binding::CpuRule::None)
    );
    assert!(run.label && run.kill_on_bad_exit && options.command == ["/bin/echo", "-n"]);
}

#[test]
fn slips_that_slurm_takes_are_taken_with_a_warning() {
    for (line, warning) in [
        ("--mail-type=START,END", "--mail-type=START is ignored"),
        ("--cpus-per-gpu=4", "--cpus-per-gpu is ignored"),
        ("--distribution=pack", "pack is ignored"),
        ("--distribution=block:block:fcyclic", "a task fills its cores"),
        ("-N 1 \\", "the backslash at its end is ignored"),
        ("-N 1\\", "the backslash at its end is ignored"),
        ("-N 1\u{a0}", "a no-break space at its end is ignored"),
        ("-N 1 \u{a0} # one", "a no-break space at its end is ignored"),
    ] {
        let job = read(&format!("#SBATCH {line}\n#SBATCH -t 2-"));
        assert!(matches!(&job.warnings[..], [only] if only.contains(warning)), "{line}: {:?}", job.warnings);
        assert_eq!((job.spec.request.time_limit.length(), job.spec.request.least().cpus), (Some(Seconds::days(2)), 1));
    }
    let job = read("#SBATCH --distribution=nopack --extra=x -J a\u{a0}b --comment=c\\\\");
    assert_eq!((&*job.spec.extra, &*job.spec.name, &*job.spec.comment), ("x", "a\u{a0}b", "c\\"));
    assert_eq!(job.warnings, [""; 0]);
    assert!(refusal("#SBATCH --mail-type=START").contains("is not one of NONE, BEGIN"));
    assert!(refusal("#SBATCH --array=1:22").contains("has a step but no range"));
}

#[test]
fn counts_follow_from_gpus() {
    let counts = |options| {
        let job = read(&format!("#SBATCH {options}"));
        let (request, least) = (&job.spec.request, job.spec.request.least());
        [least.nodes, least.tasks, least.cpus, request.least_total("gpu").unwrap()]
    };
    assert_eq!(counts("-N4 --gpus-per-node=2 --gpus-per-task=1"), [4, 8, 8, 8]);
    assert_eq!(counts("--gpus=4 --gpus-per-node=1 -n4"), [4, 4, 4, 4]);
    assert_eq!(counts("--gpus=a100:6 --gpus-per-task=2 --cpus-per-gpu=3"), [1, 3, 18, 6]);
    assert_eq!(counts("-N2 --gres=gpu:2 --ntasks-per-gpu=3"), [2, 12, 12, 4]);
    assert_eq!(counts("-N4 -n6 --gres=gpu:2 --ntasks-per-gpu=2"), [4, 16, 16, 8]);
    assert_eq!(counts("-n3 --gpus=4 --cpus-per-gpu=1"), [1, 3, 4, 4]);
    assert_eq!(demands("--gpus=a100:4 --gpus-per-node=2"), [("gpu:a100".into(), 2, Scope::Node)]);
    assert!(refusal("#SBATCH -N3 -G4 --gpus-per-node=2").starts_with("4 GPUs at 2 per node need 2 nodes"));
    assert!(refusal("#SBATCH -n3 -G4 --gpus-per-task=2").ends_with("make 2 tasks, not --ntasks=3"));
    assert!(refusal("#SBATCH -N3 -G2").starts_with("2 GPUs cannot be shared among 3 nodes"));
}

#[test]
fn a_change_of_time_leaves_the_counts_alone() {
    let mut spec = read("#SBATCH -n8 -G2").spec;
    spec.request.groups[0].max_nodes = 0;
    assert_eq!(Options::amend(&Caller::example(), &spec, &words("-t 9")).unwrap().request, None);
}

#[test]
fn a_token_and_a_parent_jobs_gpu_options_stay_behind_unless_named() {
    let caller = caller_with("ROTA_TOKEN=secret,SLURM_GPUS=8");
    let exported = |option| BString::from(sbatch(&caller, option, "#!/bin/sh\n").unwrap().environment.encode());
    assert_eq!(["", "--export=ALL", "--export=NONE"].map(exported), [""; 3]);
    assert_eq!(exported("--export=ALL,ROTA_TOKEN"), "ROTA_TOKEN=secret\0");
    for tool in [Tool::Srun, Tool::Run, Tool::Submit] {
        let environment = Options::parse(tool, &caller, &words("true")).unwrap().environment().unwrap();
        assert_eq!(environment.get("ROTA_TOKEN"), None);
    }
}

#[test]
fn export_says_whether_tmpdir_is_kept_and_a_login_is_wanted() {
    let launch = |option| sbatch(&caller_with("TMPDIR=/a"), option, "#!/bin/sh\n").unwrap().spec.launch;
    let keeps = ["", "--export=ALL", "--export=ALL,TMPDIR=/b", "--export=TMPDIR"].map(|it| launch(it).keeps_tmp_dir);
    assert_eq!(keeps, [false, false, true, true]);
    let logs_in = ["", "--export=NIL", "--export=NONE", "--get-user-env"].map(|it| launch(it).login_environment);
    assert_eq!(logs_in, [false, false, true, true]);
}

#[test]
fn a_step_is_refused_or_warned_where_it_would_be_misread() {
    let srun = |line| Options::parse(Tool::Srun, &caller_with("SLURM_JOB_ID=7"), &words(line));
    assert!(srun("-C ssd true").unwrap().warnings[0].starts_with("--constraint is ignored"));
    for line in ["--gpus=0 true", "--gres=gpu:0 true", "--gres=none true", "--gpus-per-task=0 true"] {
        assert_eq!(srun(line).unwrap().step_request().demands, [Demand::new("gpu", 0, Scope::Node)], "{line}");
    }
}

#[test]
fn multi_prog_gives_each_rank_its_command() {
    let file = MultiProg::parse(b"# ranks\r\n0 lead\r\n1-2,4 work %t 'at %o'\r\n* spare\r\n").unwrap();
    assert_eq!(file.command(4).unwrap(), ["work", "4", "at 2"]);
    assert_eq!((file.command(3).unwrap(), file.tasks()), (words("spare"), 5));
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn no_value_of_any_option_panics(value in r#"[0-9]{0,11}[0-9a-zG:,/=*%@+?\[\]é–"'\\ .-]{0,6}"#) {
        for tool in [Tool::Submit, Tool::Srun, Tool::Salloc] {
            for row in tool.syntax().tables[..2].iter().copied().flatten() {
                let name = row.spelling.split([',', '=', '[']).next().unwrap();
                let word = format!("{name}{}{value}", if name.len() > 2 { "=" } else { "" });
                if let Ok(options) = Options::parse(tool, &Caller::example(), &[word.into()]) {
                    prop_assert!(options.job_spec().request.least().tasks > 0);
                }
            }
        }
    }

    #[test]
    fn counts_that_are_taken_together_lose_no_gpu_and_no_task(
        others in "(--(nodes|ntasks-per-node|mincpus|gpus-per-node|gpus-per-task|cpus-per-gpu|ntasks-per-gpu)=([1-4]|4294967295) ){0,4}",
        gpus in 1..9u64,
        tasks in 0..9u64,
    ) {
        let stated = if tasks > 0 { format!("-n{tasks}") } else { String::new() };
        if let Ok(job) = sbatch(&Caller::example(), &format!("{others} {stated} -G{gpus}"), "#!/bin/sh\n") {
            let request = &job.spec.request;
            prop_assert!(request.least_total("gpu") >= Some(gpus) && request.least().tasks >= tasks);
        }
    }

    #[test]
    fn cleaning_a_script_twice_changes_nothing(
        script in proptest::string::bytes_regex(r#"(?-u:(#SBATCH|-J|--mem| |\r\n|\n|["'\\\x00\xe2\x80\x93x]){0,12})"#).unwrap()
    ) {
        if let Ok(job) = sbatch(&Caller::example(), "", [b"#!/bin/sh\r\n", &script[..]].concat()) {
            prop_assert_eq!(sbatch(&Caller::example(), "", &job.script).unwrap(), job);
        }
    }
}
