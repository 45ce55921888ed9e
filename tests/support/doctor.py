"""Waiting for what `doctor` says."""

import time

# Other tests on the same machine can really bring these about.
OF_A_BUSY_MACHINE = {"slow-fsync", "disk-stalled", "disk-space", "peer-latency", "leader-churn"}


def await_checkup(ask, condition, timeout=120):
    """`ask` gives the JSON answer. A busy member can miss one look, so it is asked until `condition` holds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not condition(checkup := ask()):
        assert time.monotonic() < deadline, f"doctor keeps saying: {checkup}"
        time.sleep(0.5)
    assert all(found["evidence"] and found["remedy"] for found in checkup["findings"] + checkup["advice"]), checkup
    assert checkup["healthy"] == (not checkup["findings"])
    return checkup


def await_findings(ask, *expected):
    """Until it finds these and nothing else, each as "code" or "code host". Returns them by those names."""
    __tracebackhide__ = True

    def named(checkup):
        found = {" ".join(filter(None, (each["code"], each["host"]))): each for each in checkup["findings"]}
        return {name: f for name, f in found.items() if name in expected or f["code"] not in OF_A_BUSY_MACHINE}

    return named(await_checkup(ask, lambda checkup: set(named(checkup)) == set(expected)))


def by_command(cluster):
    def ask():
        process = cluster.run("doctor", "--json", expect=(0, 4))
        assert process.returncode == (0 if process.json()["healthy"] else 4)
        return process.json()

    return ask
