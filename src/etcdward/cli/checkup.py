"""`doctor`'s answer as text."""

from click import style

from etcdward.cli.text import count, table
from etcdward.features.health.reports import Checkup, Diagnosis, Measurement

_COLOURS = {"critical": "red", "warning": "yellow", "advice": "cyan"}


def _diagnosis(found: Diagnosis) -> str:
    mark = style(found.severity.upper(), fg=_COLOURS[found.severity], bold=True)
    heading = f"{mark} {f'{found.host}: ' if found.host else ''}{found.message} {style(f'[{found.code}]', dim=True)}"
    return "\n".join([heading, *(f"  | {line}" for line in found.evidence), f"  Next: {found.remedy}"])


def _row(measured: Measurement) -> list[str]:
    times = (measured.fsync_median_ms, measured.fsync_p99_ms, measured.round_trip_ms)
    clock = "-" if measured.clock_offset_ms is None else f"{round(measured.clock_offset_ms):+} ms"
    return [measured.member, *("-" if time is None else f"{time} ms" for time in times), clock]


def text(checkup: Checkup) -> str:
    verdict = style(count(len(checkup.findings), "finding"), fg="red")
    if checkup.healthy:
        verdict = style("healthy" if checkup.exists else "its hosts are fit for it", fg="green")
    parts = [f"Cluster {checkup.cluster}{' does not exist yet' if checkup.exists is False else ''}: {verdict}"]
    parts += map(_diagnosis, (*checkup.findings, *checkup.advice))
    if checkup.measurements:
        heading = ["MEMBER", "FSYNC MEDIAN", "FSYNC P99", "FARTHEST PEER", "CLOCK"]
        parts.append(table([heading, *map(_row, checkup.measurements)]))
    if checkup.unchecked:
        parts.append("\n".join(f"Not checked: {line}" for line in checkup.unchecked))
    if checkup.healthy and checkup.exists is False:
        parts.append("Next: etcdward apply --create")
    return "\n\n".join(parts)
