//! The options and directives of the three `qsub` dialects, as real scripts have them.

use proptest::prelude::*;
use rota_model::request::MEMORY;
use rota_model::units::{GIB, MIB};
use rota_model::{Arrangement, JobId, Requeue, Seconds, TimeLimit};

use super::*;
use crate::{config, dependency, summary};

const SITE: &str = r#"
    name = "lab"
    licences = { solver = 2 }
    nodes = [{ names = "n[1-4]", features = ["ssd"], gpus = "a100:2", counters = { scratch = 100 } }]
    partitions = [{ name = "all.q", nodes = "ALL" }, { name = "long.q", nodes = "ALL" }]
    [qsub.environments]
    threads = { rule = "one_host", scopes = { h_vmem = "job" } }
    pairs = { rule = "fixed", slots_per_host = 2 }
    [qsub.resources]
    tmem = { means = "h_vmem" }
    mfree = { means = "memory", scope = "node" }
    wd = { means = "cwd" }
    urgent = { means = "flag" }
    filesystems = { means = "text" }
"#;

fn words(line: &str) -> Vec<BString> {
    shlex::split(line).unwrap().into_iter().map(Into::into).collect()
}

fn qsub_at(config: Option<&Config>, arguments: &str, script: impl AsRef<[u8]>) -> Result<Submission> {
    let (caller, arguments, script) = (Caller::example(), words(arguments), Script::new(script.as_ref())?);
    let mut options = Options::parse(dialect_of(&caller, &arguments, Some(&script), config)?, &caller, &arguments)?;
    options.read_in_full(Some(&script))?;
    options.submission(Some(&script), Site { config, jobs_named: &|name| Ok(vec![JobId(name.len() as u64)]) })
}

fn qsub(arguments: &str, script: impl AsRef<[u8]>) -> Result<Submission> {
    qsub_at(Some(&config::from_toml(SITE.as_bytes())?), arguments, script)
}

fn read(lines: &str) -> Submission {
    qsub("job.sh", format!("{lines}\ntrue\n")).unwrap()
}

fn refusal(lines: &str) -> String {
    format!("{:#}", qsub("job.sh", format!("{lines}\ntrue\n")).unwrap_err())
}

/// The request in words.
fn asks(lines: &str) -> String {
    let lines = summary::of_request(&read(lines).spec.request).into_iter().map(|(_, text)| text);
    lines.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("; ")
}

fn outputs(lines: &str) -> [String; 2] {
    let launch = read(lines).spec.launch;
    let whole = |path: Vec<u8>, inside| if path.ends_with(b"/") { [path, inside].concat() } else { path };
    [whole(launch.stdout, launch.stdout_in_directory), whole(launch.stderr, launch.stderr_in_directory)]
        .map(|path| String::from_utf8(path).unwrap())
}

#[test]
fn the_script_or_the_options_prove_the_dialect() {
    let dialect = |arguments, script: &str| qsub(arguments, format!("{script}\ntrue")).unwrap().spec.launch.dialect;
    for (arguments, script, expected) in [
        ("job.sge", "", Dialect::Torque),
        ("-t 1-3", "#PBS -l walltime=60", Dialect::Torque),
        ("", "#PBS -lselect=1", Dialect::PbsPro),
        ("", "#PBS -J 1-3", Dialect::PbsPro),
        ("-W block=true", "#PBS -N x", Dialect::PbsPro),
        ("-t 1-3", "#$ -N x", Dialect::GridEngine),
        ("-j y", "", Dialect::GridEngine),
        ("-l h_rt=60", "", Dialect::GridEngine),
        ("-cwd", "#PBS -l select=1\n#$ -N both", Dialect::GridEngine),
        ("-b y true", "", Dialect::GridEngine),
    ] {
        assert_eq!(dialect(arguments, script), expected, "{arguments} {script}");
    }
    let mut environment = Environment::default();
    environment.set("ROTA_QSUB_DIALECT", "SGE");
    assert_eq!(default_dialect(&environment, None).unwrap(), Dialect::GridEngine);
}

#[test]
fn torque_counts_tasks_and_scopes_memory() {
    assert_eq!(
        asks("#PBS -l procs=24,pmem=3700mb"),
        "24 x 1 CPU = 24 CPUs, on 1 to 24 nodes; 3700M per task x 24 tasks = 86.7G (pmem)"
    );
    assert_eq!(
        asks("#PBS -l walltime=1000:00:00,nodes=1:ppn=16:gpus=1,vmem=64gb"),
        "16 x 1 CPU = 16 CPUs, on 1 node; 1 gpu per node x 1 node = 1 gpu (gpus); 64G in all (vmem); 41d 16h"
    );
    assert_eq!(
        asks("#PBS -lnodes=2:ppn=2:ssd+n1+n1"),
        "4 x 1 CPU = 4 CPUs, on 2 nodes with ssd; 2 x 1 CPU = 2 CPUs, on 1 node named n1; each group on nodes of its own"
    );
    let larger = |list| read(&format!("#PBS -l procs=4 -l {list}")).spec.request.least_total(MEMORY);
    assert_eq!([larger("mem=8gb,pmem=1gb"), larger("mem=2gb,pmem=1gb")], [Some(8 * GIB), Some(4 * GIB)]);
    assert!(asks("#PBS -l nodes=1:gpus=2:a100").contains("2 gpu:a100 per node"));
}

#[test]
fn pbs_pro_counts_chunks() {
    let job = read("#PBS -l select=2:ncpus=4:mem=954MB:mpiprocs=4+ncpus=1:ngpus=1 \\\n -l place=scatter:excl");
    let request = &job.spec.request;
    let shapes: Vec<_> = request.groups.iter().map(|it| (it.tasks, it.task_cpus(), it.ranks_per_task)).collect();
    assert_eq!((shapes, request.least().nodes), (vec![(2, 4, 4), (1, 1, 0)], 3));
    assert_eq!(request.least_total(MEMORY), Some(2 * 954 * MIB));
    assert!(request.exclusive && request.arrangement == Arrangement::Scatter);
    assert_eq!(asks("#PBS -l ncpus=4,mem=2gb"), "1 x 4 CPUs = 4 CPUs, on 1 node; 2G in all (mem)");
    assert!(asks("#PBS -l select=4:mem=8gb/job").ends_with("8G in all (mem)"));
    assert!(refusal("#PBS -l select=1\n#PBS -l nodes=1").starts_with("line 2: -l nodes: cannot be given together"));
}

#[test]
fn memory_of_a_process_counts_for_each_unless_pbs_pro_has_mem() {
    let memory = |list| read(&format!("#PBS -l {list}")).spec.request.least_total(MEMORY).unwrap() / MIB;
    assert_eq!(memory("select=5:ncpus=10:mem=50gb,pvmem=235gb"), 250 * 1024);
    assert_eq!(memory("pvmem=235gb,select=5:ncpus=10:mem=50gb"), 250 * 1024);
    assert_eq!(memory("ncpus=4,pmem=1600mb"), 6400);
    assert_eq!(memory("select=2:ncpus=4,pmem=100mb"), 800);
    assert_eq!(memory("select=2:ncpus=8:mpiprocs=2,pmem=100mb"), 400);
    assert_eq!(memory("select=2:ncpus=8,pvmem=100mb"), 200);
    assert_eq!(memory("nodes=2:ppn=3,pvmem=100mb"), 600);
    assert_eq!(memory("ncpus=4,pmem=100mb/job"), 100);
    let limits = read("#PBS -l select=1:mem=1gb,pvmem=2gb").spec.launch.limits;
    assert!(limits.iter().any(|it| (&*it.name, it.soft, it.propagate) == ("AS", 2 * GIB, true)));
}

#[test]
fn crays_counts_and_named_software_are_built_in() {
    let request = read("#PBS -l mppwidth=8,mppnppn=4,mppdepth=2,mppmem=1gb").spec.request;
    let least = request.least();
    assert_eq!((least.nodes, least.tasks, least.cpus, request.least_total(MEMORY)), (2, 8, 16, Some(8 * GIB)));
    let software = |value| {
        let job = read(&format!("#PBS -l software={value}"));
        (job.spec.request.least_total("solver"), job.warnings.len())
    };
    assert_eq!(
        ["solver/19.2", "Solver+2", "solver/R2:2+x/1"].map(software),
        [(Some(1), 0), (Some(2), 0), (Some(2), 1)]
    );
    assert_eq!(["python/3.9", "netCDF:MPI"].map(software), [(None, 1), (None, 2)]);
}

#[test]
fn a_site_declares_flags_and_texts() {
    let job = read("#PBS -l wd,urgent -l select=1:filesystems=fast");
    assert_eq!((&*job.spec.comment, &*job.spec.launch.work_dir), ("filesystems=fast,urgent=true", &b"/work"[..]));
    assert_eq!(read("#$ -l filesystems=home:eagle").spec.comment, "filesystems=home:eagle");
    assert!(refusal("#PBS -l urgent=very").contains("neither yes nor no"));
    assert!(refusal("#PBS -l text=x").contains("there is no resource"));
}

#[test]
fn grid_engine_takes_a_colon_for_the_dash_of_a_range() {
    let tasks = |range| read(&format!("#$ -t {range}")).spec.array.unwrap().indices().unwrap().len();
    assert_eq!(["1:22", "1:9:2", "1-9:2", "7"].map(tasks), [22, 5, 5, 1]);
}

#[test]
fn a_token_and_tmpdir_go_along_only_if_named() {
    let mut environment = Environment::default();
    environment.import(b"ROTA_TOKEN=secret,TMPDIR=/a", &Environment::default()).unwrap();
    let caller = Caller { environment: environment.into(), ..Caller::example() };
    for dialect in DIALECTS {
        let carried = |line| {
            let mut options = Options::parse(dialect, &caller, &words(line)).unwrap();
            let job = options.submission(Some(&Script::new(b"true").unwrap()), Site::without_jobs(None)).unwrap();
            (job.environment.get("ROTA_TOKEN").is_some(), job.spec.launch.keeps_tmp_dir)
        };
        assert_eq!(["", "-V", "-v ROTA_TOKEN,TMPDIR"].map(carried), [(false, false), (false, false), (true, true)]);
    }
}

#[test]
fn grid_engine_multiplies_by_slots_unless_told_otherwise() {
    let memory = |options| read(&format!("#$ {options}")).spec.request.least_total(MEMORY).unwrap() / GIB;
    assert_eq!(memory("-pe smp 10 -l h_vmem=4G"), 40);
    assert_eq!(memory("-l h_vmem=4G/job -pe smp 10"), 4);
    assert_eq!(memory("-pe threads 10 -l h_vmem=4G"), 4);
    assert_eq!(memory("-pe threads 10 -l tmem=4G"), 4);
    assert_eq!(memory("-pe threads 10 -l h_vmem=4G/slot"), 40);
    assert_eq!(memory("-pe pairs 6 -l mfree=4G"), 12);
    assert_eq!(memory("-l slots=2,h_rss=1G,mem_free=1G"), 2);
    assert!(
        asks("#$ -pe mpi 4-8 -l solver=1,ssd").starts_with("4 to 8 x 1 CPU, on 1 to 8 nodes with ssd; 1 solver in all")
    );
    assert!(refusal("#$ -pe pairs 3").ends_with("ask for a multiple of 2"));
}

#[test]
fn unknown_names_are_refused_with_the_known_ones() {
    assert!(refusal("#$ -pe orte 4").ends_with("the known ones are mpi, pairs, smp, threads"));
    let message = refusal("#$ -l h_vmme=1G");
    assert!(message.starts_with("line 1: -l h_vmme: there is no resource") && message.contains("did you mean h_vmem?"));
    assert!(["solver", "scratch", "tmem", "ssd"].iter().all(|name| message.contains(name)), "{message}");
    assert_eq!(qsub_at(None, "", "#$ -pe orte 4 -l tmem=1G\ntrue").unwrap().warnings.len(), 2);
}

#[test]
fn output_goes_where_each_dialect_puts_it() {
    assert_eq!(outputs("#PBS -N a%b"), ["/work/a%%b.o%A", "/work/a%%b.e%A"]);
    assert_eq!(outputs("#PBS -t 1-3 -o head:/logs/ -e err"), ["/logs/job.sh.o%A-%a", "/work/err-%a"]);
    assert_eq!(outputs("#PBS -j eo -k oe"), ["/home/ada/job.sh.e%A", ""]);
    assert_eq!(outputs("#PBS -j oe -o $PBS_JOBNAME.$PBS_JOBID"), ["/work/job.sh.%j.lab", ""]);
    assert_eq!(outputs("#PBS -J 1-3 -o out.^array_index^"), ["/work/out.%a", "/work/job.sh.e%A.%a"]);
    assert_eq!(outputs("#$ -t 1-3 -o ~/$JOB_NAME_$JOB_ID_$TASK_ID"), ["/home/ada/job.sh_%A_%a", "job.sh.e%A.%a"]);
    assert_eq!(outputs("#$ -o log -e log"), ["log", ""]);
    assert_eq!(read("#PBS -d .").spec.launch.work_dir, b"/work");
    assert_eq!(read("#$ -N x").spec.launch.work_dir, b"");
}

#[test]
fn dependencies_take_each_dialects_ids_and_names() {
    let waits = |lines| dependency::describe(&read(lines).spec.dependencies.unwrap()).replace("(unfulfilled)", "");
    assert_eq!(waits("#PBS -W depend=afterok:7.lab:8[3].lab,afteranyarray:9[]"), "afterok:7,afterok:8_3,afterany:9");
    assert_eq!(waits("#$ -hold_jid 7,align*"), "afterany:7,afterany:6");
    assert!(refusal("#PBS -W depend=beforeok:7").contains("\"beforeok\" is not one of after"));
}

#[test]
fn only_the_variables_asked_for_are_exported() {
    let exported = |lines| BString::from(read(lines).environment.encode());
    assert_eq!(exported("#PBS -v A=1,B='x,y'"), "A=1\0B=x,y\0PBS_O_HOME=/home/ada\0");
    assert_eq!(exported("#$ -V"), "HOME=/home/ada\0SGE_O_HOME=/home/ada\0");
}

#[test]
fn forms_that_real_scripts_use() {
    let job = read("#PBS -k eod -r n -m abe\n#! a comment\n#PBS -W group_list=lab -l cput=1:00:00 -q long.q@head");
    assert_eq!((job.spec.requeue, job.warnings.len(), &*job.spec.request.partitions[0]), (Requeue::Never, 2, "long.q"));
    let job = read("echo first\n#$ -N \"two words\" -R y -p -1 -m bes\n#$ -l h_rt=0:2:0,hostname=\"n*\",mf=.1G -q *.q");
    let request = &job.spec.request;
    assert_eq!((&*job.spec.name, job.spec.nice, request.time_limit.length()), ("two words", 1, Some(Seconds(120))));
    assert_eq!((&*request.groups[0].hosts[0], request.least_total(MEMORY)), ("n*", Some(GIB.div_ceil(10))));
    assert_eq!((request.partitions.len(), job.warnings.len()), (2, 1));
    assert_eq!(read("#$ -l h='!n1&!*3'").spec.request.excluded_nodes, ["n1", "n3"]);
    assert_eq!(
        qsub("-l h_rt=35 job.sh", "#$ -l h_rt=60\n").unwrap().spec.request.time_limit.length(),
        Some(Seconds(35))
    );
}

#[test]
fn scripts_are_read_as_they_were_meant() {
    for (prefix, memory) in [("#PBS", "mem"), ("#$", "h_vmem")] {
        let clean = format!("#!/bin/sh\n{prefix} -N été\n{prefix} -l {memory}=2G\ntrue\n");
        for saved in [clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), format!("\n\n  {clean}")] {
            assert_eq!(qsub("", &saved).unwrap(), qsub("", &clean).unwrap(), "{saved:?}");
        }
        assert!(refusal(&format!("{prefix} –l {memory}=2G")).ends_with(&format!("write: {prefix} -l {memory}=2G")));
        assert!(refusal(&format!("{prefix} -N “a b”")).contains("a curly quote"));
        assert!(refusal(&format!("{prefix} -N first try")).ends_with("quote that value: \"first try\""));
        assert!(read(&format!("{prefix} -o $SCRATCH/log")).warnings[0].contains("$SCRATCH stays as written"));
        assert!(read(&format!("{prefix} -l {memory}=2048")).warnings[0].contains("under 1 MiB"));
        assert_eq!(
            read(&format!("{prefix} -l {}=2G", memory.to_uppercase())).spec.request.least_total(MEMORY),
            Some(2 * GIB)
        );
    }
    assert!(read("set -e\n#PBS -l walltime=5").warnings[0].starts_with("line 2 is ignored"));
    assert!(read("#PSB -N x").warnings[0].ends_with("did you mean #PBS?"));
    assert!(read("#SBATCH -t 5").warnings[0].starts_with("the #SBATCH lines are ignored"));
    assert!(refusal("#$ -cdw").ends_with("did you mean -cwd?"));
}

#[test]
fn qalter_changes_only_what_it_names() {
    let (spec, caller) = (read("#PBS -l nodes=2,mem=1gb,walltime=60").spec, Caller::example());
    let amend = |line| Options::parse(Dialect::Torque, &caller, &words(line))?.amend(&spec, Site::without_jobs(None));
    let update = amend("-N new -l walltime=120 7").unwrap();
    assert_eq!(
        update,
        JobUpdate { name: Some("new".into()), time_limit: TimeLimit::Of(Seconds(120)), ..JobUpdate::default() }
    );
    let request = amend("-l pmem=2gb").unwrap().request.unwrap();
    assert_eq!((request.demands.len(), request.least_total(MEMORY)), (1, Some(4 * GIB)));
    assert!(amend("-S /bin/zsh").is_err());
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn no_directive_panics(
        prefix in r"#PBS|#\$",
        option in "-(l (nodes=|select=|place=|mem=|h_rt=|ncpus=|gres=)?|W depend=|pe smp |pe pairs |[tJoqvap] |hold_jid )",
        value in r#"([0-9]{1,10}|ppn=|ncpus=|mem=|afterok|gb|/job|[-+:,.=%@$~*é\[\]"' ]){0,7}"#,
    ) {
        if let Ok(job) = qsub("", format!("{prefix} {option}{value}\ntrue\n")) {
            prop_assert!(job.spec.request.least().tasks > 0);
        }
    }
}
