"""Recording every change, and going back to any moment, judged by what etcd itself said at that moment."""

import json
import os
import re
import shlex
import shutil
import signal
import time
from contextlib import closing

import pytest

from etcdward.agent.member import session
from etcdward.agent.os import grpc
from tests.support import watchdog
from tests.support.age import age_key
from tests.support.changes import created, line_pairs
from tests.support.files import files_holding, flip
from tests.support.histories import (
    History,
    assert_fetches,
    await_recording,
    client_of,
    recorder_pid,
    segments,
    served,
    spans,
)
from tests.support.process import Process, end
from tests.support.waiting import wait_until

CONFIRM = ("--confirm", "test")
SEEDS = range(int(os.environ.get("ETCDWARD_TEST_HISTORIES", "1")))


def recording(cluster, **backup):
    cluster.spec["watchdog"] = {}
    # Or the next full hour could add a backup that leads round the damage that a test has done.
    cluster.spec["backup"] = {"continuous": True, "every": "300d", **backup}
    await_recording(created(cluster))
    return cluster


@pytest.mark.parametrize("seed", SEEDS)
def test_any_moment_comes_back_though_recorders_are_killed_and_segments_damaged(loopback_cluster, tmp_path, seed):
    cluster = recording(loopback_cluster("abc"), compress=seed % 2 == 0, to=str(tmp_path / "far"))
    history = History(client_of(cluster, "a"), seed)
    chance, marks = history.chance, []
    for phase in range(4):
        end(recorder_pid(cluster, chance.choice("abc")))
        marks += [history.go_on(chance.randint(1, 40)) for _ in range(3)]
        if phase == 1:
            cluster.run("backup", "now")
        if phase == 2:
            await_recording(cluster, marks[-1].revision)
            history.client.compact(marks[-2].revision)
    await_recording(cluster, marks[-1].revision)
    timed = history.go_on(5)
    # A host sees a change a little after its client does.
    await_recording(cluster, timed.revision)
    timed = timed._replace(time=time.time())
    history.client.delete_prefix("/")
    last = history.go_on(3)
    await_recording(cluster, last.revision)
    assert spans(cluster) == [(1, last.revision)]

    # No one place is whole now, but each revision is somewhere.
    for place in (*segments(cluster, "a"), *segments(cluster, "b")[::2], *tmp_path.glob("far/test/changes/*.changes")):
        flip(place, chance.randrange(place.stat().st_size))
    for mark in (*chance.sample(marks, 3), marks[-1]):
        assert_fetches(cluster, mark)
    assert_fetches(cluster, timed, "--at", timed.at)

    refusal = cluster.run("restore", "--at", "2020-01-01 00:00", *CONFIRM, expect=3).stderr
    nearest = re.search(r"nearest moment that works is (--at \S+)", refusal)[1]
    assert "revision 1" in cluster.run("restore", *nearest.split(), *CONFIRM, yes=False, expect=2).stderr

    said = cluster.run("restore", "--at", timed.at, *CONFIRM, env={"TZ": "Asia/Tokyo"}).stderr
    assert re.search(r"\dZ \(.* JST", said) and f"will be lost: {last.revision - timed.revision} revisions" in said
    for name in "abc":
        assert client_of(cluster, name).mark().keys == timed.keys
    leased = [key["lease"] for key in timed.keys if "lease" in key]
    assert all(history.client.call("lease/timetolive", ID=lease)["TTL"] != "-1" for lease in leased)

    # The restore was a mistake, and the timeline that it left is still there.
    history.client.put("on the new timeline")
    cluster.run("restore", "--at-revision", last.revision, *CONFIRM)
    assert history.client.mark().keys == last.keys


def test_a_gap_is_told_closed_by_a_new_backup_and_never_bridged(loopback_cluster):
    cluster = recording(loopback_cluster("a"))
    history = History(client_of(cluster, "a"), 1)
    before = history.go_on(10)
    await_recording(cluster, before.revision)
    keeper = watchdog.Watchdog(cluster, "a")
    recorder = recorder_pid(cluster, "a")
    os.kill(keeper.pid(), signal.SIGSTOP)
    end(recorder)
    lost = history.go_on(10)
    history.client.compact(history.go_on(10).revision - 1)
    os.kill(keeper.pid(), signal.SIGCONT)
    await_recording(cluster, lost.revision)
    within, after = history.go_on(5), history.go_on(5)
    await_recording(cluster, after.revision)

    (_, end_of_first), (start_of_second, _) = spans(cluster)
    assert end_of_first == before.revision < lost.revision < start_of_second
    told = f"between revisions {end_of_first} and {start_of_second} were not recorded"
    assert told in cluster.run("backup", "list").stdout and told in cluster.run("status").stdout
    wait_until(lambda: "backup-failed" in [event for event, _ in keeper.events()], "the event")
    for moment in (("--at-revision", lost.revision), ("--at", lost.at)):
        assert "The nearest" in cluster.run("restore", *moment, *CONFIRM, expect=3).stderr
    assert_fetches(cluster, before)
    assert_fetches(cluster, after)

    # The only copy of a segment rots.
    for place in segments(cluster, "a"):
        if int(place.name.split("-")[2]) > start_of_second:
            flip(place, 230)
    said = cluster.run("restore", "--at-revision", after.revision - 1, *CONFIRM, expect=3).stderr
    assert "does not match its checksum" in said
    assert "cannot be read" in cluster.run("restore", "--at", within.at, *CONFIRM, expect=3).stderr

    # A later backup has those revisions in its own history.
    earlier = cluster.json("backup", "list")["backups"][0]["manifest"]["id"]
    later = cluster.json("backup", "now")["manifest"]["id"]
    said = cluster.run("restore", "--at-revision", within.revision, *CONFIRM, yes=False, expect=2).stderr
    assert "another was used" in said and f"Users and roles are those of the backup {later}," in said

    assert "are damaged" in cluster.run("backup", "verify", earlier, expect=1).stderr
    await_recording(cluster, history.go_on(1).revision)


@pytest.mark.long
def test_a_huge_deletion_a_revision_above_the_request_limit_and_history_above_the_quota(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 16 << 20, "max-request-bytes": 1 << 20}
    client = client_of(recording(cluster), "a")
    for _ in range(4):
        for _ in range(10):
            revision = client.put("churn", os.urandom(500_000))
        await_recording(cluster, revision)
        client.compact(revision - 1)
        client.call("maintenance/defragment")
    for batch in range(40):
        client.put_all((f"/many/{batch}/{number}/{'k' * 400}", "") for number in range(120))
    full = client.mark()
    client.delete_prefix("/many/")
    deleted = client.mark()
    client.put("churn", "later")
    await_recording(cluster, deleted.revision + 1)

    listed = cluster.json("backup", "changes", "--deletions")["changes"]
    assert [(each["revision"], each["count"]) for each in listed] == [(deleted.revision, 4800)]
    assert_fetches(cluster, deleted)
    cluster.run("restore", "--at-revision", full.revision, *CONFIRM)
    assert client.mark().keys == full.keys
    assert client.put("it still takes writes") > deleted.revision + 1


@pytest.mark.long
def test_recording_goes_on_through_upgrades_restarts_and_auth_and_the_scheduled_trial_replays(loopback_cluster, mirror):
    old, new = line_pairs(mirror)[-1]
    cluster = recording(loopback_cluster("a", old), every="5s", verify_every="5s", keep="1h")
    history = History(client_of(cluster, "a"), 2)
    first = history.go_on(20)
    cluster.spec["etcd"]["version"] = new
    cluster.spec["auth"] = {"enabled": True}
    cluster.run("apply", "--allow-downtime")
    cluster.etcdctl("put", "with auth", "1")
    cluster.run("restart", "--allow-downtime")
    revision = cluster.etcdctl("put", "after a restart", "1", "-w", "json").json()["header"]["revision"]
    await_recording(cluster, revision)
    assert spans(cluster) == [(1, revision)]
    listed = cluster.json("backup", "changes", "--limit", "2")["changes"]
    assert [each["key"] for each in listed] == ["with auth", "after a restart"]
    cluster.run("backup", "now")
    assert cluster.json("backup", "verify", "latest")["replayed"] > 0
    cluster.run("restore", "--at-revision", first.revision, *CONFIRM)
    assert len(cluster.etcdctl("get", "--prefix", "", "-w", "json").json()["kvs"]) == len(first.keys)


def test_encrypted_changes_outlive_a_dead_destination_and_every_host(loopback_cluster, s3):
    cluster, secret = loopback_cluster("abc"), "only-the-key-reads-this"
    history, plain = History(client_of(recording(cluster), "a"), 3), "from-before-encryption"
    await_recording(cluster, history.client.put(plain, plain))
    cluster.run("backup", "now")
    cluster.spec["backup"] |= age_key(cluster) | {"compress": False} | s3.backup_keys
    cluster.run("apply")
    history.client.put(secret, secret)
    cluster.run("backup", "now")
    s3.stop()
    history.client.put(secret + "2", secret)
    mark = history.go_on(30)
    wait_until(lambda: "cannot copy changes" in cluster.run("status").stdout, "the warning")
    s3.start()
    wait_until(lambda: f"-{mark.revision:019}-" in "".join(s3.names("test/changes")), "the copy")

    places = [s3.folder, *(cluster.member_folder(name) / "backups" for name in "abc")]
    assert not [path for place in places for path in files_holding(secret, place) if ".trial" not in path.parts]
    assert not files_holding(plain, s3.folder)
    assert not files_holding("AGE-SECRET-KEY-1", cluster.folder / "members")
    for name in "abc":
        end(watchdog.Watchdog(cluster, name).pid())
        cluster.kill(name)
    for folder in ("members", "state"):
        shutil.rmtree(cluster.folder / folder, ignore_errors=True)

    identity = cluster.spec["backup"].pop("identity")
    assert "no backup.identity" in cluster.run("restore", "--at-revision", mark.revision, *CONFIRM, expect=3).stderr
    cluster.spec["backup"]["identity"] = identity
    preview = cluster.run("restore", "latest", *CONFIRM, yes=False, expect=2).stderr
    cluster.run("restore", *re.search(r"give (--at-revision \d+)", preview)[1].split(), *CONFIRM)
    assert client_of(cluster, "c").mark().keys == mark.keys


@pytest.mark.parametrize("compress", [True, False])
def test_an_encrypted_backup_is_tried_on_schedule_and_stock_tools_restore_it(loopback_cluster, compress):
    cluster = loopback_cluster("a")
    recording(cluster, **age_key(cluster) | {"compress": compress}, every="8s", verify_every="8s")
    folder, client = cluster.member_folder("a") / "backups", client_of(cluster, "a")
    with cluster.writer():
        wait_until(lambda: [m for m in folder.glob("*.json") if json.loads(m.read_text())["verified"]], "the trial")
    mark = client.mark()
    backup = cluster.json("backup", "now")["manifest"]["id"]
    cluster.run("backup", "verify", backup)
    rest = "gz.age | gunzip" if compress else "age"
    script = f"age -d -i backup.key {shlex.quote(str(folder))}/{backup}.db.{rest} > stock.db"
    cluster.started(["sh", "-c", script]).wait()
    with served(cluster, cluster.folder / "stock.db") as restored:
        assert restored.mark().keys == mark.keys
    assert "backup-failed" not in [event for event, _ in watchdog.Watchdog(cluster, "a").events()]

    Process(["sh", "-c", "rm backup.key; age-keygen -o backup.key"], cwd=cluster.folder).wait()
    said = cluster.run("restore", backup, *CONFIRM, expect=3).output
    assert "age could not decrypt it" in said and "AGE-SECRET" not in said


@pytest.mark.parametrize("continuous", [True, False])
def test_a_deleted_prefix_is_found_and_put_back_without_harm_to_newer_settings(loopback_cluster, continuous):
    cluster = recording(loopback_cluster("a")) if continuous else created(loopback_cluster("a"))
    client = client_of(cluster, "a")
    client.put_all([("/service/config", '{"ttl": 30, "loop_wait": 10}'), ("/service/history", "[]"), ("other", "1")])
    deletion = client.delete_prefix("/service/")
    client.put("/service/config", '{"ttl": 60, "loop_wait": 10}')
    put_back = ("restore", "--prefix=/service/", *CONFIRM)
    if continuous:
        cluster.run("backup", "now")
        assert "nothing was put back" in cluster.run(*put_back, "latest").stdout

    listed = cluster.run("backup", "changes", "--prefix=/service/").stdout
    assert re.search(rf"{deletion} +delete +/service/config and 1 more", listed) and "other" not in listed
    moment = re.search(r"--at-revision \d+", listed)[0].split()
    preview = cluster.run(*put_back, *moment, yes=False, expect=2).stderr
    assert re.search(r'- +"ttl": 60,\n *\+ +"ttl": 30,', preview) and "loop_wait" not in preview
    assert "ttl" not in cluster.run(*put_back, *moment, "--no-values", yes=False, expect=2).stderr
    cluster.run(*put_back, *moment, "--missing-only")
    assert cluster.keys("/service/") == {"/service/config": '{"ttl": 60, "loop_wait": 10}', "/service/history": "[]"}
    cluster.run(*put_back, *moment)
    assert '"ttl": 30' in cluster.keys("/service/")["/service/config"]
    assert "nearest that works" in cluster.run(*put_back, "--at-revision", 999, expect=3).stderr


@pytest.mark.parametrize("tls", ["auto", "off"])
def test_the_recorders_connection_ends_as_soon_as_etcd_begins_to_shut_down(loopback_cluster, tls):
    cluster = loopback_cluster("a")
    cluster.spec["tls"] = {"mode": tls}
    url, _, *identity = created(cluster).endpoint("a")
    with closing(grpc.Channel(url, tuple(identity))) as channel:
        replies = []
        channel.open("Watch/Watch", session.watch_request(b"", 1), replies.append, more=True)
        wait_until(lambda: channel.receive(1) and replies, "the watch")
        cluster.kill("a", signal.SIGTERM)
        with pytest.raises(ConnectionError, match="shutting down"):
            wait_until(lambda: channel.receive(1) is None, "the end")
