"""No call in the source waits without a deadline."""

import ast

import pytest

from tests.support.manual import ROOT

SOURCE = ROOT / "src/etcdward"
# By the end of a function's name, the position of its deadline; that may also be given as `timeout`.
DEADLINE_AT = {
    "subprocess.run": None,
    "subprocess.call": None,
    "subprocess.check_call": None,
    "subprocess.check_output": None,
    ".communicate": 1,
    ".wait": 0,
    ".join": 0,
    "futures.wait": 1,
    "select.select": 3,
    "create_connection": 1,
    "urlopen": 2,
    "HTTPConnection": 2,
    "HTTPSConnection": None,
}
# Each waits for threads whose own calls have deadlines.
BOUNDED_ELSEWHERE = {"agent/etcd/connections.py: thread.join()", "core/hosts/world.py: thread.join()"}
# This child sets an alarm that ends it.
BOUNDED_ELSEWHERE |= {"agent/etcd/host_certificates.py: os.waitpid(child, 0)"}


def endless(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.withitem) and ast.unparse(node.context_expr).startswith(("subprocess.Popen", "child")):
            yield f"with {ast.unparse(node.context_expr)}"
        if not isinstance(node, ast.Call):
            continue
        name, text = ast.unparse(node.func), ast.unparse(node)
        places = [place for ending, place in DEADLINE_AT.items() if name.endswith(ending)]
        untimed = all(keyword.arg != "timeout" for keyword in node.keywords)
        if untimed and any(place is None or len(node.args) <= place for place in places):
            yield text
        if (name.endswith(".flock") and "LOCK_NB" not in text) or (name == "os.waitpid" and "WNOHANG" not in text):
            yield text


@pytest.mark.parametrize(
    "source",
    [
        "subprocess.run(argv)",
        "child.wait()",
        "child.communicate(text)",
        "with subprocess.Popen(argv): pass",
        "fcntl.flock(file, fcntl.LOCK_EX)",
        "select.select([0], [], [])",
        "socket.create_connection(address)",
    ],
)
def test_a_wait_without_a_deadline_would_be_noticed(source):
    assert list(endless(source))


def test_every_wait_has_a_deadline():
    found = {
        f"{file.relative_to(SOURCE)}: {call}" for file in SOURCE.rglob("*.py") for call in endless(file.read_text())
    }
    assert found == BOUNDED_ELSEWHERE
