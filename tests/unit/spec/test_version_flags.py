import subprocess

import pytest

from etcdward.protocol.version import Version
from etcdward.spec.version_flags import default_flags, flag_problems, merge_flags
from etcdward.spec.version_rules import has_etcdutl
from etcdward.spec.version_table import LINES, SETTINGS

v = Version.parse
MODE, RETENTION, GATES = "auto-compaction-mode", "auto-compaction-retention", "feature-gates"
INITIAL = "experimental-initial-corrupt-check"
COMPACTION = {MODE: "periodic", RETENTION: "1h"}


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("3.4.23", {INITIAL: "true", "experimental-corrupt-check-time": "12h", "pre-vote": "true", "logger": "zap"}),
        ("3.5.4", {INITIAL: "true", "experimental-corrupt-check-time": "12h"}),
        ("3.5.5", {INITIAL: "true", "experimental-compact-hash-check-enabled": "true"}),
        ("3.7.1", {GATES: "CompactHashCheck=true,InitialCorruptCheck=true"}),
    ],
)
def test_defaults_are_spelt_for_the_version(version, expected):
    assert default_flags(v(version)) == COMPACTION | expected


def test_no_release_objects_to_its_own_defaults():
    versions = [Version(*line, patch) for line, rules in LINES.items() for patch in range(rules.newest.patch + 1)]
    assert [version for version in versions if flag_problems(version, tuple(default_flags(version).items()))] == []


@pytest.mark.parametrize(
    ("version", "user", "expected"),
    [
        ("3.4.23", {"pre-vote": "false"}, {"pre-vote": "false"}),
        ("3.5.30", {RETENTION: "0"}, {MODE: "periodic", RETENTION: "0"}),
        ("3.5.30", {MODE: "periodic"}, COMPACTION),
        ("3.5.30", {MODE: "revision"}, {MODE: "revision", RETENTION: None}),
        ("3.6.14", {INITIAL: "false"}, {INITIAL: "false", GATES: "CompactHashCheck=true"}),
        (
            "3.6.14",
            {GATES: " LeaseCheckpoint=true, CompactHashCheck = false,"},
            {GATES: "CompactHashCheck=false,InitialCorruptCheck=true,LeaseCheckpoint=true"},
        ),
        (
            "3.6.14",
            {"corrupt-check-time": "1h", "experimental-corrupt-check-time": "2h"},
            {"corrupt-check-time": "1h", "experimental-corrupt-check-time": None},
        ),
    ],
)
def test_the_user_overrides_a_default_under_any_spelling(version, user, expected):
    merged = merge_flags(v(version), tuple(user.items()))
    assert {name: merged.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("version", "flags", "key", "words"),
    [
        ("3.6.14", {"enable-v2": "true"}, "enable-v2", "3.6 removed this flag. Move its clients to the v3 API"),
        ("3.5.30", {"debug": "true"}, "debug", 'log-level = "debug"'),
        ("3.7.1", {INITIAL: "true"}, INITIAL, 'feature-gates = "InitialCorruptCheck=true"'),
        ("3.7.1", {"experimental-memory-mlock": "true"}, "experimental-memory-mlock", "Write memory-mlock = true"),
        ("3.5.30", {"corrupt-check-time": "1h"}, "corrupt-check-time", 'experimental-corrupt-check-time = "1h"'),
        ("3.5.30", {GATES: "InitialCorruptCheck=false"}, GATES, f"Write {INITIAL} = false"),
        ("3.5.7", {"tls-min-version": "TLS1.3"}, "tls-min-version", "came in 3.5.8"),
        ("3.6.14", {GATES: "PriorityRequest=true"}, GATES, "came in 3.7.0"),
        ("3.6.14", {INITIAL: "true", GATES: "InitialCorruptCheck=true"}, INITIAL, "the same setting"),
        ("3.5.30", {MODE: "revision"}, RETENTION, "number of revisions"),
        ("3.5.30", {MODE: "revision", RETENTION: "1h"}, RETENTION, "number of revisions"),
        ("3.5.30", {"logger": "capnslog"}, "logger", "only the zap logger"),
    ],
)
def test_a_flag_that_the_version_would_not_honour_says_what_to_write(version, flags, key, words):
    (problem,) = flag_problems(v(version), tuple(flags.items()))
    assert problem.key == f"etcd.flags.{key}"
    assert words in str(problem)


def test_flags_outside_the_table_are_left_to_the_binary():
    assert flag_problems(v("3.5.30"), (("snapshot-count", "5"), ("not-yet-invented", "1"))) == []


def test_real_binaries_agree_with_the_table(mirror):
    spellings = [spelling for setting in SETTINGS for spelling in setting.spellings if not spelling.is_gate]
    for version in mirror.versions:
        programs = mirror.programs(version)

        def run(*flags, etcd=programs / "etcd"):
            return subprocess.run([etcd, *flags, "--version"], capture_output=True, text=True, timeout=30)

        assert run(*(f"--{name}={value}" for name, value in default_flags(v(version)).items())).returncode == 0
        assert (programs / "etcdutl").exists() == has_etcdutl(v(version))
        for spelling in spellings:
            # The unknown flag after it stops the run before etcd can start, whatever the first one means.
            defined = f"not defined: -{spelling.name}\n" not in run(f"--{spelling.name}=1", "--stop-here").stderr
            assert defined == spelling.works_on(v(version)), (version, spelling.name)
