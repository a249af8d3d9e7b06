"""The controllers go by names, and name servers die."""

import select
import socket
import threading

from cluster import CONTROLLERS, Cluster, Load, report
from network import shell

SERVERS = ["10.77.0.252", "10.77.0.253"]
TYPE_A = b"\0\1"


def answer(query, addresses):
    """To a question for NAME.test."""
    name, end = query[13 : 13 + query[12]].decode(), query.index(0, 12) + 5
    records = []
    if query[end - 4 : end - 2] == TYPE_A and name in addresses:
        records.append(b"\xc0\x0c" + TYPE_A + b"\0\1\0\0\0\x3c\0\4" + socket.inet_aton(addresses[name]))
    return query[:2] + b"\x81\x80\0\1\0" + bytes([len(records)]) + bytes(4) + query[12:end] + b"".join(records)


class NameServers(Cluster):
    def prepare(self):
        shell("".join(f"ip address add {server}/24 dev switch; " for server in SERVERS) + "ip link set lo up")
        (self.dir / "resolv.conf").write_text("".join(f"nameserver {server}\n" for server in SERVERS))
        shell(f"mount --bind {self.dir}/resolv.conf /etc/resolv.conf")
        self.addCleanup(shell, "umount /etc/resolv.conf")

        sockets = [self.enterContext(socket.socket(type=socket.SOCK_DGRAM)) for _ in SERVERS]
        for server, address in zip(sockets, SERVERS):
            server.bind((address, 53))
        self.dead, done = 0, threading.Event()

        def serve():
            while not done.is_set():
                for server in select.select(sockets[self.dead :], [], [], 0.1)[0]:
                    query, asker = server.recvfrom(512)
                    server.sendto(answer(query, self.network.addresses), asker)

        thread = threading.Thread(target=serve)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(done.set)

    def address(self, host):
        return f"{host}.test:7410" if host in CONTROLLERS else super().address(host)

    def test_failover_needs_no_name_server(self):
        with Load(self) as load:
            for self.dead in (1, 2):
                self.await_health()
                self.kill(dead := self.leader())
                report(f"{self.dead} dead: {load.goes_on(20):.1f} s")
                self.dead = 0
                self.start(dead)

    def test_a_token_works_without_the_first_name_server(self):
        token = self.rota("token", "create")
        self.dead = 1
        self.rota("sbatch", "--wait", "--wrap=true", ROTA_SOCKET="", ROTA_TOKEN=token)
