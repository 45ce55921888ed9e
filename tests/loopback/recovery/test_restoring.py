"""`restore`, onto the same members."""

import functools
import gzip
import os
import shutil

import pytest

from etcdward.protocol.version import Version
from etcdward.spec.version_table import BUMPS_REVISION
from tests.support.changes import reach_the_quota
from tests.support.cluster import LoopbackCluster
from tests.support.mirror import load_mirror
from tests.support.process import Process
from tests.support.s3 import S3
from tests.support.waiting import wait_until

CONFIRM = ("--confirm", "test")


def revision(cluster):
    return cluster.etcdctl("get", "any", "-w", "json").json()["header"]["revision"]


def save(cluster, name="snapshot.db"):
    path = cluster.folder / name
    cluster.etcdctl("snapshot", "save", path, member=cluster.members[0])
    return path


def test_a_restore_reaches_every_member_and_watchers_are_told(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "marker", "from the backup")
    cluster.run("backup", "now")
    cluster.etcdctl("put", "marker", "written later")
    before, old_id = revision(cluster), cluster.await_status()["cluster_id"]
    assert "--confirm test" in cluster.run("restore", "latest", expect=2).stderr

    settings = {"PATH": os.environ["PATH"], **cluster.client_settings()}
    watch = Process([cluster.mirror.programs() / "etcdctl", "watch", "marker", f"--rev={before}"], env=settings)
    try:
        wait_until(lambda: "written later" in watch.stdout, "the watch to begin")
        restored = cluster.run("restore", "latest", *CONFIRM)
        # It is never left waiting in silence. Which error it gets depends on whether it saw the old members go.
        watch.wait_for("required revision has been compacted|no leader")
    finally:
        watch.kill()
    resumed = cluster.etcdctl("watch", "marker", f"--rev={before + 1}", expect=None)
    assert "required revision has been compacted" in resumed.stderr

    assert "will be lost: 1 revision" in restored.stderr
    assert revision(cluster) > before
    assert cluster.await_status()["cluster_id"] != old_id
    for name in cluster.members:
        assert cluster.keys(member=name) == {"marker": "from the backup"}
        assert list(cluster.data_dir(name).glob("member.set-aside-*/wal/*.wal"))
        assert not list(cluster.data_dir(name).glob("member.incoming*"))
    cluster.run("plan", "--check")

    # The same command from the shell's history, though `latest` is another backup by now.
    cluster.etcdctl("put", "new", "1")
    cluster.run("backup", "now")
    assert "--again" in cluster.run("restore", "latest", *CONFIRM, expect=3).stderr
    assert cluster.keys("new")


def test_a_killed_restore_resumes_and_a_bad_snapshot_stops_nobody(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "marker", "1")
    snapshot = save(cluster)
    cluster.etcdctl("put", "later", "2")

    pids, whole = cluster.pids(), snapshot.read_bytes()
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for damaged in (whole[: len(whole) // 2 + 7], whole[: len(whole) // 8192 * 4096], flipped, b"not a snapshot"):
        (cluster.folder / "bad.db").write_bytes(damaged)
        cluster.run("restore", "bad.db", *CONFIRM, expect=(1, 3))
    assert cluster.pids() == pids
    assert cluster.keys("later")

    snapshot = cluster.folder / "snapshot.db.gz"
    snapshot.write_bytes(gzip.compress(whole))
    cluster.environment["XDG_CACHE_HOME"] = str(cluster.folder / "cache")
    for moment in ("a: make new data", "a,b,c: stop the old members", "a: start etcd"):
        cluster.spawn("restore", snapshot, *CONFIRM).kill_at(f"^{moment}")
    assert "is unfinished" in cluster.run("apply", expect=3).stderr
    assert "is unfinished" in cluster.run("status", expect=4).stdout
    cluster.run("restore", snapshot, *CONFIRM)
    assert cluster.keys(member="c") == {"marker": "1"}

    cluster.etcdctl("put", "after", "3")
    cluster.run("restore", snapshot, *CONFIRM, expect=3)
    highest = revision(cluster)
    cluster.run("restore", snapshot, *CONFIRM, "--again")
    assert cluster.keys() == {"marker": "1"}
    assert revision(cluster) > highest
    assert not list(cluster.folder.glob("cache/etcdward/restore-*")), "what the killed runs unpacked is gone"


def assert_untouched(cluster, pids, keys):
    assert (cluster.pids(), cluster.keys()) == (pids, keys)
    assert not list(cluster.folder.glob("members/*/data/member.*"))
    cluster.run("plan", "--check")


def test_a_snapshot_that_etcd_cannot_start_on_stops_nobody(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "marker", "in the snapshot")
    database = save(cluster).read_bytes()[:-32]
    cluster.etcdctl("put", "marker", "live")
    # A field of a key's record gets a type that protobuf does not have. Only the server reads every record.
    assert b"\x0a\x06marker" in database
    (cluster.folder / "db").write_bytes(database.replace(b"\x0a\x06marker", b"\x0f\x06marker"))
    pids = cluster.pids()
    said = cluster.run("restore", "db", *CONFIRM, expect=3).stderr
    assert "cannot start on it" in said and "unmarshal" in said
    assert_untouched(cluster, pids, {"marker": "live"})


@pytest.fixture(scope="module")
def snapshot_of(tmp_path_factory, mirror, cache_home):
    """A plain snapshot file, with no manifest, of a cluster of that version."""

    @functools.cache
    def make(version):
        with LoopbackCluster(tmp_path_factory.mktemp("source"), mirror, cache_home, "a", version) as cluster:
            cluster.run("apply", "--create")
            cluster.etcdctl("put", "marker", version)
            return save(cluster)

    return make


@pytest.mark.parametrize("version", load_mirror().newest_of_each_line)
def test_a_line_restores_the_snapshots_of_earlier_lines_and_refuses_later_ones(
    loopback_cluster, mirror, snapshot_of, version
):
    lines, cluster = mirror.newest_of_each_line, loopback_cluster("a", version)
    cluster.run("apply", "--create")
    earlier, later = lines[: lines.index(version)], lines[lines.index(version) + 1 :]
    pids = cluster.pids()
    for source in later:
        said = cluster.run("restore", snapshot_of(source), *CONFIRM, expect=3).stderr
        assert f"the backup is from etcd {source.rpartition('.')[0]}," in said
    assert_untouched(cluster, pids, {})
    for source in earlier:
        cluster.run("restore", snapshot_of(source), *CONFIRM)
        assert cluster.keys() == {"marker": source}
    if later:
        # The way on that the refusal names.
        cluster.spec["etcd"]["version"] = lines[-1]
        cluster.run("restore", snapshot_of(lines[-1]), *CONFIRM)
        assert cluster.keys() == {"marker": lines[-1]}


def test_the_oldest_line_restores_a_bare_database_and_drops_its_alarm(loopback_cluster, mirror):
    version = mirror.versions[0]
    cluster = loopback_cluster("a", version)
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 1 << 20}
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "marker", "1")
    reach_the_quota(cluster, 400_000)
    cluster.run("stop", "--allow-downtime")
    shutil.copy(cluster.data_dir("a") / "member/snap/db", cluster.folder / "db")
    shutil.rmtree(cluster.data_dir("a"))
    cluster.spec["etcd"]["flags"] = {}

    said = cluster.run("restore", "db", *CONFIRM).stderr
    assert "has no checksum" in said
    assert ("Restart every client" in said) == (Version.parse(version) not in BUMPS_REVISION)
    assert cluster.etcdctl("alarm", "list").stdout == ""
    assert cluster.keys("marker") == {"marker": "1"}


def test_a_restore_of_a_restored_cluster_that_wrote_nothing_still_moves_the_revision_on(loopback_cluster):
    """Its database ends at the last key's revision, far below the one that its clients have seen."""
    cluster = loopback_cluster("a")
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "marker", "1")
    cluster.run("restore", save(cluster, "first.db"), *CONFIRM)
    seen = revision(cluster)
    cluster.run("restore", save(cluster, "second.db"), *CONFIRM)
    assert revision(cluster) > seen


def test_restore_and_recovery_work_with_auth_on(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["auth"] = {"users": {"app": {"roles": ["app"]}}, "roles": {"app": {"read": ["/app/"]}}}
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "marker", "1")
    cluster.run("backup", "now")
    cluster.etcdctl("del", "marker")
    cluster.run("restore", "latest", *CONFIRM)
    assert cluster.keys() == {"marker": "1"}

    cluster.run("stop", "--allow-downtime")
    cluster.spec["members"]["a"]["address"] = "127.0.0.2"
    cluster.run("recover", *CONFIRM)
    assert cluster.keys() == {"marker": "1"}
    assert "app" in cluster.etcdctl("user", "list").stdout.split()
    cluster.run("plan", "--check")


def test_a_prefix_is_copied_back_after_a_preview(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.run("apply", "--create")
    odd = {'-app/q "(x)" é\\': "line\nbreak \0 $HOME", "-app/empty": "", "-app/large": "y" * 900_000}
    for key, value in odd.items():
        cluster.etcdctl("put", "--", key, *([] if value else [""]), input=value)
    for start in (0, 120):
        puts = "".join(f"put -- -app/n{number} {number}\n" for number in range(start, start + 120))
        cluster.etcdctl("txn", "--interactive=false", input=f"\n{puts}\n\n")
    cluster.etcdctl("del", "--", "-app/n0")
    cluster.etcdctl("put", "other", "old")
    wanted = cluster.keys()
    lease = cluster.etcdctl("lease", "grant", "600").stdout.split()[1]
    cluster.etcdctl("put", f"--lease={lease}", "--", "-app/lock", "held")
    snapshot = shutil.make_archive(cluster.folder / "saved", "zip", cluster.folder, save(cluster).name)

    cluster.etcdctl("del", "--prefix", "--", "-app/")
    for key in ("-app/n1", "-app/newer", "other"):
        cluster.etcdctl("put", "--", key, "changed")
    command, pid = ("restore", snapshot, "--prefix=-app/", *CONFIRM), cluster.pid("a")
    preview = cluster.run(*command, yes=False, expect=2).stderr
    assert "241 missing (+), 1 to overwrite" in preview
    assert "had a lease (1) are not put back" in preview
    assert len(cluster.keys()) == 3

    cluster.run(*command)
    assert cluster.keys() == wanted | {"other": "changed", "-app/newer": "changed"}
    assert cluster.pid("a") == pid
    assert not cluster.json(*command)["changed"]
    cluster.run("restore", snapshot, "--prefix=/none/", *CONFIRM, expect=3)


@pytest.mark.long
def test_blank_hosts_are_restored_from_s3_and_an_old_client_still_connects(loopback_cluster, tmp_path):
    cluster = loopback_cluster("abc")
    cluster.environment["BACKUP_PASSPHRASE"] = "correct horse"
    with S3(tmp_path / "s3") as s3:
        cluster.spec["backup"] |= s3.backup_keys | {"passphrase": {"env": "BACKUP_PASSPHRASE"}}
        cluster.run("apply", "--create")
        client = cluster.json("cert", "issue", "app")
        cluster.etcdctl("put", "marker", "1")
        cluster.run("backup", "now")
        cluster.run("destroy", *CONFIRM, "--delete-data")
        for folder in ("members", "state"):
            shutil.rmtree(cluster.folder / folder, ignore_errors=True)

        cluster.run("restore", "latest", *CONFIRM, env={"BACKUP_PASSPHRASE": "wrong"}, expect=3)
        cluster.run("restore", "latest", *CONFIRM)
        cluster.run("plan", "--check")
    as_client = {"ETCDCTL_CACERT": client["ca"], "ETCDCTL_CERT": client["cert"], "ETCDCTL_KEY": client["key"]}
    for name in cluster.members:
        assert cluster.etcdctl("get", "marker", member=name, env=as_client).stdout == "marker\n1\n"
