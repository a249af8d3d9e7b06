//! The commands of Grid Engine.

use super::{TWO_NODES, json, words};
use crate::harness::{Cluster, Options, assert_mentions};

fn start() -> Cluster {
    let config = r#"
        nodes = [{ names = "n[1-2]", cpus = 4, memory = "8G" }]
        partitions = [{ name = "all.q", nodes = "ALL" }]
        [qsub]
        dialect = "sge"
        environments.wide = { rule = "round_robin" }
        environments.threads = { rule = "one_host", scopes = { h_vmem = "job" } }
    "#;
    Options::toml(config).start()
}

#[test]
fn slots_are_spread_by_the_environments_rule() {
    let cluster = start();
    cluster.write("job", "#$ -cwd -j y\necho $NSLOTS $NHOSTS $SGE_TASK_ID; cut -d' ' -f1-3 $PE_HOSTFILE; exit 2\n");
    let ran = cluster.try_run("qsub -sync y -pe wide 4 job");
    assert_eq!(
        (ran.code, &*ran.stdout),
        (2, "Your job 1 (\"job\") has been submitted\nJob 1 exited with exit code 2.")
    );
    assert_eq!(cluster.read("job.o1"), "4 2 undefined\nn1 2 all.q@n1\nn2 2 all.q@n2");
    cluster.try_run("qsub -sync y -pe smp 2-16 job");
    assert_eq!(words(&cluster.read("job.o2"), 0), ["4", "1", "undefined"]);
}

#[test]
fn memory_that_slots_multiply_is_spelled_out() {
    let cluster = start();
    assert!(cluster.refused("qsub -pe smp 4 -l h_vmem=6G -b y true").contains("24G"));
    let warned = cluster.try_run("qsub -h -pe smp 4 -l h_vmem=2G -b y true");
    assert!(warned.code == 0 && warned.stderr.contains("takes 8G"), "{warned:?}");
    assert_eq!(cluster.try_run("qsub -h -pe threads 4 -l h_vmem=6G -b y true").stderr, "");
}

#[test]
fn arrays_and_holds_by_name_show_in_qstat() {
    let cluster = start();
    assert_eq!(cluster.run("qstat"), "");
    assert_eq!(
        cluster.run("qsub -terse -h -N first -t 1-5:2 -cwd -o '$JOB_NAME_$TASK_ID' -b y 'echo $SGE_TASK_ID'"),
        "1.1-5:2"
    );
    cluster.run("qsub -N second -hold_jid 'f*' -cwd -o all -b y 'cat first_*'");
    let table = cluster.run("qstat -u '*'");
    let (array, waiting) = (words(&table, 2), words(&table, 3));
    assert_eq!([array[0], array[2], array[4], array[8], waiting[4]], ["1", "first", "hqw", "1-5:2", "hqw"]);
    assert!(cluster.run("qstat -j second").contains("\njid_predecessor_list:       1\n"));
    assert_eq!(cluster.run("qstat -xml").matches("<job_list state=\"pending\">").count(), 2);

    cluster.run("qdel 1.3 && qalter -h U first");
    cluster.await_state("2", "COMPLETED");
    assert_eq!(cluster.read("all"), "1\n5");
    assert_eq!(cluster.refused("qstat -j 2"), "Following jobs do not exist: \n2");
    assert_eq!(words(&cluster.run("qhost -h n2"), 3)[..3], ["n2", "-", "4"]);
}

#[test]
fn request_files_give_defaults_that_the_script_and_the_command_line_override() {
    let cluster = Cluster::start("NodeName=n1\nPartitionName=a Nodes=n1 Default=YES\nPartitionName=b Nodes=n1");
    cluster.run("mkdir project");
    cluster.write(".sge_request", "\u{feff}# mine\r\n-l h_rt=100,h_vmem=1G\r\n\r\n-N home -A lab -q b\r\n");
    cluster.write("project/.sge_request", "-l h_rt=200 -N project\n");
    cluster.write("project/job.sh", "#$ -h -N script -q a\ntrue\n");
    let submitted = |options: &str| {
        let job = &json(&cluster, format!("cd project; rota show --json $(qsub -terse {options})"))[0];
        ["name", "account", "partitions", "time_limit_seconds", "memory_bytes"]
            .map(|key| job[key].to_string())
            .join(" ")
    };
    assert_eq!(submitted("-h -b y true"), r#""project" "lab" ["b"] 200 1073741824"#);
    assert_eq!(submitted("-l h_rt=300 job.sh"), r#""script" "lab" ["a"] 300 1073741824"#);

    cluster.write("project/.sge_request", "\n-cdw\n");
    let refusal = cluster.refused("cd project; qsub job.sh");
    assert!(refusal.contains("project/.sge_request: line 2"), "{refusal}");
}

#[test]
fn a_backslash_in_a_path_is_kept() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run(r"mkdir 'a\b'; cd 'a\b'; echo echo one | qsub -N x -W block=true; echo echo two | qsub -sync y -cwd -o 'c\$JOB_ID'");
    assert_eq!([r"a\b/x.o1", r"a\b/c\2"].map(|path| cluster.read(path)), ["one", "two"]);
}

#[test]
fn one_large_node_does_not_hide_that_slots_multiply_memory() {
    let cluster = Cluster::start("NodeName=n[1-2] CPUs=8 RealMemory=64G\nNodeName=big CPUs=8 RealMemory=1T");
    let warning = cluster.try_run("echo true | qsub -h -pe smp 8 -l h_vmem=8G").stderr;
    assert!(warning.contains("h_vmem=8G counts 8 times, so the job takes 64G"), "{warning}");
}

#[test]
fn qacct_has_a_record_for_each_run_and_sums_them_up() {
    let cluster = start();
    cluster.try_run(
        "qsub -v HOME -cwd -sync y -N sweep -P lab -t 1-2 -b y 'exit $SGE_TASK_ID'; qsub -h -N gone -b y true",
    );
    let fields =
        |options: &str, names: &str| cluster.run(format!("qacct {options} | awk '/^({names}) /{{print $2}}' | xargs"));
    assert_eq!(fields("-j 1 -t 2", "project|jobnumber|taskid|failed|exit_status"), "lab 1 2 0 2");
    assert_eq!(cluster.refused("qacct -j gone"), "error: job name gone not found");
    cluster.run("qdel gone");
    assert_eq!(fields("-o -j 'g*' -d 1", "jobname|start_time|failed"), "gone -/- 100");
    assert_eq!(cluster.refused("qacct -j 1 -e 200001010000"), "error: job id 1 not found");
    let sums = cluster.run("qacct -P -q all.q");
    assert_eq!(
        [&words(&sums, 0)[..3], &words(&sums, 2)[..2]].concat(),
        ["PROJECT", "QUEUE", "WALLCLOCK", "lab", "all.q"]
    );
}

#[test]
fn the_xml_of_qstat_has_what_portals_read() {
    let cluster = start();
    cluster.run("qsub -v HOME -cwd -h -P lab -l h_rt=600 -b y sleep 600");
    let listed = cluster.try_run("qstat -ext -urg -xml -r -u '*'");
    assert_eq!(listed.stderr, "");
    for element in ["<JB_project>lab<", "<hard_request name=\"h_rt\">600<", "<hard_req_queue>all.q<"] {
        assert_mentions(&listed.stdout, element);
    }
    assert!(!cluster.run("qstat -r -xml -j 1").contains("JB_ja_tasks"));
    cluster.run("qrls 1");
    cluster.await_state("1", "RUNNING");
    let details = cluster.run("qstat -r -xml -j 1");
    ["<JB_ja_tasks>", "<JAT_start_time>", "<QR_name>all.q<"].iter().for_each(|it| assert_mentions(&details, it));
    assert_eq!(words(&cluster.run("qstat -ext"), 2)[4..6], ["lab", "r"]);
}

#[test]
fn qconf_lists_and_qmod_changes() {
    let cluster = start();
    assert_eq!(cluster.run("qconf -sql -sel"), "all.q\nn1\nn2");
    assert_mentions(cluster.run("qconf -spl"), "threads\nwide");
    assert_eq!(words(&cluster.run("qconf -sp wide"), 2), ["allocation_rule", "$round_robin"]);
    assert_eq!(words(&cluster.run("qconf -sq all.q"), 1), ["hostlist", "n1", "n2"]);
    assert_eq!(words(&cluster.run("qconf -sc | grep ^h_vmem"), 0)[2..6], ["MEMORY", "<=", "YES", "YES"]);
    assert_mentions(cluster.run("qconf -se n2"), "slots=4,h_vmem=8.0G");
    assert_mentions(cluster.refused("qconf -mq all.q"), "rota config apply");

    assert_mentions(cluster.run("qmod -d all.q '*@n1'"), "changed state of \"all.q@n1\" (disabled)");
    cluster.run("qsub -v HOME -cwd -b y sleep 600");
    assert_eq!(cluster.run("squeue -h -o %r"), "PartitionDown");
    cluster.run("qmod -e all.q");
    cluster.await_output("squeue -h -o '%T %N'", "RUNNING n2");
    cluster.run("qmod -sj 1");
    cluster.await_state("1", "SUSPENDED");
    cluster.run("qmod -usj 1");
    cluster.await_state("1", "RUNNING");
    cluster.run("qmod -e all.q@n1 && qmod -d all.q@n2 && qmod -rj 1");
    cluster.await_output("squeue -h -o '%T %N'", "RUNNING n1");
}

#[test]
fn qrsh_runs_a_command_in_a_new_job_or_on_a_host_of_the_present_one() {
    let cluster = start();
    let ran = cluster.try_run("echo piped | qrsh -v HOME -pe smp 2 -l h_rt=60 'cat; echo $NSLOTS $JOB_ID; exit 4'");
    assert_eq!((ran.code, &*ran.stdout), (4, "piped\n2 1"));
    assert_eq!(cluster.run("echo 'echo $JOB_NAME' | qlogin -v HOME"), "QLOGIN");
    assert_eq!(cluster.run("echo piped | qrsh -v HOME -nostdin -noshell sh -c 'cat; echo \"a  b\"'"), "a  b");
    let inherit =
        "qrsh -inherit -nostdin -V n2 'echo $HOSTNAME $JOB_ID'; qrsh -inherit n3 true 2>/dev/null || echo refused";
    cluster.write("job", inherit);
    cluster.run("qsub -v HOME -sync y -cwd -o out -pe wide 2 job");
    assert_eq!(cluster.read("out"), "n2 4\nrefused");
}
