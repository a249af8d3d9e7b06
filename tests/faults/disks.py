"""A controller's disk fills up, has a byte flipped, or is wiped."""

import re
import shutil
import subprocess

from cluster import CONTROLLERS, MINORITY, Cluster, Load, eventually, report
from network import shell


class Disks(Cluster):
    def last_words(self, name):
        eventually(lambda: self.has_exited(name), f"{name} to exit")
        self.assertEqual(self.daemons[name].returncode, 1)
        return self.log(name).splitlines()[-1]

    def restart_or_rebuild(self, name, path):
        """Says whether it found the damage. One that finds none must agree with the others."""
        self.start(name)
        eventually(lambda: self.has_exited(name) or self.attempt("cluster", "verify").returncode == 0, name)
        if not self.has_exited(name):
            return False
        self.assertRegex(self.last_words(name), re.escape(str(path)) + r"\S* is damaged")
        self.rebuild(name)
        return True

    def test_a_full_disk(self):
        folder = self.dir / "c1"
        self.kill("c1")
        shell(f"cd {self.dir}; mv c1 kept; mkdir c1; mount -t tmpfs -o size=200M disk c1; cp -a kept/. c1")
        self.addCleanup(shell, f"umount --lazy {folder}")
        self.start("c1")
        with Load(self, script_bytes=20_000) as load:
            for leads in (True, False):
                self.await_health()
                self.rota("cluster", "transfer", "c1" if leads else "c2")
                subprocess.run(["dd", "if=/dev/zero", f"of={folder}/filler", "bs=1M"], capture_output=True, check=False)
                self.assertRegex(self.last_words("c1"), re.escape(str(folder)) + ".*No space left")
                load.goes_on()
                (folder / "filler").unlink()
                self.restart_or_rebuild("c1", folder / "data")

    def flip_bytes(self, file, times):
        found = 0
        with Load(self) as load:
            for _ in range(times):
                name = self.random.choice(CONTROLLERS)
                data = self.dir / name / "data"
                eventually(lambda data=data: any(data.glob(file)), file)
                load.goes_on()
                self.await_health()
                self.kill(name)
                path = min(data.glob(file))
                with open(path, "r+b") as opened:
                    # Both sled and the log keep long runs of zeros in reserve.
                    runs = [run.span() for run in re.finditer(rb"[^\0]{4,}", opened.read())]
                    opened.seek(place := self.random.randrange(*self.random.choice(runs)))
                    flipped = opened.read(1)[0] ^ 1 << self.random.randrange(8)
                    opened.seek(place)
                    opened.write(bytes([flipped]))
                found += self.restart_or_rebuild(name, path.parent if "/" in file else path)
        report(f"{found} of {times} flips hit live data")
        return found

    def test_flipped_bytes_in_the_log(self):
        self.assertGreater(self.flip_bytes("log/*", 8), 0)

    def test_flipped_bytes_in_the_history(self):
        self.flip_bytes("history/db", 4)

    def test_flipped_bytes_in_a_snapshot(self):
        self.assertEqual(self.flip_bytes("snapshot", 3), 3)

    def test_a_wiped_folder_gives_no_vote(self):
        with Load(self) as load:
            wiped, *others = self.followers()
            self.kill(wiped)
            shutil.rmtree(self.dir / wiped / "data")
            self.start(wiped)
            self.assertIn(f"{wiped}/data holds no controller's data", self.last_words(wiped))
            load.goes_on()

            self.prepare_to_rebuild(wiped)
            for name in others[:MINORITY]:
                self.kill(name)
            self.assertIn("quorum", self.attempt("squeue", ROTA_TIMEOUT="10").stderr)
            for name in others[:MINORITY]:
                self.start(name)
            self.rota("cluster", "replace", wiped)

    def test_a_folder_that_was_rolled_back_gives_no_vote(self):
        with Load(self) as load:
            self.await_health()
            self.kill(name := self.followers()[0])
            shell(f"cd {self.dir}; cp -a {name}/data older")
            self.start(name)
            load.goes_on(20)
            self.await_health()
            self.kill(name)
            shell(f"cd {self.dir}; rm -r {name}/data; mv older {name}/data")
            self.start(name)
            self.assertRegex(self.last_words(name), "an older copy.*rota cluster replace")
            self.rebuild(name)
