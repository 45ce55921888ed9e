"""The watchdog beside real etcd: what it restarts, what it leaves alone, and how `apply` keeps it."""

import contextlib
import fcntl
import os
import signal
from pathlib import Path

import pytest

from tests.support.changes import reach_the_quota, remove_by_hand
from tests.support.files import files_holding
from tests.support.process import Process, command_line, end
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, await_write, turn_on

SECRET = "pager-token-5d1e"


def created(cluster, **keys):
    turn_on(cluster, **keys).run("apply", "--create")
    cluster.client_settings()
    return cluster, *(Watchdog(cluster, name) for name in cluster.members)


def await_finding(cluster, words):
    cluster.await_status(lambda now: any(words in found["message"] for found in now["findings"]))


def freeze(cluster, name="a"):
    pid = cluster.pid(name)
    os.kill(pid, signal.SIGSTOP)
    return pid


def open_files(pid):
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        # The watchdog's own connections come and go.
        with contextlib.suppress(FileNotFoundError):
            yield descriptor.readlink()


def test_crashed_and_frozen_members_are_restarted_unless_paused_locked_stopped_or_past_the_budget(loopback_cluster):
    cluster, dog = created(loopback_cluster("a"))
    crashed = cluster.pid("a")
    cluster.kill("a")
    dog.await_new_etcd(crashed)
    await_write(cluster)

    cluster.run("watchdog", "pause", "--minutes", "5")
    frozen = freeze(cluster)
    dog.await_state("frozen", "paused")
    assert "paused until" in cluster.run("status", expect=4).stdout
    with (cluster.member_folder("a") / "etcd.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cluster.run("watchdog", "resume", "a")
        dog.await_state("frozen", "locked")
        assert cluster.pid("a") == frozen
    dog.await_new_etcd(frozen)
    await_write(cluster)

    cluster.run("stop", "--allow-downtime")
    dog.let_watch(2)
    assert cluster.pid("a") is None
    cluster.run("start")

    # A new watchdog meets a member that is already frozen, and knows what its predecessor has spent.
    end(dog.pid())
    frozen = freeze(cluster)
    successor = Process(["/bin/sh", dog.folder / "launch"])
    dog.await_new_etcd(frozen)
    dog.await_new_etcd(freeze(cluster))
    await_write(cluster)
    frozen = freeze(cluster)
    dog.await_state("frozen", "budget")
    await_finding(cluster, "has stopped restarting it")
    successor.kill()
    assert cluster.pid("a") == frozen
    assert dog.restarts() == ["revive", "restart", "restart", "restart"]


def test_apply_installs_repairs_and_removes_the_watchdog_without_disturbing_etcd(loopback_cluster, tmp_path):
    pages = tmp_path / "pages"
    command = f': {SECRET}; echo "$ETCDWARD_CLUSTER $ETCDWARD_MEMBER $ETCDWARD_EVENT $ETCDWARD_CONDITION" >>{pages}'
    cluster, dog = created(loopback_cluster("a"))
    etcd, first = cluster.pid("a"), dog.pid()
    assert not cluster.json("apply")["changed"]
    assert dog.pid() == first
    assert os.getsid(first) != os.getsid(etcd)

    turn_on(cluster, on_event=f"{command}; sleep 600")
    shown = cluster.run("plan", "--json").output + cluster.run("apply").output
    assert "reinstall the watchdog" in shown
    end(dog.pid())
    await_finding(cluster, "its watchdog is not running")
    assert "it is not running" in cluster.run("apply").output
    assert cluster.pid("a") == etcd

    # It goes on working without its file, and beside a command that never returns.
    (dog.folder / "watchdog.pyz").unlink()
    etcd = dog.await_new_etcd(freeze(cluster))
    paged = {"test a restart frozen", "test a recovered well"}
    wait_until(lambda: pages.exists() and paged <= set(pages.read_text().splitlines()), "pages")
    arguments = [word for pid in os.listdir("/proc") if pid.isdigit() for word in command_line(pid)]
    assert SECRET not in shown + str(cluster.await_status()) + " ".join(arguments)
    holders = files_holding(SECRET, cluster.member_folder("a") / "etc")
    assert [(path.name, path.stat().st_mode & 0o777) for path in holders] == [("on-event", 0o600)]
    assert not [path for path in open_files(etcd) if path.suffix in (".lock", ".pid", ".pyz")]
    assert "its program is missing" in cluster.run("apply").output

    last = dog.pid()
    cluster.spec["watchdog"]["enabled"] = False
    cluster.run("apply")
    assert (command_line(last), dog.folder.exists(), cluster.pid("a")) == ([], False, etcd)

    turn_on(cluster).run("apply")
    last = dog.pid()
    # In one step, as the watchdog may be writing there.
    dog.folder.rename(tmp_path / "gone")
    wait_until(lambda: not command_line(last), "the watchdog to see that its folder is gone")
    cluster.run("apply")
    last = dog.pid()
    cluster.run("destroy", "--confirm", "test", "--delete-data")
    assert (command_line(last), cluster.member_folder("a").exists()) == ([], False)


@pytest.mark.parametrize("which", [0, -1], ids=["oldest", "newest"])
def test_a_member_wedged_on_its_log_is_killed_when_it_ignores_term(loopback_cluster, mirror, tmp_path, which):
    """With its log a full pipe, etcd still serves its metrics, but every request that logs a line hangs."""
    os.mkfifo(log := tmp_path / "log")
    pipe = os.open(log, os.O_RDWR | os.O_NONBLOCK)
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    cluster = loopback_cluster("a", mirror.versions[which])
    cluster.spec["etcd"]["flags"] = {"logger": "zap", "log-level": "debug", "log-outputs": str(log)}
    cluster, dog = created(cluster)
    wedged = cluster.pid("a")
    for size in (4096, 1):
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(pipe, b"\n" * size)
    dog.await_event("restart", "wedged")
    wait_until(lambda: not command_line(wedged), "the wedged member to be killed")
    os.read(pipe, 1 << 20)
    dog.await_new_etcd(wedged)
    await_write(cluster)
    os.close(pipe)


@pytest.mark.parametrize("which", [0, -1], ids=["oldest", "newest"])
@pytest.mark.long_except("newest")
def test_nothing_is_restarted_for_a_full_quota_lost_quorum_or_a_start_without_quorum(loopback_cluster, mirror, which):
    cluster = loopback_cluster("abc", mirror.versions[which])
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 2 << 20}
    cluster, *dogs = created(cluster)
    pids = cluster.pids()
    reach_the_quota(cluster, 900_000)
    dogs[0].let_watch(8)
    assert cluster.pids() == pids

    for name in "bc":
        cluster.run("stop", name, "--allow-downtime")
    dogs[0].let_watch(8)
    assert cluster.pids() == {"a": pids["a"], "b": None, "c": None}
    assert [dog.restarts() for dog in dogs] == [[], [], []]

    cluster.kill("a")
    alone = dogs[0].await_new_etcd(pids["a"])
    dogs[0].let_watch(8)
    assert (cluster.pid("a"), dogs[0].restarts()) == (alone, ["revive"])


def test_a_member_that_was_removed_or_has_lost_its_data_is_not_started_again(loopback_cluster):
    cluster, a, _, c = created(loopback_cluster("abc"))
    remove_by_hand(cluster, "c", through="ab")
    c.await_state("crashed", "removed")
    running = cluster.pid("a")
    (cluster.data_dir("a") / "member").rename(cluster.folder / "lost")
    with contextlib.suppress(ProcessLookupError):
        end(running)
    a.await_state("crashed", "no-data")
    # The journal is saved after the heartbeat.
    a.let_watch(1)
    assert (a.restarts(), c.restarts(), cluster.pid("a"), cluster.pid("c")) == ([], [], None, None)
    assert a.events().count(("held-back", "crashed")) == c.events().count(("held-back", "crashed")) == 1
