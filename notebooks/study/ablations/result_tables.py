"""Collecting finished jobs into the files that effects.py reads. See docs/ablations.md."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from study.ablations import measurements
from study.ablations.jobs import Job, list_sweep_jobs
from study.ablations.runner import read_result, write_table
from study.ablations.variants import FULL_MODEL, PIXEL_CONTROL, RANDOM_START
from transfuse import store
from transfuse.base.files import write_atomically
from transfuse.core.transforms import destroy_subregions, sample_parameters
from transfuse.datasets.image_directory import ImageDirectory, sample_view
from transfuse.training.run_directory import WEIGHTS

RUN_COLUMNS = ("step", "seconds", "hardware", "first_loss", "format")


def collect_sweep(scale: str, output_directory: Path, table_directory: Path) -> tuple[int, int]:
    """Write `ablation_*` into `table_directory`. Return the finished and total job counts.

    A model without a finished job in `output_directory` keeps its existing rows.
    """
    jobs, finished_jobs = list_sweep_jobs(scale), []
    rows_by_table = defaultdict[str, list[dict[str, Any]]](list)
    for job in jobs:
        if not (result := read_result(job, output_directory)):
            continue
        finished_jobs.append(job)
        model, key = job.variant.model, {"arm": job.variant.name, "seed": job.seed}
        statistics = {column: result.get(column) for column in RUN_COLUMNS}
        rows_by_table["runs"].append({"model": model, **key, "scale": scale, **statistics})
        validations = [row for row in result.get("history", ()) if len(row) > 2]
        rows_by_table["curves"] += [{"model": model, **key, **row} for row in validations]
        rows_by_table[model] += [key | row for row in result["rows"]]
    for name, rows in rows_by_table.items():
        path = table_directory / f"ablation_{name}.csv"
        table = pd.DataFrame(rows or {"model": []})
        if name in ("runs", "curves") and path.exists():
            stored = pd.read_csv(path)
            table = pd.concat([stored[~stored["model"].isin(list(rows_by_table))], table])
        write_table(table, path)
    write_reconstructions(finished_jobs, output_directory, table_directory / "ablation_copies.npz")
    return len(finished_jobs), len(jobs)


def write_reconstructions(finished_jobs: list[Job], output_directory: Path, path: Path) -> None:
    """Store Fig. 8's data: uint8 (2, H, W) outputs for a clean and a destroyed bundled image.

    The keys are "input", and the names of Table 6's variants with destruction.
    """
    jobs = [
        job
        for job in finished_jobs
        if job.seed == 0
        and job.variant.name.removesuffix(RANDOM_START) in (FULL_MODEL, "CNN + destruction")
    ]
    if not jobs:
        return
    recipe = jobs[0].recipe
    view = sample_view(ImageDirectory.bundled(), 0, "resize", recipe.size, np.random.default_rng(0))
    clean = torch.from_numpy(view)[None, None]
    parameters = sample_parameters(1, 12, generator=torch.Generator().manual_seed(0))
    inputs = torch.cat([clean, destroy_subregions(clean, parameters, size=recipe.region_size)[0]])
    images = {"input": inputs}
    for job in jobs:
        images[job.variant.name] = store.load(output_directory / job.subdirectory / WEIGHTS)(inputs)
    arrays: Any = {
        name: (batch[:, 0].clamp(0, 1) * 255).round().byte().numpy()
        for name, batch in images.items()
    }
    with write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)


def collect_retest(output_directory: Path, table_directory: Path) -> Path:
    """Write the finished runs' scores and the pixel control's to retest.csv. Return its path."""
    finished = [path.parent for path in sorted(output_directory.glob(f"*/{WEIGHTS}"))]
    table = pd.concat(pd.read_csv(path) for run in finished for path in run.glob("step-*.csv"))
    table = table.sort_values(["arm", "seed", "images"], kind="stable")
    scenes = measurements.load_test_scenes("transfuse", table["scale"].iloc[0], resize=True)
    control = pd.DataFrame(measurements.score_transfuse(None, scenes))
    path = table_directory / "retest.csv"
    write_table(pd.concat([table, control.assign(arm=PIXEL_CONTROL, seed=0)]), path)
    return path
