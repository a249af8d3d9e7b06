"""One user sends too much, sends nonsense, or never reads. Everyone else is served as before."""

import contextlib
import os
import resource
import socket
import ssl
import struct
import time

from cluster import Cluster, report

DATA, HEADERS, RESET, SETTINGS, GO_AWAY = 0, 1, 3, 4, 7
END_STREAM, END_HEADERS = 1, 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
RUDE_USER = 4321
QUICK_SECONDS = 5


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def call(stream, method, message=b"", stated_bytes=None):
    """A gRPC call as HTTP/2 frames. With `stated_bytes`, the rest of its message never comes."""
    fields = {":method": "POST", ":scheme": "http", ":path": f"/rota.v1.Rota/{method}"}
    fields["content-type"] = "application/grpc"
    block = b"".join(bytes([0, len(name)]) + name.encode() + bytes([len(it)]) + it.encode() for name, it in fields.items())
    body = struct.pack(">BI", 0, stated_bytes or len(message)) + message
    return frame(HEADERS, END_HEADERS, stream, block) + frame(DATA, 0 if stated_bytes else END_STREAM, stream, body)


def outcome(connection):
    """Of the only call on it."""
    reader = connection.makefile("rb")
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while len(head := reader.read(9)) == 9:
            reader.read(int.from_bytes(head[:3]))
            kind, flags = head[3:5]
            if kind == DATA:
                return "answered"
            if kind in (RESET, GO_AWAY) or (kind == HEADERS and flags & END_STREAM):
                break
    return "refused"


class Overload(Cluster):
    def setUp(self):
        super().setUp()
        resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
        self.rota("sbatch", "--wait", "--wrap=true")
        # With a token, this also shows that a new connection gets through.
        self.token = self.rota("token", "create")

    def to_agent(self):
        connection = self.enterContext(socket.socket(socket.AF_UNIX))
        os.seteuid(RUDE_USER)
        try:
            connection.connect(f"{self.dir}/login/socket")
        finally:
            os.seteuid(0)
        connection.settimeout(QUICK_SECONDS)
        return connection

    def to_controller(self, name):
        return self.enterContext(socket.create_connection((self.network.addresses[name], 7410), QUICK_SECONDS))

    def with_tls(self, name):
        context = ssl.create_default_context(cafile=self.dir / "login/ca.pem")
        context.check_hostname = False
        context.set_alpn_protocols(["h2"])
        return self.enterContext(context.wrap_socket(self.to_controller(name)))

    def megabytes(self, host):
        with open(f"/proc/{self.daemons[host].pid}/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize() >> 20

    def assert_others_are_served(self):
        waits = []
        for variables in [{}, {"ROTA_SOCKET": "", "ROTA_TOKEN": self.token}] * 5:
            began = time.monotonic()
            self.rota("sbatch", "--wait", "--wrap=true", ROTA_TIMEOUT="30", **variables)
            waits.append(time.monotonic() - began)
        report(f"another's job takes at most {max(waits):.2f} s")
        self.assertLess(max(waits), QUICK_SECONDS)
        self.assertEqual([host for host in self.daemons if self.has_exited(host)], [])

    def test_oversized_and_malformed_requests(self):
        opening, leader = PREFACE + frame(SETTINGS, 0, 0), self.leader()
        connection = self.to_agent()
        connection.sendall(opening + call(1, "ListNodes"))
        self.assertEqual(outcome(connection), "answered")
        for request in [
            opening + call(1, "Submit", stated_bytes=1 << 30),
            opening + call(1, "Submit", b"\xff" * 100),
            opening + call(1, "Submit", b"\x12\x00" * 1000),
            opening + call(1, "NoSuchCall"),
            opening + frame(HEADERS, END_HEADERS, 1, b"\xff" * 100),
            b"GET / HTTP/1.1\r\nHost: rota\r\n\r\n",
        ]:
            for connection in (self.to_agent(), self.with_tls(leader), self.to_controller(leader)):
                connection.sendall(request)
                self.assertEqual(outcome(connection), "refused", request[:80])
        stranger = self.with_tls(leader)
        stranger.sendall(opening + call(1, "Submit", stated_bytes=100 << 20))
        self.assertEqual(outcome(stranger), "refused")
        self.assertIn("max_script", self.attempt("sbatch", text="#!/bin/sh\n" + ": padding\n" * 600_000).stderr)
        self.assert_others_are_served()

    def test_a_client_that_never_reads(self):
        for _ in range(100):
            self.rota("sbatch", "--hold", "--wrap=true", f"--comment={os.urandom(500).hex()}", "--chdir=" + "/deep" * 700)
        before = {host: self.megabytes(host) for host in ("login", self.leader())}
        for _ in range(40):
            calls = b"".join(call(stream, "ListJobs") for stream in range(1, 200, 2))
            self.to_agent().sendall(PREFACE + frame(SETTINGS, 0, 0) + calls)
        self.assert_others_are_served()
        growth = {host: self.megabytes(host) - size for host, size in before.items()}
        report(f"4000 unread listings take {growth} MiB")
        self.assertLess(max(growth.values()), 200)

    def test_thousands_of_connections(self):
        connections = [self.to_agent() for _ in range(9000)]
        self.assertEqual(connections[-1].recv(1), b"", "one beyond the user's share is closed")
        leader = self.leader()
        silent = [self.to_controller(leader) for _ in range(3000)]
        self.assertEqual(silent[0].recv(1), b"", "the oldest handshake gives way")
        self.assert_others_are_served()
