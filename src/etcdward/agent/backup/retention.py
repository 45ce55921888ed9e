"""Which backups to let go, and which to copy off the host. Manifests come oldest first."""

from __future__ import annotations

from collections.abc import Sequence

from etcdward.protocol.backup import Manifest


def sound(manifests: Sequence[Manifest], cluster: str) -> list[Manifest]:
    return [each for each in manifests if each.cluster == cluster and not each.damaged]


def _before_change(manifests: Sequence[Manifest]) -> list[Manifest]:
    return [each for each in manifests if each.reason.startswith("before-")][-1:]


def expired(manifests: Sequence[Manifest], cluster: str, keep: int, spare: str | None = None) -> list[Manifest]:
    """Damaged backups never count towards `keep`. `spare` is the one just made, in case a clock was wrong."""
    good = sound(manifests, cluster)
    kept = good[-keep:]
    # A restore or recovery gives the cluster a new ID, so these are the last from before each.
    kept += {each.cluster_id: each for each in good}.values()
    kept += [each for each in good if each.verified][-1:]
    kept += _before_change(good)
    # What is damaged may still be worth something, until there are enough sound ones from after it.
    damaged = [each for each in manifests if each.cluster == cluster and each.damaged]
    kept += [each for each in damaged[-keep:] if len(good) < keep or each.time > good[-keep].time]
    ids = {spare, *(each.id for each in kept)}
    return [each for each in manifests if each.cluster == cluster and each.id not in ids]


def to_copy(newest: Manifest, here: Sequence[Manifest], there: Sequence[Manifest], every: int) -> list[Manifest]:
    """Every host takes a backup in each period, and the destination needs only one of them."""
    there = sound(there, newest.cluster)
    ours = [each for each in there if each.cluster_id == newest.cluster_id]
    covered = newest.reason == "scheduled" and any(e.time // every == newest.time // every for e in ours)
    latest_change = _before_change(sorted([*sound(here, newest.cluster), *there], key=lambda each: each.time))
    wanted = {each.id: each for each in [*latest_change, *([] if covered else [newest])]}
    return [each for each in wanted.values() if each.id not in {copy.id for copy in there}]
