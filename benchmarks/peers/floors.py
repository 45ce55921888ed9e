"""The least that the work could cost: scripts that do only what no tool could leave out."""

import re
import shlex
import sys

from benchmarks.peers.contenders import HERE
from benchmarks.peers.timing import timed

# Reads the member's metrics, and makes the new connections by which etcdward judges health. It reads no file of the
# member's but two keys, checks no certificate and understands no answer.
_LOOK = """
import json, socket, ssl, sys
def get(connection, path):
    connection.sendall(b"GET %b HTTP/1.0\\r\\n\\r\\n" % path)
    assert b" 200 " in connection.recv(1 << 18)
get(socket.create_connection(("127.0.0.1", 2381)), b"/metrics")
for port, key in ((2379, "admin"), (2380, "peer")):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.load_cert_chain(f"/etc/etcd/pki/{key}.pem")
    for address in sys.argv[1:]:
        connection = socket.create_connection((address, port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        get(context.wrap_socket(connection), b"/version")
"""
_OPERATOR = """
import click, msgspec, subprocess, sys, tomllib
sys.exit(max(each.wait() for each in [subprocess.Popen(command) for command in COMMANDS]))
"""
_INSTALL = """
read -r certificates && useradd --system etcd && install -d -o etcd /var/lib/etcd /etc/etcd/pki && cd /etc/etcd/pki &&
echo "$certificates" | base64 -d | tar xz && mv "$0.pem" member.pem && chown etcd * && tar xz -C /usr/local/src &&
echo "$1" >/etc/systemd/system/etcd.service && systemctl enable --now etcd &&
until curl -sf 127.0.0.1:2381/health; do sleep 0.1; done
"""


def least_look(hosts):
    """At a cluster that etcdward made."""
    commands = hosts.ssh(shlex.join(["sudo", "python3", "-I", "-S", "-c", _LOOK, *hosts.addresses]))
    return timed([sys.executable, "-c", _OPERATOR.replace("COMMANDS", repr(commands))])


class BareScript:
    """One SSH connection to each host, with the release piped into tar. It checks and syncs nothing there."""

    name = "bare script"

    def __init__(self, hosts):
        self.hosts = hosts

    def _unit(self, address):
        peers = ",".join(f"{each}=https://{each}:2380" for each in self.hosts.addresses)
        text = re.sub(r"{% for.*endfor %}", peers, (HERE / "etcd.service.j2").read_text())
        return text.replace("{{ address }}", address).replace("{{ release }}", self.hosts.variables["release"])

    def create(self):
        hosts, lines = self.hosts, []
        pki, archive = str(hosts.variables["pki"]), str(hosts.variables["archive"])
        for number, address in enumerate(hosts.addresses):
            ssh = hosts.ssh(shlex.join(["sudo", "sh", "-c", _INSTALL, address, self._unit(address)]))[number]
            certificates = shlex.join(["tar", "cz", "-C", pki, "ca.crt", "admin.pem", f"{address}.pem"])
            lines.append(f"({certificates} | base64 -w0; echo; cat {shlex.quote(archive)}) | {shlex.join(ssh)} &")
        prepare = shlex.join([str(HERE / "prepare.sh"), pki, archive, *hosts.addresses])
        return timed(["sh", "-ec", "\n".join([prepare, *lines, "wait"])])

    def no_ops(self):
        return {}
