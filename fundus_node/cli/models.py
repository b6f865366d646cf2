"""`fundus-node train` and `evaluate`."""

import importlib.util
import json
import warnings
from pathlib import Path

import click

from fundus_node.cli import options
from fundus_node.cli.output import progress, tell
from fundus_node.errors import ConfigError

_data = click.option("--data", type=options.FILE, required=True, help="The label table (CSV).")
_out = click.option("--out", type=options.FOLDER, required=True, help="Where to write.")
_sources = click.option("--source", "sources", multiple=True, help="Only this source's rows.")
_COUNT = click.IntRange(min=1)


@click.command()
@click.argument("recipe", type=click.Choice(["field", "disc", "teacher"]))
@_data
@_out
@_sources
@click.option(
    "--base", type=options.FOLDER, help="The bundle to build on.  [default: the shipped one]"
)
@click.option(
    "--start",
    type=click.Choice(["pretrained", "base", "random"]),
    default="pretrained",
    help="The first weights. Pretrained ones are downloaded from huggingface.co.",
)
@click.option("--teacher", type=options.FILE, help="[default: teacher.csv beside --data, if any]")
@click.option("--steps", type=_COUNT, help="[default: the recipe's]")
@click.option("--batch", type=click.IntRange(min=2), help="[default: the recipe's]")
@click.option("--rate", type=click.FloatRange(min=0, min_open=True), help="[default: the recipe's]")
@click.option("--members", type=_COUNT, default=3, help="How many networks the teacher averages.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
def train(
    recipe: str,
    data: Path,
    out: Path,
    sources: tuple[str, ...],
    base: Path | None,
    start: str,
    teacher: Path | None,
    steps: int | None,
    batch: int | None,
    rate: float | None,
    members: int,
    seed: int,
) -> None:
    """Train a network. Run the same command again to resume.

    \b
    field    side, disc position and the gate; writes a model bundle
    disc     glaucoma score and outlines; writes a model bundle
    teacher  the large model that labels photographs for `disc`; writes teacher.csv
    """
    if not all(map(importlib.util.find_spec, ("keras", "tensorflow", "huggingface_hub"))):
        raise ConfigError('training needs the train extra: in a checkout, pip install ".[train]"')
    from fundus_node.training import labels, recipes
    from fundus_node.vision.bundle import Bundle

    warnings.simplefilter("ignore")
    rows = labels.read_index(data, sources)
    beside = data.with_name("teacher.csv")
    if recipe != "teacher" and (table := teacher or (beside if beside.exists() else None)):
        tell(f"Teacher's labels: {table}")
        rows = labels.with_teaching(rows, table)
    with progress() as advance:
        run = recipes.Run(
            recipe, rows, out, Bundle.open(base), start, steps, batch, rate, seed, advance
        )
        metrics = recipes.train_teacher(run, members) if recipe == "teacher" else recipes.train(run)
    print(json.dumps(metrics["test"]))
    tell(f"Wrote {out}")


@click.command()
@_data
@_out
@_sources
@click.option(
    "--split",
    "splits",
    multiple=True,
    type=click.Choice(["train", "val", "test", "external"]),
    default=["test", "external"],
    help="Rows with no split count as test.",
)
@click.option(
    "--stress", is_flag=True, help="Also try the side on mirrored, cropped and degraded copies."
)
@options.model
@options.device
def evaluate(
    data: Path,
    out: Path,
    sources: tuple[str, ...],
    splits: tuple[str, ...],
    stress: bool,
    model: Path | None,
    device: str | None,
) -> None:
    """Measure a model on labelled photographs; writes metrics.json and report.html."""
    from fundus_node.training import labels, photos, report
    from fundus_node.training.cases import examine
    from fundus_node.vision.bundle import Bundle
    from fundus_node.vision.engines import choose_device

    warnings.simplefilter("ignore")
    rows = labels.in_splits(labels.read_index(data, sources), splits)
    rows = [photos.with_ratio_from_mask(row) for row in rows]
    bundle = Bundle.open(model)
    out.mkdir(parents=True, exist_ok=True)
    with progress() as advance:
        cases = examine(rows, bundle, choose_device(device or "auto"), advance, stress=stress)
    for line in report.write(cases, bundle, out):
        print(line)
    tell(f"Wrote {out / 'metrics.json'} and {out / 'report.html'}")
