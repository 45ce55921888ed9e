"""How long three systemd lab hosts take to put things right with nobody present.

After a change that makes etcd exit later, the time runs from the first exit until every member has served a write with
the process that it then keeps for a minute, under writes. Target: 120 s. For a cluster that a recovery has replaced,
it runs from the moment that its hosts can reach the successor's until neither has an etcd. Target: 15 s.
"""

import io
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.changes import created
from tests.support.cluster import LabCluster
from tests.support.lab import Lab
from tests.support.late_deaths import PANICKING_RELEASE, command_of, dying, panicking_flags
from tests.support.mirror import load_mirror
from tests.support.waiting import wait_until
from tests.support.watchdog import await_write

GOING_BACK_SECONDS, STOPPING_SECONDS, STEADY_SECONDS = 120, 15, 60


def until_steady(cluster, sign):
    """`sign` is in the command line of an etcd that has the bad change."""
    pids = cluster.pids()
    with cluster.writer():
        wait_until(lambda: cluster.pids() != pids, "the first exit", interval=0.1)
        first_exit = served = time.monotonic()
        pids = None
        while time.monotonic() - served < STEADY_SECONDS and time.monotonic() - first_exit < 3 * GOING_BACK_SECONDS:
            if (now := cluster.pids()) != pids:
                for name in cluster.members:
                    await_write(cluster, name)
                pids, served = now, time.monotonic()
            time.sleep(0.5)
    assert not any(sign in command_of(cluster, name) for name in cluster.members), "a member did not go back"
    return served - first_exit


def panicking_settings(cluster):
    cluster.spec["etcd"]["flags"] = panicking_flags(after_seconds=40)
    cluster.run("apply")
    seconds = until_steady(cluster, "-10ms")
    del cluster.spec["etcd"]["flags"]
    return seconds


def dying_release(cluster):
    version = next(each for each in cluster.mirror.newest_of_each_line if each.startswith("3.5."))
    cluster.spec["etcd"]["version"] = version
    cluster.run("apply")
    with dying(cluster, f"etcd-v{version}-", seconds=20):
        seconds = until_steady(cluster, f"etcd-v{version}-")
    cluster.spec["etcd"]["version"] = PANICKING_RELEASE
    cluster.run("apply")
    return seconds


def replaced_cluster(cluster):
    lab = cluster.lab
    lab.crash("b", "c")
    cluster.run("recover", "--confirm", "test", "--fenced", "b", "--fenced", "c")
    lab.cut("a")
    lab.up("b", "c")
    await_write(cluster, "b")
    lab.heal("a")
    began = time.monotonic()
    wait_until(lambda: not (cluster.pid("b") or cluster.pid("c")), "the old members to stop")
    return time.monotonic() - began


CASES = {
    "settings with which etcd panics after 40 s": (panicking_settings, GOING_BACK_SECONDS),
    "a release that dies 20 s after each start": (dying_release, GOING_BACK_SECONDS),
    "a replaced cluster comes back": (replaced_cluster, STOPPING_SECONDS),
}


def main():
    missed = False
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab() as lab,
        LabCluster(
            Path(folder, "cluster"), load_mirror(), Path(folder, "cache"), lab, "abc", PANICKING_RELEASE
        ) as cluster,
    ):
        cluster.spec["watchdog"] = {"enabled": True}
        with redirect_stdout(io.StringIO()):
            created(cluster)
        for title, (measure, target) in CASES.items():
            with redirect_stdout(io.StringIO()):
                seconds = measure(cluster)
            missed |= seconds > target
            print(f"{title:46}{seconds:7.1f} s{seconds / target:7.2f} of the target", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
