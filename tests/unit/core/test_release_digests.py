"""The hashes that the operator works out for the hosts are those that a host would find itself."""

import json
import random

from etcdward.agent.etcd import releases
from etcdward.core.releases.archive import pack
from etcdward.core.releases.cache import file_digest
from etcdward.core.releases.fetch import fetch_release
from etcdward.protocol.version import Version
from etcdward.spec.model import Checksum, Source
from tests.support.site import site_with

VERSION = Version(3, 7, 1)
NAME = VERSION.release_name("amd64")


def test_a_host_records_the_same_hashes_whoever_works_them_out(tmp_path):
    programs = {name: tmp_path / name for name in ("etcd", "etcdctl", "etcdutl")}
    for size, path in zip((1_100_000, 20, 1), programs.values(), strict=True):
        path.write_bytes(random.Random(size).randbytes(size))
    archive = tmp_path / f"{NAME}.tar.gz"
    pack(programs, NAME, archive)
    source = Source("archive", str(archive), (Checksum("sha256", file_digest(archive), None),))
    fresh, cached = (
        fetch_release(source, VERSION, "amd64", cache=tmp_path / "cache", progress=lambda *_: None) for _ in range(2)
    )
    assert fresh == cached

    def recorded(folder, known):
        site = site_with(install_dir=str(tmp_path / folder), config_dir="/etc/etcd")
        releases.install(site, NAME, cached.sha256, [archive.read_bytes()], known)
        manifest = json.loads((tmp_path / folder / NAME / releases.MANIFEST).read_text())
        return manifest["digests"] | {name: program["sha256"] for name, program in manifest["programs"].items()}

    known = dict(cached.digests)
    assert recorded("alone", {}) == recorded("told", known) == {"sha256": cached.sha256, **known}
