"""Running a list of jobs: train each variant, measure it, and store the result.

Each job has its own directory and is skipped once finished. An experiment can therefore be
interrupted at any time, and split among machines that share a file system.
"""

import json
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from torch import nn

from study.ablations import measurements
from study.ablations.jobs import Job
from transfuse import store
from transfuse.base.devices import select_training_device
from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import write_atomically
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.training.batches import Batches
from transfuse.training.recipes import Recipe
from transfuse.training.run import train
from transfuse.training.run_directory import CHECKPOINT
from transfuse.training.splits import load_splits
from transfuse.training.trainer import Trainer

FORMAT = 1  # of RESULT_FILE
RESULT_FILE = "result.json"
CURVE_SCENE_STRIDE = 5  # before the last step, only every fifth test pair is scored


def run_jobs(
    jobs: Sequence[Job],
    output_directory: Path,
    *,
    part: int = 0,
    parts: int = 1,
    photos: Path | None = None,
    device: str = "auto",
) -> None:
    """Run those of `jobs[part::parts]` that have no current result in `output_directory`.

    `photos` is a directory of training images, as in `train`.
    """
    if not 0 <= part < parts:
        raise InputError(f"part must lie between 0 and parts - 1, got part={part}, parts={parts}")
    selected = list({job.subdirectory: job for job in jobs}.values())[part::parts]
    image_source = str(Path(photos).expanduser().resolve()) if photos else ""
    for number, job in enumerate(selected, 1):
        if stored := read_result(job, output_directory):
            if stored["photos"] != image_source:
                raise InputError(
                    f"{output_directory} holds runs on other training images "
                    f"({stored['photos'] or 'the default set'}); choose another directory"
                )
            continue
        label = f"{job.variant.model}, {job.variant.name}, seed {job.seed}"
        print(f"{number}/{len(selected)}: {label}", flush=True)
        directory = output_directory / job.subdirectory
        with reraise_as_input_error(output_directory):
            directory.mkdir(parents=True, exist_ok=True)
        result = run_job(job, directory, photos, device)
        header = {"format": FORMAT, "made_from": job.compute_fingerprint(), "photos": image_source}
        with write_atomically(directory / RESULT_FILE) as temporary_path:
            temporary_path.write_text(json.dumps(header | result))


def read_result(job: Job, output_directory: Path) -> dict[str, Any] | None:
    """Return the job's stored result, or None if it is missing or came from other settings."""
    path = output_directory / job.subdirectory / RESULT_FILE
    result: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {}
    return result if result.get("made_from") == job.compute_fingerprint() else None


def run_job(job: Job, directory: Path, photos: Path | None, device: str) -> dict[str, Any]:
    """Train or load the job's network. Return its training statistics and measured `rows`.

    A job with `curve_steps` has its rows in `directory`/step-N.csv instead.
    """
    variant, torch_device = job.variant, select_training_device(device)
    network, result = None, {}
    if variant.network == "trained":
        weights_path = train_variant(job, directory, photos, device)
        network = store.load(weights_path, variant.model, torch_device)
        record = store.read_record(weights_path)
        result = {key: record[key] for key in ("step", "seconds", "hardware", "history")}
        result["first_loss"] = compute_first_loss(job.recipe)
    elif variant.network == "shipped":
        network = store.load(store.shipped(variant.model), variant.model, torch_device)
    elif variant.network == "untrained":
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(job.seed)
            network = store.build_network(variant.model, {})
        network = store.convert_to_channels_last(network).to(torch_device).eval()
    if not job.curve_steps:
        images = load_validation_images(job.scale, photos)
        result["rows"] = measurements.measure_variant(network, variant, job.base_recipe, images)
    return result


def train_variant(job: Job, directory: Path, photos: Path | None, device: str) -> Path:
    """Train or resume the job, logging to log.txt. Return the path of its weights."""
    recipe = job.recipe

    def write_curve_point(step: int, network: nn.Module) -> None:
        if step not in job.curve_steps:
            return
        images = load_validation_images(job.scale, photos)
        stride = 1 if step == recipe.steps else CURVE_SCENE_STRIDE
        rows = measurements.measure_variant(network, job.variant, job.base_recipe, images, stride)
        key = {"arm": job.variant.name, "seed": job.seed, "scale": job.scale, "side": recipe.size}
        key["images"] = step * recipe.batch
        write_table(pd.DataFrame(key | row for row in rows), directory / f"step-{step}.csv")

    with (directory / "log.txt").open("a", encoding="utf-8") as log, redirect_stdout(log):
        weights_path = train(
            recipe, directory, photos=photos, device=device, checks=32, after_step=write_curve_point
        )
    (directory / CHECKPOINT).unlink(missing_ok=True)
    return weights_path


class FixedGreyImages(ImageDirectory):
    """Images decoded by OpenCV's greyscale mode, as they were for the stored `first_loss` values.

    The library's luma rounds differently, which alone changes that loss by about 1%.
    """

    def read(self, index: int, *, colour: bool = False) -> np.ndarray:
        if colour:
            return super().read(index, colour=True)
        content = np.fromfile(self.root / self.names[index], np.uint8)
        return np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE))


def compute_first_loss(recipe: Recipe) -> float:
    """Return the untrained network's loss on one bundled image.

    It is stored with each run. A test recomputes it to detect a change to the network, the
    destruction or the loss that would make the stored results stale.
    """
    recipe = replace(recipe, batch=1)
    trainer = Trainer(recipe, torch.device("cpu"), tuned=False)
    return float(trainer(Batches(FixedGreyImages.bundled(), recipe)[0], 0.0))


@cache
def load_validation_images(scale: str, photos: Path | None) -> ImageDirectory:
    """Return the images that `train` holds out at this scale."""
    return load_splits(Recipe(name=scale), photos, None)[1]


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file atomically, with six significant digits. Create its directory if needed."""
    with reraise_as_input_error(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.6g")
