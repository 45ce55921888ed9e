"""Files that the user names: snapshots as other tools pack them, and what is no file of that kind at all."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import shutil
import struct
import sys
import tarfile
import tracemalloc
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from etcdward.core.releases.fetch import fetch_release
from etcdward.errors import EtcdwardError, RefusedError, SpecError
from etcdward.features.backup import fetching
from etcdward.features.backup.scratch import scratch_folder
from etcdward.features.recovery.snapshot_contents import read_snapshot
from etcdward.protocol.backup import Manifest
from etcdward.protocol.version import Version
from etcdward.spec import named_files
from etcdward.spec.file import load_spec
from etcdward.spec.model import Secret, Source
from etcdward.spec.secrets import read_secret
from tests.unit.backup.test_backup_files import DATABASE, SNAPSHOT
from tests.unit.core.test_damaged_input import PAGE, database, leaf

ZSTD = b"\x28\xb5\x2f\xfd" + bytes(20)


def tarred(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.fixture
def fetch(tmp_path):
    """`fetch(content)`, or `fetch(path)`, does what `restore` does with a file."""
    (tmp_path / "scratch").mkdir()

    def run(source, name="saved"):
        if isinstance(source, bytes):
            (tmp_path / name).write_bytes(source)
            source = tmp_path / name
        return fetching.fetch(None, None, str(source), tmp_path / "scratch", lambda event: None)

    return run


PACKED = {
    "plain": SNAPSHOT,
    "gzip": gzip.compress(SNAPSHOT),
    "gzip in two parts": gzip.compress(SNAPSHOT[:100]) + gzip.compress(SNAPSHOT[100:]),
    "bzip2": bz2.compress(SNAPSHOT),
    "xz": lzma.compress(SNAPSHOT),
    "zlib, as Gardener": zlib.compress(SNAPSHOT),
    "zip, as k3s": zipped({"etcd-snapshot-a-1700000000": SNAPSHOT}),
    "zip, as RKE": zipped({"backup/": b"", "etc/kubernetes/cluster.rkestate": b"{}", "backup/daily": SNAPSHOT}),
    "tar.gz, of Kubespray's folder": gzip.compress(tarred({"member/snap/db": DATABASE, "snapshot.db": SNAPSHOT})),
    "tar, of OpenShift's folder": tarred(
        {"static_kuberesources.tar.gz": gzip.compress(tarred({"pod.yaml": b"kind: Pod"})), "snapshot.db": SNAPSHOT}
    ),
    "gzip in tar.xz": lzma.compress(tarred({"notes.age": b"age-encryption.org/v1", "db.gz": gzip.compress(SNAPSHOT)})),
}


@pytest.mark.parametrize("packing", PACKED)
def test_a_snapshot_is_found_however_it_is_packed(fetch, packing):
    fetched = fetch(PACKED[packing])
    assert Path(fetched.path).read_bytes() == SNAPSHOT
    assert (fetched.sha256, fetched.has_checksum) == (hashlib.sha256(SNAPSHOT).hexdigest(), True)


@pytest.mark.parametrize("packing", PACKED)
def test_a_packed_snapshot_that_is_cut_or_damaged_is_refused_or_whole(fetch, packing):
    content = PACKED[packing]
    for at in range(1, len(content), len(content) // 40):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]):
            try:
                assert Path(fetch(damaged).path).read_bytes() in (SNAPSHOT, DATABASE)
            except RefusedError as refusal:
                assert "cannot be used" in refusal.message


UNUSABLE = {
    "it holds 2 snapshots ('monday', 'tuesday')": zipped({"monday": SNAPSHOT, "tuesday": SNAPSHOT}),
    "nor an archive that holds one": gzip.compress(tarred({"pod.yaml": b"kind: Pod"})),
    "does not match its own checksum": gzip.compress(SNAPSHOT[:-1] + b"?"),
    "CRC check failed": gzip.compress(tarred({"db": DATABASE, "log": bytes(3 << 20)}))[:-8] + bytes(8),
    "encrypted with age": b"age-encryption.org/v1\n",
    "compressed with zstd": ZSTD,
    "limit of 4 layers": zlib.compress(zlib.compress(zlib.compress(zlib.compress(zlib.compress(SNAPSHOT))))),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_the_cause_is_named_when_no_snapshot_can_be_taken_out(fetch, monkeypatch, cause):
    monkeypatch.setitem(sys.modules, "compression.zstd", None)
    with pytest.raises(RefusedError) as refusal:
        fetch(UNUSABLE[cause])
    assert cause in refusal.value.message


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress, lambda content: zipped({"db": content})])
def test_unpacking_takes_little_memory_and_never_fills_the_disk(fetch, monkeypatch, tmp_path, pack):
    packed = pack(DATABASE + bytes(48 << 20))
    tracemalloc.start()
    try:
        assert fetch(packed).size == len(DATABASE) + (48 << 20)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10 << 20))
    with pytest.raises(RefusedError, match="unpacks to more than the 9 MiB"):
        fetch(packed)
    assert sum(file.stat().st_size for file in tmp_path.glob("scratch/*")) <= 9 << 20


def test_a_scratch_folder_is_left_alone_while_its_run_lives(tmp_path):
    with scratch_folder(tmp_path) as first:
        (first / "snapshot").touch()
        with scratch_folder(tmp_path):
            assert (first / "snapshot").exists()
    assert not os.listdir(tmp_path)


def test_a_manifest_is_found_beside_a_compressed_backup(fetch, tmp_path):
    manifest = Manifest(
        "20270115T080000Z-a", 1.8e9, "a", "main", "c1", "3.5.30", 1, 1, 1, 1, 1, hashlib.sha256(SNAPSHOT).hexdigest()
    )
    (tmp_path / "id.json").write_bytes(msgspec.json.encode(manifest))
    assert fetch(PACKED["gzip"], "id.db.gz").manifest == manifest


@pytest.mark.parametrize(
    ("cluster", "storage", "line"),
    [(b"3.7.0", b"3.7.0", (3, 7)), (b"3.5.0", None, (3, 5)), (b"3.7.0", b"3.6.0", (3, 6)), (b"?", None, None)],
    ids=["3.7", "3.5", "migrated", "unmarked"],
)
def test_a_snapshot_tells_which_line_wrote_it(tmp_path, cluster, storage, line):
    def inline(entries):
        return bytes(16) + leaf(0, entries)

    buckets = {b"cluster": inline({b"clusterVersion": cluster}), b"key": struct.pack("<Q8x", 3)}
    buckets[b"meta"] = inline({b"storageVersion": storage} if storage else {})
    content = database()
    (tmp_path / "db").write_bytes(content[: 2 * PAGE] + leaf(2, buckets).ljust(PAGE, b"\0") + content[3 * PAGE :])
    assert read_snapshot(tmp_path / "db").version == (line and Version(*line, 0))


@pytest.fixture(params=["a device", "a pipe", "a folder", "huge"])
def unfit(request, monkeypatch):
    """`unfit(path)` puts something there that must not be read to its end."""
    monkeypatch.setattr(named_files, "OPEN_SECONDS", 1)

    def huge(path):
        path.touch()
        os.truncate(path, 1 << 40)

    def make(path):
        makers = {"a device": lambda path: path.symlink_to("/dev/zero"), "a pipe": os.mkfifo, "a folder": os.mkdir}
        makers.get(request.param, huge)(path)
        return path

    return make


LIMITED = "limit of 256 KiB|needs a writer|Is a directory"


def test_what_is_no_secret_and_no_spec_is_refused(unfit, tmp_path):
    path = str(unfit(tmp_path / "named"))
    with pytest.raises(RefusedError, match=LIMITED):
        read_secret(Secret("file", path), "password", str(tmp_path))
    with pytest.raises(SpecError, match=LIMITED):
        load_spec(path)


def test_what_is_no_snapshot_is_refused_and_what_is_no_manifest_is_passed_over(unfit, fetch, tmp_path):
    with pytest.raises(EtcdwardError, match=r"not a regular file|not an etcd snapshot"):
        fetch(unfit(tmp_path / "named"))
    unfit(tmp_path / "saved.json")
    assert fetch(SNAPSHOT).manifest is None


@pytest.mark.parametrize("name", ["etcd.tar.gz", "SHA256SUMS"])
def test_what_is_no_release_and_no_list_of_checksums_is_refused(unfit, tmp_path, name):
    unfit(tmp_path / name)
    if name == "SHA256SUMS":
        (tmp_path / "etcd.tar.gz").touch()
    else:
        (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64}  etcd.tar.gz")
    source = Source("archive", str(tmp_path / "etcd.tar.gz"))
    with pytest.raises(EtcdwardError, match=r"not a regular file|larger than the limit"):
        fetch_release(source, Version(3, 5, 30), "amd64", cache=tmp_path / "cache", progress=lambda *_: None)


@pytest.mark.parametrize(
    ("command", "said"),
    [("cat /dev/zero", "limit of 256 KiB"), ("exec sleep 600", "within 1 s"), ("exec sleep 600 >&-", "within 1 s")],
)
def test_a_secrets_command_that_does_not_end_is_refused(tmp_path, monkeypatch, command, said):
    monkeypatch.setattr(named_files, "READ_SECONDS", 1)
    with pytest.raises(RefusedError, match=said):
        read_secret(Secret("command", command), "password", str(tmp_path))


def test_a_secret_may_come_from_a_pipe_or_a_command(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, b"\xef\xbb\xbfhunter2\r\n")
    os.close(writing)
    with open(reading):
        assert read_secret(Secret("file", f"/dev/fd/{reading}"), "password", str(tmp_path)) == "hunter2"
    assert read_secret(Secret("command", "echo hunter2; echo noise >&2"), "password", str(tmp_path)) == "hunter2"
