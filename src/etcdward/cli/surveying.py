"""The commands that look back in time, across clusters, and into the database."""

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import NEEDS_ATTENTION, Invocation, shared_options


@click.command()
@click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="List the newest N. Default: 50.")
@click.option("--spec", "spec_id", metavar="ID", help="Print the earlier spec that has this ID in the list.")
@shared_options()
def history(invocation: Invocation, limit: int, spec_id: str | None) -> None:
    """Show who changed the cluster, when, and how.

    This lists each command that changed it, with the changes to the spec, and what the watchdogs have done.
    """
    if spec_id is not None:
        text = invocation.cluster().earlier_spec(spec_id)
        invocation.answer({"spec": spec_id, "text": text}, text.rstrip)
        return
    found = invocation.cluster().history(limit=limit)
    invocation.answer({"history": found}, lambda: lazy.survey_text.history(found))


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@shared_options()
def overview(invocation: Invocation, paths: tuple[str, ...]) -> int:
    """Show one line for each of many clusters.

    Each PATH is a spec, or a folder to search for specs; the default is this folder. The worst cluster comes first.
    Exits 4 if any needs attention.
    """
    found = lazy.api.Cluster.overview(paths or ["."], world=invocation.world())
    invocation.answer({"clusters": found}, lambda: lazy.survey_text.overview(found))
    return 0 if all(each.health == "healthy" for each in found) else NEEDS_ATTENTION


@click.command()
@click.option("--prefix", default="", metavar="PREFIX", help="Count only the keys with this prefix.")
@click.option(
    "--depth", type=int, default=2, metavar="N", help="How many levels to show, each up to a slash. Default: 2."
)
@shared_options()
def usage(invocation: Invocation, prefix: str, depth: int) -> None:
    """Show what fills the database.

    This adds up the keys and their bytes by prefix, and says how much of the file is history or free.
    """
    found = invocation.cluster().usage(prefix=prefix, depth=depth)
    invocation.answer(found, lambda: lazy.survey_text.usage(found))


COMMANDS = (history, overview, usage)
