"""Whatever an old unit or manifest had is kept, or is listed as lost."""

import pytest

from etcdward.agent.adopt import extras
from etcdward.agent.os.processes import Process

ETCD = Process(1, ["etcd", "--data-dir=/var/lib/etcd"], "etcd", "")
MANIFEST = """
metadata:
  labels: {tier: control-plane}
  annotations:
    owner: "the database team"
spec:
  hostNetwork: true
  priorityClassName: low
  containers:
  - {name: exporter, image: exporter}
  - name: etcd
    image: registry.example/etcd:3.5.30
    resources:
      limits: {memory: 8Gi}
    volumeMounts:
    - {name: data, mountPath: /var/lib/etcd}
    - {name: certs, mountPath: /etc/certs}
    - {name: certs, mountPath: /certs}
  volumes:
  - {name: data, hostPath: {path: /var/lib/etcd}}
  - {name: certs, hostPath: {path: /etc/certs}}
"""


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("Nice = -10", "Nice=-10"),
        ("LimitNOFILE=1048576", "LimitNOFILE=1048576"),
        ("Alias=etcd2.service", "Alias=etcd2.service"),
        ("After=network.target vault-agent.service", "vault-agent.service"),
        ("RequiredBy=patroni.service", "RequiredBy=patroni.service"),
        ("SomethingNew=1", "SomethingNew=1"),
        ("ExecStartPre=/bin/login --password \\\n  secret=1", "ExecStartPre;"),
        ("LimitNOFILE=65536", None),
        ("After=network.target\r", None),
        ("# Nice=-10", None),
        ("Environment=TOKEN=secret", None),
    ],
)
def test_each_setting_of_a_unit_that_ours_lacks_is_told_without_secrets(line, told):
    said = list(extras.of_unit(f"[Service]\nExecStart=/usr/bin/etcd\n{line}\n"))
    assert [told in each for each in said] == ([True] if told else [])
    assert "secret" not in str(said)


def test_a_manifest_keeps_its_labels_annotations_and_mounts():
    found = extras.of_manifest(MANIFEST, ETCD)
    assert (found.labels, found.annotations) == ({"tier": "control-plane"}, {"owner": "the database team"})
    assert found.mounts == ("/etc/certs",)
    assert found.lost == (
        "its pod's other container, exporter",
        "its pod's own priorityClassName, resources",
        "its pod's mount at /certs",
    )


def test_a_manifest_that_cannot_be_read_is_said_to_be_so():
    assert "cannot be read (line 2" in extras.of_manifest("spec:\n  a: &anchor b\n", ETCD).lost[0]
