"""Rules of docs/architecture.md that import-linter cannot state."""

import ast
import re
from typing import get_args

from etcdward.spec.model import Supervisor
from tests.support.manual import ROOT

NAMES = {*get_args(Supervisor)} - {"auto"}


def supervisors_named(source):
    """In code and in messages. "process" is also a common word, so it counts only as a whole string."""
    nodes = list(ast.walk(ast.parse(source)))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    imported = [f"{node.module}.{a.name}" for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names]
    within = re.findall(r"systemd|sysv|static[-_ ]pod|kubelet|render\.process", " ".join(texts + imported).lower())
    return {*within, *(NAMES & set(texts))}


def test_a_supervisors_name_would_be_noticed():
    assert supervisors_named('if member.supervisor == "process": pass') == {"process"}
    assert supervisors_named("from etcdward.render import static_pod") == {"static_pod"}
    assert supervisors_named('remedy = f"Ask systemd about {name}"') == {"systemd"}


def test_no_planner_knows_a_supervisors_name():
    files = list(ROOT.glob("src/etcdward/planning/**/*.py"))
    assert files
    assert {file.name: named for file in files if (named := supervisors_named(file.read_text()))} == {}
