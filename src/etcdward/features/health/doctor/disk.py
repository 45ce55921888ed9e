"""Whether a disk is too slow for etcd. One slow sync is not a slow disk, and nor is one that was slow last month."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

from etcdward.core.cluster.situation import Situation
from etcdward.core.times import span
from etcdward.features.health.doctor.wording import duration
from etcdward.features.health.reports import SEVERITIES, Diagnosis, Examinations, Severity
from etcdward.protocol.doctor import Examination, Probe, Timings


class Limit(NamedTuple):
    """Passed when more than `share` of the syncs, and at least `fewest` of them, take longer than `seconds`."""

    seconds: float
    share: float
    fewest: int
    severity: Severity
    source: str


_ALERT = "upstream alerts when 1% do"
_FSYNC = (
    Limit(1.0, 0.01, 3, "critical", _ALERT),
    Limit(0.5, 0.01, 3, "warning", _ALERT),
    Limit(0.02, 0.5, 10, "warning", "upstream asks for at least 50 a second"),
)
_COMMIT = (Limit(0.25, 0.01, 3, "warning", _ALERT),)
# Many sound clusters miss this one, so it is told only while another disk is still easy to choose.
_IDEAL = Limit(0.01, 0.01, 3, "advice", "upstream advises that at most 1% do")
# etcd's totals are taken for the present while its process is younger than this, unless as many syncs say otherwise.
_RECENT_SECONDS, _ENOUGH = 3600, 10


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[ceil(len(samples) * share) - 1]


def _timings(probe: Probe) -> Timings:
    bounds = sorted(limit.seconds for limit in (*_FSYNC, _IDEAL))
    slower = tuple((bound, sum(sample > bound for sample in probe.samples)) for bound in bounds)
    return Timings(len(probe.samples), sum(probe.samples), slower)


def _passed(timings: Timings, limits: Sequence[Limit], what: str) -> Iterator[tuple[Severity, str]]:
    for limit in limits:
        slow = timings.over(limit.seconds)
        if slow >= limit.fewest and slow > timings.count * limit.share:
            mean = f"the mean is {duration(timings.seconds / timings.count)}"
            took = f"{slow} of {timings.count} {what} took over {duration(limit.seconds)}"
            yield limit.severity, f"{took} ({limit.source}); {mean}"
            return


def _signs(seen: Examination, in_use: bool) -> Iterator[tuple[Severity, str]]:
    if seen.probe:
        limits: Sequence[Limit] = _FSYNC if in_use else (*_FSYNC, _IDEAL)
        yield from _passed(_timings(seen.probe), limits, f"test syncs in {seen.probe.folder}")
    if not (seen.first and seen.last):
        return
    lately = seen.last.fsync.since(seen.first.fsync)
    yield from _passed(lately, _FSYNC, "log syncs by etcd just now")
    recovered = lately.count >= _ENOUGH and not any(_passed(lately, _FSYNC, ""))
    past = recovered or seen.last.uptime > _RECENT_SECONDS
    since = f"by etcd in the {span(seen.last.uptime)} since it started"
    for timings, limits, what in ((seen.last.fsync, _FSYNC, "log syncs"), (seen.last.commit, _COMMIT, "commits")):
        for severity, text in _passed(timings, limits, f"{what} {since}"):
            yield "advice" if past else severity, text


def _stalls(seen: Examination) -> Iterator[str]:
    if seen.stuck and seen.first and seen.last:
        yield f"etcd waited for its disk, and finished no sync, for all of {duration(seen.last.at - seen.first.at)}"
    probe = seen.probe
    if probe and not probe.problem and len(probe.samples) < _FSYNC[0].fewest:
        times = [*map(duration, probe.samples), *(["one had not ended"] if probe.unfinished else [])]
        yield f"test syncs in {probe.folder}: {', '.join(times)}"


def findings(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    for key, examination in seen.items():
        data = s.facts[key].data
        folder, in_use = data.wal_dir or data.path, data.state != "absent"
        setting = "wal_dir" if data.wal_dir else "data_dir"
        move = f"set `{setting}` of [members.{key}] to a folder on a faster one (a local SSD is best)"
        if stalls := tuple(_stalls(examination)):
            remedy = f"Look at the disk under {folder}, and at `dmesg` on the host. A restart would not help."
            yield Diagnosis("disk-stalled", "critical", "its disk is stalled", remedy, key, stalls)
        elif found := {text: severity for severity, text in _signs(examination, in_use)}:
            severity = min(found.values(), key=SEVERITIES.index)
            message = "its disk is too slow for etcd" if severity != "advice" else "its disk is slow at times"
            remedy = f"Take other load off the disk under {folder} (`iostat -x 1` shows it), or {move}"
            remedy += " and run `etcdward apply`." if in_use else "; then run `etcdward doctor` again."
            yield Diagnosis("slow-fsync", severity, message, remedy, key, tuple(found))
