"""The controller c1 runs in a virtual machine, whose power is cut while it is the only one with the latest jobs."""

import os
import time
from pathlib import Path

from cluster import CONTROLLERS, MINORITY, ROTA, Cluster, Load, eventually, report
from nbd import Disk
from network import shell

CUTS = int(os.environ.get("POWER_CUTS", "5"))
BOOT = Path(__file__).parent.parent / "cgroup/with-cgroup2"
GUEST = f"""
    busybox ip address add 10.0.2.15/24 dev eth0 && busybox ip link set eth0 up
    busybox ip route add default via 10.0.2.2
    busybox mount -t ext4 /dev/vda /mnt && exec {ROTA} controller --dir /mnt --listen 0.0.0.0:7410
"""
HALVES = [CONTROLLERS[1 : 1 + MINORITY], CONTROLLERS[1 + MINORITY :]]


class Power(Cluster):
    snapshot_entries = 100
    left_stopped = ("c1", *HALVES[1])

    def boot(self, disk):
        devices = (
            f"-drive if=virtio,format=raw,file=nbd:unix:{self.dir}/nbd"
            " -nic user,model=virtio-net-pci,ipv6=off,hostfwd=tcp::7410-:7410"
        )
        variables = [f"TMPDIR={self.dir}", "GUEST_MODULES=virtio_blk virtio_net ext4", f"QEMU_OPTIONS={devices}"]
        starts = self.log("c1").count("has started")
        disk.power_on()
        self.spawn("c1", ["env", *variables, BOOT, "sh", "-c", GUEST])
        eventually(lambda: self.has_exited("c1") or self.log("c1").count("has started") > starts, "the guest")
        self.assertFalse(self.has_exited("c1"), "it cannot use what the power cut left")

    def test_power_cuts(self):
        shell(f"cd {self.dir}; truncate -s 1G image; mkfs.ext4 -q -E lazy_itable_init=0 -d c1 image")
        disk = Disk(self.dir / "image", self.dir / "nbd", self.random)
        self.addCleanup(disk.close)
        (up, down), lost = HALVES, 0
        self.boot(disk)
        with Load(self, script_bytes=100_000) as load:
            for _ in range(CUTS):
                load.goes_on(30)
                time.sleep(self.random.uniform(0, 2))
                for name in ["c1", *up]:
                    self.kill(name)
                lost += disk.lose_power()
                # The other half has heard nothing since the last cut, so what c1 has lost is lost for good.
                up, down = down, up
                self.boot(disk)
                for name in up:
                    self.start(name)
            load.goes_on()
            for name in down:
                self.start(name)
        report(f"{CUTS} cuts lost {lost} unflushed blocks")
