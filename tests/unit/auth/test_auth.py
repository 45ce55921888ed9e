"""The real planner and engine for auth, against a model of etcd's auth store written from its documentation."""

import random
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec.structs import astuple

from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import Facts, Host, Observation
from etcdward.core.outcomes import Blocked
from etcdward.core.request import Request
from etcdward.core.runner import Runner
from etcdward.errors import RefusedError
from etcdward.features.auth import run as engine
from etcdward.features.auth import steps as au
from etcdward.features.auth.logins import Logins, read_password
from etcdward.features.auth.plan import keep_auth, keep_way_in
from etcdward.protocol.auth import AuthAnswer, Grant
from etcdward.protocol.facts import Data, FileFact
from etcdward.protocol.version import Version
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Auth, Member, Permission, Role, Secret, Spec, User

MEMBERS = tuple(Member(name, f"10.0.0.{n}", name) for n, name in enumerate("abc", 1))
RANGES = {"/a/": ("/a/", "/a0"), "/b": ("/b", "/c"), "": ("\0", "\0")}
ACCESS = ("read", "write", "readwrite")


class KilledError(Exception):
    pass


class Serving(Situation):
    def delegate(self, avoid=None):
        return "b"


class Etcd:
    """Stands in for the agents. `users` holds [password, roles]; a password of None can never be set."""

    def __init__(self, auth, by_certificate=False):
        self.spec, self.world = Spec("test", Version(3, 5, 30), MEMBERS, auth=auth), self
        self.by_certificate, self.enabled = by_certificate, False
        self.users, self.roles, self.files = {}, {}, {}
        self.effects, self.kill_after, self.acting = 0, None, None
        self.runner = Runner(self, print)

    def each(self, function, items):
        return [function(item) for item in items]

    def logs_in(self, name, password):
        return password is not None and self.users.get(name, [None])[0] == password

    def admits(self, login):
        name, _, password = login.partition(":")
        known = self.logs_in(name, password) if login else self.by_certificate
        return not self.enabled or (known and "root" in self.users.get(name or "etcdward", [0, ()])[1])

    def hosts_with_a_way_in(self):
        return {key for key, text in self.files.items() if self.admits(f"etcdward:{text.strip()}")}

    def change(self, login, action, names, password="", keys=None):
        assert self.admits(login)
        match action.split():
            case ["auth", switch]:
                self.enabled = switch == "enable"
                if self.enabled:
                    assert "root" in self.users["root"][1]
                    assert self.hosts_with_a_way_in() == set("abc")
            case ["user", "add"]:
                assert names[0] not in self.users
                self.users[names[0]] = [password, set()]
            case ["user", "passwd"]:
                self.users[names[0]][0] = self.users[names[0]][0] and password
            case ["user", "delete"]:
                del self.users[names[0]]
            case ["user", "grant-role"]:
                assert names[1] in ("root", *self.roles)
                self.users[names[0]][1].add(names[1])
            case ["user", "revoke-role"]:
                self.users[names[0]][1].remove(names[1])
            case ["role", "add"]:
                assert names[0] not in self.roles
                self.roles[names[0]] = {}
            case ["role", "grant-permission"]:
                self.roles[names[0]][keys.key, keys.end] = names[1]
            case ["role", "revoke-permission"]:
                del self.roles[names[0]][keys.key, keys.end]

    def look(self, history):
        def host(member):
            files = {layout_of(member).admin_password: FileFact("file")} if member.name in self.files else {}
            return Host(member, Facts(Data("present"), files=files))

        self.acting = None
        hosts = {member.name: host(member) for member in MEMBERS}
        state = self.runner.shared(Logins).read(Serving(self.spec, Request(), Observation(0, hosts), history), "b")
        return Serving(self.spec, Request(), Observation(0, hosts, state), history)

    def apply(self):
        """The steps taken, or the refusal."""
        history, self.runner = (), Runner(self, print)
        for _ in range(12):
            s = self.look(history)
            outcome = keep_way_in(s) or keep_auth(s)
            if outcome is None or isinstance(outcome, Blocked):
                return outcome or history
            for step in outcome.steps:
                self.acting = step.host
                engine.take(step, s, self.runner)
            history += outcome.steps
        raise AssertionError(f"no end: {history}")

    def on(self, key):
        assert self.acting in (None, key), "hosts act in parallel, and a connection takes one request at a time"
        return SimpleNamespace(
            read_secret=lambda path: self.files.get(key),
            read_auth=self.read,
            write_files=lambda entries: self.after_effect(self.files.update({key: entries[0].text})),
            change_auth=lambda login, change: self.after_effect(self.change(login, *astuple(change))),
        )

    def after_effect(self, _):
        self.effects += 1
        if self.effects == self.kill_after:
            raise KilledError

    def read(self, question):
        own_passwords, passwords, administrators, users, roles, _ = astuple(question)
        own = [i for i, password in enumerate(own_passwords) if self.enabled and self.logs_in("etcdward", password)]
        logins = ["", *(f"etcdward:{own_passwords[i]}" for i in own), *(f"{n}:{passwords[n]}" for n in administrators)]
        wrong = [name for name in passwords if name in self.users and not self.logs_in(name, passwords[name])]
        grants = {
            name: tuple(Grant(*keys, access) for keys, access in role.items()) for name, role in self.roles.items()
        }
        return AuthAnswer(
            enabled=self.enabled,
            own_password=own[0] if own else None,
            login=next((login.partition(":")[0] for login in logins if self.admits(login)), None),
            users={name: frozenset(self.users[name][1]) for name in users if name in self.users},
            roles={name: grants[name] for name in roles if name in grants},
            turned_away=frozenset(wrong if self.enabled else ()),
        )


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text("from the spec\n")
    return Secret("file", str(tmp_path / "secret"))


def stored(access_by_prefix):
    return {tuple(part.encode() for part in RANGES[p]): a for p, a in access_by_prefix.items()}


def any_case(rng, secret):
    def some(items):
        return tuple(item for item in items if rng.random() < 0.6)

    roles = tuple(Role(name, tuple(Permission(p, rng.choice(ACCESS)) for p in some(RANGES))) for name in some("xy"))
    users = [User(name, some(["root", *(r.name for r in roles)]), rng.choice([None, secret])) for name in some("uv")]
    users += some([User("root", ("root",), rng.choice([None, secret]))])
    etcd = Etcd(Auth(rng.random() < 0.8, tuple(users), roles), by_certificate=rng.random() < 0.5)
    etcd.roles = {name: stored({p: rng.choice(ACCESS) for p in some(RANGES)}) for name in some("xyz")}
    for name in some(["u", "v", "guest", "root", "etcdward"]):
        etcd.users[name] = [rng.choice(["old", "from the spec"]), set(some(["root", *etcd.roles]))]
    etcd.files = {key: rng.choice(["old\n", "stale\n", ""]) for key in some("abc")}
    etcd.enabled = "root" in etcd.users.get("root", [0, ()])[1] and rng.random() < 0.8
    return etcd


def assert_as_declared(etcd):
    auth = etcd.spec.auth
    assert etcd.enabled == auth.enabled
    for role in auth.roles:
        assert etcd.roles[role.name] == stored({each.prefix: each.access for each in role.permissions})
    for user in auth.users:
        assert etcd.users[user.name][1] == set(user.roles)
        assert not (auth.enabled and user.password) or etcd.logs_in(user.name, "from the spec")
    assert not auth.enabled or etcd.hosts_with_a_way_in() == set("abc")


def test_any_state_converges_and_no_kill_locks_us_out(secret):
    converged = 0
    for seed in range(100):
        if any_case(random.Random(seed), secret).look(()).observation.auth.login is None:
            continue
        converged += 1
        for kill_after in count(1):
            etcd = any_case(random.Random(seed), secret)
            others, etcd.kill_after = repr((etcd.users.get("guest"), etcd.roles.get("z"))), kill_after
            try:
                etcd.apply()
            except KilledError:
                assert not isinstance(etcd.apply(), Blocked), (seed, kill_after)
            assert_as_declared(etcd)
            assert repr((etcd.users.get("guest"), etcd.roles.get("z"))) == others
            assert etcd.apply() == ()
            if etcd.effects < kill_after:
                break
    assert converged > 70


@pytest.mark.parametrize(
    ("files", "by_certificate", "expected"),
    [
        ({"a": "right", "b": "right", "c": "right"}, False, []),
        ({"b": "stale", "c": "right\r\n"}, False, [au.CopyOwnPassword] * 2),
        ({"a": "stale"}, True, [au.ResetOwnPassword, au.CopyOwnPassword, au.CopyOwnPassword]),
        ({"a": "stale"}, False, "no way to log in"),
    ],
)
def test_lost_and_stale_passwords_are_repaired_or_named(files, by_certificate, expected):
    etcd = Etcd(Auth(), by_certificate)
    etcd.enabled, etcd.files = True, dict(files)
    etcd.users = {"root": ["unknown", {"root"}], "etcdward": ["right", {"root"}]}
    outcome = etcd.apply()
    if isinstance(expected, str):
        assert expected in outcome.reason
        assert (len(outcome.evidence), etcd.effects) == (3, 0)
    else:
        assert [type(step) for step in outcome] == expected


def test_our_user_is_made_anew_if_someone_made_it_without_a_password():
    etcd = Etcd(Auth())
    etcd.users["etcdward"] = [None, {"root"}]
    etcd.apply()
    assert_as_declared(etcd)


def test_a_password_that_etcd_ignores_is_not_taken_for_set(secret):
    etcd = Etcd(Auth(users=(User("app", (), secret),)))
    etcd.users["app"] = [None, set()]
    assert "ctl -- user delete app" in etcd.apply().remedy


def test_an_old_password_is_replaced_before_auth_goes_on(secret):
    etcd = Etcd(Auth(users=(User("app", (), secret),)))
    etcd.users["app"] = ["old", set()]
    kinds = [type(step) for step in etcd.apply()]
    assert kinds.index(au.SetPassword) < kinds.index(au.EnableAuth)


@pytest.mark.parametrize(
    ("password", "cause"),
    [(" hunter2", "space"), ("hunter2 ", "space"), ("hunter2\nx", "line break"), ("hunter2" + "é" * 33, "72 bytes")],
)
def test_a_password_that_would_not_arrive_intact_is_refused_by_name(tmp_path, password, cause):
    (tmp_path / "secret").write_text(password)
    with pytest.raises(RefusedError, match=f"auth.users.app.password.*{cause}") as refusal:
        read_password("app", Secret("file", str(tmp_path / "secret")), ".")
    assert "hunter2" not in str(refusal.value)
