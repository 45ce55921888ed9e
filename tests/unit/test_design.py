"""Rules of docs/architecture.md that import-linter cannot state."""

import ast
import importlib
import inspect
import re
from typing import get_args

from etcdward import Cluster
from etcdward.core.step import Step
from etcdward.spec.model import Supervisor
from tests.compatibility.internals import internal_class
from tests.support.manual import ROOT

NAMES = {*get_args(Supervisor)} - {"auto"}


def supervisors_named(source):
    """In code and in messages. "process" is also a common word, so it counts only as a whole string."""
    nodes = list(ast.walk(ast.parse(source)))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    imported = [f"{node.module}.{a.name}" for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names]
    within = re.findall(r"systemd|sysv|static[-_ ]pod|kubelet|service\.process", " ".join(texts + imported).lower())
    return {*within, *(NAMES & set(texts))}


def test_a_supervisors_name_would_be_noticed():
    assert supervisors_named('if member.supervisor == "process": pass') == {"process"}
    assert supervisors_named("from etcdward.core.service import static_pod") == {"static_pod"}
    assert supervisors_named('remedy = f"Ask systemd about {name}"') == {"systemd"}


def test_no_planner_knows_a_supervisors_name():
    source = ROOT / "src/etcdward"
    # These two write a supervisor's name, into a first spec and into the watchdog's service files.
    writers = {source / "features/install/starter.py", source / "features/watchdog/files.py"}
    files = {*source.glob("features/**/*.py"), *source.glob("core/cluster/*.py"), *source.glob("core/*.py")} - writers
    assert files
    assert {file.name: named for file in files if (named := supervisors_named(file.read_text()))} == {}


def kinds_of(step):
    for kind in step.__subclasses__():
        yield kind
        yield from kinds_of(kind)


def test_every_step_has_a_prediction_and_is_carried_out_by_the_module_beside_it():
    steps = [kind for kind in kinds_of(internal_class("Step")) if "describe" in vars(kind)]
    assert len(steps) > 50
    assert [kind for kind in steps if kind.changes and kind.predict is Step.predict] == []
    # The loop notes the first by itself, and `restore --prefix` needs only the rules to see the second.
    for kind in (kind for kind in steps if kind.__name__ not in ("MemberExited", "PutKeys")):
        effects = inspect.getsource(importlib.import_module(f"{kind.__module__.rpartition('.')[0]}.run"))
        names = [base.__name__ for base in kind.__mro__ if base.__module__ == kind.__module__]
        assert re.search(rf"(case|isinstance\(step,) .*\b({'|'.join(names)})\b", effects), kind


def test_every_public_method_has_a_docstring():
    methods = {name: each for name, each in inspect.getmembers(Cluster, callable) if not name.startswith("_")}
    assert len(methods) > 20
    assert [name for name, method in methods.items() if not method.__doc__] == []
