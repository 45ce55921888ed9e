"""What a release stored still opens. Most damaged files count as absent, so each test looks for what the file held."""

import hashlib
import json
import sys
import time
import tomllib
from pathlib import Path

import msgspec
import pytest

from etcdward import Cluster
from tests.compatibility.internals import internal_class
from tests.compatibility.pins import broken, leaves
from tests.compatibility.samples import KEY, MANIFEST, VALUE, Samples
from tests.support.released import RELEASES
from tests.support.watchdog import Watchdog

RECORD, LEDGER, BACKUP_STATE = (f"members/a/etc/{name}.json" for name in ("record", "ledger", "backups"))
WATCHDOG = "members/a/etc/watchdog"


@pytest.fixture(params=RELEASES)
def samples(request, loopback_cluster):
    return Samples(request.param, loopback_cluster("a"))


def lost(stored, today):
    return broken(leaves(stored), leaves(today))


def status_with_record(samples):
    """The member has no data, so all that is known of it comes from the samples."""
    samples.put(RECORD)
    return samples.cluster.json("status", expect=4)


def put_pause(samples):
    pause = samples.json(f"{WATCHDOG}/pause.json") | {"until": time.time() + 3600}
    samples.put(f"{WATCHDOG}/pause.json", json.dumps(pause))
    return pause


@pytest.mark.parametrize("name", ["init.toml", "adopt.toml"])
def test_a_spec_loads(samples, name):
    (samples.cluster.folder / "ssh_config").touch()
    written = tomllib.loads(samples.text(name))
    # An unknown key is a mistake, so a spec that loads was read whole.
    spec = Cluster.load(samples.put(name)).spec
    assert (spec.name, str(spec.version)) == (written["name"], written["etcd"]["version"])
    assert {each.name: each.address for each in spec.members} == {
        member: keys["address"] for member, keys in written["members"].items()
    }


def test_a_record_loses_no_field_when_it_is_written_again(samples):
    record = msgspec.json.decode(samples.text(RECORD), type=internal_class("Record", msgspec.Struct))
    assert lost(samples.json(RECORD), json.loads(msgspec.json.encode(record))) == []


def test_a_record_names_the_cluster_and_its_member(samples):
    status, cluster = status_with_record(samples), samples.json(RECORD)["charter"]
    assert (status["cluster_id"], status["members"][0]["id"]) == (cluster["cluster_id"], cluster["seats"][0]["id"])


def test_a_ledger_alone_keeps_a_member_from_starting_empty(samples):
    assert samples.cluster.json("plan")["blocked"] is None
    samples.put(LEDGER)
    blocked = samples.cluster.json("plan", expect=3)["blocked"]
    assert "has run before" in blocked["message"]


def test_a_takeover_note_names_the_old_service(samples):
    samples.put("takeover.json", at="members/a/etc/takeover.json")
    (finding,) = (each for each in status_with_record(samples)["findings"] if each["code"] == "not-adopted")
    assert samples.json("takeover.json")["keeper"]["label"] in finding["evidence"][0]


def test_a_release_manifest_spares_a_second_install(samples):
    def installs():
        return "install-release" in [step["action"] for step in cluster.json("plan")["steps"]]

    cluster, manifest = samples.cluster, samples.json("members/releases/*/etcdward.json")
    assert installs()
    archive = cluster.mirror.archive(samples.version)
    folder = cluster.folder / "members/releases" / archive.name.removesuffix(".tar.gz")
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    # The hashes must be replaced, since the mirror is rebuilt from time to time.
    manifest["digests"] = {name: hashlib.new(name, archive.read_bytes()).hexdigest() for name in manifest["digests"]}
    for name, program in manifest["programs"].items():
        (folder / name).write_text(name)
        (folder / name).chmod(0o755)
        program["sha256"] = hashlib.sha256(name.encode()).hexdigest()
    (folder / "etcdward.json").write_text(json.dumps(manifest))
    config_dir = str(cluster.member_folder("a") / "etc")
    (folder / f"used-by{config_dir.replace('/', '-')[-200:]}").touch()
    assert not installs()


def test_the_backup_state_names_the_last_backups(samples):
    samples.put(BACKUP_STATE)
    backups, done = status_with_record(samples)["backups"], samples.json(BACKUP_STATE)["done"]
    shown = {"take": backups["latest"], "verify": backups["verified"], "copy": backups["off_host"]}
    assert shown == {job: last["id"] for job, last in done.items()}


def test_a_watchdogs_heartbeat_journal_and_pause_show_in_status(samples):
    cluster, journal, pause = samples.cluster, samples.json(f"{WATCHDOG}/journal.json"), put_pause(samples)
    acts = [[time.time(), act] for _, act in journal["acts"]]
    samples.put(f"{WATCHDOG}/journal.json", json.dumps(journal | {"acts": acts}))
    # A heartbeat counts only while a process with the watchdog's command line has its pid.
    program = cluster.folder / WATCHDOG / "watchdog.pyz"
    pid = cluster.started([sys.executable, "-c", "import signal; signal.pause()", program]).pid
    (cluster.member_folder("a") / "etcd.watchdog.pid").write_text(f"{pid}\n")
    beat = samples.json("members/a/*.watchdog.json") | {"pid": pid, "at": time.monotonic()}
    samples.put("members/a/*.watchdog.json", json.dumps(beat))

    shown = status_with_record(samples)["members"][0]["watchdog"]
    assert (shown["condition"], shown["paused_by"], shown["restarts"]) == (beat["condition"], pause["by"], len(acts))
    assert shown["events"]
    told = [{key: value for key, value in event.items() if key != "at"} for event in journal["events"]]
    assert lost(told[-len(shown["events"]) :], shown["events"]) == []


def test_a_backup_is_listed_with_its_whole_manifest(samples):
    samples.put_destination()
    (listed,) = samples.cluster.json("backup", "list")["backups"]
    assert lost(samples.json(MANIFEST), listed["manifest"]) == []


def test_a_restore_brings_back_the_keys_and_the_ca_and_keeps_the_watchdogs_files(samples):
    cluster, pause = samples.cluster, put_pause(samples)
    samples.put_destination()
    files = {name: samples.put(f"{WATCHDOG}/{name}.json") for name in ("settings", "installed", "journal")}
    cluster.run("restore", "latest", "--confirm", "test")

    assert cluster.keys() == {KEY: VALUE}
    cluster.run("backup", "verify", samples.json(MANIFEST)["id"])
    ca = samples.json(RECORD)["charter"]["authority"]["signer"]["pem"]
    assert Path(cluster.json("env")["ca"]).read_text() == ca

    Watchdog(cluster, "a").await_state("well")
    assert cluster.json("status", expect=(0, 4))["members"][0]["watchdog"]["paused_by"] == pause["by"]
    stored = {name: samples.json(f"{WATCHDOG}/{name}.json") for name in files}
    today = {name: json.loads(file.read_text()) for name, file in files.items()}
    # These paths follow from the others, and are no longer written out.
    site = msgspec.convert(today["settings"]["site"], internal_class("Site"))
    today["settings"]["site"] |= {name: getattr(site, name) for name in ("admin_leaf", "admin_password", "links")}
    assert lost(stored["settings"], today["settings"]) == lost(stored["journal"], today["journal"]) == []
    # The hashes are those of today's program.
    assert leaves(stored["installed"]).keys() <= leaves(today["installed"]).keys()
