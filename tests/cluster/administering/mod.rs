//! An administrator's changes undo nothing unnoticed, and lose nothing unasked.

mod policy;
mod programs;

use crate::harness::{Cluster, Options, assert_mentions};

const SITE: &str = r#"
nodes = [{ names = "n[1-2]", cpus = 2, memory = "4G" }]
partitions = [{ name = "main", nodes = "ALL" }]
accounts = { physics = { max_jobs = 5 } }
"#;

fn site() -> Cluster {
    Options::toml(SITE).start()
}

#[test]
fn a_stale_file_undoes_no_newer_change() {
    let cluster = site();
    cluster.run("rota config show | sed 's/max_jobs = 5/max_jobs = 6/' >edited.toml");
    cluster.run("scontrol update PartitionName=main State=DOWN");
    assert_mentions(cluster.refused("rota config apply --yes edited.toml"), "the file is from revision 1");
    assert_mentions(cluster.refused("rota config apply --dry-run edited.toml"), "the file is from revision 1");
    assert_mentions(cluster.run("rota config apply --dry-run --if-revision 2 edited.toml"), "-state = \"down\"");
    assert_eq!(cluster.run("sinfo -ho %a"), "down");
    assert_mentions(cluster.refused("rota config apply --if-revision 1 edited.toml"), "it is at revision 2");
    cluster.run("rota config apply --if-revision 2 edited.toml");
    assert_eq!(cluster.run("sinfo -ho %a; rota config apply edited.toml"), "up\nno difference");
}

#[test]
fn earlier_revisions_are_shown_and_restored() {
    let mut cluster = site();
    let first = cluster.run("rota config show");
    cluster.run("scontrol update PartitionName=main MaxTime=10; scontrol update PartitionName=main MaxTime=20");
    cluster.stop();
    cluster.resume();
    assert_eq!(cluster.run("rota config history | awk 'NR > 1 { print $1 }' | xargs"), "1 2 3");
    assert_eq!(cluster.run("rota config show --revision 1"), first);
    assert_mentions(cluster.refused("rota config show --revision 9"), "the cluster keeps 1 to 3");
    cluster.run("rota config restore 2");
    assert_eq!(cluster.run("sinfo -ho %l; rota config show | head -1"), "10:00\n# revision 4");
}

#[test]
fn a_slurm_conf_does_not_wipe_the_accounts() {
    let cluster = site();
    cluster.write("slurm.conf", "NodeName=n[1-2] CPUs=2 RealMemory=4096\nPartitionName=main Nodes=ALL\n");
    cluster.run("rota config apply -y --if-revision 1 --slurm-conf slurm.conf");
    assert_mentions(cluster.run("rota config show"), "physics");
    cluster.write("site.cfg", "Account - 'arts'");
    let unasked = cluster.refused("rota config apply --if-revision 2 --slurm-conf slurm.conf --dump site.cfg");
    assert_mentions(unasked, "these accounts go, with their members and limits: physics");
}

#[test]
fn a_shorter_history_needs_a_yes() {
    let cluster = site();
    cluster.write("short.toml", format!("{SITE}settings = {{ history = '40d' }}"));
    let complaint = cluster.refused("rota config apply short.toml");
    assert_mentions(&complaint, "history shrinks from 400d to 40d");
    assert_mentions(&complaint, "give --yes");
    cluster.run("rota config apply --yes short.toml");
}

#[test]
fn a_reservation_over_running_jobs_names_them_and_needs_a_yes() {
    let cluster = site();
    let job = cluster.submit("-w n1 -t 120 --wrap 'sleep 600'");
    cluster.await_state(&job, "RUNNING");
    let native = |options: &str| format!("rota reservations create --maintenance --for 1h {options}");
    let complaint = cluster.refused(native("soon -w ALL --start now+1hours"));
    assert_mentions(&complaint, "1 job may still run on these nodes");
    assert_mentions(&complaint, &format!(": {job} of "));
    cluster.run(native("elsewhere -w n2"));
    cluster.run(native("later -w ALL --start now+3hours"));
    cluster.run(native("soon -w ALL --start now+1hours --yes"));

    let slurm = "scontrol create reservation ReservationName=m Nodes=n1 Duration=10 Users=root Flags=MAINT";
    assert_mentions(cluster.refused(slurm), "Requested nodes are busy");
    assert_mentions(cluster.refused("scontrol update ReservationName=later StartTime=now"), "nodes are busy");
    cluster.run(format!("{slurm},IGNORE_JOBS && scontrol update ReservationName=m Duration=20"));
}

#[test]
fn a_reservation_is_only_for_declared_accounts() {
    let cluster = site();
    assert_mentions(cluster.refused("rota reservations create r -w n1 -A label"), "there is no account \"label\"");
    cluster.run("rota reservations create r -w n1 -A physics");
}

#[test]
fn the_site_decides_whether_a_reboot_reruns_jobs_and_they_say_so() {
    for (requeue, shown, state) in [(false, "0", "NODE_FAIL"), (true, "1", "COMPLETED")] {
        let cluster = Options::toml(&format!("{SITE}settings = {{ requeue = {requeue} }}")).start();
        let script = |file: &str| format!("--wrap '[ -e {file} ] || {{ touch {file}; sleep 600; }}'");
        let job = cluster.submit(format!("-w n1 {}", script("first")));
        let never = cluster.submit(format!("-w n1 --no-requeue {}", script("second")));
        ["first", "second"].into_iter().for_each(|file| cluster.await_file(file));
        assert_eq!(cluster.run("squeue -hS i -O Requeue | xargs"), format!("{shown} 0"));
        cluster.reboot("n1");
        cluster.await_state(&job, state);
        cluster.await_state(&never, "NODE_FAIL");
    }
}

#[test]
fn removing_limits_or_administrators_needs_a_yes() {
    let cluster = Options::toml(&format!("administrators = ['ada']\nusers.bob.max_jobs = 1{SITE}")).start();
    cluster.write("bare.toml", SITE);
    let complaint = cluster.refused("rota config apply bare.toml");
    assert_mentions(&complaint, "limits of these users go: bob");
    assert_mentions(&complaint, "these administrators go: ada");
}
