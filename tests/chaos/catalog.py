"""The names of the operations and the faults, and the order in which a campaign meets them."""

import itertools
import sys

from tests.chaos import faults, host_faults, lifetimes, operations, rebuilds, upkeep

OPERATIONS = {
    "settings": operations.Settings,
    "upgrade": operations.Upgrade,
    "add": operations.Add,
    "remove": operations.Remove,
    "replace": operations.Replace,
    "move": operations.Move,
    "supervisor-move": operations.SupervisorMove,
    "users": operations.Users,
    "auth": operations.Auth,
    "peer-url": operations.PeerUrl,
    "certificates": operations.Certificates,
    "revoke": operations.Revoke,
    "backup": upkeep.Backup,
    "defrag": upkeep.Defrag,
    "restart": upkeep.Restart,
    "start": upkeep.Start,
    "stop": upkeep.Stop,
    "maintain": upkeep.Maintain,
    "repair": upkeep.Repair,
    "prefix-restore": upkeep.PrefixRestore,
    "restore": rebuilds.Restore,
    "recover": rebuilds.Recover,
    "create": lifetimes.Create,
    "destroy": lifetimes.Destroy,
    "turn-on-tls": lifetimes.TurnOnTls,
    "leave": lifetimes.Leave,
    "adopt": lifetimes.Adopt,
}
# Those of one run are set in this order, so that the second operator meets all the others.
FAULTS = {
    "ssh-cut": faults.SshCut,
    "killed": faults.Killed,
    "power-loss": host_faults.PowerLoss,
    "blackout": host_faults.Blackout,
    "crash": host_faults.Crash,
    "rolled-back": host_faults.RolledBack,
    "partition": host_faults.Partition,
    "one-way": host_faults.OneWay,
    "frozen": host_faults.Frozen,
    "slow-disk": host_faults.SlowDisk,
    "full-disk": host_faults.FullDisk,
    "old-tool": host_faults.OldTool,
    "dead-destination": faults.DeadDestination,
    "second-operator": faults.SecondOperator,
}


def go_together(operation, names):
    chosen = [FAULTS[name] for name in names]
    is_crowded = any(fault.comes_alone for fault in chosen) and sum(fault.harms_a_member for fault in chosen) > 1
    return not is_crowded and all(fault.suits(OPERATIONS[operation]) for fault in chosen)


def runs(random, bed, operation_names, fault_names, sizes):
    """Each operation has its turn before any comes again, as far as the cluster's size allows."""
    deck, ordered = [], [name for name in FAULTS if name in fault_names]
    while True:
        if not any(OPERATIONS[name].possible(bed) for name in deck):
            deck += random.sample(operation_names, len(operation_names))
        operation = next((name for name in deck if OPERATIONS[name].possible(bed)), None)
        sets = itertools.combinations(ordered, min(random.choice(sizes), len(ordered)))
        if not (sets := [names for names in sets if operation and go_together(operation, names)]):
            sys.exit("None of these operations is possible on these hosts with these faults.")
        deck.remove(operation)
        # Otherwise those that go with few others would be rare.
        first = random.choice(sorted({name for names in sets for name in names}))
        yield operation, random.choice([names for names in sets if first in names])
