//! Jobs of several parts, and steps across them.

use super::*;

const THREE_NODES: &str = "DefMemPerCPU=500\nNodeName=n[1-3] CPUs=4 RealMemory=8000";
const WHO: &str = "sh -c 'echo $0 $SLURM_PROCID/$SLURM_NTASKS $SLURMD_NODENAME $SLURM_JOB_ID $PMI_JOBID'";

#[test]
fn srun_and_salloc_get_all_parts_and_number_their_tasks_as_one() {
    let cluster = Cluster::start(THREE_NODES);
    assert_eq!(
        cluster.run(format!("srun -l -w n2 {WHO} ocean : -N2 {WHO} air | sort")),
        "0: ocean 0/3 n2 1 1.0\n1: air 1/3 n1 1 1.0\n2: air 2/3 n3 1 1.0"
    );
    assert_eq!(cluster.try_run("srun true : sh -c 'exit 3'").code, 3);
    cluster.await_output("sacct -nP -j 3+1 -o JobID,State,ExitCode", "3+1|FAILED|3:0\n3+1.0|FAILED|3:0");

    let inside = "echo $SLURM_JOB_NODELIST_HET_GROUP_1; srun -o a echo first : -o b echo second; cat a b";
    assert_eq!(cluster.run(format!("salloc -Q : -w n3 sh -c '{inside}'")), "n3\nfirst\nsecond");
    assert_eq!(
        cluster.run("salloc -Q -N2 srun -n1 printenv SLURMD_NODENAME : -n1 printenv SLURMD_NODENAME | sort"),
        "n1\nn2"
    );
    assert_mentions(cluster.refused("salloc : srun --het-group=2 true"), "there is no part 2: job 8 has 2 parts");
    assert_mentions(cluster.refused("srun -N2 true : -N2 true"), "cannot all fit on 3 nodes");
    assert_mentions(cluster.refused("sbatch -a 1-2 : --wrap true"), "cannot be an array");
    cluster.await_output("squeue -h", "");
}

#[test]
fn the_parts_wait_together_and_run_again_together() {
    let cluster = Cluster::start(THREE_NODES);
    let gate = cluster.submit(format!("-w n2 -c4 --wrap '{GATE}'"));
    cluster.await_state(&gate, "RUNNING");
    let script = "#!/bin/sh\n#SBATCH -w n1 --requeue -d singleton\n#SBATCH hetjob\n#SBATCH -w n2 -d singleton\n\
                  srun --het-group=1 touch ran.${SLURM_RESTART_COUNT:-0}\n[ -e ran.1 ] || sleep 600";
    cluster.write("job.sh", script);
    assert_mentions(cluster.run("rota check job.sh | sed -n '/^part /,$p'"), "n2");
    let job = cluster.submit("job.sh");
    assert_eq!(cluster.run(format!("squeue -h -j {job} -o '%i %T' | sort")), "2+0 PENDING\n2+1 PENDING");
    assert_mentions(cluster.run(format!("rota why {job}")), "part 1: needs 1 CPU");
    cluster.run(format!("scontrol update JobId={job} Comment=both; scontrol update JobId={job}+1 Comment=last"));
    assert_eq!(cluster.run(format!("squeue -h -j {job} -o '%i %k' | sort")), "2+0 both\n2+1 last");
    assert_mentions(cluster.refused(format!("scontrol update JobId={job}+1 ReqNodeList=n1")), "cannot all fit");

    cluster.run("touch go");
    cluster.await_file("ran.0");
    cluster.reboot("n2");
    cluster.run(format!("rota wait {job}+1"));
    assert_eq!(
        cluster.run(format!("sacct -nXPD -j {job} -o JobID,State")),
        "2+0|NODE_FAIL\n2+0|COMPLETED\n2+1|NODE_FAIL\n2+1|COMPLETED"
    );
}
