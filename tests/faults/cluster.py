"""A cluster of real daemons for one test, and users who keep it busy and check its promises."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import unittest
from pathlib import Path

from network import Network

ROTA = os.environ["ROTA"]
CONTROLLERS = [f"c{number}" for number in range(1, int(os.environ["CONTROLLERS"]) + 1)]
# How many controllers may fail.
MINORITY = len(CONTROLLERS) // 2
NODES = ["n1", "n2", "n3"]
# Far above what anything takes. It only turns a hang into a failure.
PATIENCE = 240


def eventually(probe, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return found


def report(figures):
    print(f"[{figures}] ", end="", file=sys.stderr, flush=True)


class Cluster(unittest.TestCase):
    snapshot_entries = 200
    # Controllers that the test starts by itself.
    left_stopped = ()
    # Words before a controller's command.
    controller_wrapper = ()

    def setUp(self):
        self.random = random.Random(os.environ["SEED"] + self.id())
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="rota-faults-")))
        self.dir.chmod(0o755)
        self.network = Network([*CONTROLLERS, *NODES, "login"])
        self.addCleanup(self.network.close)
        self.daemons = {}
        self.addCleanup(lambda: [self.kill(host) for host in list(self.daemons)])
        (self.dir / "rota.toml").write_text(f"""
            nodes = [{{ names = "{','.join(NODES)}", cpus = 2, memory = "1G" }}]
            partitions = [{{ name = "main", nodes = "ALL" }}]
            settings = {{ snapshot_entries = {self.snapshot_entries} }}
        """)
        self.prepare()
        members = [f"--controller={name}={self.address(name)}" for name in CONTROLLERS]
        self.rota("cluster", "init", ".", "--config=rota.toml", *members)
        self.rota("cluster", "issue", ".", *NODES, "--grant=node,root")
        self.rota("cluster", "issue", ".", "login", "--grant=login,root,admin")
        for host in self.network.addresses:
            if host not in self.left_stopped:
                self.start(host)
        eventually((self.dir / "login/socket").exists, "the login host")

    def prepare(self):
        """Runs when the network is there, and no daemon yet."""

    def run(self, result=None):
        """Shows the end of each daemon's log after a failure."""
        test = getattr(self, self._testMethodName)

        def with_logs():
            try:
                test()
            except Exception:
                traceback.print_exc()
                for host in self.network.addresses:
                    print(*(f"\n{host}: {line}" for line in self.log(host).splitlines()[-8:]), file=sys.stderr)
                raise

        setattr(self, self._testMethodName, with_logs)
        return super().run(result)

    def address(self, host):
        return f"{self.network.addresses[host]}:7410"

    def start(self, host):
        folder = self.dir / host
        agent = ["agent", f"--socket={folder}/socket", f"--address={self.address(host)}", f"--tmp-dir={self.dir}"]
        words = [*self.controller_wrapper, ROTA, "controller"] if host in CONTROLLERS else [ROTA, *agent]
        self.spawn(host, [*words, f"--dir={folder}"])

    def spawn(self, host, words):
        with open(self.dir / f"{host}.log", "a") as log:
            self.daemons[host] = subprocess.Popen(
                [*self.network.on(host), *words], stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )

    def kill(self, host):
        daemon = self.daemons.pop(host)
        if daemon.poll() is None:
            os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()

    def has_exited(self, host):
        return self.daemons[host].poll() is not None

    def log(self, host):
        path = self.dir / f"{host}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def attempt(self, *words, via="login", text="", **variables):
        environment = {"PATH": os.environ["PATH"], "ROTA_SOCKET": f"{self.dir}/{via}/socket", **variables}
        environment.setdefault("ROTA_TIMEOUT", str(PATIENCE))
        return subprocess.run(
            [ROTA, *words], input=text, cwd=self.dir, env=environment, capture_output=True, text=True,
            timeout=2 * PATIENCE, check=False,
        )  # fmt: skip

    def rota(self, *words, **options):
        ran = self.attempt(*words, **options)
        assert ran.returncode == 0, f"rota {' '.join(words)}: {ran.stdout}{ran.stderr}"
        return ran.stdout.strip()

    def status(self):
        return json.loads(self.rota("cluster", "status", "--json"))

    def leader(self):
        return eventually(lambda: self.status()["leader"], "a leader")

    def followers(self):
        leader = self.leader()
        return [name for name in CONTROLLERS if name != leader]

    def await_health(self):
        def is_whole():
            members = self.status()["members"]
            return all(member["role"] in ("leader", "follower") and member["lag"] < 20 for member in members)

        eventually(is_whole, "all controllers")

    def prepare_to_rebuild(self, name):
        """The runbook for a controller whose data is of no use, up to `rota cluster replace`."""
        self.kill(name)
        subprocess.run(["find", self.dir / name, "-mindepth", "1", "-delete"], check=True)
        token = self.rota("host", "invite", name, "--grant=controller")
        self.rota("host", "join", token, f"--dir={name}", f"--address={self.address(name)}")
        starts = self.log(name).count("has started")
        self.start(name)
        eventually(lambda: self.log(name).count("has started") > starts, f"{name} to start")

    def rebuild(self, name):
        self.prepare_to_rebuild(name)
        self.rota("cluster", "replace", name)


class Load:
    """Submits jobs while it is entered. On leaving, it checks that exactly the acknowledged ones ran, each once."""

    def __init__(self, cluster, users=3, script_bytes=0):
        self.cluster, self.script_bytes = cluster, script_bytes
        self.accepted, self.failures, self.waits = [], [], []
        self.enough = threading.Event()
        self.users = [threading.Thread(target=self.submit) for _ in range(users)]

    def __enter__(self):
        for user in self.users:
            user.start()
        self.goes_on()
        return self

    def submit(self):
        while not self.enough.wait(0.05):
            script = f"#!/bin/sh\necho $SLURM_JOB_ID >>ran\nexit\n{os.urandom(self.script_bytes // 2).hex()}\n"
            began = time.monotonic()
            ran = self.cluster.attempt("sbatch", "--parsable", "--output=/dev/null", text=script)
            self.waits.append(time.monotonic() - began)
            if ran.returncode == 0:
                self.accepted.append(int(ran.stdout))
            else:
                self.failures.append(ran.stderr)

    def goes_on(self, jobs=10):
        """Waits for more submissions, and gives the longest time that one of those took."""
        before = len(self.waits)
        eventually(lambda: len(self.waits) >= before + jobs, "submissions")
        assert not self.failures, self.failures[0]
        return max(self.waits[before:])

    def __exit__(self, failure, *_):
        self.enough.set()
        if failure:
            return
        for user in self.users:
            user.join()
        assert not self.failures, self.failures[0]
        cluster = self.cluster
        eventually(lambda: not cluster.rota("squeue", "--noheader"), "the queue to empty")
        ran = sorted(map(int, (cluster.dir / "ran").read_text().split()))
        cluster.assertEqual(ran, sorted(set(self.accepted)))
        cluster.assertEqual(len(ran), len(self.accepted))
        states = cluster.rota("sacct", "-nPX", "--starttime=now-1days", "--format=state").split()
        cluster.assertEqual(states, ["COMPLETED"] * len(ran))
        cluster.await_health()
        cluster.rota("cluster", "verify")
        report(f"{len(ran)} jobs, longest wait {max(self.waits):.2f} s")
