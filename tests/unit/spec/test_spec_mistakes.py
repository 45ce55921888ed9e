"""Each mistake is reported once, at its key, with what to do about it."""

import json
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from etcdward.errors import SpecError
from etcdward.spec.file import load_spec
from etcdward.spec.file.form import SpecFile
from etcdward.spec.file.shapes import tables

HEAD = 'name = "main"\netcd.version = "3.5.30"\n'
ONE = HEAD + 'members.a.address = "10.0.0.1"\n'
LOCAL = HEAD + 'members.a.address = "127.0.0.1"\n'
ON_HOSTS = ONE + 'tls.mode = "external"\ntls.files_on = "hosts"\ntls.ca = "/ca.crt"\ntls.key = "/a.key"\n'
NEIGHBOUR = 'members.b = { address = "10.0.0.1", client_port = 1, peer_port = 2, '


def refusal(folder, content):
    (folder / "etcdward.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(SpecError) as caught:
        load_spec(folder / "etcdward.toml")
    return caught.value


def at(address):
    return ONE.replace("10.0.0.1", address), "members.a.address"


def setting(key, value, base=ONE):
    return f"{base}{key} = {value}", key


MISTAKES = [
    (ONE.replace("address", "adress"), "members.a.adress", 'Did you mean "address"?'),
    (ONE.replace("members", "member"), "member", 'Did you mean "members"?'),
    (*setting("members.a.Client-Port", 1), 'Did you mean "client_port"?'),
    (*setting("members.a.version", '"3.5.30"'), "belongs in [etcd]"),
    (*setting("etcd.snapshot-count", 1), "go in `flags`"),
    (*setting("defaults.supervisor", '"systemdd"'), 'Did you mean "systemd"?'),
    (*setting("tls.mode", "false"), '"off"'),
    (*setting("defaults.environment.HTTPS_PROXY", '"http://proxy"'), "backup.environment"),
    (*setting("defaults.environment.ETCD_NAME", '"b"'), "`flags`"),
    (*setting("defaults.environment.DAEMON", '"/bin/sh"'), "the script that starts etcd"),
    (*setting("defaults.environment.A-B", '"1"'), "not the name of a variable"),
    (*setting("defaults.backup_dir", '"/var/backups/etcd"'), "becomes a link"),
    (*setting("tls.cert", '"/etc/etcd/pki/server.pem"', ON_HOSTS), "a file of its own"),
    (*setting("backup.environment.A", '"1\\n2"'), "newline"),
    (*setting("etcd.source", '"upstrem"'), 'Did you mean "upstream"?'),
    (*setting("etcd.source", '"ftp://m.example"'), "http, https or file"),
    (*setting("members.a.peer_port", '"2380"'), "Remove the quotes"),
    (*setting("members.a.peer_port", 0), "from 1 to 65535"),
    (*setting("members.a.peer_port", "true"), "whole number"),
    (ONE + "format = 2\nnovel = 1", "format", "newer etcdward"),
    (ONE.replace('"3.5.30"', "3.5"), "etcd.version", 'version = "3.5.30"'),
    (ONE.replace("3.5.30", "3.5"), "etcd.version", "all three numbers"),
    (ONE.replace("3.5.30", "3.3.27"), "etcd.version", "3.4 to 3.7"),
    (ONE.replace("3.5.30", "3.8.0"), "etcd.version", "3.4 to 3.7"),
    (ONE.replace('"main"', '"../x"'), "name", "not a usable name"),
    (ONE.replace("members.a", 'members."a=b,c"'), 'members."a=b,c"', "not a usable name"),
    (ONE + 'members.A.address = "10.0.0.2"', "members.A", "letter case"),
    (HEAD, "members", "is missing"),
    (HEAD + "[members.a]", "members.a.address", "is missing"),
    (HEAD + 'members.a = "10.0.0.1"', "members.a", "[members.a]"),
    (HEAD + "".join(f'members.m{n}.address = "10.0.0.{n}"\n' for n in range(1, 11)), "members", "limit of 9"),
    (*at("https://10.0.0.1:2379"), "is a URL"),
    (*at("10.0.0.1:2379"), "has a port"),
    (*at("[fd00::1]:2379"), "has a port"),
    (*at("10.0.0.1/24"), "prefix length"),
    (*at("10.0.0.256"), "not an IP address"),
    (*at("010.0.0.1"), "not an IP address"),
    (*at("0.0.0.0"), "wildcard"),
    (*at("::"), "wildcard"),
    (*at("10.0.0.1\\n"), "a newline"),
    (ONE + 'members.b.address = "127.0.0.1"', "members.b.address", "loopback"),
    (*setting("members.b.listen", '"::1"', ONE + 'members.b.address = "10.0.0.2"\n'), "loopback"),
    (*setting("members.a.listen", '"etcd.example"'), "only IP addresses"),
    (*setting("ssh.user", '"\uff41dmin"'), "ASCII"),
    (*setting("members.a.ssh", '"-v"'), "dash"),
    (*setting("members.a.ssh", '"host:2222"'), "ssh.config"),
    (*setting("members.b.address", '"10.0.0.1"'), 'those of member "a"'),
    (ONE + NEIGHBOUR + 'service = "b" }', "members.b.metrics_port", "same host"),
    (ONE + NEIGHBOUR + "metrics_port = 3 }", "members.b.service", "etcd-{name}"),
    (
        ONE + NEIGHBOUR + 'metrics_port = 3, service = "b", data_dir = "/var/lib/etcd/b" }',
        "members.b.data_dir",
        "overlaps",
    ),
    (*setting("members.a.peer_port", 2379), "also the member's client_port"),
    (*setting("members.a.plaintext_port", 2379, ONE.replace("3.5.30", "3.4.23")), "etcd 3.4 cannot"),
    (*setting("defaults.data_dir", '"/var/lib/etcd/.."'), "system folder"),
    (*setting("defaults.data_dir", '"/"'), "system folder"),
    (*setting("defaults.data_dir", '"/etc/etcd"'), "system folder"),
    (*setting("defaults.home", '"/var/lib"'), "would be given to etcd's user"),
    (*setting("defaults.home", '"/etc/etcd"'), "would be given to etcd's user"),
    (*setting("defaults.data_dir", '"data"'), "must be absolute"),
    (*setting("defaults.data_dir", '"/srv/{service}"'), "stands for nothing"),
    (*setting("defaults.data_dir", '"."', LOCAL), "holds the spec"),
    (*setting("defaults.data_dir", '"/srv/e"', ONE + 'defaults.install_dir = "/srv/e/bin"\n'), "holds install_dir"),
    (*setting("defaults.require_mount", '"/var/lib/et"'), "does not hold data_dir"),
    (*setting("defaults.require_mount", '["/var", "/mnt/wal"]'), "there is no wal_dir"),
    (*setting("defaults.require_mount", '["/var", "/mnt/b"]', ONE + 'defaults.wal_dir = "/mnt/a"\n'), "hold wal_dir"),
    (*setting("defaults.wal_dir", '"/mnt"'), "system folder"),
    (*setting("defaults.wal_dir", '"/var/lib/etcd"'), "overlaps"),
    (*setting("defaults.wal_dir", '"/var/lib/etcd/member/wal"'), "overlaps"),
    (*setting("defaults.folder", '"/srv/e"'), 'only for supervisor "process"'),
    (ONE + 'defaults.supervisor = "process"', "members.a.folder", "over SSH"),
    (*setting("etcd.flags.DATA_DIR", '"/x"'), "`data_dir`"),
    (*setting("members.a.flags.initial-cluster-state", '"new"'), "owns"),
    (*setting("etcd.flags.peer-cert-allowed-cn", '"x"'), "owns"),
    (*setting("etcd.flags.ETCD_LOG_LEVEL", '"info"'), '"log-level"'),
    (*setting("etcd.flags.log_level", '"info"', ONE + 'etcd.flags.log-level = "warn"\n'), "same flag"),
    (*setting("etcd.flags.log-level", '"\\u001b[0m"'), "U+001B"),
    (*setting("etcd.flags.election-timeout", 499), "at least 500"),
    (*setting("etcd.flags.heartbeat-interval", 201), "at least 1005"),
    (*setting("etcd.flags.election-timeout", 50001), "over 50000"),
    (*setting("etcd.flags.election-timeout", '"5s"'), "milliseconds"),
    (*setting("etcd.checksum", f'"sha512:{"a" * 64}"'), "64 hexadecimal digits"),
    (*setting("etcd.checksum", f'"{"a" * 64}"', ONE + 'etcd.source = "apt"\n'), "cannot be checked"),
    (*setting("etcd.checksum.amd46", f'"{"a" * 64}"'), '"amd64"'),
    (*setting("tls.ca", '"ca.pem"'), 'mode = "external"'),
    (*setting("tls.ca_key", '{ env = "K" }', ONE + 'tls.mode = "off"\n'), "no use"),
    (ONE + 'tls = { mode = "external", ca = "c", cert = "c", key = "k", admin_cert = "a" }', "tls.admin_key", "needs"),
    (*setting("auth.users.web.password", '{ env = "A", file = "b" }'), "exactly one"),
    (ONE + 'auth.roles.app = {}\nauth.users.web.roles = ["ap"]', "auth.users.web.roles[0]", 'Did you mean "app"?'),
    (*setting("auth.roles.root", "{}"), "built into etcd"),
    (*setting("auth.users.etcdward", "{}"), "etcdward itself"),
    (*setting("auth.users.root.roles", "[]"), 'roles = ["root"]'),
    (ONE + 'tls.mode = "off"\nauth.users.web = {}', "auth.users.web.password", "TLS off"),
    (*setting("backup.every", '"0m"'), '"30m"'),
    (*setting("backup.to", '"backups"'), "must be absolute"),
]


@pytest.mark.parametrize(("text", "key", "words"), MISTAKES, ids=[f"{key} {words}" for _, key, words in MISTAKES])
def test_one_mistake_gives_one_problem_at_its_key(tmp_path, text, key, words):
    (problem,) = refusal(tmp_path, text).problems
    assert problem.key == key
    assert words in str(problem)


def test_all_mistakes_are_reported_together_and_a_shared_one_only_once(tmp_path):
    text = """nmae = "main"
        etcd = { version = "9", flags = { name = "x" } }
        defaults.user = "no one"
        members.a = { address = "10.0.0.1", sans = [1] }
        members.b = { adress = "10.0.0.1" }
        members.c = { address = "localhost" }"""
    assert {problem.key for problem in refusal(tmp_path, text).problems} == {
        *("nmae", "etcd.version", "etcd.flags.name", "defaults.user", "members.a.sans[0]"),
        *("members.b.adress", "members.b.address", "members.c.address"),
    }


@pytest.mark.parametrize(
    "line",
    [
        'auth.users.web.password = "hunter2"',
        'auth.users.web.pasword = "hunter2"',
        "auth.users.web.password = hunter2",
        'auth.users.web.password = { value = "hunter2" }',
        'auth.users.web.password = { env = "hunter2!" }',
        'tls.ca_key = "hunter2"',
        'etcd.source = "ftp://me:hunter2@m.example"',
        'etcd.source = "https://me:hunter2@m.example:port/"',
        'members.a.ssh = "me:hunter2@host"',
        'members.b.address = "https://me:hunter2@host"',
        'backup.to = "sftp://me:hunter2@host"',
    ],
)
def test_a_password_is_refused_without_being_shown(tmp_path, line):
    assert "hunter2" not in str(refusal(tmp_path, ONE + line))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (ONE + "members.b.address = 10.0.0.2\n", ["line 4", "needs quotes"]),
        (ONE + "tls.mode = \u201coff\u201d\n", ["line 4", "curly quotes"]),
        (ONE + 'tls.mode = "off', ["line 4", "quotes"]),
        (ONE + 'name = "again"\n', ["line 4", "once"]),
        (f"```toml\n{ONE}```", ["line 1", "code fence"]),
        ("name: main\n", ["line 1", "YAML"]),
        (ONE.encode("utf-16"), ["UTF-8"]),
        (ONE.encode() + b"# caf\xe9", ["Line 4", "UTF-8"]),
        (ONE + "#" * 256 * 1024, ["256 KiB"]),
        ("a = " + "[" * 5000, ["nested too deeply"]),
        ("a." * 100_000 + "a = 1", ["1000 dots"]),
        ("".join(f"k{n} = 1\n" for n in range(500)), ["more mistakes"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "file",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, words):
    message = str(refusal(tmp_path, content))
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize(("name", "words"), [("absent.toml", "etcdward init"), (".", "Is a directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, words):
    with pytest.raises(SpecError, match=words):
        load_spec(tmp_path / name)


@pytest.mark.parametrize("char", [" ", "'", '"', "$", "%", "\\", "\n", "é"])
@pytest.mark.parametrize("key", ["name", "defaults.service", "defaults.user", "defaults.config_dir", "defaults.image"])
def test_a_name_that_would_need_quoting_is_refused_at_its_key(tmp_path, key, char):
    value = f"/etc/a/b{char}c" if key.endswith("_dir") else f"a{char}b"
    content = f"{ONE.replace('name = ', '# ') if key == 'name' else ONE}{key} = {toml(value)}"
    assert [problem.key for problem in refusal(tmp_path, content).problems] == [key]
    member = f'{HEAD}members.{toml(f"a{char}b")}.address = "10.0.0.1"'
    assert [problem.key[:10] for problem in refusal(tmp_path, member).problems] == ['members."a']


@pytest.mark.parametrize("key", ["defaults.data_dir", "defaults.install_dir", "etcd.flags.cors", "backup.to"])
@pytest.mark.parametrize(("char", "name"), [("\n", "a newline"), ("\t", "a tab"), ("\0", "U+0000")])
def test_a_path_or_flag_of_more_than_one_plain_line_is_refused_at_its_key(tmp_path, key, char, name):
    [problem] = refusal(tmp_path, f"{ONE}{key} = {toml(f'/srv/a{char}b')}").problems
    assert (problem.key, name in problem.message) == (key, True)


@pytest.mark.parametrize(
    "inside", ["defaults.install_dir", "backup.to", "backup.rclone_config", "watchdog.metrics_dir"]
)
@pytest.mark.parametrize("key", ["defaults.data_dir", "defaults.home"])
def test_nothing_that_root_trusts_may_lie_in_a_folder_of_etcds_user(tmp_path, key, inside):
    remote = 'backup.to = "remote:"' if inside == "backup.rclone_config" else ""
    content = f'{ONE}{key} = "/srv/etcd"\n{inside} = "/srv/etcd/inside"\n{remote}'
    assert [problem.key for problem in refusal(tmp_path, content).problems] == [key]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


PATHS = [
    [*filter(None, key.replace("NAME", name).split(".")), field]
    for name in "ab"
    for key, table in tables(SpecFile)
    for field in table.__struct_fields__
]
WORDS = st.text(max_size=8) | st.sampled_from(
    [
        *("", "/", "~", "~x", "{name}", "local", "process", "external", "off", "::1", "10.0.0.1", "a@b", "root"),
        *("http://[", "file:///%00", "file://", "a" * 64, "*.", "election-timeout", "amd64", "env", "1h", "a\0"),
    ]
)
VALUES = st.recursive(
    WORDS | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow], max_examples=300
)
@given(
    st.sampled_from([ONE, LOCAL]),
    st.lists(st.tuples(st.sampled_from(PATHS), WORDS | VALUES), max_size=4),
    st.sampled_from([b"", b"", b"", b"", b"", b"\xff", b"[", b"\r", b"\0"]),
)
def test_any_input_gives_a_spec_or_printable_problems(tmp_path_factory, base, edits, tail):
    document = tomllib.loads(base)
    for path, value in edits:
        table = document
        for name in path[:-1]:
            table[name] = dict(table[name]) if isinstance(table.get(name), dict) else {}
            table = table[name]
        table[path[-1]] = value
    file = tmp_path_factory.getbasetemp() / "any.toml"
    file.write_bytes("".join(f"{key} = {toml(value)}\n" for key, value in document.items()).encode() + tail)
    try:
        spec = load_spec(file)
    except SpecError as error:
        assert error.problems
        assert all(problem.suggestion and str(problem).isprintable() for problem in error.problems)
    else:
        assert hash(spec) == hash(load_spec(file))
        assert all(member.data_dir.startswith("/") and member.ssh[0] != "-" for member in spec.members)
