"""`fundus-node audit` and `fundus-node queue`."""

import getpass
import sys
from typing import TYPE_CHECKING

import click

from fundus_node.cli import options
from fundus_node.cli.output import print_records, tell

if TYPE_CHECKING:
    from fundus_node.config import Config

_TABLE = (
    *("received_at", "patient_id", "outcome", "flagged", "tagged_side", "detected_side"),
    *("glaucoma_score", "refer", "vcdr", "sop_instance_uid", "reason"),
)


@click.group()
def audit() -> None:
    """Read the audit store."""


@audit.command("list")
@options.config
@click.option("--flagged", is_flag=True, help="Only images whose laterality needs checking.")
@click.option("--history", is_flag=True, help="Every analysis of an image, not only the latest.")
@options.output_format
def list_images(config: "Config", flagged: bool, history: bool, output_format: str) -> None:
    """Print a record for each analysed image, oldest first."""
    from fundus_node.store import jobs, queries
    from fundus_node.store.database import open_store

    with open_store(config, create=False) as database:
        listing = queries.audit(database, flagged=flagged, history=history)
        print_records(
            listing.records,
            output_format,
            listing.columns,
            (*_TABLE[:-1], "model_version", _TABLE[-1]) if history else _TABLE,
        )
        if waiting := jobs.waiting(database):
            tell(f"Still waiting for analysis, and not listed: {waiting}")


@audit.command()
@options.config
@options.output_format
def refused(config: "Config", output_format: str) -> None:
    """Print refused associations and objects, each with its remedy."""
    from fundus_node.store import queries
    from fundus_node.store.database import open_store

    with open_store(config, create=False) as database:
        listing = queries.refusals(database)
        print_records(listing.records, output_format, listing.columns, listing.columns)


@click.group()
def queue() -> None:
    """See and retry what has not been delivered."""


@queue.command("list")
@options.config
@options.output_format
def list_deliveries(config: "Config", output_format: str) -> None:
    """Print pending and parked deliveries."""
    from fundus_node.store import queries
    from fundus_node.store.database import open_store

    with open_store(config, create=False) as database:
        listing = queries.undelivered(database)
        print_records(listing.records, output_format, listing.columns, listing.columns)


@queue.command()
@options.config
@click.argument("ids", nargs=-1, type=click.IntRange(1, 2**63 - 1))
@click.option("--destination", help="Only this destination's.")
def retry(config: "Config", ids: tuple[int, ...], destination: str | None) -> None:
    """Send parked deliveries again: those with the given IDS, or all."""
    from fundus_node.store import outbox
    from fundus_node.store.database import open_store

    with open_store(config, create=False) as database:
        count = outbox.retry_parked(database, destination, ids, getpass.getuser())
    if ids and not count:
        sys.exit("Error: no parked delivery has such an id; see `fundus-node queue list`")
    print(f"Queued again: {count}")
