"""What hosts keep, copy and schedule, and that a copy counts only once it reads back."""

import hashlib
import random

import pytest

from etcdward.agent.backup import copying, retention, state, store
from etcdward.agent.failure import Failure
from etcdward.agent.watchdog import defragmenting, schedule
from etcdward.protocol.backup import BackupSettings, BackupState, Defrag, JobFailure, Manifest, SealedHeader
from etcdward.protocol.facts import Alarm, Health, LiveMember
from etcdward.protocol.stored import RecordedCluster, RecordedPeer
from etcdward.protocol.values import replace
from etcdward.protocol.version import Version
from tests.support.site import site_with

SETTINGS = BackupSettings("main", every=60, keep=2, verify_every=600, to="/far")
CLUSTER = RecordedCluster(cluster_id="new", peers=tuple(map(RecordedPeer, "abc")))


def made(time, **fields):
    sound = Manifest(f"20260101T{time:06}Z-a", time, "a", "main", "new", "3.5.30", 1, 0, 0, -1, 0, "", "scheduled")
    return replace(sound, **fields)


@pytest.mark.parametrize(
    ("first", "kept"),
    [
        ({}, False),
        ({"damaged": "flipped"}, False),
        ({"cluster_id": "before the restore"}, True),
        ({"cluster": "someone else's"}, True),
        ({"verified": 1.0}, True),
        ({"reason": "before-3.4.23-to-3.5.30"}, True),
    ],
)
def test_an_old_backup_goes_unless_it_is_the_last_of_its_kind(first, kept):
    manifests = [made(1, **first), made(2), made(3), made(4)]
    assert retention.expired(manifests, SETTINGS) == manifests[kept:2]


def test_the_backup_just_made_stays_though_others_are_from_the_future():
    manifests = [made(1), made(900), made(901)]
    assert retention.expired(manifests, SETTINGS, spare=manifests[0].id) == []


@pytest.mark.parametrize("seed", range(20))
def test_pruning_always_leaves_the_newest_sound_backup_of_every_incarnation(seed):
    chance, held, incarnation, newest = random.Random(seed), [], 0, {}
    keep = chance.randint(1, 4)
    for time in range(80):
        incarnation += chance.random() < 0.05
        held.append(made(time, cluster_id=incarnation, damaged=chance.random() < 0.6))
        if not held[-1].damaged:
            newest[incarnation] = held[-1]
        gone = retention.expired(held, replace(SETTINGS, keep=keep))
        held = [each for each in held if each not in gone]
        assert all(each in held for each in newest.values())
        assert len(held) <= 2 * keep + len(newest)


@pytest.mark.parametrize(
    ("reason", "there", "copied"),
    [
        ("scheduled", made(61), False),
        ("scheduled", made(59), True),
        ("scheduled", made(61, damaged="cut"), True),
        ("scheduled", made(61, cluster_id="old"), True),
        ("manual", made(61), True),
    ],
)
def test_the_destination_gets_one_scheduled_backup_a_period(reason, there, copied):
    newest = made(80, reason=reason)
    assert retention.to_copy(newest, [newest], [there], 60) == [newest] * copied


def known(taken, **fields):
    return replace(BackupState(SETTINGS, done={"take": taken, "verify": taken}, offered=(taken.id, None)), **fields)


def test_members_take_their_backups_at_evenly_spread_moments():
    last, moments = dict.fromkeys("abc", 6000), []
    for now in range(6001, 6121):
        for name in "abc":
            if "take" in schedule.due(known(made(last[name])), CLUSTER, name, now):
                last[name] = now
                moments.append((now - 6000, name))
    assert moments == [(20, "b"), (40, "c"), (60, "a"), (80, "b"), (100, "c"), (120, "a")]


@pytest.mark.parametrize(
    ("state_of_host", "jobs"),
    [
        (known(made(6001)), []),
        (known(made(6001, cluster_id="before the restore")), ["take"]),
        (known(made(99999)), ["take"]),
        (known(made(6001), offered=None), ["copy"]),
        (known(made(6001), ca_copy=SealedHeader("ca-new", "", "", "")), ["copy"]),
        (known(made(6001), done={"take": made(6001), "verify": made(5000)}), ["verify"]),
        (known(made(5000), offered=None, failed={"copy": JobFailure(6000, "", "")}), ["take"]),
        (known(made(6001), offered=None, failed={"copy": JobFailure(5900, "", "")}), ["copy"]),
        (known(made(5000), settings=replace(SETTINGS, scheduled=False)), []),
    ],
)
def test_what_is_due(state_of_host, jobs):
    assert schedule.due(state_of_host, CLUSTER, "a", 6010) == jobs


VOTER = LiveMember("1", "http://a:2380")


@pytest.mark.parametrize(
    ("change", "goes_ahead"),
    [
        ({}, True),
        ({"size_in_use": 501}, False),
        ({"size": 150, "size_in_use": 51}, False),
        ({"quorate": False}, False),
        ({"alarms": [Alarm("CORRUPT")]}, False),
        ({"members": [VOTER] * 2}, False),
        ({"members": [VOTER, VOTER, replace(VOTER, learner=True)]}, False),
    ],
)
def test_a_member_is_defragmented_only_if_it_pays_and_the_others_can_do_without_it(change, goes_ahead):
    health = replace(
        Health("1", Version(3, 5, 30), size=1000, size_in_use=500, quorate=True, members=[VOTER] * 3), **change
    )
    worthwhile = defragmenting.worthwhile(health, Defrag(threshold=50, least_gain=100))
    assert (worthwhile and not defragmenting.hindrance(health)) == goes_ahead


class Cutting(store.Folder):
    """A destination that takes part of an upload and reports success."""

    def put(self, source, name):
        super().put(source, name)
        with open(f"{self.path}/{name}", "r+b") as file:
            file.truncate(1000)


def test_a_truncated_upload_is_found_at_once_and_pushes_out_no_sound_copy(tmp_path):
    paths = {name: str(tmp_path / name) for name in ("backup_dir", "ledger", "data_dir")}
    site, settings = site_with(config_dir=str(tmp_path), user=None, **paths), replace(SETTINGS, keep=1)
    (tmp_path / "backup_dir").mkdir()
    content = bytes(range(256)) * 16
    old, new = (made(time, size=len(content), sha256=hashlib.sha256(content).hexdigest()) for time in (1, 100))
    for manifest in (old, new):
        (tmp_path / "backup_dir" / f"{manifest.id}.db").write_bytes(content)
        (tmp_path / "backup_dir" / f"{manifest.id}.json").write_text(store.manifest_text(manifest))
    there = store.Folder(str(tmp_path / "far"))
    copying.copy(site, settings, there, old.id)

    with pytest.raises(Failure, match="did not read back whole: it has 1000 bytes"):
        copying.copy(site, settings, Cutting(there.path), new.id)
    assert sorted(there.sizes()) == [f"{old.id}.db", f"{old.id}.json"]
    assert state.read(site).done["copy"].id == old.id

    copying.copy(site, settings, there, new.id)
    assert store.manifests(there) == [new]
