"""What `cert issue --for` prints and refuses, beyond what the real clients are run with."""

from typing import get_args

import pytest

from etcdward.cli.certificates import issue
from etcdward.core.reports import ClientFiles
from etcdward.features.clients.logins import login_obstacle
from etcdward.features.clients.reports import Client
from etcdward.features.clients.templates import settings
from etcdward.protocol.version import Version
from etcdward.spec.model import Auth, Secret, Spec, Tls, User
from tests.support.clients import read_yaml

FOLDER = '/etc/a "b": #é'
SECURE = ClientFiles(("https://[fd00::1]:2379",), f"{FOLDER}/ca.crt", f"{FOLDER}/no.crt", f"{FOLDER}/no.key")
PLAIN = ClientFiles(("http://[fd00::1]:2379", "http://b.example:4001"))
ADDRESSES = ["[fd00::1]:2379", "b.example:4001"]


def test_the_command_offers_every_client():
    assert tuple(next(option for option in issue.params if option.name == "client").type.choices) == get_args(Client)


def test_without_tls_or_auth_the_settings_name_no_file_and_no_user():
    targets = [{"targets": ADDRESSES, "labels": {"etcd_cluster": "1.0"}}]
    assert read_yaml("\n".join(settings(client, "1.0", PLAIN, None) for client in get_args(Client))) == {
        "etcd3": {"hosts": ADDRESSES, "protocol": "http"},
        "etcd": {"external": {"endpoints": list(PLAIN.endpoints)}},
        "deployment": {"etcd": {"host": list(PLAIN.endpoints), "prefix": "/apisix"}},
        "scrape_configs": [{"job_name": "etcd-1.0", "scheme": "http", "static_configs": targets}],
    }


def test_apisix_gets_a_name_to_check_and_odd_text_stays_text():
    tls = {"cert": SECURE.cert, "key": SECURE.key, "verify": True, "sni": "localhost"}
    login = {"user": "no", "password": "${{ETCD_PASSWORD}}"}
    assert read_yaml(settings("apisix", "main", SECURE, "no")) == {
        "apisix": {"ssl": {"ssl_trusted_certificate": SECURE.ca}},
        "deployment": {"etcd": {"host": ["https://[fd00::1]:2379"], "prefix": "/apisix", **login, "tls": tls}},
    }


USERS = Auth(users=(User("admin", ("root",)), User("app", ("app",), Secret("env", "PASSWORD"))))


@pytest.mark.parametrize(
    ("client", "name", "auth", "tls", "reason"),
    [
        ("patroni", "app", USERS, Tls("off"), None),
        ("patroni", "admin", USERS, Tls(), "with a password"),
        ("apisix", "stranger", USERS, Tls(), "with a password"),
        ("apisix", "stranger", None, Tls(), None),
        ("kubeadm", "admin", USERS, Tls(), None),
        ("kubeadm", "app", USERS, Tls(), "role root"),
        ("kubeadm", "admin", USERS, Tls("off"), "only by certificate"),
        ("kubeadm", "admin", None, Tls(client_auth="certificate"), "only by certificate"),
        ("prometheus", "stranger", USERS, Tls(), None),
    ],
)
def test_a_client_that_could_not_log_in_is_refused(client, name, auth, tls, reason):
    obstacle = login_obstacle(Spec("main", Version(3, 5, 30), (), tls=tls, auth=auth), client, name)
    assert reason in obstacle.reason if reason else obstacle is None
