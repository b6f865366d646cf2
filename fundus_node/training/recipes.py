"""The recipes of `fundus-node train`."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import keras

from fundus_node.errors import DataError
from fundus_node.training import labels, losses, metrics, teacher
from fundus_node.training.calibration import calibrate_glaucoma, calibrate_side
from fundus_node.training.cases import examine
from fundus_node.training.disc_samples import DiscSamples
from fundus_node.training.export import export
from fundus_node.training.field_samples import FieldSamples
from fundus_node.training.labels import FUNDUS_VIEWS, Row
from fundus_node.training.loop import Losses, Schedule, fit
from fundus_node.training.photos import Progress
from fundus_node.training.pretrained import load_imagenet
from fundus_node.training.sampling import Samples
from fundus_node.vision.bundle import Bundle, seal
from fundus_node.vision.engines import choose_device
from fundus_node.vision.networks import disc_network, field_network, load_weights
from fundus_node.vision.preprocess import Preprocessing


@dataclass(frozen=True)
class Recipe:
    network: Callable[[int], keras.Model]
    load_pretrained: Callable[[keras.Model], None]
    samples: Callable[[Sequence[Row], Preprocessing, Path, Progress], Samples]
    losses: Losses
    schedule: Schedule


_DISC_LOSSES: Losses = {"glaucoma": (losses.mean_of_map, 1), "outlines": (losses.outlines, 6)}
RECIPES = {
    "field": Recipe(
        field_network,
        load_imagenet,
        FieldSamples,
        {
            "side": (losses.mean_of_map, 2),
            "gate": (losses.gate, 1),
            "disc": (losses.disc_place, 0.5),
        },
        Schedule(steps=5000, batch=32, rate=1e-3),
    ),
    "disc": Recipe(
        disc_network,
        load_imagenet,
        DiscSamples,
        {**_DISC_LOSSES, "side": (losses.mean_of_map, 0.3)},
        Schedule(steps=3600, batch=32, rate=8e-4),
    ),
    "teacher": Recipe(
        teacher.teacher_network,
        teacher.load_dinov2,
        DiscSamples,
        _DISC_LOSSES,
        Schedule(steps=2200, batch=64, rate=3e-5),
    ),
}


@dataclass(frozen=True)
class Run:
    recipe: str
    rows: Sequence[Row]
    out: Path
    base: Bundle
    start: str  # pretrained, base or random
    steps: int | None
    batch: int | None
    rate: float | None
    seed: int
    progress: Progress

    @property
    def schedule(self) -> Schedule:
        usual = RECIPES[self.recipe].schedule
        return Schedule(
            self.steps or usual.steps, self.batch or usual.batch, self.rate or usual.rate, self.seed
        )

    def split(self, name: str) -> list[Row]:
        return [row for row in self.rows if row.split == name]


def train(run: Run) -> dict[str, Any]:
    """Write a bundle: the new network and the base's other one, calibrated together."""
    run = _prepared(run)
    if run.recipe == "field" and run.start == "base":
        run = _with_sides_from_base(run)
    export(_trained(run, run.out / "training"), run.out)
    for name in run.base.hashes:
        if not name.startswith(run.recipe):
            (run.out / name).write_bytes(run.base.read(name))
    record = {
        "date": date.today().isoformat(),
        "start": run.base.training[run.recipe] if run.start == "base" else run.start,
        **asdict(run.schedule),
        "sources": sorted({row.source for row in run.split("train")}),
        "backend": keras.backend.backend(),
    }
    bundle = seal(
        replace(run.base, folder=run.out, training={**run.base.training, run.recipe: record})
    )

    cpu = choose_device("cpu")
    validation = examine(run.split("val"), bundle, cpu, run.progress, stress=True)
    bundle = calibrate_side(validation, bundle)
    bundle = seal(calibrate_glaucoma(validation, bundle))
    task = metrics.side if run.recipe == "field" else metrics.glaucoma
    tested = examine(run.split("test"), bundle, cpu, run.progress)
    figures = {
        split: task([(case.row, case.verdict(bundle)) for case in cases])
        for split, cases in (("val", validation), ("test", tested))
    }
    return _write_metrics(run.out, figures)


def train_teacher(run: Run, members: int) -> dict[str, Any]:
    """Write the teacher's labels for the training rows."""
    if run.start == "base":
        raise DataError("a bundle holds no teacher to start from; choose another --start")
    run = _prepared(run)
    models = [
        _trained(replace(run, seed=run.seed + n), run.out / "training" / f"member{n + 1}")
        for n in range(members)
    ]
    rows = [row for row in run.rows if row.view in FUNDUS_VIEWS and row.split != "external"]
    taught = []
    for n, row in enumerate(rows, 1):
        if (row.split == "train" or row.glaucoma is not None) and (
            answer := teacher.teach(models, row)
        ):
            taught.append((row, answer))
        run.progress("Labelling", n, len(rows))
    teacher.write_table(
        run.out / "teacher.csv", [pair for pair in taught if pair[0].split == "train"]
    )
    figures = {}
    for split in ("val", "test"):
        truth = [bool(row.glaucoma) for row, _ in taught if row.split == split]
        scores = [answer.score for row, answer in taught if row.split == split]
        figures[split] = metrics.binary(truth, [score >= 0.5 for score in scores], scores)
    return _write_metrics(run.out, figures)


def _prepared(run: Run) -> Run:
    """Check the rows, and let the base bundle place the disc in sources that place none."""
    labels.refuse_shared_patients(run.rows)
    for split in ("train", "val"):
        labels.in_splits(run.rows, [split])
    if run.out.resolve() == run.base.folder.resolve():
        raise DataError("--out would overwrite the base bundle; choose another folder")
    placed = {row.source for row in run.rows if row.disc or row.mask}
    labelled = [r for r in run.rows if r.side or r.glaucoma is not None]
    unplaced = [
        r
        for r in labelled
        if r.view == "whole" and r.source not in placed and r.split != "external"
    ]
    cases = examine(unplaced, run.base, choose_device("cpu"), run.progress)
    found = {case.row: case.disc for case in cases if case.verdict(run.base).vcdr is not None}
    return replace(run, rows=[replace(row, disc=found.get(row, row.disc)) for row in run.rows])


def _with_sides_from_base(run: Run) -> Run:
    """Where the base is confident, sources without sides add their cameras to the lesson."""
    rows = [row for row in run.split("train") if row.view in FUNDUS_VIEWS and not row.side]
    cases = examine(rows, run.base, choose_device("cpu"), run.progress)
    found = {case.row: case.verdict(run.base).detected_side for case in cases}
    return replace(run, rows=[replace(row, side=found.get(row, row.side)) for row in run.rows])


def _trained(run: Run, folder: Path) -> keras.Model:
    recipe, settings, rows = RECIPES[run.recipe], run.base.preprocessing, run.split("train")
    keras.utils.set_random_seed(run.seed)
    model = recipe.network(settings.size)
    if run.start == "base":
        load_weights(model, run.base)
    elif run.start == "pretrained":
        recipe.load_pretrained(model)
    folder.mkdir(parents=True, exist_ok=True)
    names = hashlib.sha256("\n".join(row.name for row in rows).encode()).hexdigest()
    identity = {"recipe": run.recipe, "start": run.start, "set of training rows": names}
    samples = partial(recipe.samples, rows, settings, folder, run.progress)
    fit(model, recipe.losses, samples, run.schedule, identity, folder, run.progress)
    return model


def _write_metrics(out: Path, figures: dict[str, dict[str, Any]]) -> dict[str, Any]:
    headline = {
        split: {name: figure["value"] for name, figure in found.items() if name != "confusion"}
        for split, found in figures.items()
    }
    content = headline | {"detail": figures}
    (out / "metrics.json").write_text(json.dumps(content, indent=1) + "\n")
    return content
