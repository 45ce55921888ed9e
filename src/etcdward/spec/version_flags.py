"""Which flags a release takes, and the ones etcdward sets by default."""

from collections.abc import Iterator

from etcdward.errors import Problem
from etcdward.protocol.limits import Flags
from etcdward.protocol.version import Version
from etcdward.spec.version_table import COMPACT_HASH_CHECK, INITIAL_CHECK, PERIODIC_CHECK, SETTINGS, Setting, Spelling

_GATES = "feature-gates"
_MODE = "auto-compaction-mode"
_RETENTION = "auto-compaction-retention"
_KNOWN = {spelling.name: (setting, spelling) for setting in SETTINGS for spelling in setting.spellings}


def default_flags(version: Version) -> dict[str, str]:
    """Settings fit for production, spelt as this version wants them."""
    return merge_flags(version, ())


def merge_flags(version: Version, user: Flags) -> dict[str, str]:
    """The defaults, overridden by the user's flags setting by setting, whichever spelling each uses."""
    flags = dict(user)
    gates = _parse_gates(flags.pop(_GATES, ""))
    for setting in SETTINGS:
        for superseded in _written(setting, version, flags, gates)[:-1]:
            del (gates if superseded.is_gate else flags)[superseded.name]

    # The check after each compaction is cheap. The full check reads every key, so it runs seldom.
    running_check = (COMPACT_HASH_CHECK, "true") if _preferred(COMPACT_HASH_CHECK, version) else (PERIODIC_CHECK, "12h")
    for setting, value in ((INITIAL_CHECK, "true"), running_check):
        spelling = _preferred(setting, version)
        if spelling and not _written(setting, version, flags, gates):
            (gates if spelling.is_gate else flags)[spelling.name] = value

    # In revision mode etcd would read "1h" as 3.6 trillion revisions.
    if flags.setdefault(_MODE, "periodic") == "periodic":
        flags.setdefault(_RETENTION, "1h")
    if version.line == (3, 4):
        flags = {"pre-vote": "true", "logger": "zap"} | flags
    if gates:
        flags[_GATES] = ",".join(_gate_entry(name, value) for name, value in sorted(gates.items()))
    return dict(sorted(flags.items()))


def flag_problems(version: Version, flags: Flags) -> list[Problem]:
    """Flags that this version lacks or would misread. A name the table does not know is left to the binary."""
    given = dict(flags)
    gates = _parse_gates(given.get(_GATES, ""))
    problems = [*_unavailable(version, given, are_gates=False), *_spelt_twice(version, given, gates)]
    if _preferred(_KNOWN[_GATES][0], version):
        problems += _unavailable(version, gates, are_gates=True)
    if given.get(_MODE) == "revision" and not given.get(_RETENTION, "").isdecimal():
        message = "revision mode needs a number of revisions to keep, or etcd never compacts"
        problems.append(_problem(_RETENTION, message, f'Write {_RETENTION} = "10000", or remove {_MODE}'))
    if given.get("logger") == "capnslog" and version.line > (3, 4):
        problems.append(_problem("logger", f"etcd {version} has only the zap logger", "Remove it"))
    return problems


def _unavailable(version: Version, given: dict[str, str], *, are_gates: bool) -> Iterator[Problem]:
    for name, value in given.items():
        setting, spelling = _KNOWN.get(name, (None, None))
        if not setting or not spelling or spelling.is_gate != are_gates or spelling.works_on(version):
            continue
        subject = f"the gate {name}" if are_gates else "this flag"
        if spelling.removed_in and version.line >= spelling.removed_in:
            message, advice = "etcd {}.{} removed {}".format(*spelling.removed_in, subject), setting.instead
        else:
            first = spelling.since.first_after(version)
            message, advice = f"etcd {version} does not have {subject}, which came in {first}", "Remove it, or upgrade"
        if name == _GATES:
            advice = _gates_as_flags(version, _parse_gates(value)) or advice
        elif replacement := _preferred(setting, version):
            advice = f"Write {_as_toml(replacement, value)} instead"
        yield _problem(_GATES if are_gates else name, message, advice)


def _gates_as_flags(version: Version, gates: dict[str, str]) -> str:
    spellings = ((_preferred(_KNOWN[name][0], version), value) for name, value in gates.items() if name in _KNOWN)
    lines = [_as_toml(spelling, value) for spelling, value in spellings if spelling]
    return f"Write {' and '.join(lines)} instead" if lines else ""


def _spelt_twice(version: Version, flags: dict[str, str], gates: dict[str, str]) -> Iterator[Problem]:
    for setting in SETTINGS:
        written = _written(setting, version, flags, gates)
        for older in written[:-1]:
            yield _problem(older.name, f"{written[-1].name} is the same setting, and is also set", "Remove this one")


def _written(setting: Setting, version: Version, flags: dict[str, str], gates: dict[str, str]) -> list[Spelling]:
    return [
        each for each in setting.spellings if each.works_on(version) and each.name in (gates if each.is_gate else flags)
    ]


def _preferred(setting: Setting, version: Version) -> Spelling | None:
    return next((spelling for spelling in reversed(setting.spellings) if spelling.works_on(version)), None)


def _parse_gates(text: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in text.split(",") if entry.strip())
    return {name.strip(): value.strip() for name, _, value in entries}


def _gate_entry(name: str, value: str) -> str:
    return f"{name}={value}" if value else name


def _as_toml(spelling: Spelling, value: str) -> str:
    if spelling.is_gate:
        return f'{_GATES} = "{_gate_entry(spelling.name, value)}"'
    return (
        f"{spelling.name} = {value}"
        if value in ("true", "false") or value.isdecimal()
        else f'{spelling.name} = "{value}"'
    )


def _problem(flag: str, message: str, advice: str) -> Problem:
    return Problem(f"etcd.flags.{flag}", message, f"{advice}.")
