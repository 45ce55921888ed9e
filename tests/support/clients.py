"""The real programs that the tests run against etcdward, which `tools/clients` fetches."""

import functools
import json
import os
import subprocess
import sys

from tests.support.mirror import CACHE, CHECKOUT
from tests.support.prerequisites import missing
from tests.support.process import Process


@functools.cache
def fetched(part):
    """The folder of `python`, `debian` or `kubernetes`."""
    made = subprocess.run([CHECKOUT / "tools/clients", part], capture_output=True, text=True, timeout=1200)
    if made.returncode:
        missing(made.stderr)
    return CACHE / "clients" / part


def debian_environment():
    root = fetched("debian")
    programs = [*root.glob("usr/lib/postgresql/*/bin"), root / "usr/bin", os.environ["PATH"]]
    libraries = [*root.glob("usr/lib/*-linux-gnu*"), *root.glob("lib/*-linux-gnu*")]
    return {"PATH": ":".join(map(str, programs)), "LD_LIBRARY_PATH": ":".join(map(str, libraries))}


def read_yaml(text):
    """With PyYAML, as Patroni reads it."""
    program = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)"
    return Process([fetched("python") / "bin/python", "-c", program], input=text).wait().json()


def write_yaml(path, pasted, **own):
    """A file with the pasted text as it is, and then the program's other settings."""
    path.write_text("\n".join([pasted, *(f"{key}: {json.dumps(value)}" for key, value in own.items())]) + "\n")
    return path


def in_namespaces(*options):
    """The words that run a command under `unshare` with these options."""
    words = ["unshare", "--user", *options]
    if subprocess.run([*words, sys.executable, "-c", ""], capture_output=True).returncode:
        missing("this needs user namespaces, and unshare from util-linux 2.38 or later")
    return words
