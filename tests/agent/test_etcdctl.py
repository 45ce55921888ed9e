"""Which etcdctl the agent is willing to run."""

import os

import pytest

from etcdward.agent.etcd import etcdctl
from etcdward.agent.failure import Failure
from etcdward.agent.os.processes import Process
from tests.support.site import site_with


def process_in(folder):
    return Process(1, [f"{folder}/etcd", "--listen-client-urls=http://127.0.0.1:1"], "etcd", "")


def test_root_runs_no_program_from_a_folder_that_others_can_write(tmp_path):
    (tmp_path / "etcdctl").touch(0o755)
    assert etcdctl.tool(process_in(tmp_path), "etcdctl") == f"{tmp_path}/etcdctl"
    tmp_path.chmod(0o777)
    if os.geteuid() == 0:
        with pytest.raises(Failure, match="other than root"):
            etcdctl.tool(process_in(tmp_path), "etcdctl")


def test_a_missing_etcdctl_does_not_keep_a_host_from_being_observed(tmp_path):
    assert etcdctl.alarms(site_with(), process_in(tmp_path)) == ()


def test_etcdctl_is_given_no_variable_that_it_would_warn_about(tmp_path, monkeypatch):
    monkeypatch.setenv("ETCDCTL_API", "3")
    (tmp_path / "etcdctl").write_text("#!/bin/sh\nenv\n")
    (tmp_path / "etcdctl").chmod(0o755)
    given = etcdctl.attempt(site_with(), process_in(tmp_path), []).stdout
    assert [line for line in given.splitlines() if line.startswith("ETCDCTL_")] == [
        "ETCDCTL_ENDPOINTS=http://127.0.0.1:1"
    ]
