"""What stands in the way of a takeover, and what is taken for the service that runs another tool's etcd."""

import json
import os
import stat
import subprocess

import pytest

from etcdward.agent import supervisors
from etcdward.agent.adopt import handover
from etcdward.agent.os import processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import foreign
from etcdward.protocol.adopt import ServiceDefinition
from tests.support.site import site_with

POD = "/kubepods/besteffort/pod1/abc"


def etcd(pid=4194300, cgroup="/system.slice/etcd.service", **settings):
    return Process(pid, ["etcd"], "etcd", cgroup, {name.replace("_", "-"): value for name, value in settings.items()})


def obstacles(process):
    return " ".join(obstacle.message for obstacle in handover.obstacles(process))


@pytest.fixture
def data_dir(tmp_path):
    (tmp_path / "member/wal").mkdir(parents=True)
    (tmp_path / "member/wal/1-1.wal").touch()
    return str(tmp_path)


@pytest.mark.parametrize(
    "path",
    [
        "/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/data",
        "/run/containerd/io.containerd.runtime.v2.task/k8s.io/1/rootfs/var/lib/etcd",
        "/var/lib/docker/overlay2/1/merged/var/lib/etcd",
        "/proc/0/root/var/lib/etcd",
        "/tmp/systemd-private-1-etcd.service-x/tmp/etcd",
        "/run/etcd",
    ],
)
def test_data_that_goes_with_the_old_service_is_an_obstacle(path):
    assert "may be deleted when its service stops" in obstacles(etcd(data_dir=path))


def test_settings_that_do_not_lead_to_the_data_are_an_obstacle(data_dir):
    assert obstacles(etcd(data_dir=data_dir)) == ""
    assert "holds no data" in obstacles(etcd(data_dir=f"{data_dir}/default.etcd"))


def test_a_port_that_checks_clients_against_the_systems_cas_is_not_opened_to_all(data_dir):
    secure = {"listen_client_urls": "https://127.0.0.1:2379", "cert_file": "/a.pem", "client_cert_auth": "true"}
    assert "trusted-ca-file" in obstacles(etcd(data_dir=data_dir, **secure))
    assert obstacles(etcd(data_dir=data_dir, trusted_ca_file="/ca.pem", **secure)) == ""


@pytest.fixture
def manifests(tmp_path, monkeypatch):
    monkeypatch.setattr(foreign, "MANIFESTS", str(tmp_path))
    (tmp_path / "etcd.yaml").write_text("- etcd \n- --data-dir=/data\n- --listen-peer-urls=http://127.0.0.1:2380\n")
    return tmp_path


def test_a_pod_with_no_manifest_is_not_given_its_neighbours(manifests):
    static = etcd(1, POD, listen_peer_urls="http://127.0.0.1:2380")
    scheduled = etcd(2, POD, listen_peer_urls="http://127.0.0.1:6667")
    assert foreign.find(scheduled, [static]) is None
    assert foreign.find(static, [scheduled]).files == (f"{manifests}/etcd.yaml",)


def test_a_manifest_that_runs_two_members_is_neithers_own(manifests):
    with (manifests / "etcd.yaml").open("a") as manifest:
        manifest.write("- --listen-peer-urls=http://127.0.0.1:2382\n")
    one, other = (etcd(port, POD, listen_peer_urls=f"http://127.0.0.1:{port}") for port in (2380, 2382))
    assert foreign.find(one, [other]) is None


def test_the_name_of_another_manifest_is_taken(manifests):
    assert foreign.names_taken(ServiceDefinition("systemd", "other", ""), []) == ["etcd"]
    assert foreign.names_taken(ServiceDefinition("static-pod", "etcd", "", files=(f"{manifests}/etcd.yaml",)), []) == []


def test_a_users_unit_is_not_taken_for_the_systems_unit_of_that_name():
    assert foreign.find(etcd(cgroup="/user.slice/user-1000.slice/user@1000.service/app.slice/etcd.service"), []) is None


def test_a_child_of_another_supervisor_is_not_taken_for_an_init_scripts():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert processes.read(os.getpid(), "comm").strip() not in ("sh", "bash")
        assert not foreign.left_by_a_script(child.pid)


def test_the_data_folder_is_given_back_even_if_the_old_etcd_runs_again(tmp_path, data_dir, monkeypatch):
    monkeypatch.setattr(supervisors, "find_member", lambda site: (etcd(), None))
    ours = {name: f"{tmp_path}/{name}" for name in ("launcher", "defaults_file", "first_start", "ledger")}
    ids = [os.getuid(), os.getgid()]
    keeper = {"kind": "static-pod", "name": "etcd", "label": "a manifest", "files": [], "checks": []}
    note = {"format": 1, "keeper": keeper, "paths": [], "trust": "", "runs_as": ids}
    (tmp_path / "takeover.json").write_text(json.dumps({**note, "data": {"path": data_dir, "ids": ids, "mode": 0o770}}))
    os.chmod(data_dir, 0o700)
    handover.give_back(site_with(config_dir=str(tmp_path), supervisors={}, **ours))
    assert stat.S_IMODE(os.stat(data_dir).st_mode) == 0o770
