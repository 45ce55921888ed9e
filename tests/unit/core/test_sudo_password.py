"""Which hosts are given the sudo password."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from etcdward.core.hosts.sudo_password import SudoPassword
from etcdward.errors import HostLostError
from etcdward.spec.model import Secret, Ssh


def offered(password, hosts, right_on, ssh=None, at_once=1):
    """The hosts that were given it, and the message of each that failed."""
    given, failed = [], {}

    def offer(host):
        try:
            password.offer(host, ssh or Ssh(), lambda text: given.append(host) or host in right_on)
        except HostLostError as error:
            failed[host] = error.message

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(offer, hosts))
    return given, failed


def test_a_wrong_password_goes_to_one_host_of_many():
    (tried,), failed = offered(SudoPassword("wrong"), "abcdefg", "", at_once=7)
    assert failed == dict.fromkeys("abcdefg", f"sudo on {tried} did not accept the password, which was tried once")


def test_a_host_with_another_password_is_not_asked_twice():
    given, failed = offered(SudoPassword("right"), "abcabc", "ac")
    assert (given, list(failed)) == (list("abcac"), ["b"])


@pytest.mark.parametrize(("command", "said"), [("exit 1", "status 1"), ("printf 'a\\nb'", "line break")])
def test_a_secret_that_is_of_no_use_is_read_once_and_goes_nowhere(tmp_path, command, said):
    ssh = Ssh(sudo_password=Secret("command", f"echo >>reads; {command}"), folder=str(tmp_path))
    given, failed = offered(SudoPassword(), "abc", "abc", ssh)
    assert given == [] and all(said in failed[host] for host in "abc")
    assert (tmp_path / "reads").read_text() == "\n"


def test_a_sudo_that_ends_in_place_of_asking_again_has_had_its_try():
    password, given = SudoPassword("wrong"), []

    def ends(text):
        given.append(text)
        raise HostLostError("sudo does not work", "", evidence=["sudo: 1 incorrect password attempt"])

    for host in "abc":
        with pytest.raises(HostLostError, match="sudo on a did not accept the password"):
            password.offer(host, Ssh(), ends)
    assert given == ["wrong"]
