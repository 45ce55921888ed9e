import itertools
import re

import pytest

from etcdward.protocol.version import Version
from etcdward.spec import version_rules as rules
from etcdward.spec.version_table import DEFAULT_VERSION, LINES

v = Version.parse


def objection(running, target, auth=False, v2=False):
    return rules.change_objection(v(running), v(target), auth_enabled=auth, v2_in_use=v2)


@pytest.mark.parametrize(
    ("running", "target", "state"),
    [
        ("3.4.23", "3.5.16", {"v2": True}),
        ("3.4.23", "3.4.45", {"auth": True, "v2": True}),
        ("3.5.1", "3.5.1", {}),
        ("3.5.1", "3.5.33", {}),
        ("3.5.30", "3.5.16", {"auth": True}),
        ("3.5.32", "3.6.0", {"auth": True}),
        ("3.6.11", "3.7.1", {"auth": True}),
        ("3.7.1", "3.6.14", {}),
        ("3.6.2", "3.5.33", {}),
    ],
)
def test_supported_changes_pass(running, target, state):
    assert objection(running, target, **state) is None


@pytest.mark.parametrize(
    ("running", "target", "state", "reason", "remedy"),
    [
        ("3.4.23", "3.6.14", {}, "one line at a time", "3.4.23 -> 3.5.33 -> 3.6.14."),
        ("3.5.19", "3.7.0", {}, "one line at a time", "3.5.19 -> 3.5.33 -> 3.6.14 -> 3.7.0."),
        ("3.5.31", "3.6.14", {}, "3.5.32 or later", "3.5.31 -> 3.5.33 -> 3.6.14."),
        ("3.6.10", "3.7.1", {}, "3.6.11 or later", "3.6.10 -> 3.6.14 -> 3.7.1."),
        ("3.4.45", "3.5.33", {"auth": True}, "auth on", "enabled = false"),
        ("3.5.33", "3.6.14", {"v2": True}, "no v2 API", "delete the v2 keys"),
        ("3.4.23", "3.5.2", {}, "lose committed writes", "3.5.33"),
        ("3.5.16", "3.5.0", {}, "lose committed writes", "3.5.33"),
        ("3.5.30", "3.4.23", {}, "no downgrade protocol", "snapshot saved before the upgrade"),
        ("3.7.1", "3.4.45", {}, "from 3.5 to 3.4", "snapshot saved before the upgrade"),
        ("3.7.1", "3.5.30", {}, "one line at a time", "3.7.1 -> 3.6.14 -> 3.5.30."),
        ("3.2.26", "3.4.23", {}, "not 3.2.26", "one line at a time"),
        ("3.7.1", "3.8.0", {}, "not 3.8.0", "Set version"),
    ],
)
def test_unsafe_changes_are_refused_with_the_way_forward(running, target, state, reason, remedy):
    found = objection(running, target, **state)
    assert reason in found.reason
    assert remedy in found.remedy


def test_every_step_of_every_suggested_route_is_allowed():
    versions = [f"3.{minor}.{patch}" for minor in (4, 5, 6, 7) for patch in (0, 3, 10, 11, 31, 32, 50)]
    found = (objection(*pair) for pair in itertools.permutations(versions, 2))
    routes = [re.findall(r"3\.\d+\.\d+", each.remedy) for each in found if each and "->" in each.remedy]
    assert len(routes) > 100
    assert [step for route in routes for step in itertools.pairwise(route) if objection(*step)] == []


def test_only_3_6_and_3_7_go_down_a_line_by_protocol():
    newest = [line.newest for line in LINES.values()]
    pairs = [(a.minor, b.minor) for a in newest for b in newest if rules.uses_downgrade_protocol(a, b)]
    assert pairs == [(6, 5), (7, 6)]


@pytest.mark.parametrize(
    ("running", "target", "warns"),
    [
        ("3.5.27", "3.5.28", True),
        ("3.4.23", "3.5.30", True),
        ("3.6.8", "3.6.9", True),
        ("3.4.41", "3.4.42", True),
        ("3.4.23", "3.5.16", False),
        ("3.5.28", "3.5.33", False),
        ("3.5.30", "3.5.16", False),
        ("3.6.14", "3.7.0", False),
    ],
)
def test_crossing_the_patch_that_guards_member_list_warns(running, target, warns):
    assert any("Patroni before 4.1.1" in text for text in rules.change_warnings(v(running), v(target))) == warns


def test_only_old_versions_are_warned_about_and_only_once():
    counts = {"3.4.10": 1, "3.4.45": 1, "3.5.5": 1, "3.5.6": 0, "3.6.4": 1, "3.7.0": 0, str(DEFAULT_VERSION): 0}
    assert {version: len(rules.version_warnings(v(version))) for version in counts} == counts


def test_only_3_4_needs_permission_to_start_on_arm64():
    assert rules.start_environment(v("3.4.23"), "arm64") == {"ETCD_UNSUPPORTED_ARCH": "arm64"}
    assert rules.start_environment(v("3.4.23"), "amd64") == rules.start_environment(v("3.5.16"), "arm64") == {}
