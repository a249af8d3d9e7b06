//! Seeing what a job uses while it runs.

use nix::sys::signal::Signal;

use super::*;
use crate::harness::Options;

/// Holds as many MiB as its argument says, and then the file `held.RANK` exists.
const HOLD: &str =
    r#"ballast=$(head -c "$1"M /dev/zero | tr '\0' x); touch "held.$SLURM_PROCID"; sleep 600; : "$ballast""#;

fn number(cluster: &Cluster, script: String) -> u64 {
    cluster.run(script).parse().unwrap_or(0)
}

#[test]
fn sstat_finds_the_largest_task_among_the_nodes_through_any_controller() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    cluster.write("hold.sh", HOLD);
    let job = cluster.submit("-N2 -n4 --wrap 'srun bash -c \"bash hold.sh \\$((SLURM_PROCID == 2 ? 60 : 1))\"'");
    (0..4).for_each(|rank| cluster.await_file(format!("held.{rank}")));
    let largest = format!("sstat -nP -j {job} -o JobID,NTasks,Nodelist,MaxRSSNode,MaxRSSTask");
    cluster.await_output(&largest, &format!("{job}.0|4|n[1-2]|n2|2"));
    eventually(|| number(&cluster, format!("sstat -nP --noconvert -j {job}.0 -o MaxRSS")) >= 60 << 20, true);
    assert!(number(&cluster, format!("sstat -nP --noconvert -j {job}.batch -o MaxRSS")) < 60 << 20);
    assert!(number(&cluster, format!("sstat -nP -j {job} -o MaxDiskWrite")) >= 60 << 20);
    assert_eq!(
        cluster.run(format!("sstat -anPi -j {job} | cut -d'|' -f1,2 | xargs")),
        format!("{job}.batch|n1 {job}.0|n1 {job}.0|n2")
    );
    assert_mentions(cluster.try_run(format!("sstat -j {job}.7")).stderr, "does not run");

    // Nothing of this is written, and a new leader needs nothing from the old.
    let log = "rota cluster status --json | grep applied | tr -dc '0-9\\n' | sort -n | tail -1";
    let before = cluster.run(log);
    cluster.run(format!("{largest}; rota show {job}; sinfo -o %O"));
    assert!(!before.is_empty());
    assert_eq!(cluster.run(log), before);
    cluster.kill("leader");
    cluster.await_output(&largest, &format!("{job}.0|4|n[1-2]|n2|2"));

    cluster.signal("n2", Signal::SIGSTOP);
    let partial = cluster.try_run(format!("sstat -nP -j {job} -o NTasks"));
    cluster.signal("n2", Signal::SIGCONT);
    assert_eq!(partial.stdout, "2");
    assert_mentions(partial.stderr, "no sample has come from n2");
}

#[test]
fn every_dialect_shows_what_a_running_or_suspended_job_has_used() {
    let cluster = Cluster::start(ONE_NODE);
    let burn = "(until read -ra stat </proc/$BASHPID/stat; ((stat[13] + stat[14] > 110)); do :; done)";
    cluster.write("hold.sh", HOLD);
    let job = start(&cluster, "--mem=400M", &format!("{burn}; touch ready; bash hold.sh 40"));
    cluster.await_file("held.0");
    let now = format!("rota show --json {job} | grep -A4 '\"now\"' | grep memory_bytes | tr -dc 0-9");
    eventually(|| number(&cluster, now.clone()) >= 40 << 20, true);
    cluster.run(format!("scontrol suspend {job}"));
    cluster.await_state(&job, "SUSPENDED");
    cluster.await_output(format!("rota show {job} | grep -c 'n1: .*M now, and [1-9].* of CPU time so far'"), "1");
    cluster.await_output(format!("ROTA_QSUB_DIALECT=torque qstat -f {job} | grep -c 'used.cput = 00:00:0[1-9]'"), "1");
    cluster.await_output(format!("ROTA_QSUB_DIALECT=sge qstat -j {job} | grep -c 'cpu=00:00:0[1-9]'"), "1");
    cluster.await_output(format!("sstat -nP -j {job} -o AveCPU | grep -c '00:00:0[1-9]'"), "1");

    let efficiency =
        format!("seff {job} | grep -cE '^CPU Utilized: 00:00:0[1-9]|^Memory Efficiency: [1-9][0-9][.].* of 400.00 MB'");
    cluster.await_output(&efficiency, "2");
    cluster.run(format!("scontrol resume {job}; scancel {job}"));
    cluster.await_state(&job, "CANCELLED");
    assert_mentions(cluster.run(format!("seff {job}")), "State: CANCELLED");
    assert_eq!(cluster.run(format!("seff {job} | grep -cE '^Memory Efficiency: [1-9][0-9][.]'")), "1");
    let held = cluster.submit("--hold --wrap true");
    assert_mentions(cluster.run(format!("seff {held}")), "the job has not run");
}

#[test]
fn a_nodes_load_is_the_kernels_and_unknown_without_its_agent() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.kill("n2");
    cluster.await_output(
        "sinfo -hN -o '%N %O %e' | sed -E 's/ [0-9]+[.][0-9]{2} [1-9][0-9]*$/ known/' | xargs",
        "n1 known n2 N/A N/A",
    );
    let free = number(&cluster, "scontrol show node n1 | grep -oP 'FreeMem=\\K[0-9]+'".into());
    let available = number(&cluster, "awk '/MemAvailable/ { print int($2 / 1024) }' /proc/meminfo".into());
    assert!((available / 2..available * 2).contains(&free), "{free} is not about {available}");
}

#[test]
fn listpids_tells_tasks_from_their_children() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.write("task.sh", "sleep 600 & echo $! >child.$SLURM_PROCID; echo $$ >task.$SLURM_PROCID; wait");
    let job = cluster.submit("-n2 --wrap 'srun --mpi=none sh task.sh'");
    let pid = |file: &str| {
        eventually(|| cluster.read(file).is_empty(), false);
        cluster.read(file)
    };
    let rows = [0, 1]
        .map(|n| format!("{} {job} 0 {n} {n} {} {job} 0 - -", pid(&format!("task.{n}")), pid(&format!("child.{n}"))));
    let list = format!(
        "ROTA_SOCKET=$ROTA_LOCAL_DIR/n1/{} scontrol listpids {job}.0 | xargs",
        rota_transport::socket::FILE_NAME
    );
    cluster.await_output(list, &format!("PID JOBID STEPID LOCALID GLOBALID {}", rows.join(" ")));
    assert_mentions(cluster.refused("scontrol listpids"), "no process");
}

#[test]
#[ignore = "needs root"]
fn others_see_a_jobs_sums_but_not_its_tasks_and_neither_if_jobs_are_private() {
    for (private, sums) in [("", 1), ("PrivateData=jobs,nodes", 0)] {
        let cluster = Options::slurm_conf(&format!("{ONE_NODE}\n{private}")).shared().start();
        let (alice, bob) = (cluster.as_user(1), cluster.as_user(2));
        let job = start(&alice, "", "touch ready; sleep 600");
        alice.await_output(format!("sstat -nP -j {job} -o NTasks"), "1");
        assert_eq!(bob.try_run(format!("sstat -nP -j {job} -o NTasks")).stdout, "");
        bob.await_output(format!("rota show {job} | grep -c 'of CPU time so far'"), &sums.to_string());
        bob.await_output("scontrol show nodes | grep -c 'CPULoad=[0-9]'", &sums.to_string());
        let on_node = format!("ROTA_SOCKET=$ROTA_LOCAL_DIR/n1/{}", rota_transport::socket::FILE_NAME);
        assert_mentions(alice.run(format!("{on_node} scontrol listpids")), "batch");
        bob.refused(format!("{on_node} scontrol listpids"));
        assert_mentions(
            bob.refused(format!("sbcast -j {job} job.sh copy")),
            if sums == 1 { "only its owner" } else { "no job" },
        );

        // The commands look the job up first, so the call itself is tried too.
        let samples = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let credentials = cluster.credentials("login");
            let channel = credentials.controller_channel(&credentials.controllers()[0]).unwrap();
            let mut request = tonic::Request::new(rota_proto::SampleJobsRequest {
                jobs: vec![job.parse().unwrap()],
                with_tasks: false,
            });
            let user = rota_model::User { uid: rota_model::Uid(2), gid: 2, name: "bin".into(), groups: Vec::new() };
            rota_transport::caller::vouch(request.metadata_mut(), &user);
            rota_rpc::rota_client::RotaClient::new(channel).sample_jobs(request).await.unwrap().into_inner()
        });
        assert_eq!(samples.shares.len(), sums);
    }
}
