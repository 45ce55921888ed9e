"""Records a release's pins with that release's own code: python -m tests.compatibility.record COMMIT"""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import etcdward
from tests.compatibility import pins
from tests.compatibility.declared import DECLARED
from tests.compatibility.samples import FOLDER, KEY, MIRROR, PASSPHRASE, VALUE
from tests.compatibility.tour import tour
from tests.support.cluster import LabCluster, LoopbackCluster
from tests.support.lab import Lab
from tests.support.layouts.by_hand import HAND_WRITTEN
from tests.support.layouts.cluster import OldCluster
from tests.support.mirror import load_mirror
from tests.support.released import PINS, unpack
from tests.support.watchdog import Watchdog, turn_on


def record_surface(folder, scratch, mirror):
    with LoopbackCluster(scratch / "tour", mirror, scratch / "cache", "a") as cluster:
        surface = {name: dict(read()) for name, read in DECLARED.items()} | tour(cluster)
    folder.mkdir(parents=True, exist_ok=True)
    for name, facts in surface.items():
        pins.write(folder / f"{name}.txt", facts)


def keep(path, text, cluster):
    """With nothing in it of the machine that made it."""
    places = {cluster.folder: FOLDER, cluster.mirror.path: MIRROR}
    places |= {cluster.lab.ssh_config: f"{FOLDER}/ssh_config"} if isinstance(cluster, LabCluster) else {}
    for real, neutral in places.items():
        text = text.replace(str(real), neutral)
    text = re.sub(rf"\w+@{re.escape(os.uname().nodename)}\b", "admin@laptop", text)
    assert "PRIVATE KEY" not in text, path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def record_member(folder, scratch, mirror):
    """A restore, an upgrade and a crash fill the fields that a new cluster leaves empty."""
    with LoopbackCluster(scratch / "member", mirror, scratch / "cache", "a", mirror.versions[-2]) as cluster:
        cluster.run("init", "192.0.2.1", "192.0.2.2", "192.0.2.3", "--source", mirror.path)
        keep(folder / "init.toml", cluster.spec_path.read_text(), cluster)
        cluster.environment["BACKUP_PASSPHRASE"] = PASSPHRASE
        destination = cluster.folder / "destination"
        cluster.spec["backup"] = {"to": str(destination), "passphrase": {"env": "BACKUP_PASSPHRASE"}}
        turn_on(cluster).run("apply", "--create")
        cluster.etcdctl("put", KEY, VALUE)
        cluster.run("restore", cluster.json("backup", "now")["manifest"]["id"], "--confirm", "test")
        cluster.spec["etcd"]["version"] = mirror.newest
        cluster.run("apply", "--allow-downtime")
        cluster.kill("a")
        Watchdog(cluster, "a").await_event("recovered", "well")
        backup = cluster.json("backup", "now")["manifest"]["id"]
        cluster.run("backup", "verify", backup)
        cluster.run("watchdog", "pause")

        member = cluster.member_folder("a")
        files = [cluster.spec_path, *member.glob("etc/*.json"), *member.glob("etc/watchdog/*.json")]
        files += [*cluster.folder.glob(f"members/**/etcd-v{mirror.newest}-*/etcdward.json")]
        files += [
            member / "etcd.watchdog.json",
            destination / f"test/{backup}.json",
            *destination.glob("test/*.sealed"),
        ]
        for file in files:
            keep(folder / file.relative_to(cluster.folder), file.read_text(), cluster)
        snapshot = (destination / f"test/{backup}.db").read_bytes()
        (folder / f"destination/test/{backup}.db.gz").write_bytes(gzip.compress(snapshot, mtime=0))


def record_adoption(folder, scratch, mirror):
    with Lab(cheap_ssh=True) as lab, LabCluster(scratch / "adopted", mirror, scratch / "cache", lab, "") as cluster:
        OldCluster(cluster, a=HAND_WRITTEN).adopt()
        keep(folder / "adopt.toml", cluster.spec_path.read_text(), cluster)
        cluster.run("apply", "--allow-downtime")
        keep(folder / "takeover.json", lab.sh("a", "cat /etc/*/before-etcdward/takeover.json") + "\n", cluster)


def main(commit, source=None):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        if source is None:
            source = unpack(commit, scratch / commit)
            command = [sys.executable, "-m", "tests.compatibility.record", commit, source]
            return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}).returncode
        assert Path(etcdward.__file__).is_relative_to(source)
        folder, mirror = PINS / commit, load_mirror()
        shutil.rmtree(folder, ignore_errors=True)
        record_surface(folder / "surface", scratch, mirror)
        record_member(folder / "stored", scratch, mirror)
        record_adoption(folder / "stored", scratch, mirror)
        return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
