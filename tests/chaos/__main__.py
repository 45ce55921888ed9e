"""`python -m tests.chaos`: run a campaign, or count those in a log."""

import argparse
import itertools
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

from tests.chaos.bed import Bed
from tests.chaos.faults import FAULTS
from tests.chaos.operations import OPERATIONS
from tests.chaos.promises import Violation
from tests.chaos.trial import Trial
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
    parser.add_argument("--count", type=int, default=77, help="operations whose fault must land")
    parser.add_argument("--minutes", type=float, default=120, help="begin no operation after this long")
    parser.add_argument("--operations", **some_of(OPERATIONS))
    parser.add_argument("--faults", **some_of(FAULTS))
    kinds = {"default": ["kubelet", "systemd", "sysv", "systemd"], "help": "the kinds of three or four hosts"}
    parser.add_argument("--hosts", **some_of(("systemd", "sysv", "kubelet")) | kinds)
    parser.add_argument("--version", help="the etcd to begin with [the mirror's oldest]")
    parser.add_argument("--log", type=Path, help="append a JSON line for each operation")
    parser.add_argument("--summary", action="store_true", help="only count what is in --log")
    options = parser.parse_args()
    if len(options.hosts) not in (3, 4) or (options.summary and not options.log):
        parser.error("--hosts takes three or four kinds, and --summary needs --log")
    return options


def pairs(options, bed):
    """Each operation meets each fault once before any pair comes again, as far as the cluster's size allows."""
    random, deck = Random(options.seed), []
    while True:
        if not any(OPERATIONS[operation].possible(bed) for operation, _ in deck):
            fresh = list(itertools.product(options.operations, options.faults))
            deck += random.sample(fresh, len(fresh))
        possible = [pair for pair in deck if OPERATIONS[pair[0]].possible(bed)]
        if not possible:
            sys.exit("None of these operations is possible on these hosts.")
        # Three members are the usual number, and cost less.
        shrink = random.random() < 0.5
        pair = min(possible, key=lambda pair: shrink and pair[0] != "remove")
        deck.remove(pair)
        yield pair


def campaign(options, bed):
    asked = ["git", "-C", CHECKOUT, "describe", "--always", "--dirty"]
    commit = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    results, deadline = [], time.monotonic() + 60 * options.minutes
    # Some operations begin from the clients' last write.
    bed.keeps_its_data()
    for number, (operation, fault) in enumerate(pairs(options, bed), 1):
        bed.note(f"=== {number}: {operation} under {fault}")
        trial, began = Trial(bed, operation, fault, Random(f"{options.seed}/{number}")), time.monotonic()
        try:
            trial.carry_out()
        except Violation as violation:
            trial.result["violation"] = str(violation)
        run = {"commit": commit, "seed": options.seed, "number": number, "took": round(time.monotonic() - began)}
        results.append(result := run | trial.result)
        print(line(result), flush=True)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(result), file=log)
        if "violation" in result or sum(each["landed"] for each in results) >= options.count:
            break
        if time.monotonic() > deadline:
            break
    return results


def line(result):
    fault = f"{result['what']} at {result['at']}" if result["landed"] else f"{result['fault']} did not land"
    outcome = f"VIOLATION of {result['violation']}" if "violation" in result else f"exits {result['exits']}"
    return f"{result['number']:3} {result['operation']} {result.get('detail', '')}: {fault}; {outcome}"


def summary(results):
    counted = Counter((each["operation"], each["fault"]) for each in results if each["landed"])
    rows = [["", *FAULTS, "all"], ["---"] * (len(FAULTS) + 2)]
    for operations in [*([name] for name in OPERATIONS), list(OPERATIONS)]:
        counts = [sum(counted[operation, fault] for operation in operations) for fault in FAULTS]
        rows.append([operations[0] if len(operations) == 1 else "all", *counts, sum(counts)])
    violations = sum("violation" in each for each in results)
    total = f"{counted.total()} of {len(results)} operations met their fault. Violations: {violations}."
    return "\n".join([*(f"| {' | '.join(map(str, row))} |" for row in rows), total])


def main():
    options = arguments()
    if options.summary:
        return print(summary([json.loads(text) for text in options.log.read_text().splitlines()]))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    mirror, folder = load_mirror(), Path(tempfile.mkdtemp(prefix=f"etcdward-chaos-{options.seed}-"))
    kinds = dict(zip("abcd", options.hosts, strict=False))
    volumes = Random(options.seed).sample(list(kinds), len(kinds) - 2) if "full-disk" in options.faults else ()
    print(f"Seed {options.seed}. Transcript: {folder}/transcript", flush=True)
    with Lab() as lab:
        bed = Bed(lab, folder, mirror, kinds, volumes, options.version or mirror.versions[0])
        with bed.cluster, bed.create():
            results = campaign(options, bed)
            if "violation" in results[-1]:
                for host in bed.hosts.values():
                    (folder / f"{host.name}.log").write_text(host.log())
                sys.exit(f"The hosts' logs are beside the transcript. To replay, add --seed {options.seed}.")
    shutil.rmtree(folder)
    return print(summary(results))


if __name__ == "__main__":
    main()
