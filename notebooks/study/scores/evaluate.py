"""Updating the stored scores. Only missing values are computed, so a stopped run resumes.

To detect a changed method, it fuses the bundled pair. If those scores have moved, or its weights
are new, its rows for that task are deleted first.
"""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from study import samples
from study.scores.score_table import Row, ScoreTable
from study.scores.scored_methods import (
    MSRS_METHODS,
    compute_weights_hash,
    get_extra_methods,
    get_scored_methods,
)
from transfuse.base.errors import require_known
from transfuse.base.tasks import TASKS
from transfuse.datasets import catalogue
from transfuse.datasets.pairs import Scenes, load_scene
from transfuse.evaluation import compute_luma_uint8
from transfuse.evaluation.benchmark import STORED_DATASETS, Benchmark, open_benchmark
from transfuse.evaluation.measurements import Observation, get_measurement_name
from transfuse.evaluation.scoring import Outcome, PairJob, Request, score_pair, score_pairs
from transfuse.evaluation.tables import KEY, RANKED, get_stored_path
from transfuse.metrics import EDGE_SEVEN, TRANSFUSE_NINE
from transfuse.metrics.planted import Fuse

SCORED = list(dict.fromkeys([*TRANSFUSE_NINE, *EDGE_SEVEN, "q_cb", "q_g", "scd", "n_abf"]))
# Other hardware rounds a few pixels the other way, which hardly moves these metrics.
STABLE_METRICS = ("q_abf", "mef_ssim", "q_y", "ssim", "psnr", "sf")
TOLERANCES = [5e-4 if metric in STABLE_METRICS else 1e-2 for metric in SCORED]
# On MSRS's 361 pairs, FMI and Q_P would take twice as long as the other eight together.
MSRS_METRICS = [metric for metric in RANKED if metric not in ("fmi_wavelet", "q_p")]
PUBLISHED_SPLITS = {("infrared", "test"): "published", ("infrared", "msrs"): "msrs_published"}


@dataclass
class StoredResults:
    """One data set's tables of scores and of task-metric observations."""

    scores: ScoreTable
    observations: ScoreTable
    metrics: list[str]
    sizes: tuple[str, ...]

    def add_observations(
        self, task: str, scene: str, method: str, observations: Iterable[Observation]
    ) -> None:
        """Append one method's observations on one scene."""
        self.observations.add_rows(
            {"task": task, "scene": scene, "method": method, "measure": measure, "value": value}
            for measure, value in observations
        )

    def list_completed_measurements(self, task: str) -> set[tuple[str, str, str]]:
        """Return the (scene, method, measurement) triples that have a stored observation."""
        rows = self.observations.select_rows(task=task)
        return {(r["scene"], r["method"], get_measurement_name(r["measure"])) for r in rows}


def open_results(table: Path, dataset: str, stack: ExitStack) -> StoredResults:
    """Open a data set's tables, beside the `test` scores in `table`. `stack` saves them on exit."""
    scores_path, purpose_path = (
        table.with_name(get_stored_path(name, dataset).name) for name in ("scores", "purpose")
    )
    columns, metrics, sizes = RANKED, MSRS_METRICS, ("native",)
    if dataset == "test":
        scores_path, columns, metrics, sizes = table, SCORED, SCORED, ("native", "256")
    scores = ScoreTable(scores_path, [*KEY, *columns, "undefined", "weights"])
    observations = ScoreTable(purpose_path, ["task", "scene", "method", "measure", "value"])
    return StoredResults(*map(stack.enter_context, (scores, observations)), metrics, sizes)


def resize_luma_to_256(image: np.ndarray) -> np.ndarray:
    """Return an image's 8-bit luma at 256x256, the size at which TransFuse was probably scored."""
    luma = Image.fromarray(compute_luma_uint8(image))
    return np.array(luma.resize((256, 256), Image.Resampling.BILINEAR))


def create_score_row(task: str, scene: str, size: str, method: str, outcome: Outcome) -> Row:
    """Return one row of a table of scores."""
    undefined = "; ".join(f"{metric}: {reason}" for metric, reason in outcome["undefined"].items())
    row = dict(zip(KEY, (task, scene, size, method), strict=True)) | outcome["scores"]
    return row | {"undefined": undefined, "weights": compute_weights_hash(method)}


def score_bundled_pair(task: str, methods: dict[str, Fuse]) -> list[Row]:
    """Return each method's row on the task's bundled pair, at half size for speed."""
    pair = [np.ascontiguousarray(image[::2, ::2]) for image in samples.load_pair(task)]
    requests = {name: Request(fuse(pair), SCORED) for name, fuse in methods.items()}
    outcomes = score_pair(PairJob(task, pair, requests=requests))
    return [create_score_row(task, "bundled", "sample", *item) for item in outcomes.items()]


def matches_stored_row(row: Row, stored: Row | None) -> bool:
    """Return whether two rows have the same weights and, up to rounding, the same scores."""
    if stored is None or stored["weights"] != row["weights"]:
        return False
    actual, expected = ([r[metric] for metric in SCORED] for r in (row, stored))
    return np.allclose(actual, expected, rtol=TOLERANCES, atol=1e-4, equal_nan=True)


def wrap_published_images(files: dict[str, Path], size: str) -> dict[str, Fuse]:
    """Return a method for each published result of one scene, which loads that image."""
    convert = compute_luma_uint8 if size == "native" else resize_luma_to_256
    return {
        f"{name} (published)": lambda _, path=path: convert(load_scene([path])[0])
        for name, path in files.items()
    }


def list_missing_metrics(row: Row | None, metrics: list[str]) -> list[str]:
    """Return the `metrics` for which `row` has neither a value nor a reason to be undefined."""
    if row is None:
        return metrics
    return [name for name in metrics if np.isnan(row[name]) and f"{name}:" not in row["undefined"]]


def complete_pairs(
    results: StoredResults, benchmark: Benchmark, methods: dict[str, Fuse], published: Scenes
) -> None:
    """Compute the scores, and the measurements on the same results, that `results` lacks."""
    task, measured = benchmark.task, results.list_completed_measurements(benchmark.task)
    rows = {(r["scene"], r["size"], r["method"]): r for r in results.scores.select_rows(task=task)}

    def generate_jobs() -> Iterator[tuple[tuple[str, str], PairJob]]:
        for scene, files in benchmark.pairs.items():
            for size in results.sizes:
                missing = {}
                measurements = benchmark.pair_measurements if size == "native" else ()
                images = wrap_published_images(published.get(scene, {}), size)
                for name, fuse in (methods | images).items():
                    metrics = list_missing_metrics(rows.get((scene, size, name)), results.metrics)
                    names = [m for m in measurements if (scene, name, m) not in measured]
                    if metrics or names:
                        missing[name] = fuse, metrics, names
                if missing:
                    pair = load_scene(files.values())
                    pair = pair if size == "native" else list(map(resize_luma_to_256, pair))
                    requests = {
                        name: Request(fuse(pair), metrics, names)
                        for name, (fuse, metrics, names) in missing.items()
                    }
                    yield (scene, size), PairJob(task, pair, benchmark.single_precision, requests)

    for (scene, size), outcomes in score_pairs(generate_jobs(), len(benchmark.pairs)):
        print(f"{task}: scored {scene} at size {size}", flush=True)
        for name, outcome in outcomes.items():
            row, stored = (
                create_score_row(task, scene, size, name, outcome),
                rows.get((scene, size, name)),
            )
            if stored is None:
                results.scores.add_rows([row])
            elif outcome["scores"]:
                reasons = "; ".join(filter(None, (stored["undefined"], row["undefined"])))
                results.scores.update_row(stored, row | {"undefined": reasons})
            results.add_observations(task, scene, name, outcome["observations"])


def complete_task_scenes(
    results: StoredResults, benchmark: Benchmark, methods: dict[str, Fuse]
) -> None:
    """Run the measurements on the task scenes that `results` lacks, and only those."""
    measured = results.list_completed_measurements(benchmark.task)
    for scene in benchmark.list_task_scenes():
        missing = {
            name: [m for m in scene.measurements if (scene.name, name, m) not in measured]
            for name in methods
        }
        if not any(missing.values()):
            continue
        print(f"{benchmark.task}: measuring the task metrics on {scene.name}", flush=True)
        frames = benchmark.load_task_frames(scene)
        for name in filter(missing.get, methods):
            observations = benchmark.measure_task_scene(methods[name], scene, frames, missing[name])
            results.add_observations(benchmark.task, scene.name, name, observations)


def delete_stale_rows(
    task: str, results: dict[str, StoredResults], methods: dict[str, Fuse], only: Collection[str]
) -> None:
    """Delete the rows of the changed `methods` and of those in `only`; renew their sample rows."""
    scores = results["test"].scores
    stored = {row["method"]: row for row in scores.select_rows(task=task, size="sample")}
    rows = score_bundled_pair(task, methods)
    changed = [
        row for row in rows if only or not matches_stored_row(row, stored.get(row["method"]))
    ]
    stale = {row["method"] for row in changed}
    stale |= {name for name in get_extra_methods(task) if is_selected(name, {*stale, *only})}
    if not shutil.which("enfuse"):
        stale.discard("enfuse")
    for dataset_results in results.values():
        if "published" in only:
            names = {row["method"] for row in dataset_results.scores.select_rows(task=task)}
            stale |= {name for name in names if name.endswith("(published)")}
        dataset_results.observations.delete_methods(task, stale)
        dataset_results.scores.delete_methods(task, stale)
    scores.add_rows(changed)


def update_scores(
    table: Path, tasks: Iterable[str], only: Collection[str] = (), *, include_msrs: bool = True
) -> None:
    """Update `table`, and purpose.csv, msrs_scores.csv and msrs_purpose.csv beside it.

    With `only`, just those methods and their variants are run, and all their rows are recomputed.
    """
    known = {name for task in TASKS for name in get_scored_methods(task) | get_extra_methods(task)}
    for name in only:
        require_known("method", name, sorted({*known, "published"}))
    for task in tasks:
        require_known("task", task, TASKS)
        methods, extra_methods = (
            {name: fuse for name, fuse in group.items() if not only or is_selected(name, only)}
            for group in (get_scored_methods(task), get_extra_methods(task))
        )
        if "enfuse" in extra_methods and not shutil.which("enfuse"):
            print(f"{task}: enfuse is not installed, so its rows stay as they are")
            del extra_methods["enfuse"]
        with ExitStack() as stack:
            results = {name: open_results(table, name, stack) for name in STORED_DATASETS[task]}
            delete_stale_rows(task, results, methods, only)
            for dataset in results if include_msrs else ["test"]:
                if dataset == "msrs":
                    methods = {name: methods[name] for name in MSRS_METHODS if name in methods}
                split = PUBLISHED_SPLITS.get((task, dataset))
                has_published = split and (not only or "published" in only)
                published = catalogue.scenes(task, split) if has_published else {}
                benchmark = open_benchmark(task, dataset)
                complete_pairs(results[dataset], benchmark, methods, published)
                complete_task_scenes(results[dataset], benchmark, methods | extra_methods)


def is_selected(name: str, methods: Collection[str]) -> bool:
    """Return whether `name` is in `methods`, or is a variant of one, such as "edge, unrefined"."""
    return name in methods or name.partition(",")[0] in methods
