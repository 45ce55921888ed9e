"""Each parser, as the product calls it. It must give a value or one of its `errors`, whatever the bytes are."""

import io
from collections.abc import Callable
from math import inf
from types import SimpleNamespace
from typing import NamedTuple

from etcdward.agent.etcd import data, settings
from etcdward.core.times import timestamp
from etcdward.errors import EtcdwardError, SpecError
from etcdward.features.backup import timeline
from etcdward.features.backup.archive import Archive
from etcdward.features.backup.reports import Fetched
from etcdward.features.plans import saved
from etcdward.features.recovery.snapshot_contents import read_snapshot
from etcdward.protocol import changes
from etcdward.protocol.backup import Span
from etcdward.protocol.segments import Segment
from etcdward.spec.file import load_spec
from tests.fuzz import samples
from tests.support.damage import store

SEGMENT = Segment("c1", 3, 4, int(samples.NOW * 1000), int(samples.NOW * 1000), "a")
BASE = samples.database()


class Reader(NamedTuple):
    read: Callable
    errors: tuple
    sound: list
    large: list


class Downloaded(Archive):
    """An archive of one backup and one segment, which needs no host."""

    def __init__(self, folder, segment):
        super().__init__(None, None, folder, lambda event: None)
        store(self._file, segment)
        self._held[SEGMENT] = 0, len(segment)
        spans = [Span("c1", 2, 4, samples.NOW, samples.NOW)]
        self._surveyed = SimpleNamespace(segments={SEGMENT: []}, catalog=SimpleNamespace(spans=spans))

    def _start_for(self, backup, revision):
        return Fetched(store(self.folder / "base.db", BASE), "", len(BASE)), [SEGMENT]


def database(content, folder):
    path, archive = store(folder / "given.db", content), Archive(None, None, folder, lambda event: None)
    return read_snapshot(path), archive.snapshot(path, folder / "made.db", compacted=True).revision


def segment(content, folder):
    changes.flaw(io.BytesIO(content), len(content), "c1")
    archive = Downloaded(folder, content)
    listed = [timestamp(record.time) for record, _ in timeline._recorded(archive, -inf)]
    return listed, archive.snapshot("backup@4", folder / "made.db", compacted=True).revision


def records(content, folder):
    """Under a checksum that is right, as when a host's memory failed before it was computed."""
    return segment(samples.segment(content), folder)


def log(content, folder):
    path = store(folder / "0000000000000000-0000000000000000.wal", content)
    return data.identity_in(path), data.wal_files_in(str(folder))


def config(content, _):
    try:
        return settings.effective(["etcd", "--config-file=it"], {}, lambda _: content.decode(errors="replace"))
    except ValueError as error:
        assert str(error).startswith("line "), error
        raise


def plan(content, folder):
    found = saved.read(store(folder / "plan", content))
    return timestamp(found.time), found.options.words(), saved.spec_of(found, folder / "absent.toml")


def spec(content, folder):
    try:
        return load_spec(store(folder / "etcdward.toml", content))
    except SpecError as error:
        assert all(problem.suggestion and str(problem).isprintable() for problem in error.problems), error
        raise


READERS = {
    "bbolt": Reader(database, (EtcdwardError,), [BASE], [samples.database(b"\x08" + b"\xff" * samples.MIB)]),
    "segment": Reader(
        segment,
        (EtcdwardError,),
        [samples.segment(samples.records(), compress) for compress in (False, True)],
        [b"[" * samples.MIB],
    ),
    "records": Reader(records, (EtcdwardError,), [samples.records()], samples.large_records()),
    "wal": Reader(log, (), [samples.log()], [b"\xff" * samples.MIB]),
    "yaml": Reader(config, (ValueError,), [samples.CONFIG.encode()], samples.large_configs()),
    "plan": Reader(plan, (EtcdwardError,), [samples.plan()], [b'{"a":' * samples.MIB, b'{"a":' * 100_000]),
    "spec": Reader(spec, (SpecError,), samples.specs(), samples.large_specs()),
}
