"""Daemons are killed and frozen at random moments."""

import signal
import time

from cluster import CONTROLLERS, MINORITY, NODES, Cluster, Load, report


class Signals(Cluster):
    def victims(self):
        """A minority, which more often than not has the leader."""
        names = [self.leader(), *self.random.sample(self.followers(), MINORITY)]
        return names[:MINORITY] if self.random.random() < 0.6 else names[1:]

    def test_killed_and_frozen_daemons(self):
        with Load(self) as load:
            for _ in range(12):
                victims = [*self.victims(), self.random.choice(NODES)]
                for host in victims:
                    time.sleep(self.random.uniform(0, 0.3))
                    self.daemons[host].send_signal(self.random.choice([signal.SIGKILL, signal.SIGSTOP]))
                load.goes_on()
                for host in victims:
                    self.daemons[host].send_signal(signal.SIGCONT)
                    if self.has_exited(host):
                        self.start(host)

    def test_all_controllers_and_the_login_host_killed_at_once(self):
        with Load(self) as load:
            for _ in range(4):
                time.sleep(self.random.uniform(0, 1))
                for host in [*CONTROLLERS, "login"]:
                    self.daemons[host].kill()
                for host in [*CONTROLLERS, "login"]:
                    self.kill(host)
                    self.start(host)
                load.goes_on()

    def test_a_frozen_leader_is_left_about_as_quickly_as_a_dead_one(self):
        token = self.rota("token", "create")
        pauses = {signal.SIGKILL: [], signal.SIGSTOP: []}
        for number in [*pauses] * 4:
            self.await_health()
            leader, began = self.leader(), time.monotonic()
            self.daemons[leader].send_signal(number)
            self.rota("sbatch", "--hold", "--wrap=true")
            pauses[number].append(time.monotonic() - began)
            self.rota("sbatch", "--hold", "--wrap=true", ROTA_SOCKET="", ROTA_TOKEN=token, ROTA_TIMEOUT="10")
            self.kill(leader)
            self.start(leader)
        dead, frozen = (sorted(times)[2] for times in pauses.values())
        report(f"median pause {dead:.2f} s after SIGKILL, {frozen:.2f} s after SIGSTOP")
        self.assertLess(frozen, dead + 1)
