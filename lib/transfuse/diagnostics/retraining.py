"""Retraining the shipped networks for as many steps as fit into a time budget."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from transfuse import store
from transfuse.base.errors import InputError
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.diagnostics.timing import Row, measure_min_time
from transfuse.training.batches import Batches, get_objective
from transfuse.training.loader import get_worker_count
from transfuse.training.recipes import Recipe
from transfuse.training.run import train
from transfuse.training.run_directory import read_run_record
from transfuse.training.splits import fetch_pairs, load_splits
from transfuse.training.trainer import Trainer

TIME_FRACTIONS = {
    "edge": 0.06,
    "sesf": 0.06,
    "densefuse": 0.06,
    "learned-pyramid": 0.2,
    "transfuse": 0.62,
}
VALIDATION_LIMIT = 32


class DeadlineExceeded(Exception):
    """The time budget is spent. The run's checkpoint remains, so the next call resumes it."""


def read_shipped_recipe(name: str) -> Recipe:
    """Return the recipe that trained the shipped weights `name`."""
    return Recipe.from_record(store.read_record(store.shipped(name))["recipe"])


def plan_recipe(name: str, seconds: float, device: torch.device, images: ImageDirectory) -> Recipe:
    """Return a shipped network's recipe, with the steps that `device` can take in `seconds`."""
    recipe = read_shipped_recipe(name)
    try:
        fetch_pairs(recipe)
    except InputError as error:  # many servers have no internet access
        print(f"{name} will train on simulated pairs only: {error}", flush=True)
        recipe = replace(recipe, real_pairs=0.0)
    recipe = replace(recipe, batch=recipe.batch * (8 if device.type == "cuda" else 1))
    trainer, batches = Trainer(recipe, device), Batches(images, recipe)
    load_seconds, batch = measure_min_time(lambda: batches[0], 0.2), batches[0]
    trainer(batch, 0)  # the first step is slow
    compute_seconds = measure_min_time(lambda: float(trainer(batch, 0)), 0.5)
    if worker_count := get_worker_count(device):
        step_seconds = max(compute_seconds, load_seconds / worker_count)
    else:
        step_seconds = compute_seconds + load_seconds
    return replace(recipe, steps=max(1, int(0.6 * seconds / step_seconds)))  # 40% is a margin


def retrain(
    out: Path, deadline: float, device: torch.device, photos: Path | None, validation: Path | None
) -> Iterator[Row]:
    """Retrain each shipped network, and yield its old and new metrics on the same images.

    `deadline` is a `time.monotonic()` value. Each network gets its fraction of the remaining time.
    A run that has already started resumes with its stored recipe.
    """
    training_set, validation_set = load_splits(read_shipped_recipe("edge"), photos, validation)
    options: Row = {
        "photos": photos,
        "validation": validation,
        "device": device,
        "checks": VALIDATION_LIMIT,
    }
    remaining_fraction = sum(TIME_FRACTIONS.values())

    def check_deadline(_history: object = None) -> None:
        if time.monotonic() > deadline:
            raise DeadlineExceeded

    for name, fraction in TIME_FRACTIONS.items():
        seconds, remaining_fraction = (
            (deadline - time.monotonic()) * fraction / remaining_fraction,
            remaining_fraction - fraction,
        )
        try:
            check_deadline()
            if record := read_run_record(out / name):
                recipe = Recipe.from_record(record["recipe"])
            else:
                recipe = plan_recipe(name, seconds, device, training_set)
            weights = train(
                recipe, out / name, checkpoint_seconds=15, watch=check_deadline, **options
            )
        except DeadlineExceeded:
            yield {"network": name, "weights": "unfinished: run the command again"}
            continue
        shipped = store.load(store.shipped(name), device=device)
        plan = {"steps": recipe.steps, "batch": recipe.batch, "real_pairs": recipe.real_pairs}
        before = get_objective(recipe).compute_validation_metrics(
            shipped, validation_set, recipe, VALIDATION_LIMIT
        )
        after = store.read_record(weights)["figures"]
        yield {"network": name, "weights": str(weights), **plan, "shipped": before, "new": after}
