"""The committed specs of examples/kubernetes-master, applied from inside the host that they describe."""

import importlib.util
import io
import json
import re
import tarfile
from hashlib import sha256

import pytest

from tests.support.mirror import CHECKOUT
from tests.support.pods import IMAGE, MANIFEST, import_etcd, manifests
from tests.support.waiting import wait_until

EXAMPLE = CHECKOUT / "examples/kubernetes-master"
PACKAGES = ("etcdward", "click", "msgspec", "cryptography", "_cffi_backend")
CLIENT = "http://127.0.0.1:4001"


class Master:
    """A lab host with etcdward on it, and the example pointed at a local release and image."""

    def __init__(self, lab, mirror, kind):
        self.lab = lab
        self.version = next(version for version in mirror.newest_of_each_line if version.startswith("3.5."))
        lab.up("master", kind=kind)
        archive, bundle = mirror.archive(self.version), io.BytesIO()
        with tarfile.open(fileobj=bundle, mode="w") as tar:
            tar.add(archive, archive.name)
            for found in map(importlib.util.find_spec, PACKAGES):
                path = (found.submodule_search_locations or [found.origin])[0]
                tar.add(path, path.rpartition("/")[2])
        lab.exec("master", "tar", "-xC", "/opt", input=bundle.getvalue())
        local = {
            "version": self.version,
            "source": f"file:///opt/{archive.name}",
            "checksum": f"sha256:{sha256(archive.read_bytes()).hexdigest()}",
            "image": IMAGE,
        }
        for spec in EXAMPLE.glob("*.toml"):
            text = re.sub(rf"(?m)^({'|'.join(local)}) = .*", lambda m: f'{m[1]} = "{local[m[1]]}"', spec.read_text())
            self.sh(f"cat >/opt/{spec.name}", input=text.encode())

    def sh(self, script, **options):
        return self.lab.sh("master", script, **options)

    def run(self, command):
        return self.sh(f"cd /opt; python3 -m etcdward {command}")

    def put_keys(self):
        self.sh(f"curl -fsS -X PUT -d value=two {CLIENT}/v2/keys/old; etcdctl --endpoints {CLIENT} put new three")

    def assert_as_described(self, data_dir):
        assert json.loads(self.sh(f"curl -fsS {CLIENT}/v2/keys/old"))["node"]["value"] == "two"
        assert self.sh(f"etcdctl --endpoints {CLIENT} get --print-value-only new") == "three"
        member = self.sh(f"etcdctl --endpoints {CLIENT} member list").split(", ")
        assert member[2:5] == ["master", "http://127.0.0.1:2380", CLIENT]
        assert self.sh("getent passwd etcd").split(":")[5] == "/var/etcd"
        assert self.sh(f"stat -c %U:%a {data_dir} {data_dir}/member/snap/db").split() == ["etcd:700", "etcd:600"]
        return member[0]


@pytest.mark.long
def test_the_pod_form_runs_and_moves_to_systemd_with_its_keys(lab, mirror):
    master = Master(lab, mirror, "kubelet")
    import_etcd(lab, mirror, master.version, "master")
    master.sh("mkdir /srv/pd /mnt/master-pd; mount --bind /srv/pd /mnt/master-pd")
    master.run("apply --create --yes -f pod.toml")
    master.put_keys()
    member_id = master.assert_as_described("/mnt/master-pd/var/etcd/data")
    assert manifests(lab, "master") == ["etcd.yaml"]
    the_watchdog_cuts_the_crash_back_off_short(master)

    master.run("apply --allow-downtime --yes")
    assert master.assert_as_described("/var/etcd/data") == member_id
    assert master.sh("systemctl is-active etcd") == "active"
    assert manifests(lab, "master") == []
    assert master.sh("ls /mnt/master-pd/var/etcd/data").startswith("member.set-aside-")
    master.run("plan --check")


def the_watchdog_cuts_the_crash_back_off_short(master):
    def serves():
        return master.sh(f"curl -fs {CLIENT}/v2/keys/old || :")

    def renewed_after_a_crash():
        master.sh("pid=$(pgrep -of '[-]-name=master'); kill -9 $pid; while [ -e /proc/$pid ]; do sleep 0.1; done")
        wait_until(serves, "the member to come back", interval=0.3)
        return master.sh(f"cat {MANIFEST}") != first

    first = master.sh(f"cat {MANIFEST}")
    # The kubelet backs off from the second crash on.
    assert renewed_after_a_crash() or renewed_after_a_crash()
    master.run("plan --check -f pod.toml")


def test_the_host_form_runs_under_sysvinit_with_monit_probing_v2(lab, mirror):
    master = Master(lab, mirror, "sysv")
    master.run("apply --create --yes")
    master.put_keys()
    master.assert_as_described("/var/etcd/data")
    master.sh("/etc/init.d/etcd status")
    assert 'port 4001 protocol http request "/v2/keys/"' in master.sh("cat /etc/monit/conf.d/etcd")
    master.run("plan --check")
