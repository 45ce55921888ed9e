"""The etcd that is already on this machine's PATH."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from etcdward.core.releases.archive import ELF_MAGIC, program_names
from etcdward.errors import RefusedError
from etcdward.protocol.version import Version

# Printing a version takes milliseconds; the rest is for a cold disk on a busy machine.
_VERSION_SECONDS = 20
_OTHER_SOURCE = "or choose another etcd.source."


def local_arch() -> str:
    machine = platform.machine()
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


def locate(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise RefusedError(f"{name} is not on PATH", f"Put it there, {_OTHER_SOURCE}")
    return Path(found)


def locate_programs(version: Version) -> dict[str, Path]:
    return {name: locate(name) for name in program_names(version)}


def fingerprint(program: Path) -> str:
    """Changes whenever the program does, without reading it."""
    status = program.stat()
    return f"{program} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def script_warnings(programs: dict[str, Path]) -> tuple[str, ...]:
    warnings = []
    for path in programs.values():
        with path.open("rb") as file:
            if file.read(len(ELF_MAGIC)) != ELF_MAGIC:
                warnings.append(f"{path} is not a Linux binary. If it is a wrapper, hosts may lack what it calls.")
    return tuple(warnings)


def check_programs(programs: dict[str, Path], version: Version) -> None:
    for path in programs.values():
        if (found := version_of(path)) != version:
            raise RefusedError(
                f"{path} is version {found}, not {version}",
                f"Make etcd.version and the programs on PATH agree, {_OTHER_SOURCE}",
            )


def version_of(program: Path) -> Version:
    # The operator's ETCD_* and ETCDCTL_* variables can change the output, or stop the program.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ETCD")}
    environment["ETCD_UNSUPPORTED_ARCH"] = local_arch()
    command = [str(program), "--version" if program.name == "etcd" else "version"]
    try:
        output = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_VERSION_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        output = str(error)
    match = re.search(rf"^{program.name} [Vv]ersion: (\S+)", output, re.MULTILINE)
    if match and (version := Version.parse(match[1])):
        return version
    message = f"`{' '.join(command)}` did not print a release's version"
    raise RefusedError(message, f"Repair that program, {_OTHER_SOURCE}", evidence=output.splitlines()[:5])
