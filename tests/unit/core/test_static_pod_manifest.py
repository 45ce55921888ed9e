"""What the kubelet is asked to run, and the example that asks for it."""

import pytest

from etcdward.agent.supervisors.kubelet import manifest
from etcdward.core.record import RunConfig
from etcdward.core.service import static_pod
from etcdward.protocol.facts import Platform
from etcdward.protocol.version import Version
from etcdward.spec.file import load_spec
from etcdward.spec.model import Member
from tests.support.mirror import CHECKOUT


def pod(*args, version="3.5.30", **keys):
    config = RunConfig(
        Member("a", "10.0.0.1", "a", **keys), Version.parse(version), "amd64", args, Platform(ids=(7, 8))
    )
    return manifest.parse(static_pod.files(config)[0].text)


def container(*args, **keys):
    return pod(*args, **keys)["spec"]["containers"][0]


def test_a_flag_reaches_etcd_as_it_was_written():
    flag = """--cors=$(HOME) $$ "it's" \\ # été"""
    assert "$$(HOME) $$$$" in container(flag)["command"][1]
    assert manifest.command(pod(flag)) == ["etcd", flag]


def test_only_folders_that_flags_name_are_mounted_and_only_data_and_logs_can_be_written():
    flags = ("--cert-file=/etc/pki/a.pem", "--auth-token=jwt,pub-key=/keys/a", "--log-outputs=/dev/stderr,/logs/a")
    mounts = container("--data-dir=/data,1", *flags, "--cors=http://a/b", data_dir="/data,1")["volumeMounts"]
    writable = {mount["mountPath"]: not mount["readOnly"] for mount in mounts}
    assert writable == {"/data,1": True, "/logs": True, "/etc/pki": False, "/keys": False, "/required/data": False}


@pytest.mark.parametrize(
    ("version", "path"),
    [("3.4.28", "/health"), ("3.4.29", "/readyz"), ("3.5.10", "/health"), ("3.5.11", "/readyz"), ("3.6.0", "/readyz")],
)
def test_readiness_asks_for_a_path_that_the_version_has(version, path):
    assert container(version=version)["readinessProbe"]["httpGet"]["path"] == path


def test_the_kubelet_restarts_a_hung_member_only_without_a_watchdog():
    assert not {"livenessProbe", "startupProbe"} & container(watchdog=True).keys()
    alone = container(watchdog=False)
    assert "livenessProbe" in alone
    assert alone["startupProbe"]["periodSeconds"] * alone["startupProbe"]["failureThreshold"] > 86400


def test_any_service_name_makes_a_valid_pod_with_upstreams_image():
    found = container(service="Etcd_Events.1_")
    assert (found["name"], found["image"]) == ("etcd-events-1", "gcr.io/etcd-development/etcd:v3.5.30")


@pytest.mark.parametrize("name", ["etcdward.toml", "pod.toml"])
def test_the_example_pins_upstreams_own_archive(name):
    spec = load_spec(CHECKOUT / "examples/kubernetes-master" / name)
    archive = f"{spec.version.release_name('amd64')}.tar.gz"
    assert spec.source.location.endswith(f"/v{spec.version}/{archive}")
    published = (CHECKOUT / "src/etcdward/core/releases/upstream_sha256.txt").read_text()
    assert f"{spec.source.checksums[0].digest}  {archive}" in published
