//! Reservations for groups, of CPUs, and that repeat.

use crate::harness::{Cluster, assert_mentions};

#[test]
fn both_commands_make_and_show_them() {
    let cluster = Cluster::start("NodeName=n[1-2] CPUs=4 RealMemory=8000");
    let create = "scontrol create reservation ReservationName=course StartTime=2099-01-03T09:00 Duration=120";
    assert_mentions(cluster.refused(format!("{create} Nodes=ALL CoreCnt=3")), "cannot be divided evenly");
    cluster.run(format!("{create} Nodes=ALL CoreCnt=6 Groups=staff,games Users=bin Flags=WEEKDAY"));
    cluster.run("scontrol update ReservationName=course Users=daemon");
    let shown = cluster.run("scontrol -o show reservation course");
    // The third is a Saturday.
    for words in ["StartTime=2099-01-05T09:00:00", "CoreCnt=6 Flags=WEEKDAY,", "Users=daemon Groups=staff,games "] {
        assert_mentions(&shown, words);
    }

    let create = "rota reservations create tests -w n1 --start 2099-01-10T10:00 --for 1h --repeat daily -u @staff";
    assert_mentions(cluster.refused(format!("{create} --cpus-per-node 2")), "node n1 has 1 CPU that no other");
    cluster.run(format!("{create} --cpus-per-node 1"));
    assert_mentions(cluster.run("rota reservations | grep tests | xargs"), "daily 1 CPU of n1 @staff");
    cluster.run("scontrol update ReservationName=tests Flags=-DAILY");
    assert_mentions(cluster.run("scontrol show reservation tests"), "Flags=SPEC_NODES");
}
