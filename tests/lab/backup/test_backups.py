"""Backups on a real host: under systemd, beside other users, and on a disk that fills."""

import json

from tests.support.bulk import fill
from tests.support.waiting import wait_until

THROWAWAY = """
import json, subprocess, sys
sys.path.insert(0, "/etc/etcd/watchdog/watchdog.pyz")
from etcdward.agent.etcd import throwaway
from etcdward.protocol.site import Site
from etcdward.protocol.values import convert
site = convert(json.load(open("/etc/etcd/watchdog/settings.json"))["site"], Site)
release, data = sys.argv[1], "/var/tmp/copy"
subprocess.run(["mkdir", "-m755", data], check=True)
with throwaway.running(site, f"{release}/etcd", data) as urls:
    for user, url in (("root", urls.client_url), ("nobody", urls.client_url), ("nobody", f"unix://{data}/127.0.0.1:1")):
        get = [f"{release}/etcdctl", f"--endpoints={url}", f"--command-timeout={60 if user == 'root' else 1}s"]
        get += ["get", "key"]
        print(user, subprocess.run(get, user=user, capture_output=True).returncode == 0)
"""


def test_a_host_backs_up_by_default_keeps_it_private_and_survives_a_full_disk(lab_cluster, mirror):
    cluster = lab_cluster("a")
    lab = cluster.lab
    del cluster.spec["backup"]
    lab.sh("a", "mkdir -p /var/backups/etcd && mount -t tmpfs -o size=200m,mode=700 backups /var/backups/etcd")
    cluster.run("apply", "--create")
    wait_until(lambda: "verify" in json.loads(lab.sh("a", "cat /etc/etcd/backups.json"))["done"], "a trial")
    cluster.await_status()
    assert "newest restored on trial" in cluster.run("status", expect=(0, 4)).stdout

    release = lab.sh("a", "echo /usr/local/src/etcd-v*").strip()
    assert lab.exec("a", "python3", "-c", THROWAWAY, release).stdout.split() == [
        "root",
        "True",
        *["nobody", "False"] * 2,
    ]

    # Or the next full hour could add a backup to those that are compared below.
    cluster.spec["backup"] = {"enabled": False}
    cluster.run("apply")
    fill(cluster, 3)
    listed = [each["manifest"] for each in cluster.json("backup", "list")["backups"]]
    lab.sh("a", "fallocate -l 198m /var/backups/etcd/filler")
    assert "MiB free" in cluster.run("backup", "now", expect=3).stderr
    assert [each["manifest"] for each in cluster.json("backup", "list")["backups"]] == listed
    lab.sh("a", "rm /var/backups/etcd/filler")
    backup = cluster.json("backup", "now")["manifest"]
    assert cluster.json("backup", "fetch", backup["id"])["sha256"] == backup["sha256"]
