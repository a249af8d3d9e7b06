"""A new leader takes over a large cluster."""

import subprocess
import tempfile
import unittest

from cluster import CONTROLLERS, ROTA

CONFIG = """
nodes = [{ names = "n[1-200]", cpus = 1, memory = "1G" }]
partitions = [{ name = "main", nodes = "ALL" }]
settings = { node_timeout = "20s" }
"""
SCRIPT = """
job=$(sbatch --parsable -N 200 --wrap 'touch began; until [ -e go ]; do sleep 0.1; done')
next=$(sbatch --parsable -N 200 --wrap true)
until [ -e began ]; do sleep 0.1; done
rota local kill leader
sleep 25
touch go
rota wait $job $next
! grep 'a node does not answer' $ROTA_LOCAL_DIR/c?/log
"""


class Crowd(unittest.TestCase):
    def test_no_healthy_node_is_taken_for_silent(self):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        with tempfile.TemporaryDirectory() as folder:
            words = [ROTA, "local", f"--controllers={len(CONTROLLERS)}", "--config=/dev/stdin", "--", "sh", "-ec", SCRIPT]
            ran = subprocess.run(words, input=CONFIG, cwd=folder, capture_output=True, text=True, timeout=900, check=False)
        self.assertEqual(ran.returncode, 0, ran.stdout + ran.stderr)
