"""Looking after the segments that have been written: joining them, checking them, and setting damaged ones aside."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence

from etcdward.agent.backup import contents, retention, state, store
from etcdward.agent.failure import Failure
from etcdward.agent.os import files, lock, processes
from etcdward.protocol import changes, segments
from etcdward.protocol.backup import Manifest
from etcdward.protocol.packing import AGE
from etcdward.protocol.segments import Segment
from etcdward.protocol.site import Site

# The recorder needs one read of the member and one small file.
_FLUSH_SECONDS = 3
# Joining 256 MiB on a slow disk.
_JOIN_SECONDS = 120


def flush(site: Site) -> None:
    """Have the recorder, if one is running, write out all that has been changed until now."""
    asked = time.time()
    with contextlib.suppress(OSError):
        bell = os.open(site.run_file("recorder"), os.O_WRONLY | os.O_NONBLOCK)
        os.write(bell, b"!")
        os.close(bell)
        processes.wait_until(lambda: (now := state.recording(site)) and now.recorded >= asked, _FLUSH_SECONDS)


@contextlib.contextmanager
def held_still(site: Site) -> Iterator[None]:
    """No segment is joined with another meanwhile."""
    with lock.held(f"{state.folder(site)}/.join.lock", _JOIN_SECONDS):
        yield


def flaw_of(folder: str, segment: Segment) -> str | None:
    """One that is gone has been joined or pruned."""
    with contextlib.suppress(FileNotFoundError), files.open_plain(f"{folder}/{segment.name}") as file:
        return changes.flaw(file, os.fstat(file.fileno()).st_size, segment.cluster_id)
    return None


def set_aside(place: store.Store, damaged: Sequence[Segment]) -> None:
    """A host then sees the gap, and takes a backup. One at the destination is sent again by a host that has it."""
    for each in damaged:
        place.changes().rename(each.name, f"{each.name}.damaged")


def check(place: store.Store, cluster_id: str, since: Manifest | None, scratch: str) -> None:
    """All that a folder has. Reading from rclone can cost money, so from there only what follows `since`."""
    after = since.revision if since and isinstance(place, store.Remote) else 0
    found = [each for each in store.segments_in(place) if each.cluster_id == cluster_id and each.last > after]
    with place.changes().at_hand([each.name for each in found], scratch) as folder:
        flaws = {each: flaw for each in found if (flaw := flaw_of(folder, each))}
    if flaws:
        set_aside(place, list(flaws))
        evidence = [f"revisions {each.first} to {each.last}: {flaw}" for each, flaw in flaws.items()]
        remedy = "Check that disk or service. They are out of use now, and `etcdward backup list` shows what is left."
        raise Failure(f"recorded changes in {place.path} are damaged", remedy, evidence[:5])


def join(site: Site) -> None:
    """Wherever this is killed, every revision is still in some segment."""
    here = store.Folder(state.folder(site))
    folder, sizes = here.changes().path, here.changes().sizes()
    held = segments.named(sizes)
    with held_still(site):
        if needless := {
            each
            for segment in held
            for each in retention.within(segment, held)
            if not each.holds(segment) and segment.began <= each.began
        }:
            here.changes().delete(*(each.name for each in needless))
        elif run := retention.to_join({each: sizes[each.name] for each in held}, time.time()):
            contents.require_room(site, folder, sum(sizes[each.name] for each in run))
            if damaged := [each for each in run if flaw_of(folder, each)]:
                set_aside(here, damaged)
            else:
                _concatenate(folder, run)
                here.changes().delete(*(each.name for each in run))


def _concatenate(folder: str, run: list[Segment]) -> None:
    with open(f"{folder}/.joining", "wb", opener=files.privately) as joined:
        for each in run:
            with open(f"{folder}/{each.name}", "rb") as file:
                shutil.copyfileobj(file, joined)
        joined.flush()
        os.fsync(joined.fileno())
    files.rename(joined.name, f"{folder}/{run[0]._replace(last=run[-1].last, ended=run[-1].ended).name}")


def is_encrypted(folder: str, segment: Segment) -> bool:
    with files.open_plain(f"{folder}/{segment.name}") as file:
        return all(header.ending.endswith(AGE) for header in changes.blocks(file, os.fstat(file.fileno()).st_size))
