"""The examples for Salt and Ansible, under the real programs."""

import json
import sys

import pytest

from tests.support.clients import fetched, in_namespaces, write_yaml
from tests.support.mirror import CHECKOUT
from tests.support.process import Process

# Sets the flags UP, LOOPBACK and RUNNING with SIOCSIFFLAGS, and stays.
HOLD_LOOPBACK = """
import fcntl, signal, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))
print("ready", file=sys.stderr, flush=True)
signal.pause()
"""


@pytest.fixture
def offline():
    """Words that run a command in a network with only loopback. Salt looks up names as it starts."""
    holder = Process([*in_namespaces("--map-root-user", "--net"), sys.executable, "-c", HOLD_LOOPBACK])
    try:
        holder.wait_for("ready")
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
    finally:
        holder.kill()


def salt_call(cluster, launcher, grains, *arguments, expect=0, **pillar):
    """The answer of the state `etcdward.applied`, or None if there was none."""
    folder = cluster.folder / "salt"
    folder.mkdir(exist_ok=True)
    roots = {"file_roots": {"base": [str(CHECKOUT / "examples/salt")]}, "pillar_roots": {"base": []}}
    quiet = {"metadata_server_grains": False, "enable_fqdns_grains": False, "enable_gpu_grains": False}
    write_yaml(folder / "minion", "", id="master-1", root_dir=str(folder), grains=grains, **roots, **quiet)
    pillar = {
        "spec": str(cluster.folder / "fleet/etcdward.toml"),
        "supervisor": "process",
        **cluster.spec["etcd"],
        **pillar,
    }
    command = [fetched("python") / "bin/salt-call", "--local", "--config-dir", folder, "--out=json"]
    command += ["--retcode-passthrough", "state.apply", "etcd", f"pillar={json.dumps({'etcd': pillar})}", *arguments]
    ran = Process([*launcher, *command], env=cluster.environment | {"HOME": str(folder)}).wait(expect)
    print(ran.output)
    return next((answer for key, answer in ran.json()["local"].items() if key.startswith("etcdward_")), None)


@pytest.mark.long
def test_salt_foresees_applies_and_then_finds_nothing_to_change(loopback_cluster, offline):
    cluster, master = loopback_cluster(""), {"roles": ["kubernetes-master"]}
    fleet = cluster.folder / "fleet"
    assert salt_call(cluster, offline, {"roles": "not-a-kubernetes-master"}, create=True) is None

    predicted = salt_call(cluster, offline, master, "test=True", create=True)
    assert predicted["result"] is None
    assert "--advertise-client-urls=https://127.0.0.1:2379" in predicted["changes"]["diff"]
    assert not fleet.exists()

    master["etcd_servers"] = "127.0.0.7"
    made = salt_call(cluster, offline, master, create=True)
    assert made["result"] is True
    assert made["changes"]["steps"]
    status = [*offline, sys.executable, "-m", "etcdward", "status", "--json", "-f", fleet / "etcdward.toml"]
    (member,) = Process(status, env=cluster.environment).wait((0, 4)).json()["members"]
    assert (member["state"], member["client_url"]) == ("serving", "https://127.0.0.7:2379")

    again = salt_call(cluster, offline, master)
    assert (again["result"], again["changes"]) == (True, {})


def ansible_playbook(cluster, *arguments, expect=0, **variables):
    cluster.write_spec()
    home, python = cluster.folder / "ansible", fetched("python") / "bin/python"
    variables |= {"etcd_spec": str(cluster.spec_path), "ansible_remote_tmp": str(home / "remote")}
    command = [python.with_name("ansible-playbook"), CHECKOUT / "examples/ansible/etcd.yml", *arguments]
    environment = cluster.environment | {"ANSIBLE_HOME": str(home), "LC_ALL": "C.UTF-8"}
    output = Process([*command, "-e", json.dumps(variables)], env=environment, cwd=cluster.folder).wait(expect).output
    print(output)
    return output


def test_ansible_applies_finds_nothing_to_change_and_shows_a_diff(loopback_cluster):
    cluster = loopback_cluster("a")
    assert "set `create` once" in ansible_playbook(cluster, "--check", expect=2)
    assert "changed=1" in ansible_playbook(cluster, etcd_create=True)
    pid = cluster.pid("a")
    assert pid
    assert "changed=0" in ansible_playbook(cluster)

    cluster.spec["etcd"]["flags"] = {"snapshot-count": 12345}
    predicted = ansible_playbook(cluster, "--check", "--diff", etcd_allow_downtime=True)
    assert "changed=1" in predicted
    assert any(line.startswith("+") and "--snapshot-count=12345" in line for line in predicted.splitlines())
    assert cluster.pid("a") == pid
