"""The network is cut, in one direction or in both."""

import time

from cluster import CONTROLLERS, MINORITY, Cluster, Load, eventually


class Partitions(Cluster):
    def test_the_leader_is_cut_off(self):
        with Load(self) as load:
            for _ in range(3):
                self.await_health()
                leader = self.leader()
                self.network.isolate([leader])
                load.goes_on()
                self.assertNotEqual(self.leader(), leader)
                self.network.heal()

    def test_one_way_cuts(self):
        with Load(self) as load:
            for is_deaf in (True, False):
                self.await_health()
                sides = [self.followers(), [self.leader()]]
                self.network.cut_one_way(*(sides if is_deaf else reversed(sides)))
                load.goes_on(20)
                self.network.heal()

    def test_a_flapping_follower_does_not_depose_the_leader(self):
        with Load(self, users=1) as load:
            self.await_health()
            before, follower = self.status(), self.followers()[0]
            for only_from_the_leader in [False, True] * 3:
                if only_from_the_leader:
                    self.network.cut_one_way([before["leader"]], [follower])
                else:
                    self.network.isolate([follower])
                time.sleep(self.random.uniform(1, 3))
                self.network.heal()
                load.goes_on()
            after = self.status()
            self.assertEqual((after["leader"], after["term"]), (before["leader"], before["term"]))

    def test_an_agent_is_stranded_with_the_minority(self):
        script = "echo $SLURMD_NODENAME >>began; until [ -e go ]; do sleep 0.1; done; touch ended; exit 7"
        job = self.rota("sbatch", "--parsable", "--nodelist=n1", f"--wrap={script}")
        eventually((self.dir / "began").exists, "the job")
        self.await_health()
        self.network.isolate([self.leader(), *self.followers()[: MINORITY - 1], "n1"])

        stranded = self.attempt("sbatch", "--hold", "--wrap=true", via="n1", ROTA_TIMEOUT="12")
        self.assertNotEqual(stranded.returncode, 0, f"a minority of {len(CONTROLLERS)} acknowledged a job")
        self.assertIn("quorum", stranded.stderr)
        self.rota("sbatch", "--wait", "--nodes=2", "--wrap=true")
        (self.dir / "go").touch()
        eventually((self.dir / "ended").exists, "the job to end")
        self.assertEqual(self.rota("squeue", "--noheader", "--format=%T", f"--jobs={job}"), "RUNNING")

        self.network.heal()
        self.assertEqual(self.attempt("wait", job).returncode, 7)
        self.assertEqual((self.dir / "began").read_text(), "n1\n")
        self.rota("sbatch", "--wait", "--nodes=3", "--wrap=true")
