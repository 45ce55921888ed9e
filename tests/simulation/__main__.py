"""Run many schedules, or replay one and print its story."""

import argparse
import gc
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.simulation import seeds, steps
from tests.simulation.faults import Fault
from tests.simulation.judge import judged, pair
from tests.simulation.promises import Violation
from tests.simulation.schedule import SCENARIOS, Play, Schedule, single_faults

_BATCH = 100


def _fault(text):
    point, kind, aim, seconds = text.split(":")
    return Fault(int(point), kind, int(aim), float(seconds))


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--single-faults", nargs="*", metavar="SCENARIO", help="every fault at every point instead")
    parser.add_argument("--pairs", type=int, help="judge this many seeded pairs of disturbances instead")
    parser.add_argument("--seed", type=int, help="replay this seed")
    parser.add_argument("--scenario", choices=SCENARIOS, metavar="NAME", help="replay this scenario")
    parser.add_argument("--timing", type=int, default=0, help="the seed of the replayed scenario's timing")
    parser.add_argument("--shuffled", action="store_true", help="its hosts act in an order that the timing chooses")
    parser.add_argument("--fault", type=_fault, action="append", default=[], metavar="POINT:KIND:AIM:SECONDS")
    return parser.parse_args()


def _pool(jobs):
    # A schedule makes thousands of objects that live to its end, and looking through them earlier frees nothing.
    gc.set_threshold(20_000)
    # From Python 3.14 on, workers would otherwise start afresh, and not find this module's functions.
    return ProcessPoolExecutor(jobs, get_context("fork"))


def _run_batch(batch):
    began, counts, failures = time.process_time(), Counter(), []
    for item in batch:
        with steps.counted_in(counts):
            play = Play(item).run() if isinstance(item, Schedule) else seeds.play(item)
        counts.update(("fault", kind) for kind in play.struck)
        counts["scenario", play.name] += 1
        counts["beyond repair"] += play.beyond_repair
        if play.violation:
            failures.append(f"{str(play.violation).splitlines()[-1]}\n    {play.schedule}")
    counts["seconds"] = time.process_time() - began
    return counts, failures


def _judge_pair(seed):
    try:
        judged(*pair(seed), seed=seed + 1)
    except Violation as violation:
        return f"VIOLATION in pair {seed}, {pair(seed)}: {violation}"
    return None


def _judge_pairs(numbers, jobs):
    with _pool(jobs) as pool:
        failures = list(filter(None, pool.map(_judge_pair, numbers, chunksize=_BATCH)))
    print(*failures, f"pairs: {len(numbers)}, violations: {len(failures)}", sep="\n")
    return bool(failures)


def _tally(counts, group):
    found = sorted((key[1], count) for key, count in counts.items() if key[0] == group)
    return f"{sum(count for _, count in found)} ({', '.join(f'{name} {count}' for name, count in found)})"


def main():
    args = _arguments()
    if args.seed is not None or args.scenario:
        schedule = args.scenario and Schedule(args.scenario, tuple(args.fault), args.timing, args.shuffled)
        play = Play(schedule).run() if schedule else seeds.play(args.seed)
        print(play.story())
        return bool(play.violation)
    if args.pairs:
        return _judge_pairs(range(args.first_seed, args.first_seed + args.pairs), args.jobs)
    items = range(args.first_seed, args.first_seed + args.schedules)
    if args.single_faults is not None:
        items = [schedule for name in args.single_faults or SCENARIOS for schedule in single_faults(name)]
    counts, violations = Counter(), 0
    with _pool(args.jobs) as pool:
        for found, failures in pool.map(_run_batch, (items[at : at + _BATCH] for at in range(0, len(items), _BATCH))):
            counts.update(found)
            violations += len(failures)
            for failure in failures:
                print(f"VIOLATION {failure}", flush=True)
    print(f"schedules: {_tally(counts, 'scenario')}\nfaults: {_tally(counts, 'fault')}")
    print(f"steps: {_tally(counts, 'step')}\nnever taken: {', '.join(steps.left_out(counts)) or 'none'}")
    print(f"ended early, with a majority's data destroyed by faults: {counts['beyond repair']}")
    print(f"processor time: {counts['seconds']:.0f} s, {counts['seconds'] / len(items) * 1000:.1f} ms a schedule")
    print(f"violations: {violations}")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
