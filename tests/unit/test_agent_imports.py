"""The agent is sent to hosts on its own, so it may import only itself and the standard library."""

import ast
import sys
from pathlib import Path

AGENT = Path(__file__).parents[2] / "src/etcdward/agent"
NEWER_THAN_PYTHON_39 = {"tomllib", "annotationlib", "compression"}


def foreign_imports(path):
    depth = len(path.relative_to(AGENT).parts)
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
        if isinstance(node, ast.ImportFrom) and node.level:
            if node.level > depth:
                yield ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
            if {module.partition(".")[0] for module in modules} - (sys.stdlib_module_names - NEWER_THAN_PYTHON_39):
                yield ast.unparse(node)


def test_the_agent_imports_only_the_standard_library_and_its_own_modules_by_relative_name():
    files = list(AGENT.rglob("*.py"))
    assert files
    assert [(path.name, statement) for path in files for statement in foreign_imports(path)] == []
