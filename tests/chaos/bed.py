"""One long-lived cluster on lab hosts, with its clients, and the checks that follow every operation."""

import os
import shlex
import time
from contextlib import contextmanager, redirect_stdout, suppress
from urllib.parse import urlsplit

from tests.chaos import promises, registers
from tests.chaos.clients import NO_ANSWER, Clients, identity
from tests.chaos.hosts import Host, join_network
from tests.chaos.promises import Violation
from tests.support.cluster import LabCluster
from tests.support.judge import Judge
from tests.support.pods import IMAGE, import_etcd
from tests.support.process import Process
from tests.support.s3 import S3

# A slow answer is no violation, so this is far more than a busy machine needs.
PATIENCE = int(os.environ.get("ETCDWARD_TEST_PATIENCE", "180"))
LOGIN = {"name": "client", "password": "of the campaign"}
OPERATOR_ADDRESS = "10.77.0.254"


def eventually(check, promise):
    """Members apply writes at different moments and restart by themselves, so a check must stay failed to fail."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return check()
        except (Violation, *NO_ANSWER) as error:
            if time.monotonic() > deadline:
                raise error if isinstance(error, Violation) else Violation(promise, repr(error)) from None
        time.sleep(0.5)


def is_only_slow(run):
    """A host of a busy machine kept the run waiting, or an earlier run's agent has yet to notice that it is alone."""
    return "no answer within" in run.stderr or "holds the lock" in run.stderr


class Bed:
    def __init__(self, lab, folder, mirror, kinds, version, has_auth, seed):
        """`kinds` names each host's kind. The first three hosts found the cluster."""
        for name, kind in kinds.items():
            lab.up(name, kind=kind)
        self.hosts = {name: Host(lab, name) for name in kinds}
        for host in self.hosts.values():
            for each in mirror.versions if host.kind == "kubelet" else ():
                import_etcd(lab, mirror, each, host.name)
        self.cluster = LabCluster(folder, mirror, folder / "cache", lab, list(kinds)[:3], version)
        self.spec, self.mirror = self.cluster.spec, mirror
        # etcdctl goes on without it where auth is off.
        self.etcdctl_login = [f"--user={LOGIN['name']}:{LOGIN['password']}"]
        del self.spec["watchdog"]
        self.cluster.environment["PASSWORD"] = LOGIN["password"]
        users = {name: {"roles": ["root"], "password": {"env": "PASSWORD"}} for name in (LOGIN["name"], "judge")}
        self.spec["auth"] = {"enabled": has_auth, "users": users, "tokens": "jwt"}
        self.spec["defaults"]["image"] = IMAGE
        # Fewer heartbeats halve what idle members cost, and a short log makes them start from snapshots.
        self.spec["etcd"]["flags"] = {"snapshot-count": 500, "heartbeat-interval": 300, "election-timeout": 1500}
        self.clients = self.judge = None
        self._seed = seed
        # The reads, writes and swaps of the clients of each cluster that was created.
        self.histories = []
        # How many restores and recoveries were asked for, and the keys whose loss they announced.
        self.rebuilds, self.excused = 0, set()
        # Members of the spec that are fenced, and a client of a CA that is on its way out.
        self.absent, self.retiring_client = set(), None
        self._transcript = folder / "transcript"
        self.etcdctl = mirror.programs() / "etcdctl"
        join_network(lab)
        self.cluster.launcher = ()
        self.s3 = S3(folder / "s3", OPERATOR_ADDRESS)
        self.spec["backup"] = {"continuous": True, "to": self.s3.to, "rclone_config": "/root/rclone.conf"}
        for host in self.hosts.values():
            # Synced, or the first loss of power would take it, and the host's SSH keys too.
            host.sh("cat >/root/rclone.conf; sync -f /", input=self.s3.config.read_text())

    @property
    def has_auth(self):
        return self.spec["auth"]["enabled"]

    @property
    def config_dir(self):
        return self.spec["defaults"].get("config_dir", "/etc/etcd")

    def __enter__(self):
        self.create()
        return self

    def __exit__(self, *_):
        self.clients.stop()

    def create(self):
        self.run("apply", "--create")
        self.begin_a_history()

    def begin_a_history(self):
        """For a new cluster, which owes nothing to earlier clients."""
        self.clients = Clients(list(self.hosts.values()), LOGIN, self._seed)
        self.histories.append(self.clients.calls)
        self.rebuilds, self.excused, self.retiring_client = 0, set(), None
        if "tls" not in self.spec:
            self.issue_client_files()
        self.clients.start()

    def issue_client_files(self):
        self._files = self.run("cert", "issue", "client", "--no-common-name").json()
        self.clients.context = identity(self._files)
        with self.printing_to_transcript():
            self.judge = Judge(self.cluster, repairs=True)

    @property
    def members(self):
        return [self.hosts[name] for name in self.spec["members"] if name not in self.absent]

    @contextmanager
    def printing_to_transcript(self):
        with self._transcript.open("a") as transcript, redirect_stdout(transcript):
            yield

    def note(self, text):
        with self._transcript.open("a") as transcript:
            print(f"[{time.strftime('%T')}] {text}", file=transcript)

    def spawn(self, *arguments):
        self.note(f"$ etcdward {shlex.join(arguments)}")
        return self.cluster.spawn(*arguments, "--json")

    def finish(self, process):
        try:
            process.wait(None, 5 * PATIENCE)
        except AssertionError as error:
            raise Violation("every run ends with an answer", str(error)) from None
        self.note(f"exit {process.returncode}\n{process.stderr}")
        return process

    def run(self, *arguments):
        """A command with no fault about it."""
        deadline = time.monotonic() + PATIENCE
        while (process := self.finish(self.spawn(*arguments))).returncode:
            in_time = time.monotonic() < deadline
            promises.require(in_time and is_only_slow(process), "a sound cluster can be worked on", process)
        return process

    def membership(self, avoid=()):
        """etcd's own list, by host, as the first member to answer has it."""
        names = {host.address: name for name, host in self.hosts.items()}
        for host in self.members:
            if host.name not in avoid and host.etcd():
                with suppress(*NO_ANSWER):
                    listed = self.clients.ask(host, "cluster/member/list", timeout=3)["members"]
                    return {names[urlsplit(member["peerURLs"][0]).hostname]: member for member in listed}
        raise ConnectionError("no member lists the others")

    def voters(self, avoid=()):
        return {name for name, member in self.membership(avoid).items() if not member.get("isLearner")}

    def status(self, host):
        return self.clients.ask(host, "maintenance/status")

    def cluster_id(self):
        return int(eventually(lambda: self.status(self.members[0]), "every member serves")["header"]["cluster_id"])

    def span_reaching(self, revision):
        """What etcdward says can be restored of the present cluster, once that includes the revision."""
        promise, cluster = "every change is recorded", self.cluster_id()

        def reaching():
            spans = self.run("backup", "list").json()["spans"]
            own = [span for span in spans if int(span["cluster_id"], 16) == cluster and span["last"] >= revision]
            promises.require(own, promise, f"none of {spans} reaches revision {revision}")
            return own[0]

        return eventually(reaching, promise)

    def all_serve(self):
        for host in self.members:
            self.clients.ask(host, "kv/range", timeout=5, key="AA==")

    def runs_as_declared(self):
        promise, etcd = "success is true", self.spec["etcd"]
        peers = {name: member.get("isLearner", False) for name, member in self.membership().items()}
        promises.require(peers == {host.name: False for host in self.members}, promise, f"learner or not: {peers}")
        for host in self.members:
            process, version = host.etcd(), self.status(host)["version"]
            supervisor = self.spec["members"][host.name].get("supervisor", "sysv" if host.kind == "sysv" else "systemd")
            wanted = (etcd["version"], str(etcd["flags"]["snapshot-count"]), supervisor)
            found = process and (version, process.flags.get("snapshot-count"), process.supervisor)
            promises.require(found == wanted, promise, f"{host.name} runs {found}, and not {wanted}")

    def keeps_its_data(self):
        """Every write up to a new one is on every member, has reached the watcher, and hashes alike."""
        now = time.monotonic()
        eventually(lambda: self._has_written_since(now), "the cluster takes writes")
        writes = list(self.clients.writes)
        promises.one_cluster_at_a_time(writes, self.rebuilds)

        def on_every_member():
            held = {host.name: self.clients.keys_on(host) for host in self.members}
            promises.no_write_is_lost(writes, self.excused, held)

        eventually(on_every_member, "no write is lost")
        eventually(lambda: self._hashes_agree(writes[-1].revision), "equal hashes")
        eventually(lambda: self.watcher_has_seen(writes[-1].cluster, writes[-1].revision), "a watch misses nothing")
        promises.watch_misses_nothing(writes, list(self.clients.events))
        registers.is_linearizable(list(self.clients.calls))

    def _has_written_since(self, moment):
        fresh = any(write.sent > moment for write in self.clients.writes[-20:])
        promises.require(fresh, "the cluster takes writes", "no client has had one acknowledged")

    def watcher_has_seen(self, cluster, revision):
        last = self.clients.events[-1:]
        seen = last and last[0][0] == cluster and last[0][1] >= revision
        promises.require(seen, "a watch misses nothing", f"it is stuck at {last}, short of revision {revision}")

    def _hashes_agree(self, revision):
        files = self._files
        options = [f"--cacert={files['ca']}", f"--cert={files['cert']}", f"--key={files['key']}", f"--rev={revision}"]
        options += self.etcdctl_login
        endpoints = ",".join(f"https://{host.address}:2379" for host in self.members)
        asked = Process([self.etcdctl, "endpoint", "hashkv", "-w", "json", f"--endpoints={endpoints}", *options])
        promises.require(asked.wait(None).returncode == 0, "equal hashes", asked)
        hashes = {(each["HashKV"]["header"]["cluster_id"], each["HashKV"]["hash"]) for each in asked.json()}
        promises.require(len(hashes) == 1, "equal hashes", asked.stdout)
