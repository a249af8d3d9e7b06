"""Nothing is broken, but the disks or a link are slow."""

import os
import time
from pathlib import Path

from cluster import Cluster, Load, report
from network import shell


class SlowDisks(Cluster):
    snapshot_entries = 20

    def prepare(self):
        shell(f"cc -shared -fPIC -o {self.dir}/slow.so {Path(__file__).with_name('slow-sync.c')}")
        self.controller_wrapper = ["env", f"LD_PRELOAD={self.dir}/slow.so", f"SLOW_SYNC={self.dir}/delay"]

    def delay_syncs(self, milliseconds):
        (self.dir / "delay").write_text(str(milliseconds))

    def test_a_leader_is_elected_and_keeps_its_place(self):
        with Load(self, users=2) as load:
            for milliseconds in (250, 1000):
                self.await_health()
                self.delay_syncs(milliseconds)
                self.kill(dead := self.leader())
                report(f"{milliseconds} ms: {load.goes_on(4):.1f} s")
                term = self.status()["term"]
                load.goes_on(20)
                self.assertEqual(self.status()["term"], term)
                self.delay_syncs(0)
                self.start(dead)

    def test_a_slow_call_is_not_called_an_outage(self):
        self.await_health()
        self.delay_syncs(5000)
        ran = self.attempt("sbatch", "--hold", "--wrap=true")
        self.assertEqual(ran.returncode, 0, ran.stderr)
        self.assertRegex(ran.stderr, "it is up and c. leads")


class SlowLinks(Cluster):
    def submit_large_script(self, node, **options):
        script = f"#!/bin/sh\nexit\n{os.urandom(750_000).hex()}\n"
        began = time.monotonic()
        self.rota("sbatch", "--wait", f"--nodelist={node}", "--output=/dev/null", text=script, **options)
        return f"{time.monotonic() - began:.1f} s"

    def test_a_large_job_arrives_with_a_token(self):
        token = self.rota("token", "create")
        for rate in ("10mbit", "1mbit"):
            # The tests' own commands reach the hosts through the bridge.
            shell(f"tc qdisc replace dev switch root tbf rate {rate} burst 16kb latency 400ms")
            report(f"{rate}: {self.submit_large_script('n1', ROTA_SOCKET='', ROTA_TOKEN=token)}")

    def test_a_large_job_leaves_a_login_host_and_reaches_a_node(self):
        for host in ("login", "n1"):
            self.network.throttle(host, "2mbit")
        report(self.submit_large_script("n1"))

    def test_a_large_job_crosses_slow_links_between_the_controllers(self):
        self.await_health()
        for host in self.followers():
            self.network.throttle(host, "2mbit")
        report(self.submit_large_script("n1"))
        self.rota("cluster", "verify")
