"""What is asked of etcdward after every run: true advice, and a way back to any moment."""

from base64 import b64decode
from math import inf

from tests.chaos import promises, registers
from tests.chaos.clients import stored_in
from tests.chaos.promises import Violation
from tests.support.histories import served
from tests.support.process import Process


def advice_works(bed):
    """The outside judge compares `status` with the truth, and runs `repair` until all is well."""
    with bed.printing_to_transcript():
        try:
            bed.judge.follow(None)
        except AssertionError as error:
            raise Violation("status is true, and its advice works", error) from None


def a_moment_comes_back(bed, random):
    """The snapshot of a random revision is read by an etcd that etcd's own tools restored."""
    span, path = bed.span_reaching(bed.clients.writes[-1].revision), bed.cluster.folder / "moment.db"
    revision, cluster = random.randint(span["first"], span["last"]), int(span["cluster_id"], 16)
    bed.run("backup", "fetch", "--at-revision", str(revision), "--out", str(path))
    with served(bed.cluster, path) as client:
        options = [f"--endpoints={client.url}", "--command-timeout=60s", "-w", "json", *bed.etcdctl_login]
        found = Process([bed.etcdctl, *options, "get", "--prefix", "/"], env={}).wait().json().get("kvs", ())
    path.unlink()
    pairs = {b64decode(pair["key"]).decode(): pair for pair in found}
    promises.is_that_moment(list(bed.clients.writes), bed.excused, cluster, revision, set(pairs))
    # To the history, it is a read of that revision which could have been made at any time.
    stored = {key: stored_in({"kvs": [pairs[key]] if key in pairs else []}) for key in registers.KEYS}
    reads = [registers.Call(key, None, None, -inf, inf, cluster, revision, stored[key]) for key in stored]
    registers.is_linearizable([*bed.clients.calls, *reads])
