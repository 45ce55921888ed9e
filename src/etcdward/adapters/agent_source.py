"""The agent, packed to be sent down a pipe to any Python 3.9 or later."""

import marshal
import threading
import zlib
from functools import cache
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

import etcdward.agent

# Reads one line without buffering, so that what follows it is left for the loader.
BOOT = "import sys;exec(sys.stdin.buffer.raw.readline())"
TOO_OLD = "etcdward: Python is too old"

_packing = threading.Lock()

_LOADER = f"""
import sys
if sys.version_info < (3, 9):
    sys.exit("{TOO_OLD}: " + sys.executable + " is " + sys.version.split()[0])
import marshal, os, zlib
from importlib._bootstrap_external import MAGIC_NUMBER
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
        _, source, code = modules[module.__name__]
        same_python = MAGIC_NUMBER == {MAGIC_NUMBER!r}
        exec(marshal.loads(code) if same_python else compile(source, module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader())
from etcdward_agent.serve import main
main(SITE)
"""


@cache
def _files() -> dict[str, Path]:
    root = Path(etcdward.agent.__file__).parent
    found = {}
    for path in sorted(root.rglob("*.py")):
        parts = ("etcdward_agent", *path.relative_to(root).with_suffix("").parts)
        found[".".join(parts).removesuffix(".__init__")] = path
    return found


@cache
def sources() -> dict[str, tuple[bool, bytes]]:
    """By module name: whether it is a package, and its source."""
    return {name: (path.stem == "__init__", path.read_bytes()) for name, path in _files().items()}


@cache
def digest() -> str:
    return sha256(repr(sources()).encode()).hexdigest()


@cache
def _packed() -> bytes:
    """Our bytecode goes along, which saves a host with the same Python the time to compile."""
    modules = {
        name: (*sources()[name], marshal.dumps(SourceFileLoader(name, str(path)).get_code(name)))
        for name, path in _files().items()
    }
    return zlib.compress(marshal.dumps(modules, 4), 1)


def opening(site: dict[str, Any]) -> bytes:
    """All that the interpreter must read before the first request."""
    # Every host's thread asks at once, and `cache` alone would let each do the work.
    with _packing:
        packed, site = _packed(), {**site, "agent_digest": digest()}
    return f"SIZE={len(packed)};SITE={site!a};exec({_LOADER!a})\n".encode() + packed
