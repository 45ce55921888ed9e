"""Throwaway hosts with a real init and sshd, driven through tools/lab."""

import functools
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.mirror import CHECKOUT
from tests.support.prerequisites import missing
from tests.support.process import TIMEOUT, Process

TOOL = CHECKOUT / "tools/lab"
# The first boot of a kind may build its image, or queue behind another worker's build.
BOOT_TIMEOUT = 1200
# OpenSSH's default key exchange costs 0.2 s of processor time for each connection.
_CHEAP_SSH = "KexAlgorithms curve25519-sha256\nCiphers aes128-gcm@openssh.com\n"


@functools.cache
def _check():
    return Process([TOOL, "check"]).wait(None)


def require_lab():
    if (check := _check()).returncode:
        missing(check.stderr)


class Lab:
    """One private network of hosts, in a folder of its own. Leaving the `with` block removes it."""

    def __init__(self, cheap_ssh=False, disk_size=""):
        require_lab()
        base = Path(os.environ.get("LAB_DIR", "/var/tmp/etcdward-lab"))
        self.folder = Path(tempfile.mkdtemp(prefix=f"{base.name}-", dir=base.parent))
        self.ssh_config = self.folder / "ssh_config"
        self._cheap_config = self.folder / "cheap_ssh_config"
        if cheap_ssh:
            self._cheap_config.write_text(f"{_CHEAP_SSH}Include {self.ssh_config}\n")
            self.ssh_config = self._cheap_config
        self._tool = ["env", f"LAB_DIR={self.folder}", f"LAB_DISK={disk_size}", str(TOOL)]
        # Put this before a command to run it in the lab's network. The command keeps the process ID.
        self.launcher = [*self._tool, "run"]
        self.hosts = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()
        self._cheap_config.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            self.folder.rmdir()

    def up(self, *names, index=None, kind="systemd"):
        """Boot hosts in parallel. New ones take the free indexes from `index` on; known ones keep their disk."""
        if kind == "kubelet" and not shutil.which("micromamba"):
            missing("kubelet hosts need micromamba, to fetch the kubelet from conda-forge")
        for name in names:
            if name not in self.hosts:
                taken = {number for number, _ in self.hosts.values()}
                self.hosts[name] = (next(number for number in range(index or 1, 254) if number not in taken), kind)
        boots = [Process([*self._tool, "up", name, *self.hosts[name]]) for name in names]
        # Let every boot end before any fails the test, or one could outlast the teardown.
        for boot in [boot.wait(None, BOOT_TIMEOUT) for boot in boots]:
            boot.wait()

    def address(self, name):
        return f"10.77.0.{self.hosts[name][0]}"

    def exec(self, name, *command, expect=0, input=b"", timeout=TIMEOUT):
        """Run a command as root in a host, even one that is cut off."""
        return Process([*self._tool, "exec", name, *command], input=input).wait(expect, timeout)

    def sh(self, name, script, **options):
        """Run a shell script as root in a host, and return what it printed, stripped."""
        return self.exec(name, "sh", "-ec", script, **options).stdout.strip()

    def run(self, *command, expect=0, timeout=TIMEOUT, **options):
        """Run a command on this machine's files, in the lab's network."""
        return Process([*self.launcher, *command], **options).wait(expect, timeout)

    def has_ended(self, name):
        """A host stops running commands a while before its shutdown is over, and until then it cannot be booted."""
        return "populated 0" in (self.folder / f"cgroup/host-{name}/cgroup.events").read_text()

    def crash(self, *names):
        self._on_each("crash", names)

    def cut(self, *names):
        self._on_each("cut", names)

    def heal(self, *names):
        self._on_each("heal", names)

    def down(self, *names):
        """Remove these hosts and their disks, or with no name the whole lab."""
        self._on_each("down", names)
        if not names:
            Process([*self._tool, "down"]).wait()
        for name in names or list(self.hosts):
            del self.hosts[name]

    def save_disks(self, *names):
        """As a snapshot of each machine would. The hosts crash, and boot again."""
        self.crash(*names)
        for name in names:
            Process(["cp", "-a", self._disk(name), self._disk(name, "saved")]).wait()
        self.up(*names)

    def roll_back(self, *names):
        self.crash(*names)
        for name in names:
            shutil.rmtree(self._disk(name))
            self._disk(name, "saved").rename(self._disk(name))
        self.up(*names)

    def clone(self, name, twin):
        """Boot a copy of a host's saved disk, at a new address."""
        self.up(twin, kind=self.hosts[name][1])
        self.crash(twin)
        self._disk(name, "saved").rename(self._disk(twin, "saved"))
        (self._disk(twin, "saved") / "etc/ssh/ssh_host_ed25519_key").unlink()
        shutil.rmtree(self._disk(twin))
        self._disk(twin, "saved").rename(self._disk(twin))
        self.up(twin)

    def _disk(self, name, which="disk"):
        return self.folder / "hosts" / name / which

    def import_image(self, image, programs, *names):
        """Give kubelet hosts a container image with the programs of a folder, such as `mirror.programs()`."""
        command = [f"{TOOL}-kubelet", "oci", image, *sorted(Path(programs).iterdir())]
        archive = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT).stdout
        for name in names:
            # The kubelet starts after containerd is ready, which a host that has just booted may not be.
            self.exec(name, "systemctl", "start", "kubelet")
            self.exec(name, "ctr", "-n", "k8s.io", "images", "import", "--snapshotter", "native", "-", input=archive)

    def _on_each(self, verb, names):
        for process in [Process([*self._tool, verb, name]) for name in names]:
            process.wait()
