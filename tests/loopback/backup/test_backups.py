"""Backups on real etcd: taking, proving, copying and fetching them, and what each kind of damage leads to."""

import contextlib
import json
import os
import signal
import stat
from pathlib import Path

import pytest

from etcdward import Cluster
from etcdward.core.cluster.observed import Observed
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import World
from etcdward.core.request import Request
from etcdward.core.x509 import pki
from etcdward.errors import RefusedError
from etcdward.features.backup import catalog as backups
from etcdward.spec.file import load_spec
from tests.support.bulk import fill
from tests.support.changes import created
from tests.support.faults import OwnHosts
from tests.support.files import files_holding, flip
from tests.support.waiting import wait_until

AWAY = "(destination)"


def snapshots(cluster, name):
    return sorted((cluster.member_folder(name) / "backups").glob("*.db"))


def places(cluster):
    return {each["manifest"]["id"]: each["places"] for each in cluster.json("backup", "list")["backups"]}


@contextlib.contextmanager
def snapshots_cut_short(cluster):
    """A stream that ends early, and an etcdctl that does not notice."""
    (etcdctl,) = cluster.folder.glob("members/releases/*/etcdctl")
    real = etcdctl.rename(etcdctl.with_name("real"))
    etcdctl.write_text(f'#!/bin/sh\n"{real}" "$@" || exit\n[ "$2" != snapshot ] || truncate -s -4096 "$4"\n')
    etcdctl.chmod(0o755)
    yield
    real.rename(etcdctl)


def authority_at_destination(cluster):
    spec = load_spec(cluster.spec_path)
    with Agents(spec, World()) as agents:
        return backups.fetch_authority(agents, Observed(spec, Request(), agents.observe()))


@pytest.mark.parametrize("line", ["3.4", "3.5"])
@pytest.mark.long_except("3.5")
def test_a_backup_is_proved_against_the_live_cluster_with_auth_on(loopback_cluster, mirror, line):
    cluster = loopback_cluster("a", max((v for v in mirror.versions if v.startswith(line)), default=mirror.newest))
    cluster.spec["auth"] = {"enabled": True}
    cluster.spec["etcd"]["flags"] = {"enable-v2": True}
    cluster.run("apply", "--create")
    for key in "xyzz":
        cluster.run("ctl", "--", "put", key, "value")
    # An idle cluster ends up compacted to its newest revision.
    cluster.run("ctl", "--", "compaction", "5")

    taken = cluster.run("backup", "now", "--json")
    manifest, (snapshot,) = taken.json()["manifest"], snapshots(cluster, "a")
    assert (manifest["keys"], manifest["revision"], manifest["compact_revision"]) == (3, 5, 5)
    assert "v2 keys" in taken.stderr
    assert [stat.S_IMODE(path.stat().st_mode) for path in (snapshot, snapshot.parent)] == [0o600, 0o700]
    passed = cluster.json("backup", "verify")
    assert passed["manifest"]["verified"] and passed["caveat"] is None

    for field, said in (("keys", "has 3 keys"), ("hash", "its hash at revision 5"), ("revision", "ends at revision 5")):
        snapshot.with_suffix(".json").write_text(json.dumps(manifest | {field: manifest[field] + 1}))
        assert said in cluster.run("backup", "verify", expect=1).stderr
    assert "no sound backup" in cluster.run("backup", "fetch", "latest", expect=3).stderr
    assert not (snapshot.parent / ".trial").exists()


def test_a_snapshot_that_is_cut_short_is_not_published_in_compressed_form(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["backup"] |= {"keep": 1, "compress": True}
    cluster.run("apply", "--create")
    first = cluster.json("backup", "now")["manifest"]["id"]
    with snapshots_cut_short(cluster):
        assert "cut short" in cluster.run("backup", "now", expect=1).stderr
    left = sorted(path.name for path in (cluster.member_folder("a") / "backups").glob("2*"))
    assert left == [f"{first}.db.gz", f"{first}.json"]


def test_damage_fails_clearly_and_loses_nothing(loopback_cluster, tmp_path):
    cluster, away = loopback_cluster("a"), tmp_path / "far away" / "test"
    cluster.spec["backup"] |= {"keep": 1, "to": str(away.parent)}
    cluster.run("apply", "--create")
    fill(cluster, 3)
    first = cluster.json("backup", "now")["manifest"]["id"]
    (snapshot,) = snapshots(cluster, "a")
    whole = snapshot.read_bytes()
    assert (away / snapshot.name).read_bytes() == whole

    with snapshots_cut_short(cluster):
        assert "cut short" in cluster.run("backup", "now", expect=1).stderr
    assert places(cluster) == {first: ["a", AWAY]}
    assert not list(snapshot.parent.glob("*partial*"))

    flip(snapshot)
    fetched = cluster.run("backup", "fetch", "latest")
    assert "on a is unusable" in fetched.stderr
    assert Path(fetched.stdout.strip()).read_bytes() == whole
    assert "already exists" in cluster.run("backup", "fetch", first, expect=2).stderr
    assert "is damaged" in cluster.run("backup", "verify", first, expect=1).stderr
    assert places(cluster) == {first: [AWAY]}

    flip(away / snapshot.name)
    assert "no sound copy" in cluster.run("backup", "fetch", first, "-o", "other.db", expect=1).stderr
    assert not list(cluster.folder.glob("*other.db*"))

    with cluster.writer():
        second = cluster.json("backup", "now")["manifest"]["id"]
    passed = cluster.json("backup", "verify")
    assert (passed["places"], passed["caveat"]) == (["a", AWAY], None)
    assert places(cluster)[second] == ["a", AWAY]
    cluster.run("destroy", "--confirm", "test")
    assert places(cluster)[second] == ["a", AWAY]

    # Another cluster on the same host neither takes these for its own, nor deletes them.
    cluster.spec["name"] = "other"
    cluster.run("apply", "--create")
    assert 'backups of cluster "test"' in cluster.run("backup", "fetch", "latest", expect=3).stderr
    cluster.run("backup", "now")
    cluster.run("destroy", "--confirm", "other", "--delete-data")
    assert [path.stem for path in snapshots(cluster, "a")] == [second]
    assert list(away.with_name("other").glob("*.db"))


@pytest.mark.long
def test_hosts_back_up_to_s3_by_themselves_and_ride_out_its_failure(loopback_cluster, s3):
    cluster, passphrase = loopback_cluster("ab"), "correct horse"
    (secret := cluster.folder / "passphrase").write_text(passphrase)
    cluster.spec["backup"] = {"every": "6s", "keep": 2, "passphrase": {"file": "passphrase"}, **s3.backup_keys}
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "key", "value")
    revision = cluster.etcdctl("get", "key", "-w", "json").json()["header"]["revision"]

    wait_until(lambda: all(snapshots(cluster, name) for name in "ab"), "a backup on each host")
    cluster.await_status(lambda now: now["healthy"] and now["backups"]["verified"] and now["backups"]["off_host"])
    assert not cluster.json("apply")["changed"]

    s3.stop()
    before = {name: snapshots(cluster, name)[-1] for name in "ab"}
    failed = cluster.run("backup", "now", expect=1)
    assert "is safe on this host" in failed.stderr and s3.secret not in failed.output
    for name in "ab":
        wait_until(lambda name=name: snapshots(cluster, name)[-1] > before[name], f"{name} to go on backing up")
    cluster.await_status(lambda now: "off-host copy is overdue" in str(now["findings"]))
    secret.write_text(passphrase := "battery staple")
    assert "copy of the CA" in cluster.run("apply").stderr
    with_new_passphrase = json.loads((cluster.member_folder("a") / "etc/ca-copy.sealed").read_text())["header"]["name"]
    s3.start()
    wait_until(lambda: [name for name in s3.names() if "ca-" in name] == [with_new_passphrase], "the CA's new copy")
    wait_until(lambda: len([name for name in s3.names() if name.endswith(".json")]) > 1, "a second copy")
    cluster.await_status()
    assert cluster.etcdctl("get", "key", "-w", "json").json()["header"]["revision"] == revision

    # With the watchdog off, nothing restarts it; the survivor's snapshot could be stale, so it takes none.
    cluster.kill("b")
    state = cluster.member_folder("a") / "etc/backups.json"
    wait_until(lambda: "quorum" in str(json.loads(state.read_text())["failed"].get("take")), "a refusal")
    assert "quorum" in cluster.run("backup", "now", expect=3).stderr
    assert cluster.pid("b") is None
    assert [files_holding(passphrase, cluster.member_folder(name) / "etc") for name in "ab"] == [[], []]

    ca = Path(cluster.client_settings()["ETCDCTL_CACERT"]).read_text()
    cluster.run("destroy", "--confirm", "test", "--delete-data")
    assert not os.path.exists(cluster.member_folder("a") / "backups")
    assert cluster.json("backup", "fetch", "latest")["manifest"]["keys"] == 1
    authority, key = authority_at_destination(cluster)
    assert authority.signer.pem in ca and pki.key_of(authority.signer, key)
    secret.write_text("correct horse")
    with pytest.raises(RefusedError, match="does not open"):
        authority_at_destination(cluster)

    # An object that was cut short in the store is never what `latest` means.
    newest = max(places(cluster))
    s3.rclone("copyto", secret, f"{s3.to}/test/{newest}.db")
    fetched = cluster.run("backup", "fetch", "latest", "-o", "older.db")
    assert f"{newest} is newer, but damaged" in fetched.stderr


def test_the_rights_that_the_manual_lists_are_enough_and_a_missing_bucket_is_made(loopback_cluster, s3):
    cluster = loopback_cluster("a")
    cluster.spec["backup"] |= {"to": s3.to, "rclone_config": s3.config_with_least_rights()}
    cluster.run("apply", "--create")
    taken = cluster.json("backup", "now")["manifest"]["id"]
    assert s3.names() == [f"{taken}.db", f"{taken}.json"]

    cluster.spec["backup"] |= s3.backup_keys | {"to": "store:new-bucket"}
    taken = cluster.json("backup", "now")["manifest"]["id"]
    assert f"{taken}.db" in s3.rclone("lsf", "store:new-bucket/test").stdout


def test_rclone_gets_the_specs_variables_and_no_output_shows_them(loopback_cluster, s3):
    cluster, sound = loopback_cluster("a"), s3.config.read_text()
    (partial := cluster.folder / "rclone.conf").write_text(sound.partition("secret_access_key")[0])
    variables = {"RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY": s3.secret}
    cluster.spec["backup"] |= {"to": s3.to, "rclone_config": str(partial), "environment": variables, "enabled": True}
    printed = [cluster.run(*words).output for words in (["plan", "--diff"], ["apply", "--create"], ["backup", "now"])]
    assert any(name.endswith(".db") for name in s3.names())
    assert s3.secret not in "".join(printed)
    holders = [file for file in cluster.member_folder("a").glob("etc/**/*.json") if s3.secret in file.read_text()]
    assert [(file.name, file.stat().st_mode & 0o777) for file in holders] == [("backups.json", 0o600)]


def test_a_backup_waits_a_moment_for_a_member_that_does_not_answer(loopback_cluster):
    cluster, waits = created(loopback_cluster("a")), []

    def thaw(event):
        if event.kind == "wait":
            waits.append(event)
            cluster.kill("a", signal.SIGCONT)

    cluster.kill("a", signal.SIGSTOP)
    Cluster.load(cluster.spec_path, on_event=thaw).backup_now()
    assert waits and len(snapshots(cluster, "a")) == 1


def test_a_host_that_is_far_slower_than_the_rest_is_waited_for_where_it_is_needed(
    loopback_cluster, tmp_path, monkeypatch
):
    cluster, hosts = created(loopback_cluster("ab")), OwnHosts(tmp_path / "hosts")
    monkeypatch.setenv("PATH", f"{hosts.folder}:{cluster.environment['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", cluster.environment["XDG_STATE_HOME"])
    (slowly := tmp_path / "slowly").write_text('sleep 5; exec "$@"')
    hosts.run_under("b", ["sh", str(slowly)])
    ours = Cluster(load_spec(cluster.spec_path), world=hosts)
    assert ours.verify_backup(ours.backup_now("b").manifest.id).manifest.member == "b"
    assert ours.ctl(["put", "key", "value"], member="b").stdout == b"OK\n"
