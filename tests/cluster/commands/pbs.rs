//! The commands of Torque and PBS Pro.
//!
//! A job that may be killed as it starts has `-v HOME`. In the tester's own profile, it could leave a lock behind.

use super::{TWO_NODES, json, words};
use crate::harness::{Cluster, assert_mentions};

#[test]
fn a_torque_job_has_its_nodes_variables_and_two_files() {
    let cluster = Cluster::start(TWO_NODES);
    let script = "#PBS -N hi -l nodes=2:ppn=2 -d . -v A='x,y'\nxargs <$PBS_NODEFILE; echo $PBS_JOBID $PBS_NP $A $B $1; pwd >&2\n";
    cluster.write("job.pbs", script);
    assert_eq!(cluster.run("B=hidden qsub -F one job.pbs"), "1.lab");
    cluster.await_state("1", "COMPLETED");
    assert_eq!(cluster.read("hi.o1"), "n1 n1 n2 n2\n1.lab 4 x,y one");
    assert_eq!(cluster.read("hi.e1"), cluster.run("pwd -P"));
    let attributes = cluster.run("qstat -f -1 1.lab");
    let wanted = ["Job Id: 1.lab", "    job_state = C", "    exit_status = 0", "    exec_host = n1/0-1+n2/0-1"];
    assert!(wanted.iter().all(|wanted| attributes.lines().any(|line| line == *wanted)), "{attributes}");
}

#[test]
fn arrays_are_named_and_filed_in_each_dialects_way() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "echo $PBS_ARRAYID/$PBS_ARRAY_INDEX\n");
    assert_eq!(cluster.run("mkdir logs; qsub -h -t 1,3 -j oe -o logs job"), "1[].lab");
    assert_eq!(
        cluster.run("qsub -W depend=afterokarray:1[].lab -z -j oe -o last job; qstat | cut -c1-8 | xargs"),
        "Job ID -------- 1[].lab 2.lab"
    );
    assert_eq!(
        words(&cluster.run("qstat -t '1[]'"), 3),
        ["1[3].lab", "job", "root", "0", "H", "main"].map(|it| it.replace("root", &cluster.run("id -un")))
    );
    cluster.run("qrls '1[].lab'");
    cluster.await_state("2", "COMPLETED");
    assert_eq!(cluster.run("cd logs; grep '' *"), "job.o1-1:1/\njob.o1-3:3/");
    cluster.run("qsub -J 0-2:2 -W block=true -j oe -o 'pro.^array_index^' job");
    assert_eq!(cluster.run("grep '' pro.*"), "pro.0:/0\npro.2:/2");
}

#[test]
fn pbs_pro_places_chunks_and_keeps_ended_jobs_behind_x() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "#PBS -l select=2:ncpus=2:mpiprocs=2:ompthreads=1 -l place=scatter -o out\nxargs <$PBS_NODEFILE; echo $NCPUS; exit 4\n");
    assert_eq!(cluster.try_run("qsub -W block=true job").code, 4);
    assert_eq!(cluster.read("out"), "n1 n1 n2 n2\n1");

    let codes = ["1", "9"].map(|id| cluster.try_run(format!("ROTA_QSUB_DIALECT=pbspro qstat {id}")).code);
    assert_eq!(codes, [35, 153]);
    let job = &json(&cluster, "qstat -x -f -F json 1")["Jobs"]["1.lab"];
    assert_eq!(serde_json::json!([job["job_state"], job["Exit_status"]]), serde_json::json!(["F", 4]));
    assert_eq!(job["Resource_List"]["select"], "2:ncpus=2:mpiprocs=2");
    assert!(cluster.run("qstat -B -f").starts_with("Server: lab\n"));
}

#[test]
fn every_dialect_controls_the_others_jobs() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit("--begin=now+1hour --wrap true");
    let letter = || words(&cluster.run("qstat @lab"), 2)[4].to_owned();
    assert_eq!(letter(), "W");
    cluster.run(format!("qhold {id}.lab && qalter -N renamed -l walltime=1:00:00,nodes=2 {id}"));
    assert_eq!(
        (letter(), cluster.run("squeue -h -o '%j %l %D %r'")),
        ("H".into(), "renamed 1:00:00 2 JobHeldUser".into())
    );
    assert_eq!(
        cluster.run(format!("ROTA_QSUB_DIALECT=sge qdel {id}")),
        format!("{} has deleted job {id}", cluster.run("id -un"))
    );
    assert_eq!(cluster.state(&id), "CANCELLED");
    assert_eq!(cluster.try_run("qdel 99").code, 153);
    cluster.run("echo 'sleep 600' | qsub -v HOME -o /dev/null -j oe && scancel --name=STDIN");
    cluster.await_output("qstat", "");
}

#[test]
fn an_interactive_job_runs_in_the_allocation() {
    let cluster = Cluster::start(TWO_NODES);
    assert_eq!(cluster.run("echo 'echo $PBS_ENVIRONMENT $PBS_NP' | qsub -I -l nodes=1:ppn=3"), "PBS_INTERACTIVE 3");
    assert_eq!(cluster.try_run("qsub -I -x 'exit 5'").code, 5);
}

#[test]
fn pbsnodes_lists_and_drains() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("pbsnodes -o -N 'new disk' n2");
    assert_eq!(words(&cluster.run("pbsnodes -ln"), 0), ["n2", "offline", "new", "disk"]);
    assert!(cluster.run("pbsnodes n1").starts_with("n1\n     state = free\n     np = 4\n     properties = ssd\n"));
    assert_eq!(json(&cluster, "pbsnodes -c n2 && pbsnodes -a -F json")["nodes"]["n2"]["state"], "free");
}

#[test]
fn pvmem_limits_each_process_of_a_chunk() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "ulimit -v\n");
    cluster
        .run("qsub -W block=true -l select=2:ncpus=2:mem=1gb,pvmem=235gb -j oe -o out -N a-name-of-many-letters job");
    assert_eq!(cluster.run("tail -n 1 out"), (235 << 20).to_string());
    assert!(cluster.run("qstat -w 1").contains(" a-name-of-many-letters "));
}

#[test]
fn every_task_of_a_scattered_array_is_shown_with_the_whole_list() {
    let cluster = Cluster::start(TWO_NODES);
    let indices: Vec<_> = (1..=40).map(|n| (2 * n * n).to_string()).collect();
    let list = indices.join(",");
    cluster.submit(format!("--array={list}%1 --wrap 'sleep 300'"));
    cluster.await_state("1_2", "RUNNING");
    let stepped = indices.iter().map(|index| format!("{index}-{index}:1")).collect::<Vec<_>>().join(",");
    let check = |counts: &str, throttle: u32| {
        let array = &json(&cluster, "ROTA_QSUB_DIALECT=pbspro qstat -f -F json '1[]'")["Jobs"]["1[].lab"];
        assert_eq!((&array["array_indices_submitted"], &array["array_state_count"]), (&(*list).into(), &counts.into()));
        assert!(cluster.run("qstat -f '1[]'").contains(&format!("job_array_request = {list}")));
        assert!(cluster.run("ROTA_QSUB_DIALECT=sge qstat -j 1").contains(&stepped));
        cluster.run(format!("rota update 1_2 --array={list}%{throttle}"));
        assert!(cluster.run("scontrol show job 1_2").contains(&format!("ArrayTaskId=2 ArrayTaskThrottle={throttle}")));
        assert_eq!(json(&cluster, "rota show --json 1_2")[0]["array"]["throttle"], throttle);
    };
    check("Queued:39 Running:1 Exiting:0 Expired:0", 1);
    // The record under the array's id now leaves the queue.
    cluster.run("scancel --state=PENDING 1");
    check("Queued:0 Running:1 Exiting:0 Expired:39", 2);

    // No such record is left, in the queue or the history, of an array whose tasks have all started.
    cluster.run("scancel 1");
    let id = cluster.submit(format!("--wait --array={list} --wrap true"));
    let ended = json(&cluster, format!("ROTA_QSUB_DIALECT=pbspro qstat -x -f -F json '{id}[]'"));
    assert_eq!(ended["Jobs"][format!("{id}[].lab")]["array_indices_submitted"], list);
}

#[test]
fn qselect_prints_the_jobs_that_pass_every_test() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("for options in '-N small' '-h -N big -l ncpus=4,mem=2gb' '-h -t 1-2 -p -5'; do echo sleep 600 | qsub -v HOME $options; done");
    cluster.await_state("1", "RUNNING");
    for (options, ids) in [
        ("-u $(id -un)", "1.lab 2.lab 3[].lab"),
        ("-s R", "1.lab"),
        ("-s QH -l ncpus.gt.1,mem.ge.2gb", "2.lab"),
        ("-h u -N big", "2.lab"),
        ("-T -p .lt.0", "3[1].lab 3[2].lab"),
        ("-N other", ""),
    ] {
        assert_eq!(cluster.run(format!("ids=$(qselect {options}) && echo \"$ids\" | xargs")), ids, "{options}");
    }
    assert_mentions(cluster.refused("qselect -N ''"), "is empty");
}

#[test]
fn a_job_is_signalled_run_again_and_traced() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "trap 'exit 7' USR1; touch ready-${SLURM_RESTART_COUNT:-0}; while :; do sleep 0.1; done");
    cluster.run("qsub -v HOME -d . job");
    cluster.await_file("ready-0");
    cluster.run("qrerun 1.lab");
    cluster.await_file("ready-1");
    assert_eq!(cluster.try_run("qsig -s SIGUSR1 1.lab && rota wait 1").code, 7);
    assert_eq!([cluster.try_run("qsig 1").code, cluster.try_run("qrerun 9").code], [35, 153]);

    let trace = cluster.run("tracejob -v -n 3 1.lab");
    for line in ["Job: 1.lab\n", "S    Job requeued at request of ", "S    Job started: on n", " Exit_status=7 "] {
        assert_mentions(&trace, line);
    }
    assert_eq!(trace.matches("  A    user=").count(), 2);
}

#[test]
fn pbsdsh_runs_a_program_on_the_slots_of_its_job() {
    let cluster = Cluster::start(TWO_NODES);
    let each = r#"for options in '' -u '-n 3' '-h n2' '-s -c 3' '-c 5'; do
        pbsdsh $options -- sh -c 'echo $HOSTNAME:$PBS_NODENUM:$PBS_VNODENUM' | sort | xargs
    done; pbsdsh -n 4 true; pbsdsh -u false 2>/dev/null"#;
    cluster.write("job", each);
    assert_eq!(cluster.try_run("qsub -v HOME -l nodes=2:ppn=2 -j oe -o out job && rota wait 1").code, 1);
    let lines = [
        "n1:0:0 n1:0:1 n2:1:2 n2:1:3",
        "n1:0:0 n2:1:2",
        "n2:1:3",
        "n2:1:2",
        "n1:0:0 n1:0:1 n2:1:2",
        "n1:0:0 n1:0:0 n1:0:1 n2:1:2 n2:1:3",
        "pbsdsh: error: the job has the slots 0 to 3",
    ];
    assert_eq!(cluster.read("out"), lines.join("\n"));
    assert_mentions(cluster.refused("pbsdsh true"), "only within a job");
}
