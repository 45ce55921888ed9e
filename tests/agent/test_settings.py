"""Reading what a running etcd was told."""

import json
import random
import re

import pytest

from etcdward.agent.etcd.flag_table import BOOLEANS, DURATIONS, FLAG_OF_FILE_KEY, NUMBERS
from etcdward.agent.etcd.settings import effective


def from_file(text):
    return effective(["etcd", "--config-file", "etcd.yml"], {}, {"etcd.yml": text}.get)


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("-name a --data-dir=/d -wal-dir=/w", {"name": "a", "data-dir": "/d", "wal-dir": "/w"}),
        ("--name a --name b", {"name": "b"}),
        ("--initial-cluster=a=http://a:1 --cors=", {"initial-cluster": "a=http://a:1", "cors": ""}),
        ("--name --debug", {"name": "--debug"}),
        ("--auto-tls --debug=F -pre-vote=1", {"auto-tls": "true", "debug": "false", "pre-vote": "true"}),
        ("--name a --", {"name": "a"}),
        ("--later-switch --later-size 5 --later", {"later-switch": "true", "later-size": "5", "later": "true"}),
        ("--config-file= --name a", {"name": "a"}),
    ],
)
def test_the_command_line_is_read_as_go_reads_it(arguments, flags):
    assert effective(["etcd", *arguments.split()], {}, {}.get) == (flags, None, [])


@pytest.mark.parametrize(
    ("arguments", "environ", "flags", "mentioned"),
    [
        ("", {"ETCD_NAME": "a", "ETCD_DEBUG": "True", "ETCDCTL_KEY": "k"}, {"name": "a", "debug": "true"}, None),
        ("", {"ETCD_NAME": ""}, {}, "ETCD_NAME is empty"),
        ("", {"ETCD_ROOT_PASSWORD": "SECRET"}, {}, "ETCD_ROOT_PASSWORD"),
        ("", {"ETCD_VERSION": "SECRET"}, {}, "ETCD_VERSION"),
        ("", {"ETCD_name": "SECRET"}, {}, "ETCD_name"),
        ("--name a", {"ETCD_NAME": "SECRET"}, {"name": "a"}, "overruled by --name"),
        ("-vv --name a", {}, {"name": "a"}, "--vv"),
        ("--name a -- --data-dir SECRET", {}, {"name": "a"}, "argument 3"),
        ("--debug SECRET --name a", {}, {"debug": "true"}, "argument 2"),
        ("--config-file one --data-dir SECRET", {"ETCD_CORS": "SECRET"}, {"name": "1"}, "--data-dir, ETCD_CORS"),
        ("--name SECRET", {"ETCD_CONFIG_FILE": "two"}, {"name": "2"}, "--name"),
        ("--config-file=one", {"ETCD_CONFIG_FILE": "two"}, {"name": "1"}, "ETCD_CONFIG_FILE"),
        ("--config-file=gone", {}, {}, "could not be read"),
    ],
)
def test_what_has_no_effect_is_named_without_its_value(arguments, environ, flags, mentioned):
    settings = effective(["etcd", *arguments.split()], environ, {"one": "name: '1'", "two": "name: '2'"}.get)
    assert settings.flags == flags
    assert [mentioned in sentence for sentence in settings.ignored] == ([True] if mentioned else [])
    assert "SECRET" not in str(settings.ignored)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("# nothing\n", {}),
        ("\ufeff---\r\nname: a # mine\r\n\r\ndata-dir: /d#1\r\n...\r\nname: b", {"name": "a", "data-dir": "/d#1"}),
        ("name: 'it''s # a'\ncors: \"\\u00e9\\\"\"", {"name": "it's # a", "cors": 'é"'}),
        ("name: a\nname: b\nData-Dir: /d", {"name": "b", "data-dir": "/d"}),
        ("wal-dir:\ncors: ~\nname: ''\nlog-outputs: []\nclient-transport-security:\n  cert-file:", {}),
        ("listen-peer-urls: http://[::1]:2380,http://a:1", {"listen-peer-urls": "http://[::1]:2380,http://a:1"}),
        ("initial-cluster:\n  a=http://a:1", {"initial-cluster": "a=http://a:1"}),
        ("log-outputs: [stderr, '/a b']", {"log-outputs": "stderr,/a b"}),
        ("cipher-suites: [\n  A, # first\n  B,\n]\nname: a", {"cipher-suites": "A,B", "name": "a"}),
        ("cipher-suites:\n- A\n- B\nlog-outputs:\n    - C", {"cipher-suites": "A,B", "log-outputs": "C"}),
        ("pre-vote: yes\ndebug: Off\nproxy: 'off'", {"pre-vote": "true", "debug": "false", "proxy": "off"}),
        (
            "max-wals: 010\nmax-txn-ops: 1_0\nsnapshot-count: 1e3",
            {"max-wals": "8", "max-txn-ops": "10", "snapshot-count": "1000"},
        ),
        ("name: '010'\nlogger: 'no'", {"name": "010", "logger": "no"}),
        ("auto-compaction-retention: '1'", {"auto-compaction-retention": "1"}),
        ("grpc-keepalive-timeout: 20000000000", {"grpc-keepalive-timeout": "20s"}),
        (
            "backend-batch-interval: 1500000\ncorrupt-check-time: 0",
            {"backend-batch-interval": "1500us", "corrupt-check-time": "0s"},
        ),
        ("client-transport-security:\n  cert-file: /c\n  auto-tls: false", {"cert-file": "/c", "auto-tls": "false"}),
        (
            "peer-transport-security: {key-file: /k, allowed-cn: [a]}",
            {"peer-key-file": "/k", "peer-cert-allowed-cn": "a"},
        ),
        ("socket-options:\n reuse-port: true", {"socket-reuse-port": "true"}),
        ("experimental-snapshot-catch-up-entries: 5", {"experimental-snapshot-catchup-entries": "5"}),
        ('{"name":"a",\n\t"peer-transport-security":{"auto-tls":true}}', {"name": "a", "peer-auto-tls": "true"}),
    ],
)
def test_a_config_file_gives_the_flags_that_mean_the_same(text, flags):
    assert from_file(text) == (flags, "etcd.yml", [])


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("cert-file: SECRET", "cert-file"),
        ("peer-client-cert-auth: true", "peer-client-cert-auth"),
        ("data_dir: SECRET", "data_dir"),
        ("client-transport-security:\n  ca-file: SECRET", "client-transport-security.ca-file"),
        ("client-transport-security.cert-file: SECRET", "client-transport-security.cert-file"),
        ("users:\n- name: a\n  password: SECRET", "users"),
        ("grpc-keepalive-timeout: SECRET", "grpc-keepalive-timeout"),
    ],
)
def test_a_key_that_etcd_does_not_read_is_named_and_not_carried_over(text, key):
    flags, _, [sentence] = from_file(text)
    assert not flags
    assert f" {key} " in sentence
    assert "SECRET" not in sentence


@pytest.mark.parametrize(
    "second_line",
    [
        "cors: &anchor SECRET",
        "cors: *SECRET",
        "cors: !!str SECRET",
        "cors: >\n  SECRET",
        "cors: 'SECRET\n  more'",
        'cors: "SECRET\\x41"',
        "cors: SECRET: more",
        "cors: [SECRET",
        "cors: [SECRET] more",
        "cors: [SECRET,,]",
        "cors: {SECRET}",
        "cors: " + "[" * 5000,
        "  SECRET",
        "- SECRET",
        "ETCD_NAME=SECRET",
    ],
    ids=lambda text: text[:24],
)
def test_yaml_beyond_the_subset_is_refused_by_line_number(second_line):
    with pytest.raises(ValueError, match=r"^line 2: ") as raised:
        from_file(f"name: a\n{second_line}")
    assert "SECRET" not in str(raised.value)


def random_settings(rng):
    """Some flags, and the tree that a config file would hold for them."""
    flags, tree = {}, {}
    for path in rng.sample(sorted(FLAG_OF_FILE_KEY), rng.randint(1, 12)):
        flag = FLAG_OF_FILE_KEY[path]
        if flag in BOOLEANS:
            value = rng.random() < 0.5
            flags[flag] = json.dumps(value)
        elif flag in DURATIONS:
            seconds = rng.randint(1, 59)
            value, flags[flag] = seconds * 10**9, f"{seconds}s"
        elif flag in NUMBERS:
            value = rng.randrange(2**63)
            flags[flag] = str(value)
        else:
            words = ["".join(rng.choices("az09 -=:#/,'\"\\[{é", k=rng.randint(1, 8))) for _ in range(rng.randint(1, 3))]
            value, flags[flag] = words if len(words) > 1 else words[0], ",".join(words)
        *sections, key = path.split(".")
        section = tree
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = value
    return flags, tree


def yaml_lines(rng, tree, indent=""):
    def scalar(value):
        spellings = [json.dumps(value)]
        if isinstance(value, str):
            spellings.append("'" + value.replace("'", "''") + "'")
            spellings += [value] * 4 * bool(re.fullmatch(r"[a-z/][^ ]*(?<!:)", value))
        return rng.choice(spellings) + rng.choice(["", "  ", " # it's: [a comment"])

    deeper = indent + " " * rng.randint(1, 4)
    for key, value in tree.items():
        if not isinstance(value, (dict, list)) or rng.random() < 0.3:
            yield f"{indent}{key}: {scalar(value)}"
            continue
        yield f"{indent}{key}:"
        yield rng.choice(["", "# a comment"])
        if isinstance(value, dict):
            yield from yaml_lines(rng, value, deeper)
        else:
            margin = rng.choice([indent, deeper])
            yield from (f"{margin}- {scalar(item)}" for item in value)


def test_every_way_of_giving_the_same_settings_reads_the_same():
    for seed in range(300):
        rng = random.Random(seed)
        flags, tree = random_settings(rng)
        argv, environ = ["etcd"], {}
        for name, value in flags.items():
            if rng.random() < 0.4:
                environ["ETCD_" + name.upper().replace("-", "_")] = value
                continue
            flag = rng.choice(["-", "--"]) + name
            argv += [f"{flag}={value}"] if name in BOOLEANS or rng.random() < 0.5 else [flag, value]
        assert effective(argv, environ, {}.get) == (flags, None, []), seed
        for text in (
            rng.choice(["\n", "\r\n"]).join(yaml_lines(rng, tree)),
            json.dumps(tree, indent=rng.choice([None, 2])),
        ):
            assert from_file(text) == (flags, "etcd.yml", []), seed


def test_a_damaged_file_is_read_or_refused_by_line_and_never_crashes():
    refusals = []
    for seed in range(1000):
        rng = random.Random(seed)
        text = list("\n".join(yaml_lines(rng, random_settings(rng)[1])))
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice("\n\t -:#,'\"[]{}&\\\u00a0")
        try:
            from_file("".join(text))
        except ValueError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 1000
    assert all(re.match(r"line \d+: ", refusal) for refusal in refusals)
