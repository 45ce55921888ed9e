"""Compressing with gzip and encrypting with the `age` program, so that those two alone can undo it."""

import contextlib
import gzip
import os
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Optional

GZIP, AGE = ".gz", ".age"
_CHUNK = 1 << 18
# 8 GiB on a slow disk, or a person who has to touch a hardware key.
_AGE_SECONDS = 1800

# Run in a child before its program, to make it end with us where no closing pipe would tell it to.
Tether = Callable[[], object]


class PackingError(Exception):
    def __init__(self, cause: str, remedy: str, evidence: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.evidence = cause, remedy, evidence


def ending(compress: bool, recipients: Sequence[str]) -> str:
    return GZIP * compress + AGE * bool(recipients)


def pack(source: IO[bytes], target: IO[bytes], compress: bool, recipients: Sequence[str]) -> None:
    """From and to where each file stands."""
    with _encrypting(subprocess.PIPE, target, recipients) if recipients else contextlib.nullcontext() as age:
        sink = age.stdin if age and age.stdin else target
        # The fastest level: the next gains a tenth in size, for half as much time again.
        squeezer = zlib.compressobj(1, wbits=31)
        while chunk := source.read(_CHUNK):
            sink.write(squeezer.compress(chunk) if compress else chunk)
        sink.write(squeezer.flush() if compress else b"")
    target.flush()


def pack_file(path: str, target: IO[bytes], compress: bool, recipients: Sequence[str], tether: Tether) -> None:
    with open(path, "rb") as source:
        if compress or not recipients:
            pack(source, target, compress, recipients)
        else:
            # age reads the file itself in three quarters of the time that it takes through a pipe.
            with _encrypting(source, target, recipients, tether):
                pass


def _encrypting(
    source: "IO[bytes] | int", target: IO[bytes], recipients: Sequence[str], tether: Optional[Tether] = None
) -> "contextlib.AbstractContextManager[subprocess.Popen[bytes]]":
    return _age([f"--recipient={recipient}" for recipient in recipients], source, target, tether=tether)


@contextlib.contextmanager
def unpacked(source: IO[bytes], packed_as: str, identity: Optional[str]) -> Iterator[IO[bytes]]:
    """`source` is a whole file. What is read may be trusted only once the block has ended without an error."""
    source.seek(0)
    source.flush()
    with contextlib.ExitStack() as stack:
        if packed_as.endswith(AGE):
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with open(writing, "w") as pipe:
                pipe.write(f"{identity or ''}\n")
            os.lseek(source.fileno(), 0, os.SEEK_SET)
            age = stack.enter_context(
                _age(["--decrypt", f"--identity=/dev/fd/{reading}"], source, subprocess.PIPE, reading)
            )
            assert age.stdout
            source = age.stdout
        try:
            yield gzip.GzipFile(fileobj=source, mode="rb") if GZIP in packed_as else source  # type: ignore[misc]
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            stack.close()
            raise PackingError("it cannot be decompressed", "Use another copy.", [str(error)]) from None


def program(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise PackingError(f"{name} is not installed", "Install the package age there, as with `apt install age`.")
    return found


@contextlib.contextmanager
def _age(
    arguments: list[str],
    source: "IO[bytes] | int",
    target: "IO[bytes] | int",
    *kept: int,
    tether: Optional[Tether] = None,
) -> Iterator["subprocess.Popen[bytes]"]:
    with tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as log:
        child = subprocess.Popen(
            [program("age"), *arguments], stdin=source, stdout=target, stderr=log, pass_fds=kept, preexec_fn=tether
        )
        try:
            with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired):
                yield child
                child.communicate(timeout=_AGE_SECONDS)
        finally:
            child.kill()
            with contextlib.suppress(subprocess.TimeoutExpired, ValueError, OSError):
                child.communicate(timeout=5)
        if child.returncode:
            log.seek(0)
            # Its first line names the cause, but may quote a malformed key.
            said = [
                line
                for line in log.read().decode(errors="replace").splitlines()[:1]
                if "AGE-SECRET" not in line.upper()
            ]
            if kept:
                remedy = "Check that backup.identity holds the key for one of the recipients in backup.encrypt_to then."
                raise PackingError("age could not decrypt it", remedy, said)
            raise PackingError("age could not encrypt it", "Check backup.encrypt_to, and the host's disk.", said)
