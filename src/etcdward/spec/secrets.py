"""Reading a secret that the spec points to. No message here may hold any part of it."""

import errno
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from etcdward.errors import RefusedError
from etcdward.spec import named_files
from etcdward.spec.model import Secret

# The largest secret is a CA's key, perhaps in one file with its chain.
_MOST_BYTES = 256 << 10


class AbsentSecretError(RefusedError):
    """This machine does not give it, though a colleague's may."""

    def __init__(self, key: str, cause: str, remedy: str) -> None:
        super().__init__(f"{key}: {cause}", remedy)
        self.cause = cause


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
        return _text(named_files.read_small(path, _MOST_BYTES))
    except OSError as error:
        raise AbsentSecretError(
            key, f"cannot read {path}: {error.strerror}", "Correct the path, or the file."
        ) from None


def _from_environment(name: str, key: str, folder: str) -> str:
    if name not in os.environ:
        raise AbsentSecretError(key, f"the variable {name} is not set", f"Export {name}, and run the command again.")
    return os.environ[name]


def _from_command(command: str, key: str, folder: str) -> str:
    remedy = "Run it by hand in the spec's folder to see why; its output is not shown here, as it may be secret."
    child = subprocess.Popen(command, shell=True, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output = child.stdout
    assert output
    try:
        content = named_files.read_to_end(lambda: output, _MOST_BYTES)
        if status := child.wait(named_files.READ_SECONDS):
            raise AbsentSecretError(key, f"the command failed with status {status}", remedy)
        return _text(content)
    except OSError as error:
        raise RefusedError(f"{key}: cannot read the command's output: {error.strerror}", remedy) from None
    except subprocess.TimeoutExpired as error:
        raise RefusedError(f"{key}: the command did not end within {error.timeout:g} s", remedy) from None
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)


def _text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError:
        raise OSError(errno.EILSEQ, "it is not UTF-8 text") from None


def write_private(path: Path, content: str | bytes) -> None:
    """Whole or not at all, and never readable by others, even for a moment."""
    import tempfile

    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
    except OSError as error:
        raise RefusedError(
            f"cannot write {path}: {error.strerror}", "Correct that, and run the command again."
        ) from None
