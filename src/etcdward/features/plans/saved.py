"""A plan in a file, and whether the cluster is still the one that it was made for. See docs/formats.md."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.reports import Plan, PlannedStep
from etcdward.core.times import timestamp
from etcdward.errors import RefusedError, UsageError
from etcdward.features.plans.options import Options
from etcdward.features.plans.review import not_reviewed
from etcdward.protocol.history import History
from etcdward.protocol.limits import Name, Printable, Seconds
from etcdward.protocol.stored import Versioned
from etcdward.spec import named_files
from etcdward.spec.file import load_spec, private_lines_in
from etcdward.spec.model import Spec
from etcdward.spec.secrets import write_private

FORMAT = 1
_MOST_BYTES = 4 << 20
_ID = "the cluster's ID"
_AGAIN = "Make a new plan with `etcdward plan --out FILE`, and have that reviewed."
# The others leave the settings as they are.
_CHANGES_SETTINGS = ("apply", "restore", "recover", "cert rotate-ca", "cert revoke")


class SavedPlan(msgspec.Struct, frozen=True):
    format: int
    id: Name
    author: Printable
    time: Seconds
    spec_path: Name
    spec: tuple[Printable, ...]
    # Of the settings that `spec` leaves out, if any.
    private_hash: str | None
    options: Options
    # Tells the cluster from others of its name. None if it does not exist yet.
    token: str | None
    state: dict[str, str]
    # The commands that had changed it by then.
    history: tuple[str, ...]
    steps: tuple[PlannedStep, ...]


def _hash(lines: tuple[str, ...], salt: str) -> str | None:
    """Slow, so that a password cannot be found from it by trying many."""
    text = "\n".join(sorted(lines)).encode()
    return (
        hashlib.scrypt(text, salt=salt.encode(), n=1 << 15, r=8, p=1, maxmem=64 << 20, dklen=16).hex()
        if lines
        else None
    )


def _state(s: Situation) -> dict[str, str]:
    """What a plan rests on. Neither who leads nor who is up belongs to it."""
    state = {_ID: s.cluster_id or "none", "the members": ", ".join(f"{p.name} ({p.id})" for p in s.peers)}
    for key in s.facts:
        if config := s.current(key):
            digest = hashlib.sha256(
                repr((config.args, config.member.supervisor, config.environment)).encode()
            ).hexdigest()
            state[f"what {key} runs"] = f"etcd {config.version} with the settings {digest[:8]}"
    return state


def save(
    path: str | os.PathLike[str], plan: Plan, s: Situation, history: History, options: Options, plan_id: str
) -> None:
    spec, options = s.spec, replace(options, create=plan.needs_create)
    # As seen from the working folder, so that it holds in another checkout too.
    place = os.path.relpath(spec.path) if Path(spec.path).is_relative_to(Path.cwd()) else spec.path
    known = tuple(each.id for each in history.entries if each.command.startswith(_CHANGES_SETTINGS))
    saved = SavedPlan(
        FORMAT,
        plan_id,
        s.request.author,
        s.observation.now,
        place,
        spec.public_lines,
        _hash(spec.private_lines, plan_id),
        options,
        s.cluster.token if s.cluster else None,
        _state(s),
        known,
        plan.steps,
    )
    write_private(Path(path), msgspec.json.format(msgspec.json.encode(saved), indent=1) + b"\n")


def read(path: str | os.PathLike[str]) -> SavedPlan:
    try:
        content = named_files.read_small(os.fspath(path), _MOST_BYTES).decode("utf-8-sig")
        if msgspec.json.decode(content, type=Versioned).format > FORMAT:
            raise RefusedError(f"{path} was written by a newer etcdward", "Upgrade etcdward.")
        return msgspec.json.decode(content, type=SavedPlan)
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}", "Name a file that `etcdward plan --out` wrote."
        ) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        remedy = "Name a file that `etcdward plan --out` wrote. To name a spec, put -f before it."
        raise UsageError(f"{path} is not a saved plan, or is damaged", remedy) from None


def spec_of(saved: SavedPlan, spec_path: str | os.PathLike[str] | None) -> Spec:
    """The settings that may hold a secret are the only ones that are read from the spec's file."""
    path = os.fspath(spec_path or saved.spec_path)
    private = private_lines_in(path) if saved.private_hash else ()
    if _hash(private, saved.id) != saved.private_hash:
        evidence = [line.removeprefix("# ") for line in saved.spec if line.startswith("#")]
        message = f"the settings in {path} that the plan leaves out are not those that it was made with"
        raise RefusedError(message, f"Name the spec as it was then with -f. Or else: {_AGAIN}", evidence=evidence)
    return load_spec(path, "\n".join((*saved.spec, *private)))


def _differences(saved: SavedPlan, s: Situation, history: History) -> Iterator[str]:
    own = [each for each in history.entries if each.plan == saved.id]
    for each in history.entries:
        if each.command.startswith(_CHANGES_SETTINGS) and each not in own and each.id not in saved.history:
            yield f"{each.author} ran `etcdward {each.command}` at {timestamp(each.time)}"
    # A run of this very plan that was killed has changed the cluster too.
    is_resumed = own or (s.cluster and s.cluster.token == saved.id)
    for name, now in () if is_resumed else _state(s).items():
        if saved.state.get(name, now) != now:
            yield f"{name}: {saved.state[name]} then, and {now} now"


def require_unchanged(saved: SavedPlan, s: Situation, history: History) -> None:
    token = s.cluster.token if s.cluster else None
    if token not in (saved.token, saved.token or saved.id):
        found = f"cluster {s.cluster_id or token}" if token else "no cluster"
        wanted = f"cluster {saved.state.get(_ID)}" if saved.token else "no cluster"
        raise RefusedError(
            "the plan was made for another cluster",
            _AGAIN,
            evidence=[f"the hosts had {wanted} then, and have {found} now"],
        )
    if differences := list(_differences(saved, s, history)):
        raise RefusedError(
            f"the cluster has been changed since the plan was made, at {timestamp(saved.time)}",
            _AGAIN,
            evidence=differences,
        )
    for each in (each for each in history.entries if each.plan == saved.id and each.outcome == "succeeded"):
        raise RefusedError(
            f"{each.author} applied this plan at {timestamp(each.time)}",
            "`etcdward plan` shows whether anything is left to do.",
        )


def reviewer(saved: SavedPlan) -> Callable[[Plan], bool]:
    def approves(plan: Plan) -> bool:
        if steps := not_reviewed(plan.steps, saved.steps):
            evidence = [f"{step.member}: {step.description}" for step in steps]
            raise RefusedError("the run would need a disruptive step that was not reviewed", _AGAIN, evidence=evidence)
        return True

    return approves
