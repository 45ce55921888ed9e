"""Whatever a file on the host holds, the agent goes on with a value or refuses by name."""

import json
import os
from pathlib import Path

import pytest

from etcdward.agent.adopt import old_service
from etcdward.agent.backup import operations, retention, state, store
from etcdward.agent.etcd import data, log_lines, releases, settings
from etcdward.agent.failure import Failure
from etcdward.agent.member import logs
from etcdward.agent.os import files, lock
from etcdward.agent.supervisors import process, static_pod, sysv
from etcdward.agent.supervisors.kubelet import manifest, output
from etcdward.agent.watchdog import inspection, metrics
from etcdward.agent.watchdog.journal import Journal
from etcdward.agent.watchdog.places import Places
from etcdward.protocol.backup import BackupSettings, Listing, Unreadable
from etcdward.protocol.values import to_builtins
from tests.support import damage
from tests.support.site import site_with

ID = "20270101T000000Z-a"
MANIFEST = {"format": 1, "id": ID, "time": 1.8e9, "cluster": "main", "cluster_id": "c1", "member": "a", "size": 0}
MANIFEST.update(sha256="0", etcd_version="3.5.30", revision=1, keys=1, hash=1, compact_revision=-1)
MANIFEST.update(reason="scheduled", verified=1.8e9, damaged=None)
JOBS = {"cluster": "main", "every": 60, "keep": 2, "verify_every": 60, "scheduled": True, "to": "/mnt"}
STATE = {
    "format": 1,
    "settings": {**JOBS, "rclone_config": None, "defrag": {"threshold": 1, "least_gain": 1, "every": 1}},
    "since": 1.8e9,
    "done": {"take": {"id": ID, "time": 1.8e9, "cluster_id": "c1"}},
    "failed": {"copy": {"time": 1.8e9, "message": "m", "remedy": "r", "evidence": ["e"]}},
    "ca_copy": dict.fromkeys(("name", "authority", "salt", "check"), "x"),
}
NOTE = {
    "format": 1,
    "keeper": {"kind": "systemd", "name": "etcd", "label": "a unit", "files": ["/a"], "checks": []},
    "paths": ["/a"],
    "trust": "",
    "data": {"path": "/data", "ids": [0, 0], "mode": 0o700},
    "runs_as": [0, 0],
}
LEDGER = {"format": 1, "member_id": "1", "data_dir": "/absent/a", "moving_to": "/absent/b", "aside": "/absent/c"}
RELEASE = {"digests": {"sha256": "0"}, "programs": {"etcd": {"sha256": "0", "stamp": [0, 0]}}}
EVENT = {"at": 1.8e9, "event": "restart", "condition": "hung", "message": "m"}
POD = {
    "containers": [{"volumeMounts": [{"name": "m", "mountPath": "/required/mount"}]}],
    "volumes": [{"name": "m", "hostPath": {"path": "/mnt/.etcd-mounted"}}],
}


@pytest.fixture
def site(tmp_path):
    names = ("config_dir", "ledger", "record", "backup_dir", "install_dir", "data_dir", "lock", "pid_file", "log")
    paths = {name: str(tmp_path / name) for name in names}
    pods = [str(tmp_path / "pods" / name) for name in ("etcd.yaml", ".parked", "trial.yaml")]
    known = {"name": "a", "service": "etcd", "folder": str(tmp_path), "agent_digest": "", "ports": [2379]}
    known["log_file"] = None
    return site_with(**paths, **known, supervisors={"static-pod": pods})


def pruning(site):
    Path(site.backup_dir, f"{ID}.db").touch()
    found = operations.catalog(site, None).manifests
    return retention.expired(found, BackupSettings("main", 60, 1, 60)), [
        retention.to_copy(each, found, found, 60) for each in found
    ]


def installed(site):
    Path(site.install_dir, "release/etcd").touch()
    Path(releases._claim(site, "release")).touch()
    return releases.installed(site)


def holder(site):
    descriptor = os.open(site.lock, os.O_RDONLY)
    try:
        return lock._read_holder(descriptor)
    finally:
        os.close(descriptor)


def watchdog(site):
    return inspection.describe(site, Places(site)), Journal(Places(site).journal).acts


# Where it is, a sound one, and what is done with it.
STORED = {
    "ledger": (lambda site: site.ledger, LEDGER, data.describe),
    "record": (
        lambda site: site.record,
        {"charter": {"name": "main", "seats": [{"name": "a"}]}},
        state.recorded_cluster,
    ),
    "takeover note": (lambda site: site.takeover_note, NOTE, lambda site: old_service.describe(site, None, False)),
    "backup manifest": (lambda site: f"{site.backup_dir}/{ID}.json", MANIFEST, pruning),
    "backup state": (state.path, STATE, lambda site: metrics.of_jobs(state.read(site))),
    "release manifest": (lambda site: f"{site.install_dir}/release/{releases.MANIFEST}", RELEASE, installed),
    "lock": (lambda site: site.lock, {"holder": "a run", "yielding": True}, holder),
    "journal": (lambda site: Places(site).journal, {"format": 1, "acts": [[1, "x"]], "events": [EVENT]}, watchdog),
    "pause": (lambda site: Places(site).pause, {"format": 1, "until": 9e10, "by": "me"}, watchdog),
}


@pytest.mark.parametrize("name", STORED)
def test_a_damaged_file_is_used_passed_over_or_refused_by_name(site, name):
    where, sound, use = STORED[name]
    path = Path(where(site))
    path.parent.mkdir(parents=True, exist_ok=True)

    def answer(text):
        damage.store(path, text)
        return json.dumps(to_builtins(use(site)), allow_nan=False)

    found = damage.outcomes(damage.texts(sound), answer, Failure)
    assert answer(json.dumps(sound)) != found["'NaN'"]
    assert all(str(path) in each.message for each in found.values() if isinstance(each, Failure))


@pytest.mark.parametrize("backup_id", ["../../etc/x", f"{ID}/../x", "*"])
def test_a_manifest_cannot_aim_pruning_at_another_file(site, backup_id):
    os.mkdir(site.backup_dir)
    for name, manifest_id in ((ID, ID), (f"{ID}2", backup_id)):
        Path(site.backup_dir, f"{name}.json").write_text(json.dumps({**MANIFEST, "id": manifest_id}))
    assert [each.id for each in store.manifests(store.Folder(site.backup_dir))] == [ID]


@pytest.mark.parametrize("field", ["member", "cluster", "cluster_id", "etcd_version", "reason"])
def test_a_manifest_cannot_send_escape_sequences_to_the_terminal(site, field):
    os.mkdir(site.backup_dir)
    Path(site.backup_dir, f"{ID}.json").write_text(json.dumps({**MANIFEST, field: "\x1b[2J"}))
    assert operations.catalog(site, None) == Listing([], [Unreadable(ID, "its manifest is damaged")])


def test_a_folder_with_a_manifests_name_is_passed_over(site):
    os.makedirs(f"{site.backup_dir}/{ID}.json")
    assert operations.catalog(site, None).manifests == []


def test_a_strangers_file_with_a_line_break_in_its_name_does_not_spoil_the_listing(tmp_path, monkeypatch):
    (tmp_path / "rclone").write_text("#!/bin/sh\nprintf '1;two\\nlines;x\\n7;ours.db\\n'\n")
    (tmp_path / "rclone").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert store.Remote("remote:", None).sizes()["ours.db"] == 7


def test_a_damaged_pod_manifest_names_its_mount_markers_or_none(site):
    path = Path(site.supervisors["static-pod"][0])
    path.parent.mkdir()

    def markers(text):
        damage.store(path, f"# Managed\n{text}")
        assert static_pod.enabled(site) or static_pod.obstacles(site)
        return tuple(manifest.mount_markers(path.read_text()))

    found = set(damage.outcomes(damage.texts({"spec": POD}), markers).values())
    assert (markers(json.dumps({"spec": POD})), () in found) == (("/mnt/.etcd-mounted",), True)
    assert all(marker.startswith("/") for each in found for marker in each)


@pytest.mark.parametrize("text", ["0", "-1", "²", "1.0", "9" * 30, "9" * 5000, "self", ""], ids=lambda text: text[:9])
def test_a_damaged_pid_file_names_no_process(site, text):
    born = Path("/proc/self/stat").read_text().rpartition(") ")[2].split()[19]
    Path(site.pid_file).write_text(text, encoding="utf-8")
    Path(site.run_file("process")).write_text(f"{text} {born}", encoding="utf-8")
    assert (files.read_pid(site.pid_file), process.wanted(site), sysv._pid(site)) == (None, False, None)


def test_no_line_of_a_log_reaches_the_terminal_as_an_escape_sequence(site):
    lines = [line for _, line in damage.texts({"level": "fatal", "msg": "m", "error": "e"})]
    Path(site.log).write_text("\x1b[2J \x9b red\n", encoding="utf-8")
    assert logs.read(site, "process", None, 1)[0] == [r"\x1b[2J \x9b red"]
    assert not {"\x1b", "\n", "\0"} & {char for line in lines for char in "".join(log_lines.telling_lines([line]))}


def test_a_containers_text_that_looks_like_an_impossible_time_is_passed_over():
    lines = ["2027-13-45T00:00:00Z stderr F forged", "2027-01-01T00:00:00Z stderr F real"]
    assert [text for _, text in output.timed(lines)] == ["real"]


def test_any_command_line_and_environment_give_settings():
    given = b"etcd\0--name\0a\0-debug\0--data-dir=/d\0--\0ETCD_PRE_VOTE=1\0ETCD_CORS=*\0ETCD_CONFIG_FILE="

    def read(content):
        words = os.fsdecode(content).split("\0")
        return settings.effective(words[:6], dict(word.partition("=")[::2] for word in words[6:]), {}.get)

    found = damage.outcomes(damage.scrambled(given, 1000), read).values()
    assert all(isinstance(value, str) for each in found for value in each.flags.values())
    assert {bool(each.ignored) for each in found} == {True, False}


def test_any_value_in_a_config_file_gives_settings_or_a_refusal_by_line():
    sound = {"name": "a", "debug": "yes", "snapshot-count": "1", "corrupt-check-time": "1", "log-outputs": ["stderr"]}
    sound["peer-transport-security"] = {"cert-file": "/a"}
    numbers = [(n[:9], f"snapshot-count: {n}") for n in ("1e999", "0x", "-0_", "1e308", "0x" + "f" * 5000)]

    def read(text):
        return settings.effective(["etcd", "--config-file=it"], {}, {"it": text}.get)

    found = damage.outcomes([*damage.texts(sound), *numbers], read, ValueError).values()
    assert {str(each)[:5] for each in found if isinstance(each, ValueError)} == {"line "}
