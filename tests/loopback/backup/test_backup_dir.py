"""Keeping a host's backups in another folder."""

import os
import shutil

import pytest

from etcdward.agent.backup import moving, operations
from etcdward.core.service.site import site_of
from etcdward.spec.file import load_spec
from tests.support.site import site_with


def listed(cluster):
    return [backup["manifest"]["id"] for backup in cluster.json("backup", "list")["backups"] if backup["places"]]


def test_backups_follow_the_spec_and_are_found_on_a_host_that_was_installed_anew(loopback_cluster):
    cluster = loopback_cluster("a")
    usual = cluster.member_folder("a") / "backups"
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "key", "value")
    taken, pid = cluster.json("backup", "now")["manifest"]["id"], cluster.pid("a")

    (usual / "notes.txt").touch()
    cluster.spec["defaults"]["backup_dir"] = str(cluster.folder / "first")
    assert "notes.txt" in cluster.run("apply", expect=3).stderr
    (usual / "notes.txt").unlink()
    for name in ("first", "second"):
        cluster.spec["defaults"]["backup_dir"] = str(cluster.folder / name)
        assert listed(cluster) == [taken]
        cluster.run("apply")
        assert list(cluster.folder.glob("*/etcd-a/*.db")) == [cluster.folder / name / "etcd-a" / f"{taken}.db"]
        cluster.run("backup", "verify", taken)
    assert cluster.pid("a") == pid and not cluster.json("apply")["changed"]
    assert not list(usual.parent.glob("*.moved"))

    cluster.run("stop", "--allow-downtime")
    shutil.rmtree(cluster.member_folder("a"))
    cluster.run("restore", "latest", "--confirm", "test")
    assert cluster.keys() == {"key": "value"}
    assert usual.resolve() == cluster.folder / "second/etcd-a"


class KilledError(BaseException):
    pass


def test_a_move_that_is_killed_anywhere_hides_no_backup_and_is_finished_by_the_next(loopback_cluster, monkeypatch):
    cluster = loopback_cluster("a")
    cluster.run("apply", "--create")
    taken = [cluster.json("backup", "now")["manifest"]["id"] for _ in range(2)]
    usual, saved, kills = cluster.member_folder("a") / "backups", cluster.folder / "saved", 0
    shutil.copytree(usual, saved)
    while True:
        cluster.spec["defaults"]["backup_dir"] = str(cluster.folder / f"new-{kills}")
        cluster.write_spec()
        site, effects = site_of(load_spec(cluster.spec_path).members[0]), iter(range(kills))

        def dying(effect, effects=effects):
            def until_killed(*arguments, **options):
                if next(effects, None) is None:
                    raise KilledError
                return effect(*arguments, **options)

            return until_killed

        with monkeypatch.context() as patch, pytest.raises((KilledError, StopIteration)) as end:
            for name in ("rename", "replace", "unlink", "rmdir", "symlink"):
                patch.setattr(os, name, dying(getattr(os, name)))
            moving.move(site)
            raise StopIteration
        assert [found.id for found in operations.catalog(site, None).manifests if not found.damaged] == taken
        if end.type is StopIteration:
            break
        moving.move(site)
        assert sorted(file.stem for file in usual.glob("*.db")) == sorted(taken)
        assert usual.is_symlink() and not list(usual.parent.glob("*.moved"))
        usual.unlink()
        shutil.copytree(saved, usual)
        kills += 1
    assert kills > 10


def test_a_second_way_to_the_same_folder_loses_no_backup_and_no_file_of_the_users(tmp_path, monkeypatch):
    (usual := tmp_path / "usual").symlink_to(old := tmp_path / "old")
    (old / "changes").mkdir(parents=True)
    for name in ("20260101T000000Z-a.db", "changes-2025.txt"):
        (old / name).write_text("kept")
    (tmp_path / "mounted-again").symlink_to(old)
    # As with a bind mount, the paths do not show that they meet.
    monkeypatch.setattr(os.path, "realpath", str)
    for wanted in ("mounted-again", "new"):
        moving.move(site_with(backup_dir=str(usual), other_backup_dir=str(tmp_path / wanted)))
        assert (usual / "20260101T000000Z-a.db").read_text() == "kept"
    assert [path.name for path in old.iterdir()] == ["changes-2025.txt"]
