"""Options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fundus_node.config import Config

DAY = click.DateTime(["%Y-%m-%d", "%Y%m%d"])
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def load(_: object, __: object, path: Path | None) -> "Config | None":
    if path is None:
        return None
    from fundus_node.config import load_config

    return load_config(path)


config = click.option(
    "--config", type=FILE, callback=load, required=True, help="The node's configuration."
)
output_format = click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "jsonl"]), default="table"
)
data = click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    required=True,
    help="A label table (CSV), a folder with a folder for each class, or a folder of DICOM files.",
)
out = click.option("--out", type=FOLDER, required=True, help="Where to write.")
sources = click.option("--source", "sources", multiple=True, help="Only this source's rows.")
model = click.option("--model", type=FOLDER, help="A model bundle, in place of the shipped one.")
device = click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), help="[default: auto]")


def act_as_owner(config: "Config") -> None:
    """Files that another user made in data_dir would be unreadable to the node."""
    os.umask(0o077)
    if config.data_dir.exists() and config.data_dir.stat().st_uid != os.geteuid():
        raise click.UsageError(f"run this as the user who owns {config.data_dir}")
