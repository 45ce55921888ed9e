"""The real etcd releases that the tests run."""

import fcntl
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from tests.support.prerequisites import missing

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = CHECKOUT / ".cache"
ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


class Mirror:
    """A folder in upstream's layout. Versions are strings such as "3.5.30", oldest first."""

    def __init__(self, path):
        self.path = Path(path).resolve()
        found = [archive.parent.name[1:] for archive in self.path.glob(_archive_name("*"))]
        assert found, f"{self.path} holds no {_archive_name('X.Y.Z')}"
        self.versions = sorted(found, key=lambda version: [int(part) for part in re.findall(r"\d+", version)])
        self.newest = self.versions[-1]
        self.newest_of_each_line = list({version.rpartition(".")[0]: version for version in self.versions}.values())

    def archive(self, version):
        return self.path / _archive_name(version)

    def programs(self, version=None):
        """The folder that holds this version's etcd, etcdctl and, from 3.5, etcdutl."""
        version = version or self.newest
        if (unpacked := self.path / "bin" / version).is_dir():
            return unpacked
        folder = CACHE / f"programs-{_digest(self.path)}" / version
        with _building(folder) as draft:
            if draft:
                _unpack_programs(self.archive(version), draft)
        return folder


@functools.cache
def load_mirror():
    """The `mirror` fixture's value, for use at collection time as in `parametrize`."""
    setting = os.environ.get("ETCDWARD_TEST_MIRROR", "")
    if "://" in setting:
        return Mirror(_copy_of(setting.rstrip("/")))
    if setting:
        return Mirror(setting)
    folder = CACHE / "etcd-mirror"
    made = subprocess.run([CHECKOUT / "tools/etcd-releases", folder], capture_output=True, text=True, timeout=900)
    if made.returncode:
        missing(made.stderr)
    return Mirror(folder)


def _archive_name(version):
    return f"v{version}/etcd-v{version}-linux-{ARCH}.tar.gz"


def _digest(location):
    return hashlib.sha256(str(location).encode()).hexdigest()[:12]


@contextmanager
def _building(folder):
    """Yield a draft that becomes `folder`, or None if it exists. Parallel workers take turns."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            yield None
            return
        draft = Path(f"{folder}.draft")
        draft.mkdir(exist_ok=True)
        yield draft
        draft.rename(folder)


def _unpack_programs(archive, folder):
    with tarfile.open(archive) as tar:
        for entry in tar:
            program = folder / Path(entry.name).name
            if entry.isfile() and program.name in ("etcd", "etcdctl", "etcdutl"):
                program.write_bytes(tar.extractfile(entry).read())
                program.chmod(0o755)


def _copy_of(url):
    """Copy the versions that the URL's index page lists, since the lab's network has no route out."""
    with urlopen(f"{url}/", timeout=60) as index:
        versions = sorted(set(re.findall(r"v(\d+\.\d+\.\d+)(?![\w.-])", index.read().decode())))
    folder = CACHE / f"mirror-{_digest((url, versions))}"
    with _building(folder) as draft:
        for version in versions if draft else ():
            (draft / f"v{version}").mkdir(exist_ok=True)
            for name in (_archive_name(version), f"v{version}/SHA256SUMS"):
                with urlopen(f"{url}/{name}", timeout=60) as source, open(draft / name, "wb") as copy:
                    shutil.copyfileobj(source, copy)
    return folder
