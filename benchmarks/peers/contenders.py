"""The tools that are compared. Each has one command that installs a cluster, and that is run again as the no-op."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from benchmarks.peers.timing import timed
from tests.support.mirror import CACHE
from tests.support.toml import to_toml

HERE = Path(__file__).parent
PEERS = CACHE / "venv-bench/bin"

WIPE = """
units=$(cd /etc/systemd/system; ls etcd*.service 2>/dev/null) || exit 0
systemctl kill --signal=KILL $units; systemctl stop $units; systemctl reset-failed
rm -rf /etc/etcd /etc/default/etcd /var/lib/etcd /var/backups/etcd* /run/etcdward /usr/local/src/* /usr/local/bin/etcd*
rm -f /etc/systemd/system/etcd*.service /etc/systemd/system/*/etcd*.service
userdel etcd && systemctl daemon-reload && sync -f /etc
"""


class Hosts:
    """The first few hosts of a lab, and a folder on the operator's side that is wiped with them."""

    def __init__(self, lab_folder, count, folder, mirror):
        self.ssh_config, self.folder, self.mirror = lab_folder / "ssh_config", folder, mirror
        self.addresses = [f"10.77.0.{number + 1}" for number in range(count)]
        self.admin_identity = lab_folder / "hosts/a/disk/etc/etcd/pki/admin.pem"
        archive = mirror.archive(mirror.newest)
        self.variables = {"archive": archive, "release": archive.name.removesuffix(".tar.gz"), "pki": folder / "pki"}

    def ssh(self, command):
        return [["ssh", "-F", str(self.ssh_config), "-l", "admin", address, command] for address in self.addresses]

    def wipe(self):
        timed(*(["ssh", "-F", self.ssh_config, address, WIPE] for address in self.addresses))
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def bare_ssh(self):
        return timed(*self.ssh("sudo python3 -c pass"))

    def bare_restart(self):
        script = "sudo systemctl restart etcd && until curl -sf 127.0.0.1:2381/health; do sleep 0.05; done"
        return timed(["sh", "-c", " && ".join(map(shlex.join, self.ssh(script)))])


class Etcdward:
    name = "etcdward"

    def __init__(self, hosts):
        self.hosts = hosts
        os.environ.update(XDG_CACHE_HOME=str(hosts.folder / "cache"), XDG_STATE_HOME=str(hosts.folder / "state"))

    def run(self, *arguments, flags=None):
        hosts, path = self.hosts, self.hosts.folder / "etcdward.toml"
        spec = {
            "name": "bench",
            "etcd": {"version": hosts.mirror.newest, "source": str(hosts.mirror.path), "flags": flags or {}},
            "ssh": {"user": "admin", "config": str(hosts.ssh_config)},
            "members": {name: {"address": address} for name, address in zip("abcdefg", hosts.addresses, strict=False)},
        }
        path.write_text(to_toml(spec))
        return timed([f"{sys.prefix}/bin/etcdward", *arguments, "-f", path])

    def create(self):
        return self.run("apply", "--create", "--yes")

    def no_ops(self):
        # Without --yes, apply fails if it has anything to change.
        return {"apply": self.run("apply"), "plan": self.run("plan", "--check"), "status": self.run("status")}


class Ansible:
    name = "Ansible"

    def __init__(self, hosts):
        self.hosts = hosts
        os.environ.update(ANSIBLE_CONFIG=str(HERE / "ansible.cfg"), ANSIBLE_HOME=str(hosts.folder), LC_ALL="C.UTF-8")
        os.environ["ANSIBLE_SSH_CONTROL_PATH_DIR"] = str(hosts.folder / "sockets")

    def create(self):
        hosts = self.hosts
        options = ["-i", ",".join(hosts.addresses), "-u", "admin", f"--ssh-common-args=-F {hosts.ssh_config}"]
        options += [f"-e{name}={value}" for name, value in hosts.variables.items()]
        sample = timed([PEERS / "ansible-playbook", *options, HERE / "playbook.yml"])
        # Connections are shared within a run. The next begins cold, as every contender does.
        sockets = list(hosts.folder.glob("sockets/*"))
        assert len(sockets) == len(hosts.addresses)
        timed(*(["ssh", "-S", socket, "-O", "exit", "any"] for socket in sockets))
        return sample

    def no_ops(self):
        sample = self.create()
        assert set(re.findall(r"changed=(\d+)", sample.output)) == {"0"}, sample.output
        return {self.name: sample}


class Pyinfra:
    name = "pyinfra"

    def __init__(self, hosts):
        self.hosts = hosts

    def create(self):
        hosts = self.hosts
        data = {**hosts.variables, "ssh_config_file": hosts.ssh_config}
        options = ["-y", "--sudo", "--ssh-user", "admin", *(f"--data={name}={value}" for name, value in data.items())]
        return timed([PEERS / "pyinfra", *options, ",".join(hosts.addresses), HERE / "deploy.py"])

    def no_ops(self):
        sample = self.create()
        # The wait for health is a shell command, which always counts as a success, once for each host.
        changes = re.search(r"Grand total\s+\d+\s+(\d+)", sample.output)
        assert changes and int(changes[1]) == len(self.hosts.addresses), sample.output
        return {self.name: sample}
