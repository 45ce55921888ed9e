"""A client that makes a seeded history and notes what etcd said along it, and etcd's own view of a snapshot file."""

import json
import os
import random
import shutil
import tempfile
import time
from base64 import b64encode
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tests.support.ports import Ports
from tests.support.process import Process, command_line
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog
from tests.support.writer_process import connect


def encoded(data):
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


EVERYTHING = {"key": encoded(b"\0"), "range_end": encoded(b"\0")}


class Mark(NamedTuple):
    """`keys` are etcd's own, with their revisions, versions and leases."""

    revision: int
    time: float
    keys: list
    hash: int
    compacted: int

    @property
    def at(self):
        return datetime.fromtimestamp(self.time, UTC).isoformat()


class Client:
    """Through etcd's JSON gateway, so auth must be off."""

    def __init__(self, endpoint, programs):
        self._endpoint, self._etcdctl, self.compacted = endpoint, programs / "etcdctl", 0
        self.url = endpoint[0]

    def call(self, path, **request):
        connection = connect(*self._endpoint, timeout=60)
        try:
            connection.request("POST", f"/v3/{path}", json.dumps(request))
            response = connection.getresponse()
            reply = response.read()
        finally:
            connection.close()
        assert response.status == 200, reply
        return json.loads(reply)

    def put(self, key, value="", **more):
        return int(self.call("kv/put", key=encoded(key), value=encoded(value), **more)["header"]["revision"])

    def put_all(self, pairs):
        self.call("kv/txn", success=[{"requestPut": {"key": encoded(k), "value": encoded(v)}} for k, v in pairs])

    def delete_prefix(self, prefix):
        reply = self.call("kv/deleterange", key=encoded(prefix), range_end=encoded(prefix + "\x7f"))
        return int(reply["header"]["revision"])

    def compact(self, revision):
        self.call("kv/compaction", revision=revision, physical=True)
        self.compacted = revision

    def mark(self):
        reply = self.call("kv/range", **EVERYTHING)
        revision = int(reply["header"]["revision"])
        return Mark(revision, time.time(), reply.get("kvs", []), self.hash_at(revision), self.compacted)

    def hash_at(self, revision):
        """The gateway of 3.4 has the path of this call wrong."""
        url, *files = self._endpoint
        tls = [f"--{flag}={path}" for flag, path in zip(("cacert", "cert", "key"), files) if path]
        command = [self._etcdctl, f"--endpoints={url}", *tls, "endpoint", "hashkv", f"--rev={revision}", "-w", "json"]
        return Process([*command, "--command-timeout=60s"], env={}).wait().json()[0]["HashKV"]["hash"]


def client_of(cluster, member):
    return Client(cluster.endpoint(member), cluster.mirror.programs())


class History:
    def __init__(self, client, seed):
        self.client, self.chance, self._leases = client, random.Random(seed), []

    def go_on(self, steps):
        for _ in range(steps):
            self._step()
        self.client.put("last", str(self.chance.random()))
        return self.client.mark()

    def _step(self):
        chance, client = self.chance, self.client

        def key():
            return f"/{chance.choice('pqr')}/{chance.randrange(30)}".encode() + chance.choice([b"", b"\0\xff"])

        def value():
            return chance.randbytes(chance.choice([0, 1, 20, 20, 20, 5000]))

        kind = chance.choice(["put"] * 6 + ["txn", "txn", "delete", "range", "grant", "leased", "revoke"])
        if kind == "txn":
            client.put_all((each, value()) for each in sorted({key() for _ in range(chance.randint(2, 12))}))
        elif kind == "delete":
            client.call("kv/deleterange", key=encoded(key()))
        elif kind == "range":
            client.delete_prefix(f"/{chance.choice('pqr')}/{chance.randrange(3)}")
        elif kind == "grant":
            self._leases.append(client.call("lease/grant", TTL=3600)["ID"])
        elif kind == "revoke" and self._leases:
            client.call("lease/revoke", ID=self._leases.pop(0))
        else:
            client.put(key(), value(), lease=chance.choice(self._leases) if kind == "leased" and self._leases else 0)


@contextmanager
def served(cluster, snapshot):
    """A client of an etcd that was restored from the file with etcd's own tools alone."""
    programs, ports = cluster.mirror.programs(cluster.spec["etcd"]["version"]), Ports()
    folder = tempfile.mkdtemp(dir=cluster.folder)
    url, peer = (f"http://127.0.0.1:{ports.take()}" for _ in range(2))
    tool = programs / "etcdutl" if (programs / "etcdutl").exists() else programs / "etcdctl"
    named = [f"--data-dir={folder}/data", f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"]
    Process([tool, "snapshot", "restore", snapshot, *named], env={}).wait()
    urls = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer}"]
    etcd = Process([programs / "etcd", *named, *urls, "--election-timeout=100", "--heartbeat-interval=10"], env={})
    try:
        etcd.wait_for("ready to serve client requests")
        yield Client((url, None, None, None), programs)
    finally:
        etcd.kill()
        ports.release()
        shutil.rmtree(folder)


def assert_fetches(cluster, mark, *moment):
    """The snapshot of that moment has the very keys, revision and hash that the cluster had."""
    path = cluster.folder / "moment.db"
    said = cluster.run("backup", "fetch", *(moment or ("--at-revision", mark.revision)), "--out", path).stderr
    with served(cluster, path) as client:
        if mark.compacted and _uncompacted(client, mark):
            client.compact(mark.compacted)
        found = client.mark()
    path.unlink()
    assert (found.revision, found.keys, found.hash) == (mark.revision, mark.keys, mark.hash)
    return said


def _uncompacted(client, mark):
    try:
        return bool(client.call("kv/range", key=encoded("any"), revision=mark.compacted - 1))
    except AssertionError:
        return False


def spans(cluster):
    return [(span["first"], span["last"]) for span in cluster.json("backup", "list")["spans"]]


def segments(cluster, name):
    return sorted((cluster.member_folder(name) / "backups/changes").glob("*.changes"))


def await_recording(cluster, revision=1, members=None):
    """Until each host has a recorder that has written out that revision of the present cluster."""

    def reached(name):
        path = cluster.member_folder(name) / "etcd.recording.json"
        found = json.loads(path.read_text()) if path.exists() else {}
        return found.get("spans") and found["spans"][-1]["last"] >= revision and not found["needs_backup_after"]

    wait_until(lambda: all(map(reached, members or cluster.members)), f"revision {revision} to be recorded")


def recorder_pid(cluster, name):
    """The watchdog's child that holds the recorder's pipe."""
    watchdog = Watchdog(cluster, name).pid()

    def found():
        for pid in Path(f"/proc/{watchdog}/task/{watchdog}/children").read_text().split():
            links = (os.path.realpath(each) for each in Path(f"/proc/{pid}/fd").glob("*"))
            if command_line(pid) and any(link.endswith(".recorder") for link in links):
                return int(pid)
        return None

    return wait_until(found, f"the recorder of {name}")
