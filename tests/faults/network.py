"""Hosts on one bridge, each in a network namespace with a firewall of its own."""

import subprocess


def shell(script):
    subprocess.run(["bash", "-ec", script], check=True, timeout=120)


class Network:
    def __init__(self, hosts):
        self.addresses = {host: f"10.77.0.{number}" for number, host in enumerate(hosts, 1)}
        shell("ip link add switch type bridge; ip address add 10.77.0.254/24 dev switch; ip link set switch up")
        for host, address in self.addresses.items():
            shell(f"""
                ip netns add {host}
                ip link add to-{host} up master switch type veth peer name eth0 netns {host}
                ip -n {host} address add {address}/24 dev eth0
                ip -n {host} link set eth0 up
                ip -n {host} link set lo up
            """)
        self.deaf = set()

    @staticmethod
    def on(host):
        """The words that run a command there."""
        return ["nsenter", f"--net=/run/netns/{host}"]

    def cut_one_way(self, senders, receivers):
        sources = ", ".join(self.addresses[host] for host in senders)
        rule = f"type filter hook input priority 0; ip saddr {{ {sources} }} drop;"
        for host in receivers:
            self.nft(host, f"table ip faults {{\nchain input {{\n{rule}\n}}\n}}\n")
            self.deaf.add(host)

    def isolate(self, hosts):
        others = [host for host in self.addresses if host not in hosts]
        self.cut_one_way(hosts, others)
        self.cut_one_way(others, hosts)

    def throttle(self, host, rate):
        """In both directions, with the deep queue of a home router."""
        shaper = f"root tbf rate {rate} burst 16kb latency 400ms"
        shell(f"tc -n {host} qdisc replace dev eth0 {shaper}; tc qdisc replace dev to-{host} {shaper}")

    def heal(self):
        while self.deaf:
            self.nft(self.deaf.pop(), "delete table ip faults\n")

    def nft(self, host, rules):
        subprocess.run([*self.on(host), "nft", "-f", "-"], input=rules, text=True, check=True, timeout=60)

    def close(self):
        shell("".join(f"ip link delete to-{host}; ip netns delete {host}; " for host in self.addresses))
        shell("ip link delete switch")
