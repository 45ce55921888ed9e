"""The agent, packed to be sent down a pipe to any Python 3.9 or later.

It goes in two parcels, the second only when needed. On a new connection, each doubling of the first costs a round trip.
"""

import marshal
import re
import threading
import zlib
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, resolve_name
from pathlib import Path
from typing import Any

import etcdward.agent
from etcdward.adapters.reach import TOO_OLD

# These can be repeated, so they may be tried with the first parcel alone.
LOOKING = frozenset({"observe.observe", "etcdctl.prove_write"})

_PACKAGE = "etcdward_agent"
# The first parcel is these modules, and all that they import as they load.
_FIRST = re.compile(rf"{_PACKAGE}\.(serve|crash|observe|etcdctl|supervisors\..*|watchdog\.inspection)")
_IMPORT = re.compile(r"\nfrom (\.\S*) import (\([^)]*|.*)")

_packing = threading.Lock()

# That line costs a system call for each byte, so all it does is read the rest.
_READER = """
import os
sent = b""
while len(sent) < SIZE:
    sent += os.read(0, SIZE - len(sent)) or sys.exit(1)
script, _, packed = sent.partition(b"\\0")
exec(script)
"""

_LOADER = f"""
import sys
if sys.version_info < (3, 9):
    sys.exit("{TOO_OLD}: " + sys.executable + " is " + sys.version.split()[0])
import marshal, zlib
from importlib._bootstrap_external import MAGIC_NUMBER
from importlib.machinery import ModuleSpec
modules = dict.fromkeys(NAMES)
class Loader:
    def add(self, parcel):
        modules.update(marshal.loads(zlib.decompress(parcel)))
    def lacks(self, name):
        return name in modules and not modules[name]
    def find_spec(self, name, path=None, target=None):
        if self.lacks(name):
            raise ImportError(name + " has not been sent", name=name)
        return ModuleSpec(name, self, is_package=modules[name][0]) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        _, source, code = modules[module.__name__]
        same_python = MAGIC_NUMBER == {MAGIC_NUMBER!r}
        exec(marshal.loads(code) if same_python else compile(source, module.__name__, "exec"), vars(module))
loader = Loader()
loader.add(packed)
sys.meta_path.insert(0, loader)
from etcdward_agent.serve import main
main(SITE, code=loader)
"""


@cache
def _files() -> dict[str, Path]:
    root = Path(etcdward.agent.__file__).parent
    found = {}
    for path in sorted(root.rglob("*.py")):
        parts = (_PACKAGE, *path.parts[len(root.parts) :])
        found[".".join(parts).removesuffix(".py").removesuffix(".__init__")] = path
    return found


@cache
def sources() -> dict[str, tuple[bool, bytes]]:
    """By module name: whether it is a package, and its source."""
    return {name: (path.stem == "__init__", path.read_bytes()) for name, path in _files().items()}


@cache
def digest() -> str:
    return sha256(
        b"".join(b"%b %d %b" % (n.encode(), len(text), text) for n, (_, text) in sources().items())
    ).hexdigest()


def _imported_by(name: str) -> Iterable[str]:
    is_package, source = sources()[name]
    parent = name.rpartition(".")[0]
    yield parent
    for relative, names in _IMPORT.findall(source.decode()):
        module = resolve_name(relative, name if is_package else parent)
        yield from (module, *(f"{module}.{each}" for each in re.findall(r"\w+", names)))


@cache
def _first_modules() -> frozenset[str]:
    found = list(filter(_FIRST.fullmatch, sources()))
    for name in found:
        found += set(_imported_by(name)).intersection(sources()).difference(found)
    return frozenset(found)


@cache
def _packed(first: bool) -> bytes:
    """Our bytecode goes along, which saves a host with the same Python the time to compile."""
    modules = {
        name: (*sources()[name], marshal.dumps(SourceFileLoader(name, str(path)).get_code(name)))
        for name, path in _files().items()
        if (name in _first_modules()) == first
    }
    return zlib.compress(marshal.dumps(modules, 4), 1)


def opening(site: dict[str, Any]) -> bytes:
    """All that the interpreter must read before the first request."""
    # Every host's thread asks at once, and `cache` alone would let each do the work.
    with _packing:
        packed, site = _packed(True), {**site, "agent_digest": digest()}
    rest = f"NAMES={list(sources())!a};SITE={site!a}{_LOADER}\0".encode() + packed
    return f"SIZE={len(rest)};exec({_READER!a})\n".encode() + rest


def remainder() -> bytes:
    """The second parcel."""
    with _packing:
        return _packed(False)
