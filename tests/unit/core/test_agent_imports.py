"""What is sent to hosts may import only itself and the standard library of Python 3.9."""

import ast
import sys

from etcdward.core.hosts import agent_source

NEWER_THAN_PYTHON_39 = {"tomllib", "annotationlib", "compression"}


def imported(source):
    tree = ast.parse(source, feature_version=(3, 9))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_the_agent_imports_only_the_standard_library_and_what_is_sent_with_it():
    sent = agent_source.sources()
    # The top package names the Python API, and loads it only when asked.
    names = {name for module, (_, source) in sent.items() if module != "etcdward" for name in imported(source)}
    others = {name.partition(".")[0] for name in names - sent.keys()}
    assert "os" in others
    assert others <= sys.stdlib_module_names - NEWER_THAN_PYTHON_39
