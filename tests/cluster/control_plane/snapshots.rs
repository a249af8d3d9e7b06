//! The log is compacted, and a controller that missed it catches up from a snapshot.

use super::{compact_past, leave_alone, member, three_controllers, with_role};
use crate::harness::eventually;

#[test]
fn a_follower_is_restored_from_a_snapshot_with_the_history() {
    let cluster = three_controllers("snapshot_entries = 20");
    cluster.run("sbatch --wait -o /dev/null --wrap true");
    let follower = cluster.kill(&with_role(&cluster, "follower"));
    cluster.run("sbatch --wait -o /dev/null --array=1-10 --wrap true");
    compact_past(&cluster, 100);
    let everything = "rota jobs --stale --json && rota history --stale --json";
    let expected = cluster.run(everything);

    // A leader keeps the entries that its next try will send, snapshot or not. A new one has planned no such try.
    cluster.run("rota cluster transfer");
    cluster.revive(&follower);
    eventually(|| cluster.log(&follower).contains("installed the leader's snapshot"), true);
    assert!(member(&cluster, &follower)["snapshot_index"].as_u64() > Some(100));
    leave_alone(&cluster, &follower);
    assert_eq!(cluster.run(everything), expected);

    // What it was sent is on its own disk too.
    cluster.revive(&cluster.kill(&follower));
    assert_eq!(cluster.run("rota history --stale | grep -ci completed"), "11");
}
