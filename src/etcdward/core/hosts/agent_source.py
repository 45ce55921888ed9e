"""The agent, packed to be sent down a pipe to any Python 3.9 or later.

It goes in two parcels, the second only when needed. On a new connection, each doubling of the first costs a round trip.
"""

import ast
import marshal
import re
import threading
import zlib
from functools import cache
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

import msgspec
from msgspec.structs import replace

import etcdward
from etcdward.core.hosts.memory import remembered
from etcdward.core.hosts.reach import TOO_OLD
from etcdward.protocol.site import Site

# The first parcel. An observation that needs more, as of another tool's etcd, is repeated with all of the agent.
_FIRST = re.compile(
    r"etcdward(\.protocol(?!\.(bolt_writing|changes|packing|replay|segments)).*|\.agent(\.(serve|crash|failure|observe|adopt(\.old_service)?|backup(\.state)?"
    r"|os(?!\.(children|openssl|reach|room|yaml_subset)).*|etcd(?!\.(flag_table|relocate|running|settings|throwaway|wal_moving)).*"
    r"|supervisors(?!\.(foreign|kubelet)).*|member(?!\.(auth|certificates|keyspace|lifecycle|maintenance|session|transfer|usage)).*"
    r"|watchdog(\.(inspection|places))?))?)?"
)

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
modules, compiled = dict(), dict()
class Loader:
    def add(self, parcel):
        sources, code = marshal.loads(zlib.decompress(parcel))
        modules.update(sources)
        compiled.update(marshal.loads(code) if MAGIC_NUMBER == {MAGIC_NUMBER!r} else ())
    def lacks(self, name):
        return name in modules and not modules[name]
    def find_spec(self, name, path=None, target=None):
        if self.lacks(name):
            raise ImportError(name + " has not been sent", name=name)
        return ModuleSpec(name, self, is_package=modules[name][0]) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        name = module.__name__
        exec(compiled.get(name) or compile(modules[name][1], name, "exec"), vars(module))
loader = Loader()
loader.add(packed)
sys.meta_path.insert(0, loader)
from etcdward.agent.serve import main
import json
main(json.loads(SITE), code=loader)
"""


@cache
def _files() -> dict[str, Path]:
    root = Path(etcdward.__file__).parent
    paths = sorted(path for package in ("agent", "protocol") for path in (root / package).rglob("*.py"))
    found = {
        ".".join(path.parts[len(root.parts) - 1 :]).removesuffix(".py").removesuffix(".__init__"): path
        for path in paths
    }
    found["etcdward.protocol.values"] = found.pop("etcdward.protocol.values_on_host")
    return {"etcdward": root / "__init__.py", **found}


@cache
def sources() -> dict[str, tuple[bool, bytes]]:
    """By module name: whether it is a package, and its source."""
    return {name: (path.stem == "__init__", path.read_bytes()) for name, path in _files().items()}


@cache
def digest() -> str:
    return sha256(
        b"".join(b"%b %d %b" % (n.encode(), len(text), text) for n, (_, text) in sources().items())
    ).hexdigest()


def _code(name: str, small: bool) -> CodeType | None:
    if not small:
        return SourceFileLoader(name, str(_files()[name])).get_code(name)
    # Without docstrings and the column of each instruction, which no report of a crash shows, it packs a fifth smaller.
    tree = ast.parse(sources()[name][1])
    for node in ast.walk(tree):
        vars(node).update(col_offset=0, end_col_offset=0, end_lineno=getattr(node, "lineno", None))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return compile(tree, name, "exec", dont_inherit=True)


@cache
def _packed(first: bool) -> bytes:
    """Our bytecode goes along, which saves a host with the same Python the time to compile."""
    own = {name: source for name, source in sources().items() if bool(_FIRST.fullmatch(name)) == first}
    # The first names the modules of the second, so that a host knows what it lacks.
    modules = dict.fromkeys(sources() if first else ()) | own
    code = marshal.dumps({name: _code(name, small=first) for name in own})
    return zlib.compress(marshal.dumps((modules, code), 4), 9 if first else 1)


@cache
def _first_parcel() -> bytes:
    return remembered(
        f"agent for {MAGIC_NUMBER!r}", (digest(), Path(__file__).read_bytes()), bytes, lambda: _packed(True)
    )


def opening(site: Site) -> bytes:
    """All that the interpreter must read before the first request."""
    # Every host's thread asks at once, and `cache` alone would let each do the work.
    with _packing:
        packed, fields = _first_parcel(), msgspec.json.encode(replace(site, agent_digest=digest())).decode()
    rest = f"SITE={fields!a}{_LOADER}\0".encode() + packed
    return f"SIZE={len(rest)};exec({_READER!a})\n".encode() + rest


def remainder() -> bytes:
    """The second parcel."""
    with _packing:
        return _packed(False)
