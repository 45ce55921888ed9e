"""One line for each of many clusters."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from etcdward.core.cluster.situation import Situation
from etcdward.errors import EtcdwardError, UsageError
from etcdward.features.health.findings.certificates import certificates_of
from etcdward.features.health.reports import Glance
from etcdward.features.health.status import status_of
from etcdward.spec import named_files
from etcdward.spec.file import MAX_BYTES

# Each has an ssh process for every member.
AT_ONCE = 12
_WORST_FIRST = ("down", "unknown", "needs-attention", "healthy")


def _looks_like_a_spec(path: Path) -> bool:
    """One that cannot be read may be, and then gets a line that says so."""
    with suppress(OSError):
        return path.name == "etcdward.toml" or bool(
            re.search(rb"(?mi)^\W*(members|etcd)\b", named_files.read_small(str(path), MAX_BYTES))
        )
    return True


def specs_in(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    found: list[Path] = []
    for path in map(Path, paths):
        inside = (
            each
            for each in sorted(path.rglob("*.toml"))
            if not any(p.startswith(".") for p in each.relative_to(path).parts)
        )
        own = list(filter(_looks_like_a_spec, inside)) if path.is_dir() else [path]
        if not own:
            raise UsageError(f"there is no spec in {path}", "Name specs, or folders that hold some as .toml files.")
        found += own
    return [str(each) for each in {each.resolve(): each for each in found}.values()]


def _glance(path: str, look: Callable[[str], Situation]) -> Glance:
    try:
        s = look(path)
    except EtcdwardError as error:
        return Glance(
            path,
            "unknown",
            "; ".join([f"{error.host}: {error.message}" if error.host else error.message, *error.evidence[:1]]),
        )
    status = status_of(s)
    first, codes = next(iter(status.findings), None), {each.code for each in status.findings}
    is_down = status.takes_writes is False or "two-clusters" in codes
    return Glance(
        path,
        "down"
        if is_down
        else "unknown"
        if status.takes_writes is None
        else "healthy"
        if status.healthy
        else "needs-attention",
        ": ".join(filter(None, (first.host, first.message))) if first else None,
        status.cluster,
        tuple(sorted({each.version for each in status.members if each.version})),
        None if status.takes_writes is None else status.failures_tolerated,
        status.backups.age_seconds if status.backups else None,
        min((each.expires for each in certificates_of(s) if each.role != "old-ca"), default=None),
        None if status.takes_writes is None else not codes.isdisjoint(("drift", "went-back")),
    )


def overview(paths: Iterable[str | os.PathLike[str]], look: Callable[[str], Situation]) -> tuple[Glance, ...]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = list(pool.map(lambda path: _glance(path, look), specs_in(paths)))
    return tuple(
        sorted(found, key=lambda each: (_WORST_FIRST.index(each.health), each.failures_tolerated or 0, each.spec))
    )
