//! The way back after all controllers are lost, and replicas that do not agree.

use std::fs;

use rota_controller::Restoring;
use rota_transport::{Authority, Grant, Host};

use super::{UNTIL_GO, assert_mentions, three_controllers};
use crate::harness::{Cluster, eventually};

const CONTROLLERS: [&str; 3] = ["c1", "c2", "c3"];

/// Gives the command that restores `file` in their places.
fn lose_the_controllers(cluster: &Cluster, file: &str) -> String {
    let controllers = cluster.credentials("login").controllers();
    cluster.run("mkdir lost; for name in c1 c2 c3; do rota local kill $name && mv $ROTA_LOCAL_DIR/$name lost; done");
    let options = controllers.iter().map(|it| format!(" --controller {}={}", it.name, it.address));
    format!("rota cluster restore {file} $ROTA_LOCAL_DIR{}", options.collect::<String>())
}

#[test]
fn a_restored_cluster_adopts_what_runs_and_repeats_nothing() {
    let cluster = three_controllers("");
    let script = |name: &str, wait: &str| format!("--wrap 'echo $$ >{name}; echo {name} >>ran; {wait}'");
    let token = cluster.run("rota token create");
    let old = cluster.submit(format!("--wait {}", script("old", "true")));
    let adopted = cluster.submit(script("adopted", &format!("{UNTIL_GO}; exit 7")));
    let ended_since = cluster.submit(script("ended", "until [ -e end ]; do sleep 0.05; done"));
    let ran_since = cluster.submit(format!("-d afterok:{ended_since} {}", script("pending", "true")));
    cluster.await_output("sort ran | xargs", "adopted ended old");
    cluster.run(format!("rota cluster backup saved && touch end && rota wait {ran_since}"));
    let unknown = cluster.submit(script("unknown", "exec sleep 600"));
    cluster.await_file("unknown");

    cluster.run(lose_the_controllers(&cluster, "saved"));
    CONTROLLERS.into_iter().for_each(|name| cluster.revive(name));
    cluster.await_state(&ended_since, "NODE_FAIL");
    eventually(|| cluster.try_run("kill -0 $(cat unknown)").code, 1);
    assert_eq!([cluster.state(&old), cluster.state(&adopted)], ["COMPLETED", "RUNNING"]);
    assert_mentions(cluster.refused(format!("ROTA_TOKEN={token} squeue")), "token");
    assert_eq!(cluster.run("sinfo -hNo %E | uniq"), "restored from a backup, which lacks later drains");
    cluster.run("rota resume 'n[1-2]'");
    let new = cluster.submit("--wait --wrap true");
    assert!(new.parse::<u64>().unwrap() > unknown.parse().unwrap());
    assert_eq!(cluster.try_run(format!("touch go; rota wait {adopted}")).code, 7);
    assert_eq!(cluster.run("sort ran | xargs"), "adopted ended old pending unknown");
    cluster.run("rota cluster verify");

    // A controller of the lost cluster that comes back is told so.
    cluster.kill("c1");
    assert_mentions(cluster.refused("rota controller --dir lost/c1"), "its certificate is void");
    cluster.run("sbatch --wait --wrap true");
}

#[test]
fn a_backup_that_is_not_whole_restores_nothing() {
    let cluster = three_controllers("");
    cluster.run("sbatch --hold --wrap true && rota cluster backup saved");
    let (restore, whole) = (lose_the_controllers(&cluster, "saved"), fs::read(cluster.path("saved")).unwrap());
    let mut flipped = whole.clone();
    flipped[whole.len() - 10] ^= 1;
    for (content, cause) in [(&whole[..whole.len() - 9], "cut short"), (&flipped, "damaged"), (b"text", "no backup")] {
        cluster.write("saved", content);
        assert_mentions(cluster.refused(&restore), cause);
        assert!(!cluster.dir().join("c1").exists());
    }
    cluster.write("saved", whole);
    cluster.run(format!("{restore} --next-job-id 50"));
    CONTROLLERS.into_iter().for_each(|name| cluster.revive(name));
    assert_eq!(cluster.run("sbatch --parsable --hold --wrap true; squeue -h -j 1 -o %r"), "50\nJobHeldAfterRestore");
    assert_mentions(cluster.run("rota why 1"), "restored from a backup");
}

#[test]
fn a_survivors_folder_serves_as_a_backup() {
    let cluster = three_controllers("snapshot_entries = 10");
    cluster.run("for _ in {1..7}; do sbatch --wait --wrap true; done");
    assert_mentions(cluster.refused("rota cluster backup --from $ROTA_LOCAL_DIR/c1 saved"), "is running");
    let (survivor, history) = (super::with_role(&cluster, "leader"), cluster.run("rota history --json"));
    let restore = lose_the_controllers(&cluster, "saved");
    let listing = "find lost -printf '%p %u %s %T@\\n' | sort";
    let before = cluster.run(listing);
    cluster.run(format!("rota cluster backup --from lost/{survivor} saved && {restore}"));
    assert_eq!(cluster.run(listing), before);
    CONTROLLERS.into_iter().for_each(|name| cluster.revive(name));
    assert_eq!(cluster.run("rota history --json"), history);
}

/// Starts controllers that differ in the id that each would give next.
fn diverged(next_job_ids: [u64; 3]) -> Cluster {
    let cluster = three_controllers("");
    cluster.run("rota cluster backup saved");
    lose_the_controllers(&cluster, "saved");
    let (authority, now_ms) =
        (Authority::load(&cluster.dir().join("ca")).unwrap(), rota_model::Moment::now().as_millis());
    for (position, name) in CONTROLLERS.into_iter().enumerate() {
        let (dir, backup, next_job_id) =
            (cluster.dir().join(name), &cluster.path("saved"), Some(next_job_ids[position]));
        let (cluster_id, controllers) = (authority.cluster_id(), authority.controllers());
        authority.issue(&Host::new(name, [Grant::Controller])).unwrap().save(&dir).unwrap();
        let restoring =
            Restoring { backup, cluster_id, controllers, authority: authority.certificate(), now_ms, next_job_id };
        rota_controller::restore(&dir.join("data"), position, &restoring).unwrap();
        // One that the majority contradicts may stop before it is seen to be up.
        let start = cluster.try_run(format!("rota local start {name}"));
        assert!(start.code == 0 || start.stderr.contains("differs from the majority's"), "{start:?}");
    }
    cluster
}

#[test]
fn a_replica_that_the_majority_contradicts_stops() {
    let cluster = diverged([10, 10, 20]);
    eventually(|| cluster.log("c3").contains("differs from the majority's since entry"), true);
    cluster.run("rota resume 'n[1-2]'");
    assert_eq!(cluster.submit("--wait --wrap true"), "10");
    assert_mentions(cluster.run("rota events --kind controller_differs"), "differ since entry");
    let metrics = crate::watching::metrics(&cluster);
    assert!(
        metrics.contains("\nrota_replica_mismatches_total ") && !metrics.contains("mismatches_total 0"),
        "{metrics}"
    );
}

#[test]
fn replicas_that_all_differ_raise_an_alarm_and_fail_to_verify() {
    let cluster = diverged([10, 20, 30]);
    assert_mentions(cluster.refused("rota cluster verify"), "the controllers differ");
    eventually(|| cluster.try_run("rota cluster status").stderr.contains("differs from another controller"), true);
}
