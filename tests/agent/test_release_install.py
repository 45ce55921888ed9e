"""Installing, repairing and pruning releases on a host."""

import hashlib
import io
import os
import tarfile

import pytest

from etcdward.agent.etcd import releases
from etcdward.agent.failure import Failure
from tests.support.site import site_with

NAME = "etcd-v3.5.30-linux-amd64"
PROGRAMS = {f"{NAME}/etcd": b"server", f"{NAME}/etcdctl": b"client", f"{NAME}/README.md": b"words"}


def archive(contents):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.uid = len(content), 0o4777, 1234
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def install(site, contents=PROGRAMS, sha256=None):
    packed = archive(contents)
    releases.install(site, NAME, sha256 or hashlib.sha256(packed).hexdigest(), [packed[:100], packed[100:]], {})


@pytest.fixture
def site(tmp_path):
    return site_with(install_dir=str(tmp_path / "src"), config_dir="/etc/etcd")


def test_only_the_programs_are_installed_and_the_archives_modes_are_ignored(site, tmp_path):
    install(site)
    folder = tmp_path / "src" / NAME
    assert sorted(os.listdir(folder)) == ["etcd", "etcdctl", "etcdward.json", "used-by-etc-etcd"]
    status = (folder / "etcd").stat()
    assert (status.st_mode & 0o7777, status.st_uid) == (0o755, os.geteuid())
    assert releases.installed(site)[NAME].intact


def test_a_wrong_hash_installs_nothing(site):
    with pytest.raises(Failure, match="damaged"):
        install(site, sha256="0" * 64)
    assert os.listdir(site.install_dir) == []


@pytest.mark.parametrize("path", ["../etcd", "/etcd", f"{NAME}/../../outside"])
def test_a_path_that_escapes_installs_nothing(site, tmp_path, path):
    with pytest.raises(Failure, match="outside its folder"):
        install(site, {**PROGRAMS, path: b"stray"})
    assert list(tmp_path.rglob("*")) == [tmp_path / "src"]


def test_an_archive_without_etcd_installs_nothing(site):
    with pytest.raises(Failure, match="no etcd"):
        install(site, {f"{NAME}/etcdctl": b"client"})
    assert os.listdir(site.install_dir) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "etcd").unlink(),
        lambda folder: (folder / "etcd").write_bytes(b"SERVER"),
        lambda folder: (folder / "etcd").chmod(0o777),
        lambda folder: folder.chmod(0o700),
        lambda folder: (folder / "etcdward.json").write_text("[]"),
    ],
)
def test_a_missing_or_altered_program_is_noticed_and_repaired(site, tmp_path, damage):
    install(site)
    damage(tmp_path / "src" / NAME)
    assert not releases.installed(site)[NAME].intact
    install(site)
    assert releases.installed(site)[NAME].intact
    assert (tmp_path / "src" / NAME / "etcd").read_bytes() == b"server"


def test_a_shared_release_goes_with_its_last_user(site, tmp_path):
    other = site_with(install_dir=site.install_dir, config_dir="/etc/other")
    (tmp_path / "src/etcd-v3.4.0-linux-amd64").mkdir(parents=True)
    install(site)
    assert releases.installed(other) == {}
    install(other)
    releases.prune(site, [NAME])
    assert (releases.installed(site), releases.installed(other)[NAME].intact) == ({}, True)
    releases.prune(other, [NAME, "etcd-v3.4.0-linux-amd64"])
    assert os.listdir(site.install_dir) == ["etcd-v3.4.0-linux-amd64"]


def test_a_release_that_someone_else_unpacked_is_left_alone(site, tmp_path):
    theirs = tmp_path / "src" / NAME / "default.etcd"
    theirs.mkdir(parents=True)
    with pytest.raises(Failure, match="not installed by etcdward"):
        install(site)
    assert os.listdir(theirs.parent) == ["default.etcd"]
