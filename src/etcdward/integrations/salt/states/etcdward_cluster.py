"""The Salt state `etcdward.applied`. This file is not called etcdward.py, which could hide the package."""

from typing import Any

__virtualname__ = "etcdward"
# Salt's loader fills it.
__opts__: dict[str, Any] = {}


def __virtual__() -> str:
    return __virtualname__


def applied(
    name: str,
    contents: str | None = None,
    create: bool = False,
    remove: str | list[str] | None = None,
    allow_downtime: bool = False,
    allow_downgrade: bool = False,
    timeout: float = 60,
) -> dict[str, Any]:
    """Make an etcd cluster match its spec.

    name
        The absolute path of the spec.

    contents
        The spec's text, in place of the file's. With it, ``test=True`` sees a change that Salt has yet to write.

    create, remove, allow_downtime, allow_downgrade, timeout
        As for ``etcdward apply``.
    """
    from etcdward.integrations.converge import converge

    answer: dict[str, Any] = {"name": name, "result": False, "changes": {}}
    # Jinja makes text of anything, and the text "False" must not found a cluster.
    if not all(isinstance(switch, bool) for switch in (create, allow_downtime, allow_downgrade)):
        return {**answer, "comment": "create, allow_downtime and allow_downgrade take true or false, without quotes."}
    if not (isinstance(contents, str | None) and isinstance(timeout, int | float) and name.startswith("/")):
        return {**answer, "comment": "name takes an absolute path, contents the text of a spec, and timeout seconds."}
    report = converge(
        name,
        contents,
        dry_run=bool(__opts__["test"]),
        create=create,
        remove=[str(member) for member in remove] if isinstance(remove, list) else [str(remove)] * (remove is not None),
        allow_downtime=allow_downtime,
        allow_downgrade=allow_downgrade,
        timeout=timeout,
    )
    if report.steps:
        answer["changes"] = {"steps": list(report.steps), **({"diff": report.diff} if report.diff else {})}
    if report.warnings:
        answer["warnings"] = list(report.warnings)
    pending = __opts__["test"] and report.steps
    return {**answer, "result": None if pending else not report.failed, "comment": report.message}
