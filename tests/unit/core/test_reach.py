"""What is said when a host's agent does not start."""

import pytest

from etcdward.core.hosts.reach import diagnose
from etcdward.spec.file import load_spec


@pytest.mark.parametrize(
    ("output", "said"),
    [
        (["Welcome", "sudo: a password is required"], "Add -K"),
        (["sudo-rs: interactive authentication is required"], "Add -K"),
        (["sudo-rs: I'm sorry ops. I'm afraid I can't do that"], "sudo does not work"),
        (["env: 'sudo': No such file or directory"], "sudo does not work"),
        (["python3: 1: exec: sudo: not found"], "sudo does not work"),
        (["sudo: unable to resolve host a: Name or service not known"], "ended before the agent started"),
        (["ssh: connect to host 10.0.0.1 port 22: No route to host"], "cannot be reached"),
        (["Host key verification failed."], "ssh -l ops 10.0.0.1"),
        (["This account is currently not available."], "login script"),
    ],
)
def test_the_cause_is_named_and_the_hosts_words_are_quoted(tmp_path, output, said):
    path = tmp_path / "etcdward.toml"
    path.write_text('name = "test"\netcd.version = "3.5.30"\nssh.user = "ops"\nmembers.a.address = "10.0.0.1"\n')
    spec = load_spec(path)
    error = diagnose(spec.members[0], spec.ssh, output, answered=False, waited=None)
    assert said in f"{error.message} {error.remedy}"
    assert list(error.evidence) == output
