"""Releases packed from this machine's PATH or from apt."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from etcdward.core.releases.apt import Apt
from etcdward.core.releases.fetch import fetch_release, find_local_release
from etcdward.core.releases.on_path import local_arch
from etcdward.errors import RefusedError
from etcdward.protocol.version import Version
from etcdward.spec.model import Checksum, Source
from etcdward.spec.version_table import DEFAULT_VERSION
from tests.support.prerequisites import missing

VERSION = Version(3, 5, 16)
NATIVE = local_arch()
FOREIGN = "arm64" if NATIVE == "amd64" else "amd64"


def fetch(kind, cache, version=VERSION, arch=NATIVE, checksums=()):
    return fetch_release(Source(kind, "", checksums), version, arch, cache=cache, progress=lambda done, total: None)


def contents(path):
    with tarfile.open(path) as tar:
        return {Path(member.name).name: tar.extractfile(member).read() for member in tar}


def write_programs(folder, version, names=("etcd", "etcdctl", "etcdutl"), note=""):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text(f"#!/bin/sh\necho '{name} version: {version}' # {note}\n")
        (folder / name).chmod(0o755)


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """The only folder on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


@pytest.fixture
def has_apt():
    if not shutil.which("apt-get"):
        missing("this test needs apt")


@pytest.fixture
def repository(tmp_path, monkeypatch, has_apt):
    """Makes a folder apt's only source, with empty lists and a hook that must not run."""
    root = tmp_path / "repository"
    index = []
    for arch in (NATIVE, FOREIGN):
        for package, names in {"etcd-server": ["etcd"], "etcd-client": ["etcdctl", "etcdutl"]}.items():
            tree, deb = tmp_path / f"{package}-{arch}", root / f"{package}-{arch}.deb"
            write_programs(tree / "usr/bin", VERSION, names, note=arch)
            control = f"Package: {package}\nVersion: 1:{VERSION}+dfsg-4\nArchitecture: {arch}\nDescription: test\n"
            (tree / "DEBIAN").mkdir()
            (tree / "DEBIAN").chmod(0o755)
            (tree / "DEBIAN/control").write_text(control)
            root.mkdir(exist_ok=True)
            subprocess.run(["dpkg-deb", "-Zgzip", "--build", tree, deb], check=True, capture_output=True)
            digest = hashlib.sha256(deb.read_bytes()).hexdigest()
            index.append(f"{control}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n")
    (root / "Packages").write_text("\n".join(index) + "\n")
    (tmp_path / "empty").mkdir()
    (tmp_path / "sources.list").write_text(f"deb [trusted=yes] copy:{root} ./\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "{tmp_path}/empty";\n'
        f'Dir::State::Lists "{tmp_path}/empty"; APT::Update::Post-Invoke {{ ": > {tmp_path}/empty/hook-ran"; }};\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    return root


def test_real_programs_on_path_are_packed_whatever_the_environment_says(mirror, monkeypatch, tmp_path):
    version = mirror.versions[0]
    monkeypatch.setenv("PATH", str(mirror.programs(version)))
    monkeypatch.setenv("ETCDCTL_API", "2")
    source, found, phrase = find_local_release()
    assert (source.kind, str(found)) == ("path", version) and "from PATH" in phrase
    release = fetch("path", tmp_path, found)
    assert contents(release.path) == {path.name: path.read_bytes() for path in mirror.programs(version).iterdir()}
    assert release.warnings == ()


def test_the_packed_archive_changes_only_when_the_programs_do(on_path, tmp_path):
    write_programs(on_path, VERSION)
    first = fetch("path", tmp_path / "one")
    assert "not a Linux binary" in first.warnings[0]
    os.utime(on_path / "etcd", (0, 0))
    assert fetch("path", tmp_path / "two").sha256 == first.sha256
    write_programs(on_path, VERSION, note="rebuilt")
    assert b"rebuilt" in contents(fetch("path", tmp_path / "one").path)["etcd"]


@pytest.mark.parametrize(
    ("etcdutl", "request_", "words"),
    [
        (VERSION, {"version": Version(3, 5, 30)}, "etcd is version 3.5.16, not 3.5.30"),
        (VERSION, {"arch": FOREIGN}, f"the host is {FOREIGN}"),
        (VERSION, {"checksums": (Checksum("sha256", "0" * 64),)}, "Remove etcd.checksum"),
        ("3.5.9", {}, "etcdutl is version 3.5.9"),
        ("unknown", {}, "did not print a release's version"),
        (None, {}, "etcdutl is not on PATH"),
    ],
)
def test_programs_on_path_must_be_what_the_spec_asks_for(on_path, tmp_path, etcdutl, request_, words):
    write_programs(on_path, VERSION, ["etcd", "etcdctl"])
    write_programs(on_path, etcdutl, ["etcdutl"] if etcdutl else [])
    with pytest.raises(RefusedError, match=words):
        fetch("path", tmp_path / "cache", **request_)


@pytest.mark.parametrize(
    ("version", "names"), [("3.3.25", "etcd etcdctl"), ("3.4.23", "etcd"), ("3.5.1", "etcd etcdctl etcdutl")]
)
def test_without_a_usable_etcd_or_apt_the_demo_goes_upstream(on_path, version, names):
    write_programs(on_path, version, names.split())
    assert find_local_release()[:2] == (Source("upstream"), DEFAULT_VERSION)


def test_the_demo_prefers_apt_to_upstream(repository, monkeypatch, tmp_path):
    write_programs(tmp_path / "bin", "3.3.25")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert find_local_release()[:2] == (Source("apt"), VERSION)


@pytest.mark.parametrize("arch", [NATIVE, FOREIGN])
def test_apt_gives_the_hosts_architecture_and_leaves_the_system_alone(repository, tmp_path, arch):
    release = fetch("apt", tmp_path / "cache", arch=arch)
    assert [f"# {arch}".encode() in content for content in contents(release.path).values()] == [True] * 3
    assert list((tmp_path / "empty").iterdir()) == []
    shutil.rmtree(repository)
    assert fetch("apt", tmp_path / "cache", arch=arch) == release


def test_apt_says_which_version_it_has_instead(repository, tmp_path):
    with pytest.raises(RefusedError, match=rf"apt has etcd 3\.5\.16 for {NATIVE}, not 3\.5\.33"):
        fetch("apt", tmp_path / "cache", Version(3, 5, 33))
    assert list((tmp_path / "cache").iterdir()) == []


UNPRIVILEGED_FETCH = """
import os, sys
from pathlib import Path
from etcdward.core.releases import fetch_release
from etcdward.core.releases.on_path import local_arch
from etcdward.spec.model import Source
from etcdward.protocol.version import Version

if os.geteuid() == 0:
    os.chown(".", 65534, 65534)
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
version = Version.parse(sys.argv[1])
print(version, fetch_release(Source("apt"), version, local_arch(), cache=Path("cache"), progress=print).path)
"""


def test_the_distributions_etcd_is_fetched_without_root_or_package_lists(has_apt, tmp_path):
    # Another user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty").mkdir()
        Path(folder, "apt.conf").write_text(f'Dir::State::Lists "{folder}/empty";\n')
        environment = os.environ | {"APT_CONFIG": f"{folder}/apt.conf"}
        command = [sys.executable, "-c", UNPRIVILEGED_FETCH, str(Apt(tmp_path / "probe", NATIVE).versions()[0])]
        version, path = subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=600).split()
        (tmp_path / "etcd").write_bytes(contents(Path(folder, path))["etcd"])
    (tmp_path / "etcd").chmod(0o755)
    assert f"etcd Version: {version}" in subprocess.check_output([tmp_path / "etcd", "--version"], text=True)
