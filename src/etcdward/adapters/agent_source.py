"""The agent, packed to be sent down a pipe to any Python 3.9 or later."""

import marshal
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import etcdward.agent

# Reads one line without buffering, so that what follows it is left for the loader.
BOOT = "import sys;exec(sys.stdin.buffer.raw.readline())"
TOO_OLD = "etcdward: Python is too old"

_LOADER = f"""
import sys
if sys.version_info < (3, 9):
    sys.exit("{TOO_OLD}: " + sys.executable + " is " + sys.version.split()[0])
import marshal, os, zlib
from importlib.machinery import ModuleSpec
packed = b""
while len(packed) < SIZE:
    packed += os.read(0, SIZE - len(packed)) or sys.exit(1)
modules = marshal.loads(zlib.decompress(packed))
class Loader:
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=modules[name][0]) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(modules[module.__name__][1], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader())
from etcdward_agent.serve import main
main(SITE)
"""


@cache
def sources() -> dict[str, tuple[bool, bytes]]:
    """By module name: whether it is a package, and its source."""
    root = Path(etcdward.agent.__file__).parent
    found = {}
    for path in sorted(root.rglob("*.py")):
        parts = ("etcdward_agent", *path.relative_to(root).with_suffix("").parts)
        package = parts[-1] == "__init__"
        found[".".join(parts[:-1] if package else parts)] = (package, path.read_bytes())
    return found


@cache
def _packed() -> bytes:
    return zlib.compress(marshal.dumps(sources(), 4), 1)


def opening(site: dict[str, Any]) -> bytes:
    """All that the interpreter must read before the first request."""
    return f"SIZE={len(_packed())};SITE={site!a};exec({_LOADER!a})\n".encode() + _packed()
