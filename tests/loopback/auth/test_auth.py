"""Users, roles and the auth switch on real etcd."""

import http.client
import json
import ssl
from base64 import b64encode
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.support.certificates import EXTERNAL_TLS, Signed, write_own_certificates

PASSWORD = "-é 'two  words': \"$HOME\" \\%s"


def declare(cluster, password=PASSWORD):
    cluster.environment["APP_PASSWORD"] = password
    cluster.spec["auth"] = {
        "users": {"app": {"roles": ["app"], "password": {"env": "APP_PASSWORD"}}},
        "roles": {"app": {"readwrite": ["/app/"]}},
    }


def as_app(cluster, *arguments, password=PASSWORD, expect=0):
    return cluster.etcdctl(*arguments, env={"ETCDCTL_USER": f"app:{password}"}, expect=expect)


def password_file(cluster, name):
    return cluster.member_folder(name) / "etc/admin-password"


def ctl(cluster, *arguments):
    return cluster.run("ctl", "--", *arguments).stdout


@pytest.mark.parametrize("mode", ["auto", "off"])
@pytest.mark.long
def test_every_command_works_on_both_sides_of_the_patch_that_wants_logins(loopback_cluster, mode):
    cluster = loopback_cluster("abc", "3.5.16")
    cluster.spec["tls"] = {"mode": mode}
    declare(cluster)
    said = cluster.run("apply", "--create").output
    as_app(cluster, "put", "/app/key", "kept")
    said += str(cluster.await_status())

    cluster.spec["etcd"]["version"] = "3.5.30"
    upgrade = cluster.run("apply").output
    assert "only to clients that log in" in upgrade
    assert "the snapshot is in" in upgrade

    cluster.add_member("d")
    cluster.drop_member("a")
    said += cluster.run("apply", "--remove", "a", "--json").output
    cluster.kill("b")
    password_file(cluster, "b").unlink()
    said += cluster.run("apply", "--replace", "b").output
    said += cluster.run("restart").output + cluster.run("status", expect=(0, 4)).output + cluster.run("env").output
    if mode == "auto":
        said += cluster.run("cert", "renew").output + cluster.run("cert", "list").output
    for name in cluster.members:
        answer = cluster.run("ctl", "--member", name, "--", "--debug", "get", "/app/key")
        assert "kept" in answer.stdout
        assert password_file(cluster, name).stat().st_mode & 0o777 == 0o600
        said += answer.output
    said += str(cluster.await_status())
    cluster.run("plan", "--check")

    for path in cluster.member_folder("d").glob("etc*/*.json"):
        said += path.read_text()
    said += upgrade + (cluster.member_folder("d") / "etcd.log").read_text()
    assert "two  words" not in said
    assert password_file(cluster, "d").read_text().strip() not in said


@pytest.mark.parametrize("mode", ["auto", "off"])
@pytest.mark.long
def test_3_4_changes_with_auth_on_and_leaves_only_with_it_off(loopback_cluster, mode):
    cluster = loopback_cluster("ab", "3.4.23")
    cluster.spec["tls"] = {"mode": mode}
    declare(cluster)
    cluster.spec["auth"]["roles"]["all"] = {"read": [""]}
    cluster.run("apply", "--create")
    as_app(cluster, "put", "/app/key", "kept")
    assert "permission denied" in as_app(cluster, "put", "/other", "x", expect=1).stderr

    # Auth stays on without the table, so a newcomer still needs the password.
    auth = cluster.spec.pop("auth")
    cluster.add_member("c")
    cluster.run("apply")
    cluster.spec["etcd"]["flags"] = {"snapshot-count": 5000}
    cluster.run("apply", "--replace", "a")
    assert "kept" in cluster.run("ctl", "--member", "c", "--", "get", "/app/key").stdout
    cluster.await_status()

    cluster.spec["etcd"]["version"] = "3.5.30"
    assert "enabled = false" in cluster.run("apply", expect=3).stderr
    cluster.spec["etcd"]["version"] = "3.4.23"
    cluster.spec["auth"] = {**auth, "enabled": False}
    auth["roles"]["all"] = {}
    cluster.run("apply")
    cluster.spec["etcd"]["version"] = "3.5.30"
    cluster.spec["auth"] = auth
    cluster.run("apply")
    assert "kept" in as_app(cluster, "get", "/app/key").stdout
    as_app(cluster, "get", "/other", expect=1)


def test_named_users_and_roles_follow_the_spec_and_others_are_left_alone(loopback_cluster):
    cluster = loopback_cluster("a")
    declare(cluster)
    del cluster.environment["APP_PASSWORD"]
    assert "auth.users.app.password" in cluster.run("apply", "--create", expect=3).stderr
    assert not cluster.member_folder("a").joinpath("etc").exists()
    declare(cluster)
    cluster.run("apply", "--create")

    ctl(cluster, "user", "add", "guest:theirs")
    ctl(cluster, "user", "grant-role", "guest", "app")
    ctl(cluster, "user", "grant-role", "app", "root")
    for keys in (["/one"], ["/app/", "/b"], ["/z", "--from-key"]):
        ctl(cluster, "role", "grant-permission", "app", "read", *keys)
    declare(cluster, "another one")
    cluster.spec["auth"]["roles"]["app"] = {"read": ["/app/"], "write": ["-é /"]}
    cluster.run("apply")

    assert not cluster.json("apply")["changed"]
    as_app(cluster, "get", "/app/key", expect=(1, 2))
    as_app(cluster, "put", "--", "-é /key", "x", password="another one")
    for denied in (["put", "/app/key", "x"], ["get", "/one"], ["get", "/aq"], ["get", "/zz"]):
        assert "permission denied" in as_app(cluster, *denied, password="another one", expect=1).stderr
    cluster.etcdctl("get", "/app/key", env={"ETCDCTL_USER": "guest:theirs"})


def test_gateway_client_without_a_common_name_is_held_to_its_prefix(loopback_cluster):
    cluster = loopback_cluster("a")
    declare(cluster)
    cluster.run("apply", "--create")
    files = cluster.json("cert", "issue", "gateway", "--no-common-name")
    context = ssl.create_default_context(cafile=files["ca"])
    context.load_cert_chain(files["cert"], files["key"])

    def post(path, body, **headers):
        connection = http.client.HTTPSConnection("127.0.0.1", cluster.setting("a", "client_port"), context=context)
        connection.request("POST", f"/v3/{path}", json.dumps(body), headers)
        reply = connection.getresponse()
        answer = reply.status, json.load(reply)
        connection.close()
        return answer

    def put(key, **headers):
        return post("kv/put", {"key": b64encode(key).decode(), "value": "eA=="}, **headers)[0]

    token = post("auth/authenticate", {"name": "app", "password": PASSWORD})[1]["token"]
    assert put(b"/app/key", Authorization=token) == 200
    assert put(b"/other", Authorization=token) == 403
    assert put(b"/app/anonymous") != 200
    assert cluster.keys() == {"/app/key": "x"}


@pytest.mark.long
def test_a_way_in_is_asked_for_repaired_and_kept_through_a_move_to_tls(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["tls"] = {"mode": "off"}
    cluster.run("apply", "--create")
    cluster.etcdctl("user", "add", "root:by hand")
    cluster.etcdctl("user", "grant-role", "root", "root")
    cluster.etcdctl("auth", "enable")

    declare(cluster)
    assert "[auth.users.root]" in cluster.run("apply", expect=3).stderr
    cluster.environment["ETCD_ROOT_PASSWORD"] = "by hand"
    cluster.spec["auth"]["users"]["root"] = {"roles": ["root"], "password": {"env": "ETCD_ROOT_PASSWORD"}}
    cluster.run("apply")
    del cluster.spec["auth"]["users"]["root"]

    password_file(cluster, "a").unlink()
    password_file(cluster, "b").write_text("stale\n")
    assert "etcdward apply" in cluster.run("ctl", "--member", "b", "--", "user", "list", expect=1).stderr
    cluster.spec["tls"] = {"mode": "auto"}
    cluster.run("apply")
    assert len({password_file(cluster, name).read_text() for name in "abc"}) == 1

    for name in "abc":
        password_file(cluster, name).unlink()
    cluster.run("apply")
    cluster.etcdctl("user", "list", env={"ETCDCTL_USER": f"etcdward:{password_file(cluster, 'c').read_text().strip()}"})
    as_app(cluster, "put", "/app/key", "x")


@pytest.mark.long
def test_a_way_in_is_kept_between_our_certificates_and_the_users_own(loopback_cluster):
    cluster = loopback_cluster("a")
    declare(cluster)
    cluster.run("apply", "--create")
    password_file(cluster, "a").write_text("stale\n")
    assert "app" in ctl(cluster, "user", "list")

    write_own_certificates(cluster, ca := Signed("Their CA", ca=True))
    (cluster.folder / "ca.pem").write_text(ca.pem)
    for tls in (EXTERNAL_TLS, {"mode": "auto"}):
        cluster.spec["tls"] = tls
        cluster.run("apply", "--allow-downtime")
        assert "app" in ctl(cluster, "user", "list")


def test_with_a_shared_key_a_login_outlives_restarts_and_is_good_on_every_member(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["tls"] = {"mode": "off"}
    cluster.spec["auth"] = {"users": {"app": {"roles": ["root"], "password": {"env": "PASSWORD"}}}}
    cluster.environment["PASSWORD"] = "a-long-password"
    cluster.run("apply", "--create")

    def post(name, path, body, token=""):
        request = Request(
            cluster.endpoint(name).url + path, json.dumps(body).encode(), {"Authorization": token} if token else {}
        )
        try:
            with urlopen(request, timeout=30) as reply:
                return json.load(reply)
        except HTTPError as error:
            return json.load(error)

    def outlives_a_restart():
        token = post("a", "/v3/auth/authenticate", {"name": "app", "password": "a-long-password"})["token"]
        cluster.run("restart")
        return ["header" in post(name, "/v3/kv/range", {"key": "YQ=="}, token) for name in "abc"]

    cluster.spec["auth"]["tokens"] = "jwt"
    said = cluster.run("apply").output
    key = cluster.member_folder("b") / "etc/pki/jwt.key"
    text = key.read_text()
    assert text.splitlines()[1] not in said
    key.write_text(text[:100])
    assert "jwt.key" in cluster.run("status", expect=4).stdout
    assert "restart" not in cluster.run("apply").output
    assert key.read_text() == text
    assert outlives_a_restart() == [True] * 3
