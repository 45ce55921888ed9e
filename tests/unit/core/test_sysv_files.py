"""The init script and the monit check, as rendered."""

import sys
from pathlib import Path

import pytest

from etcdward.core.service import sysv
from etcdward.core.service.flags import TlsStage, config_of
from etcdward.protocol.facts import Platform
from etcdward.protocol.version import Version
from etcdward.spec.model import Member
from tests.support.process import Process

TLS = TlsStage("trust.crt", "trust.crt", "https")


def config(programs=("monit", "logrotate"), stage=TLS, name="a", **keys):
    member = Member(name, "10.0.0.1", "10.0.0.1", "sysv", **keys)
    return config_of(member, Version.parse("3.5.30"), "amd64", Platform("sysv", programs), member.address, stage)


def texts(**options):
    return {entry.path: entry.text for entry in sysv.files(config(**options))}


def check(**options):
    return texts(**options)["/etc/monit/conf.d/etcd"]


def test_the_init_script_passes_shellcheck(tmp_path):
    (tmp_path / "etcd").write_text(texts()["/etc/init.d/etcd"])
    Process([Path(sys.executable).with_name("shellcheck"), tmp_path / "etcd"]).wait()


@pytest.mark.parametrize(
    ("options", "test"),
    [
        ({}, 'port 2381 protocol http request "/metrics"\n'),
        ({"monit_path": "/health?serializable=true"}, 'port 2381 protocol http request "/health?serializable=true"\n'),
        ({"monit_path": "/v2/keys/", "stage": TlsStage()}, 'port 2379 protocol http request "/v2/keys/"\n'),
        ({"monit_path": "/v2/keys/", "plaintext_port": 4001}, 'port 4001 protocol http request "/v2/keys/"\n'),
        ({"monit_path": "/v2/keys/"}, 'port 2379 protocol https request "/v2/keys/" with ssl'),
        ({"monit_path": '/metrics/" then\nexec'}, 'request "/metrics/%22%20then%0Aexec"\n'),
    ],
)
def test_a_path_is_asked_of_the_port_that_serves_it(options, test):
    assert test in check(**options)


def test_monit_leaves_hangs_to_the_watchdog():
    assert check(watchdog=True).endswith("then alert\n")
    assert "unhang" in check(watchdog=False)


def test_the_check_is_not_named_as_its_host():
    assert 'check process "etcd" ' in check()
    assert 'check process "etcd_member" ' in check(name="etcd")


@pytest.mark.parametrize(("present", "absent"), [("monit", "logrotate"), ("logrotate", "monit")])
def test_a_missing_package_is_named_and_gets_no_file(present, absent):
    (warning,) = sysv.warnings(config((present,)))
    assert f"package {absent}" in warning
    assert not any(absent in path for path in texts(programs=(present,)))


def test_a_path_that_can_cause_harmful_restarts_is_warned_of():
    assert "lost quorum" in sysv.warnings(config(monit_path="/health", watchdog=False))[0]
    assert not sysv.warnings(config(monit_path="/health", watchdog=True))
    assert not sysv.warnings(config(watchdog=False))
