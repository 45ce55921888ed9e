"""The rules of recorded changes: what they lead to, what is pruned, and that damage never passes for a change."""

import io
import json
import random
from types import SimpleNamespace

import pytest

from etcdward.agent.backup import contents, retention, state, store, upkeep
from etcdward.agent.backup.spool import Spool
from etcdward.agent.failure import Failure
from etcdward.protocol import changes, segments
from etcdward.protocol.backup import BackupSettings, Manifest
from etcdward.protocol.protobuf import field
from etcdward.protocol.segments import Segment
from etcdward.protocol.values import replace
from tests.support.site import site_with

HOUR, DAY = 3600, 86400
SETTINGS = BackupSettings("main", every=HOUR, keep=2, verify_every=DAY, continuous=True)


def backup(time, revision, cluster_id="c1"):
    plain = Manifest(f"{time:012}-a", time, "a", "main", cluster_id, "3.5.30", revision, 0, 0, -1, 0, "", "scheduled")
    return replace(plain, last_revision=revision, finished=time, continuous=True)


def segment(first, last, time=0, member="a"):
    return Segment("c1", first, last, time * 1000, time * 1000, member)


def reply(*revisions, fragment=False):
    pairs = (field(1, b"key") + field(3, revision) + field(5, b"value") for revision in revisions)
    return field(changes.IS_FRAGMENT, 1) * fragment + b"".join(field(changes.EVENT, field(2, kv)) for kv in pairs)


@pytest.mark.parametrize("seed", range(200))
def test_a_chain_goes_as_far_as_the_revisions_do_and_never_over_a_gap(seed):
    chance = random.Random(seed)
    held = [segment(first := chance.randint(1, 60), first + chance.randrange(9)) for _ in range(chance.randrange(30))]
    covered = {revision for each in held for revision in range(each.first, each.last + 1)}
    after = reach = chance.randrange(20)
    while reach + 1 in covered:
        reach += 1
    chain = segments.chain(held, "c1", after)
    assert {r for each in chain for r in range(each.first, each.last + 1) if r > after} == {
        *range(after + 1, reach + 1)
    }
    assert segments.chain(held, "c2", after) == []


@pytest.mark.parametrize("keep", [{"keep": 3}, {"keep_seconds": DAY}, {"keep_tiers": (("hourly", 5), ("daily", 3))}])
@pytest.mark.parametrize("seed", range(10))
def test_pruning_leaves_one_unbroken_span_as_long_as_was_asked_for(seed, keep):
    chance, settings = random.Random(seed), replace(SETTINGS, **keep)
    time, revision, manifests, held = DAY, 1, [backup(DAY, 1)], []
    for _ in range(300):
        time, first, revision = time + chance.randrange(1, HOUR), revision + 1, revision + chance.randint(1, 9)
        held.append(segment(first, revision, time))
        if chance.random() < 0.5:
            manifests.append(backup(time, chance.randint(first, revision)))
        gone = retention.expired(manifests, settings, held=held)
        manifests = [each for each in manifests if each not in gone]
        held = sorted({*held} - {*retention.expired_segments(held, manifests, settings)})
        (span,) = segments.spans(manifests, held)
        assert span.last == revision
        assert span.since <= max(DAY, manifests[-1].time - (settings.keep_seconds or 0))
    assert len(held) < 100


def test_tiers_keep_the_last_backup_of_each_period():
    manifests = [backup(hour * HOUR, hour + 1) for hour in range(24 * 10)]
    gone = retention.expired(manifests, replace(SETTINGS, keep_tiers=(("hourly", 2), ("daily", 3))))
    assert [each.time // HOUR for each in manifests if each not in gone] == [191, 215, 238, 239]


def in_order(*replies, after=1):
    records = [changes.Record(0, changes.CHANGES, each) for each in replies]
    return [(event.revision, place) for _, event, place in changes.in_order(records, after)]


def test_overlapping_segments_give_each_change_once_and_a_missing_revision_is_an_error():
    assert in_order(reply(2, 3, fragment=True), reply(3), reply(3, 3, 4)) == [(2, 0), (3, 0), (3, 1), (4, 0)]
    with pytest.raises(changes.GapError, match="revision 3 is missing"):
        in_order(reply(2), reply(4))


@pytest.fixture
def spool(tmp_path):
    site = site_with(user=None, config_dir=str(tmp_path), backup_dir=str(tmp_path), lock=str(tmp_path / "etcd.lock"))
    state.update(site, lambda known: replace(known, settings=SETTINGS))
    made = Spool(site, "c1", 1)
    yield SimpleNamespace(site=site, it=made, folder=tmp_path / segments.FOLDER)
    made.close()


def revisions_in(spool):
    found = []
    for path in sorted(spool.folder.glob("*.changes")):
        with path.open("rb") as file:
            found += changes.records(file, path.stat().st_size, None, str(spool.folder))
    return [event.revision for _, event, _ in changes.in_order(found, 1)]


def test_half_a_revision_is_never_written_and_a_full_disk_loses_nothing(spool, monkeypatch):
    spool.it.add(changes.CHANGES, reply(2), 2)
    spool.it.add(changes.CHANGES, reply(3, fragment=True), None)

    def full(*_):
        raise Failure("too little room", "")

    with monkeypatch.context() as patch, pytest.raises(Failure):
        patch.setattr(contents, "require_room", full)
        spool.it.seal([])
    assert not list(spool.folder.glob("*"))
    assert spool.it.seal([]).last == 2
    assert revisions_in(spool) == [2]


def test_joined_segments_hold_the_same_changes(spool, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_800_000_000)
    for revision in range(2, 7):
        spool.it.add(changes.CHANGES, reply(revision), revision)
        settings = replace(SETTINGS, compress=revision % 2 == 0)
        state.update(spool.site, lambda known, settings=settings: replace(known, settings=settings))
        with (spool.folder / spool.it.seal([]).name).open("rb") as file:
            assert json.loads(file.readline())["ending"] == ".gz" * settings.compress
    monkeypatch.setattr("time.time", lambda: 1_800_001_000)
    upkeep.join(spool.site)
    assert [each[1:3] for each in store.segments_in(store.Folder(spool.site.backup_dir))] == [(2, 6)]
    assert revisions_in(spool) == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("seed", range(100))
def test_a_damaged_segment_is_refused_or_reads_as_it_was(seed, tmp_path):
    chance, whole = random.Random(seed), io.BytesIO()
    record = changes.Record(1.0, changes.CHANGES, reply(2, 3))
    changes.write_block(io.BytesIO(changes.framed(*record)), whole, "c1", False, [])
    data = bytearray(whole.getvalue())
    if seed % 2:
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    else:
        del data[chance.randrange(len(data)) :]
    if changes.flaw(io.BytesIO(data), len(data), "c1") is None:
        assert list(changes.records(io.BytesIO(data), len(data), None, str(tmp_path))) == [record]


def test_one_backup_by_a_clock_that_is_ahead_prunes_nothing_early():
    manifests = [backup(hour * HOUR, hour + 1) for hour in (*range(24), 60)]
    assert retention.expired(manifests, replace(SETTINGS, keep_seconds=DAY)) == []


def test_an_old_backup_without_its_changes_is_no_gap_but_one_among_recorded_changes_is():
    manifests = [backup(revision, revision) for revision in (10, 20, 30, 50, 70)]
    found = segments.spans(manifests, [segment(31, 40), segment(71, 80)])
    assert [(span.first, span.last) for span in found] == [(30, 40), (50, 50), (70, 80)]


def test_a_revision_that_has_fallen_stops_the_recording_even_once_it_has_risen_again(spool):
    state.require_one_history(spool.site, "c1", 500, recorded=500)
    for revision in (300, 600):
        with pytest.raises(Failure, match="has fallen"):
            state.require_one_history(spool.site, "c1", revision, recorded=500)
    state.require_one_history(spool.site, "c2", 600, recorded=0)
