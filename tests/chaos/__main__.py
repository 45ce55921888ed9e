"""`python -m tests.chaos`: run a campaign, or count those in a log."""

import argparse
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from tests.chaos import disks
from tests.chaos.bed import Bed
from tests.chaos.catalog import FAULTS, OPERATIONS, runs
from tests.chaos.promises import Violation
from tests.chaos.trial import Trial
from tests.support.changes import line_of
from tests.support.lab import Lab
from tests.support.mirror import CHECKOUT, load_mirror


def arguments():
    def some_of(known):
        def parse(text):
            if unknown := set(text.split(",")) - set(known):
                raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(known)}")
            return text.split(",")

        return {"type": parse, "default": list(known), "metavar": "NAME,..."}

    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="See docs/chaos.md.")
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--count", type=int, default=50, help="runs whose faults must all land")
    parser.add_argument("--minutes", type=float, default=120, help="begin no operation after this long")
    parser.add_argument("--operations", **some_of(OPERATIONS))
    parser.add_argument("--faults", **some_of(FAULTS))
    parser.add_argument("--at-once", **some_of("123") | {"default": ["2", "3"], "metavar": "N,..."})
    parser.add_argument("--auth", action=argparse.BooleanOptionalAction, help="[on for odd seeds]")
    kinds = {"default": ["kubelet", "systemd", "sysv", "systemd"], "help": "the kinds of three or four hosts"}
    parser.add_argument("--hosts", **some_of(("systemd", "sysv", "kubelet")) | kinds)
    parser.add_argument("--version", help="the etcd to begin with [the mirror's oldest from 3.5 on]")
    parser.add_argument("--log", type=Path, help="append a JSON line for each operation")
    parser.add_argument("--calls", type=Path, help="write the clients' calls as JSON, for another checker")
    parser.add_argument("--summary", action="store_true", help="only count what is in --log")
    options = parser.parse_args()
    if len(options.hosts) not in (3, 4) or (options.summary and not options.log):
        parser.error("--hosts takes three or four kinds, and --summary needs --log")
    return options


def campaign(options, bed):
    asked = ["git", "-C", CHECKOUT, "describe", "--always", "--dirty"]
    commit = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    results, deadline = [], time.monotonic() + 60 * options.minutes
    # Some operations begin from the clients' last write.
    bed.keeps_its_data()
    chosen = runs(Random(options.seed), bed, options.operations, options.faults, [*map(int, options.at_once)])
    for number, (operation, faults) in enumerate(chosen, 1):
        bed.note(f"=== {number}: {operation} under {', '.join(faults)}")
        trial, began = Trial(bed, operation, faults, Random(f"{options.seed}/{number}")), time.monotonic()
        try:
            trial.carry_out()
        except Violation as violation:
            trial.result["violation"] = str(violation)
        run = {"commit": commit, "seed": options.seed, "number": number, "took": round(time.monotonic() - began)}
        run |= {"auth": bed.has_auth, "etcd": bed.spec["etcd"]["version"], "calls": len(bed.clients.calls)}
        results.append(result := run | trial.result)
        print(line(result), flush=True)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(result), file=log)
        if "violation" in result or sum(map(all_landed, results)) >= options.count:
            break
        if time.monotonic() > deadline:
            break
    return results


def all_landed(result):
    return len(result["landed"]) == len(result["faults"])


def line(result):
    missed = [f"{name} did not land" for name in result["faults"] if name not in result["landed"]]
    faults = f"{'; '.join([*result['landed'].values(), *missed])}, at {result.get('at')}"
    outcome = f"VIOLATION of {result['violation']}" if "violation" in result else f"exits {result['exits']}"
    return f"{result['number']:3} {result['operation']} {result.get('detail', '')}: {faults}; {outcome}"


def summary(results):
    counts = {
        "Operations": Counter(each["operation"] for each in results),
        "Faults that landed": Counter(name for each in results for name in each["landed"]),
        "Runs by the number that landed": Counter(len(each["landed"]) for each in results),
        "Runs whose first rerun was killed too": Counter(-9 in each.get("exits", ())[1:] for each in results),
        "Runs by etcd's version at their end": Counter(each["etcd"] for each in results),
        "Runs by the number of reruns": Counter(len(each["exits"]) - 1 for each in results if "exits" in each),
    }
    lines = [f"{what}: {', '.join(f'{key}: {n}' for key, n in sorted(each.items()))}" for what, each in counts.items()]
    violations, with_auth = sum("violation" in each for each in results), sum(each["auth"] for each in results)
    return "\n".join([*lines, f"{len(results)} runs, {with_auth} of them with auth on. Violations: {violations}."])


def main():
    options = arguments()
    if options.summary:
        return print(summary([json.loads(text) for text in options.log.read_text().splitlines()]))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    mirror, folder = load_mirror(), Path(tempfile.mkdtemp(prefix=f"etcdward-chaos-{options.seed}-"))
    kinds = dict(zip("abcd", options.hosts, strict=False))
    version = options.version or next(each for each in mirror.versions if line_of(each) >= (3, 5))
    has_auth = options.seed % 2 == 1 if options.auth is None else options.auth
    print(f"Seed {options.seed}. Transcript: {folder}/transcript", flush=True)
    with Lab(cheap_ssh=True, disk_size=disks.SIZE) as lab:
        bed = Bed(lab, folder, mirror, kinds, version, has_auth, options.seed)
        with bed.cluster, bed.s3, bed:
            results = campaign(options, bed)
            if options.calls:
                options.calls.write_text(json.dumps([[call._asdict() for call in each] for each in bed.histories]))
            if "violation" in results[-1]:
                for host in bed.hosts.values():
                    (folder / f"{host.name}.log").write_text(host.log())
                sys.exit(f"The hosts' logs are beside the transcript. To replay, add --seed {options.seed}.")
    shutil.rmtree(folder)
    return print(summary(results))


if __name__ == "__main__":
    main()
