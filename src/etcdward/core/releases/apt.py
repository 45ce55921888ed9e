"""The distribution's etcd packages, downloaded and unpacked in a private folder. Needs no root and installs nothing."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from etcdward.core.releases.archive import program_names
from etcdward.core.releases.on_path import local_arch
from etcdward.errors import FailedError, RefusedError
from etcdward.protocol.version import Version

_PACKAGES = ("etcd-server", "etcd-client")
# apt gives up on a silent server by itself. This bounds a slow one: the lists and packages are tens of megabytes.
_COMMAND_SECONDS = 900
# Hooks act on the system's own lists and caches, and the extra indexes are large.
_CONFIGURATION = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::DEP-11-icons;
#clear Acquire::IndexTargets::deb::DEP-11-icons-small;
#clear Acquire::IndexTargets::deb::Contents-deb;
Acquire::Languages "none";
Acquire::Retries "1";
Acquire::http::Timeout "30";
"""


class Apt:
    """Tries the system's lists, and fetches its own when those are empty, stale or for another architecture."""

    def __init__(self, folder: Path, arch: str) -> None:
        if not all(map(shutil.which, ("apt-get", "apt-cache", "dpkg-deb"))):
            raise RefusedError("this machine has no apt", "Set etcd.source to upstream, a mirror or an archive.")
        self._folder = folder
        self._arch = arch
        self._update_errors: list[str] = []
        (folder / "lists" / "partial").mkdir(parents=True)
        (folder / "apt.conf").write_text(_CONFIGURATION)
        self._options = ["-q", "-c", str(folder / "apt.conf")]
        # As root, apt would download as _apt, who cannot write to a private folder.
        self._set({"Dir::Cache": str(folder), "Dir::State::status": os.devnull, "APT::Sandbox::User": "root"})
        if arch != local_arch():
            debian_arch = "ppc64el" if arch == "ppc64le" else arch
            self._set({"APT::Architecture": debian_arch, "APT::Architectures": debian_arch})

    def versions(self) -> list[Version]:
        """Newest first."""
        if not (offers := self._offers()):
            self._update()
            offers = self._offers()
        return sorted(offers, reverse=True)

    def unpack(self, version: Version) -> tuple[dict[str, Path], str]:
        """The programs, and the names of the packages they came from."""
        with suppress(FailedError, RefusedError):
            return self._unpack(version)
        self._update()
        return self._unpack(version)

    def _unpack(self, version: Version) -> tuple[dict[str, Path], str]:
        offers = self._offers()
        if version not in offers:
            raise self._not_offered(version, sorted(offers))
        # An attempt with stale lists may have left an older build of one package.
        for package in self._folder.glob("*.deb"):
            package.unlink()
        self._succeed("apt-get", "download", *self._options, *offers[version])
        for package in self._folder.glob("*.deb"):
            self._succeed("dpkg-deb", "--extract", str(package), "root")
        programs = {name: self._folder / "root/usr/bin" / name for name in program_names(version)}
        # A link would be read from this machine, not from the package.
        unpacked = {name: path for name, path in programs.items() if path.is_file() and not path.is_symlink()}
        return unpacked, f"apt ({', '.join(offers[version])})"

    def _not_offered(self, version: Version, offered: list[Version]) -> RefusedError:
        if offered:
            message = f"apt has etcd {' and '.join(map(str, offered))} for {self._arch}, not {version}"
            remedy = f'Set version = "{offered[-1]}", or choose another etcd.source.'
        else:
            message = f"apt has no {' and '.join(_PACKAGES)} for {self._arch}"
            remedy = "Check apt's sources (Ubuntu keeps etcd in universe), or choose another etcd.source."
        return RefusedError(message, remedy, evidence=self._update_errors)

    def _offers(self) -> dict[Version, list[str]]:
        """For each release that both packages have, their newest builds as PACKAGE=VERSION."""
        table = self._run("apt-cache", "madison", *self._options, *_PACKAGES).stdout
        builds: dict[Version, dict[str, str]] = {}
        row = r"^ *(etcd-\w+)(?::\w+)? \| +((?:\d+:)?(\d+\.\d+\.\d+)\S*) \|.* Packages$"
        for package, build, release in re.findall(row, table, re.MULTILINE):
            if version := Version.parse(release):
                builds.setdefault(version, {}).setdefault(package, f"{package}={build}")
        return {version: sorted(found.values()) for version, found in builds.items() if len(found) == len(_PACKAGES)}

    def _update(self) -> None:
        self._set({"Dir::State::Lists": str(self._folder / "lists")})
        # One broken third-party source fails the whole update, although the lists that matter have arrived.
        self._update_errors = _evidence(self._run("apt-get", "update", *self._options).stderr)

    def _set(self, options: dict[str, str]) -> None:
        for name, value in options.items():
            self._options += ["-o", f"{name}={value}"]

    def _succeed(self, *command: str) -> None:
        result = self._run(*command)
        if result.returncode:
            remedy = "Check that apt works on this machine, or choose another etcd.source."
            raise FailedError(f"`{command[0]} {command[1]}` failed for etcd", remedy, evidence=_evidence(result.stderr))

    def _run(self, *command: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command,
                cwd=self._folder,
                env=os.environ | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            message = f"`{command[0]} {command[1]}` did not finish in {_COMMAND_SECONDS} s"
            raise FailedError(message, "Check this machine's network, or choose another etcd.source.") from None


def _evidence(stderr: str) -> list[str]:
    return re.sub(r"://\S*@", "://", stderr).splitlines()[-5:]
