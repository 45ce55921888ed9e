"""A cluster that etcdward did not make, seen as its old clients see it."""

import os
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import tomllib

from tests.support.layouts.authority import Pair
from tests.support.layouts.host import Host
from tests.support.process import Process
from tests.support.waiting import wait_until
from tests.support.writer import Endpoint, Writer


class OldCluster:
    """`OldCluster(lab_cluster(""), a=KUBESPRAY, b=ETCDADM)` boots hosts and returns once they serve.

    `ours` runs etcdward. Everything else here uses only the addresses, CA and certificate from before the adoption.
    """

    token = "old-cluster"

    def __init__(self, ours, **layouts):
        self.ours, self.lab, self.version = ours, ours.lab, ours.spec["etcd"]["version"]
        self.programs = ours.mirror.programs(self.version)
        self.members = list(layouts)
        for kind in dict.fromkeys(layout.kind for layout in layouts.values()):
            self.lab.up(*(name for name in layouts if layouts[name].kind == kind), kind=kind)
        self.hosts = {name: Host(self, name, number, layouts[name]) for number, name in enumerate(layouts, 1)}
        first = layouts[self.members[0]]
        self.ca = first.ca and Pair(first.ca)
        # Layouts set these.
        self.client = self.shared_leaf = self.login = None
        for host in self.hosts.values():
            host.layout.install(host)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Host.flush, self.hosts.values()))
        self._files = self._save_client_files() if self.ca else []
        self.wait_until_serving()
        if first.finish:
            first.finish(self)

    def _save_client_files(self):
        texts = {"old-ca.crt": self.ca.cert, "old-client.crt": self.client.cert, "old-client.key": self.client.key}
        for name, text in texts.items():
            (self.ours.folder / name).write_text(text)
        return [self.ours.folder / name for name in texts]

    def etcdctl(self, *arguments, member=None, expect=0):
        __tracebackhide__ = True
        urls = [self.hosts[name].client_url for name in ([member] if member else self.members)]
        options = [f"--endpoints={','.join(urls)}", "--command-timeout=30s", "--dial-timeout=30s"]
        options += [f"--{name}={file}" for name, file in zip(("cacert", "cert", "key"), self._files, strict=False)]
        options += [f"--user={self.login}"] if self.login else []
        command = [*self.lab.launcher, self.ours.mirror.programs() / "etcdctl", *options, *arguments]
        return Process(command, env={"PATH": os.environ["PATH"]}).wait(expect)

    def wait_until_serving(self, *members):
        def serves(name):
            return self.etcdctl("get", "/writer/", member=name, expect=None).returncode == 0

        for name in members or self.members:
            wait_until(lambda name=name: serves(name), f"{name} to serve", timeout=300, interval=0.5)

    def identity(self):
        """The cluster's ID, and each member's ID, name and URLs."""
        reply = self.etcdctl("member", "list", "-w", "json").json()
        return reply["header"]["cluster_id"], sorted(reply["members"], key=lambda member: member["ID"])

    def keys(self, prefix="", member=None):
        """One member's own copy, as `Writer.assert_on_every_member` asks for it."""
        reply = self.etcdctl("get", "--prefix", prefix, "-w", "json", "--consistency=s", member=member).json()
        return {b64decode(kv["key"]).decode(): b64decode(kv["value"]).decode() for kv in reply.get("kvs", ())}

    def writer(self, endpoints=None):
        login = f"://{self.login}@" if self.login else "://"
        own = [Endpoint(host.client_url.replace("://", login), *self._files) for host in self.hosts.values()]
        return Writer(endpoints or own, self.lab.launcher)

    def footprints(self):
        """Each host's etcd process, and every file but etcd's data and what any login changes."""

        def footprint(host):
            skipped = "-path /var/log -o -path /var/lib/kubelet -o -path /var/lib/containerd -o -path /var/lib/monit"
            skipped += f" -o -path {host.layout.data_dir}/member -o -path /var/lib/systemd -o -path /srv/fast/wal"
            listing = "-printf '%p %u:%g %m %C@\\n'"
            folders = "/etc /opt /srv /usr/local /var /root"
            return self.lab.sh(host.name, f"pgrep -x etcd; find {folders} \\( {skipped} \\) -prune -o {listing}")

        return {f"{name}: {line}" for name, host in self.hosts.items() for line in footprint(host).splitlines()}

    def adopt(self, *hosts, **options):
        """Run `adopt` on the first host, or these, and make what it wrote the spec of `ours`."""
        ssh = ["--ssh-config", self.lab.ssh_config, "--ssh-user", "admin"]
        adopted = self.ours.run(
            "adopt", *(hosts or self.members[:1]), *ssh, "--source", self.ours.mirror.path, **options
        )
        if adopted.returncode == 0:
            text = self.ours.spec_path.read_text()
            self.ours.spec = tomllib.loads(text)
            self.ours.write_spec()
            self.ours.spec_path.write_text(text)
        return adopted
