"""The package, installed as users install it, does its main job away from the checkout and without root."""

import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.support.mirror import CHECKOUT
from tests.support.process import Process, end_processes_of

NOBODY = 65534
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


@pytest.fixture
def folder():
    """Not tmp_path, which other users cannot enter."""
    with tempfile.TemporaryDirectory(prefix="etcdward-package-") as path:
        os.chmod(path, 0o755)
        yield Path(path)
        end_processes_of(path)


def repository_of_the_working_tree(path):
    """A copy, so that no build product lands in the checkout, and an ignored file is missed as it would be."""
    shutil.copytree(CHECKOUT / "src", path / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, path)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "--message=Package"]):
        Process(["git", *words], cwd=path).wait()
    return path


def ordinary_user_and_python():
    """Root drops to nobody, if there is a Python that nobody can run."""
    prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "env"]
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3") if os.geteuid() == 0 else ():
        if (
            Process([*prefix, python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]).wait(None).returncode
            == 0
        ):
            return prefix, python
    return [], sys.executable


def wheel_from(source, folder):
    Process([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source]).wait()
    (wheel,) = folder.glob("etcdward-*.whl")
    return wheel


def test_a_wheel_and_a_git_url_install_the_same_command_and_it_runs_a_cluster(folder, mirror):
    source = repository_of_the_working_tree(folder / "source")
    user, base_python = ordinary_user_and_python()
    python = folder / "venv/bin/python"
    Process([base_python, "-m", "venv", "--without-pip", folder / "venv"]).wait()
    pins = ["--constraint", CHECKOUT / "requirements-dev.txt"]
    Process([*PIP, "--python", python, "install", "--no-compile", *pins, f"git+{source.as_uri()}"]).wait()
    (site,) = folder.glob("venv/lib/*/site-packages")
    with zipfile.ZipFile(wheel_from(source, folder)) as wheel:
        built = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/RECORD")}
    assert {name: (site / name).read_bytes() for name in built} == built
    assert {str(path.relative_to(site)) for path in site.glob("etcdward/**/*") if path.is_file()} <= set(built)
    shutil.rmtree(source)
    # The user cannot write bytecode there, and would compile everything anew for each command.
    Process([python, "-m", "compileall", "-q", site / "etcdward", site / "click"]).wait()

    home = folder / "home"
    shutil.copytree(mirror.programs(), folder / "programs")
    home.mkdir()
    if user:
        os.chown(home, NOBODY, NOBODY)
    environment = {"HOME": str(home), "PATH": f"{python.parent}:{folder}/programs:/usr/bin:/bin"}

    def run(*words):
        return Process([*user, "etcdward", *words], env=environment, cwd=home).wait().stdout

    assert len(run("demo", ".").splitlines()) < 12
    assert "Cluster demo: healthy; can stand 1 failure" in run("status")
    assert "hello from etcdward" in run("ctl", "--", "get", "greeting")
    assert (home / "members/a/data").stat().st_uid == home.stat().st_uid
    run("destroy", "--confirm", "demo", "--delete-data", "--yes")
    assert not (home / "members").exists()
