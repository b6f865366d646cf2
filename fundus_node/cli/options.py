"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fundus_node.config import Config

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
model = click.option("--model", type=FOLDER, help="A model bundle, in place of the shipped one.")
device = click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), help="[default: auto]")
