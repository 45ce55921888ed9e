"""What a layout is given, and the ways in which it changes its host."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

UNIT = "/etc/systemd/system/etcd.service"


class Layout(NamedTuple):
    """`install(host)` sets a member up and starts it, without waiting for the others."""

    install: Callable
    # The unit, script or manifest that starts etcd.
    service_file: str
    data_dir: str = "/var/lib/etcd"
    kind: str = "systemd"
    member_name: str = "{host}"
    # The common name of the CA; None means plaintext.
    ca: str | None = None
    client_port: int = 2379
    peer_port: int = 2380
    # Called with the `OldCluster` once it has a leader.
    finish: Callable | None = None


class Host:
    """One member. Changes are collected in a script, since each call into a lab host costs a tenth of a second."""

    def __init__(self, cluster, name, number, layout):
        self.cluster, self.name, self.layout, self.first = cluster, name, layout, number == 1
        self.member = layout.member_name.format(host=name, number=number)
        self.address = cluster.lab.address(name)
        self.scheme = "https" if layout.ca else "http"
        self.client_url = f"{self.scheme}://{self.address}:{layout.client_port}"
        self.peer_url = f"{self.scheme}://{self.address}:{layout.peer_port}"
        self._script = []

    def flags(self, token=True):
        """The flags that every layout gives, in one form or another."""
        return {
            "name": self.member,
            "data-dir": self.layout.data_dir,
            "listen-client-urls": f"{self.client_url},{self.scheme}://127.0.0.1:{self.layout.client_port}",
            "advertise-client-urls": self.client_url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{host.member}={host.peer_url}" for host in self.cluster.hosts.values()),
            **({"initial-cluster-token": self.cluster.token, "initial-cluster-state": "new"} if token else {}),
        }

    def later(self, command):
        self._script.append(command)

    def user(self, name="etcd"):
        self.later(f"useradd --system --no-create-home --shell /usr/sbin/nologin {name}")

    def folder(self, path, owner="root:root", mode="755"):
        self.later(f"mkdir -p {path}; chown {owner} {path}; chmod {mode} {path}")

    def file(self, path, text, owner="root:root", mode="644"):
        self.later(f"mkdir -p {path.rpartition('/')[0]}; printf %s {shlex.quote(text)} >{path}")
        self.later(f"chown {owner} {path}; chmod {mode} {path}")

    def pair(self, stem, pair, owner="root:root", key_mode="600"):
        self.file(f"{stem}.crt", pair.cert, owner)
        self.file(f"{stem}.key", pair.key, owner, key_mode)

    def upload(self, source, path):
        self.cluster.lab.exec(self.name, "install", "-D", "/dev/stdin", path, input=source.read_bytes())

    def programs(self, folder, *names):
        for name in names:
            self.upload(self.cluster.programs / name, f"{folder}/{name}")

    def start_unit(self, *service_lines):
        head = ["[Unit]", "Description=The etcd that was here first", "After=network.target", "", "[Service]"]
        path = self.layout.service_file
        self.file(path, lines([*head, *service_lines, "", "[Install]", "WantedBy=multi-user.target"]))
        self.later(f"systemctl enable --quiet --now --no-block {path.rpartition('/')[2]}")

    def flush(self):
        self.cluster.lab.exec(self.name, "sh", "-e", input=lines(self._script))
        self._script = []


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def environment_file(flags, quote=""):
    return lines(f"ETCD_{name.upper().replace('-', '_')}={quote}{value}{quote}" for name, value in flags.items())
