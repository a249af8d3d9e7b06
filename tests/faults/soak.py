"""Load and faults for a long time. Memory, open files and the log's use of the disk must level off."""

import os
import resource
import signal
import time
from pathlib import Path

from cluster import CONTROLLERS, NODES, Cluster, Load, report

SECONDS = float(os.environ.get("SOAK_MINUTES", "30")) * 60
# These are never killed, since a restart would hide a leak.
WITNESSES = ["c1", "n1", "login"]
# Beyond a quarter. The log takes disk in segments of 16 MiB, and the history's cache fills slowly.
SLACK = {"MiB of memory": 32, "open files": 24, "MiB of log": 48}


class Soak(Cluster):
    snapshot_entries = 1000

    def measure(self):
        sample = {}
        for host in WITNESSES:
            process = Path(f"/proc/{self.daemons[host].pid}")
            pages = int((process / "statm").read_text().split()[1])
            sample[host, "MiB of memory"] = pages * resource.getpagesize() >> 20
            sample[host, "open files"] = len(os.listdir(process / "fd"))
        for name in CONTROLLERS:
            sample[name, "MiB of log"] = 16 * len(os.listdir(self.dir / name / "data/log"))
        return sample

    def disturb(self):
        host = self.random.choice([self.leader(), self.random.choice([*CONTROLLERS, *NODES])])
        fault, seconds = self.random.choice(["kill", "freeze", "isolate", "transfer"]), self.random.uniform(0, 4)
        if fault == "transfer":
            self.attempt("cluster", "transfer", "c1")
        elif fault == "isolate":
            self.network.isolate([host])
            time.sleep(seconds)
            self.network.heal()
        elif fault == "freeze" or host in WITNESSES:
            self.daemons[host].send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            self.daemons[host].send_signal(signal.SIGCONT)
        else:
            self.kill(host)
            time.sleep(seconds)
            self.start(host)

    def test_soak(self):
        samples, deadline = [], time.monotonic() + SECONDS
        with Load(self, users=2, script_bytes=20_000) as load:
            while time.monotonic() < deadline or len(samples) < 3:
                self.disturb()
                load.goes_on(40)
                samples.append(self.measure())
        third = len(samples) // 3
        peaks = {
            key: [max(sample[key] for sample in part) for part in (samples[third : 2 * third], samples[2 * third :])]
            for key in samples[0]
        }
        report(f"{len(samples)} faults; peaks in the second and the last third")
        for (host, what), (middle, last) in peaks.items():
            report(f"{host}: {middle}, {last} {what}")
        self.assertEqual([key for key, (middle, last) in peaks.items() if last > middle * 1.25 + SLACK[key[1]]], [])
