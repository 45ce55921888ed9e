"""Reading a secret that the spec points to. No message here may hold any part of it."""

import os
import subprocess
from pathlib import Path

from etcdward.model.errors import RefusedError
from etcdward.model.spec import Secret

# Long enough to unlock a password manager by hand.
_COMMAND_SECONDS = 120


def read_secret(secret: Secret, key: str, folder: str) -> str:
    """`key` is its place in the spec; a command runs in `folder`. The end of the last line is not part of it."""
    text = {"file": _from_file, "env": _from_environment, "command": _from_command}[secret.kind](
        secret.value, key, folder
    )
    text = text.rstrip("\r\n")
    if not text:
        raise RefusedError(f"{key}: the {secret.kind} gave an empty secret", "Correct that, and run the command again.")
    return text


def _from_file(path: str, key: str, folder: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise RefusedError(f"{key}: cannot read {path}: {cause}", "Correct the path, or the file.") from None


def _from_environment(name: str, key: str, folder: str) -> str:
    if name not in os.environ:
        raise RefusedError(f"{key}: the variable {name} is not set", f"Export {name}, and run the command again.")
    return os.environ[name]


def _from_command(command: str, key: str, folder: str) -> str:
    remedy = "Run it by hand in the spec's folder to see why; its output is not shown here, as it may be secret."
    try:
        result = subprocess.run(
            command, shell=True, cwd=folder, capture_output=True, timeout=_COMMAND_SECONDS, encoding="utf-8-sig"
        )
    except (subprocess.TimeoutExpired, UnicodeError):
        raise RefusedError(f"{key}: the command gave no text within {_COMMAND_SECONDS} s", remedy) from None
    if result.returncode:
        raise RefusedError(f"{key}: the command failed with status {result.returncode}", remedy)
    return result.stdout


def write_private(path: Path, text: str) -> None:
    """Whole or not at all, and never readable by others, even for a moment."""
    import tempfile

    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
    except OSError as error:
        raise RefusedError(
            f"cannot write {path}: {error.strerror}", "Correct that, and run the command again."
        ) from None
