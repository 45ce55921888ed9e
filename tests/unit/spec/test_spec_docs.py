"""The written spec, the manual and the schema stay in step with the reader."""

import json
import re
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from etcdward.protocol.version import Version
from etcdward.spec.file import MAX_BYTES, json_schema, load_spec
from etcdward.spec.file.reference import with_key_tables
from etcdward.spec.file.resolve import MAX_MEMBERS
from etcdward.spec.file.template import spec_text
from etcdward.spec.owned_flags import OWNED_FLAGS, OWNED_WITH_AUTO_TLS
from tests.support.manual import ROOT

DOCS = ROOT / "docs"
MANUAL = (DOCS / "spec.md").read_text()
REWRITE = "run: python -m etcdward.spec.file.reference"


def test_the_committed_schema_and_key_tables_match_the_form():
    assert json.loads((DOCS / "etcdward.schema.json").read_text()) == json_schema(), REWRITE
    assert with_key_tables(MANUAL) == MANUAL, REWRITE


def test_the_schema_describes_every_key_and_refuses_others():
    schema = json_schema()
    for table in [schema, *schema["$defs"].values()]:
        assert table["additionalProperties"] is False
        assert all(key["description"] for key in table["properties"].values())


def test_the_manual_states_the_owned_flags_and_the_limits():
    assert [flag for flag in OWNED_FLAGS | OWNED_WITH_AUTO_TLS if f"`{flag}`" not in MANUAL] == []
    assert f"{MAX_BYTES // 1024} KiB" in MANUAL
    assert f"| Members | {MAX_MEMBERS} |" in MANUAL


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL), ids=lambda _: "example")
def test_the_manuals_examples_load_without_warnings(tmp_path, example):
    (tmp_path / "spec.toml").write_text(example)
    assert load_spec(tmp_path / "spec.toml").warnings == ()


def test_a_written_spec_loads_as_given_and_so_do_its_commented_settings(tmp_path):
    members = [{"name": "a.example", "address": "fd00::1", "ssh": "ops@a", "client_port": 4001, "listen": None}]
    text = spec_text("main", Version(3, 5, 30), "apt", members, supervisor="sysv", ssh_user="admin")
    (tmp_path / "spec.toml").write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", text))
    spec = load_spec(tmp_path / "spec.toml")
    (member,) = spec.members
    assert (spec.source.kind, spec.ssh.user, spec.ssh.config) == ("apt", "admin", f"{tmp_path}/ssh_config")
    assert (member.name, member.ssh, member.client_port, member.supervisor) == ("a.example", "ops@a", 4001, "sysv")


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow], max_examples=50)
@given(st.text() | st.text("\"'\\\n\x7f#]. "))
def test_any_text_stays_text_in_a_written_spec(text):
    members = [{"name": text, "address": text}]
    document = tomllib.loads(spec_text(text, "3.5.30", text, members, supervisor="process", folder=text))
    assert (document["name"], document["etcd"]["source"], document["defaults"]["folder"]) == (text, text, text)
    assert document["members"] == {text: {"address": text}}
