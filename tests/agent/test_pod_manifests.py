"""Other files in the kubelet's folder, and the stamp on our own."""

import pytest

from etcdward.agent.failure import Failure
from etcdward.agent.supervisors import service_files, static_pod
from etcdward.protocol.site import Entry
from tests.support.site import site_with

OURS = '# Managed\n{"etcdward/started": "", "name": "ETCDWARD_MANIFEST"}\n'
SERVER = "command:\n- etcd\n- --data-dir=/var/lib/etcd\n- --listen-client-urls={}\nhostPath:\n  path: {}\n"


@pytest.fixture
def site(tmp_path):
    paths = [str(tmp_path / name) for name in ("etcd.yaml", ".parked", "trial-etcd.yaml")]
    return site_with(ports=[2379, 2380, 2381], data_dir="/var/lib/etcd", supervisors={"static-pod": paths})


@pytest.mark.parametrize(
    ("name", "text", "blocks"),
    [
        ("etcd.yaml.bak", SERVER.format("https://10.0.0.1:1,https://127.0.0.1:2379", "/other"), True),
        ("etcd~", SERVER.format("http://[::1]:4001", "/var/lib/etcd").replace("\n", "\r\n"), True),
        ("old", '{"command": ["etcd", "--listen-peer-urls", "http://0.0.0.0:2380"]}', True),
        ("env.yml", "- name: ETCD_LISTEN_CLIENT_URLS\n  value: 'http://0.0.0.0:2379'", True),
        ("etcd.yaml", "somebody else's, under our name", True),
        ("etcd.yaml", OURS, False),
        (".etcd.yaml.swp", SERVER.format("http://0.0.0.0:2379", "/var/lib/etcd"), False),
        ("events.yaml", SERVER.format("http://0.0.0.0:23790", "/var/lib/etcd-events"), False),
        ("kube-apiserver.yaml", "- --etcd-servers=https://127.0.0.1:2379", False),
        ("retired.yaml", "# - --listen-client-urls=http://0.0.0.0:2379", False),
    ],
)
def test_only_a_file_that_would_run_this_etcd_is_an_obstacle(site, tmp_path, name, text, blocks):
    (tmp_path / name).write_text(text)
    assert [name in obstacle.message for obstacle in static_pod.obstacles(site)] == [True] * blocks


def test_a_pod_that_a_copy_would_keep_running_is_not_half_stopped(site, tmp_path):
    (tmp_path / "etcd.yaml").write_text(OURS)
    (tmp_path / "copy").write_text(SERVER.format("http://0.0.0.0:2379", "/var/lib/etcd"))
    with pytest.raises(Failure, match="copy is another manifest"):
        static_pod.stop(site)
    assert static_pod.wanted(site)


def test_each_start_is_a_new_pod_but_a_repair_is_not(site, tmp_path):
    def written():
        return static_pod.stamped(site, [Entry("", "file", text=OURS)])[0].text

    first = written()
    assert len({OURS, first, written()}) == 3
    assert service_files.as_rendered(first) == OURS
    (tmp_path / "etcd.yaml").write_text(first)
    assert written() == first
