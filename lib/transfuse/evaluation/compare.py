"""A user's methods on a data set, in one table with ours, the controls and published methods."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image
from tqdm import tqdm

from transfuse.base.errors import InputError, require_known, reraise_as_input_error
from transfuse.base.files import PathLike, write_atomically
from transfuse.datasets.pairs import load_pair
from transfuse.evaluation import cache, tables
from transfuse.evaluation.benchmark import Benchmark, open_benchmark
from transfuse.evaluation.candidates import (
    OWN_METHODS,
    Candidate,
    create_candidate,
    get_builtin_method,
)
from transfuse.evaluation.scoring import Outcome, PairJob, Request, score_pairs
from transfuse.io.discovery import list_directory
from transfuse.methods import METHODS
from transfuse.metrics.planted import Fuse

Row = dict[str, Any]
Results = PathLike | Fuse
PAIRED = ["gain", "gain_low", "gain_high"]


def export_pairs(directory: PathLike, task: str, dataset: PathLike = "test") -> int:
    """Write a data set's pairs as `directory`/a/SCENE.png and b/SCENE.png. Returns their number."""
    targets = [Path(directory).expanduser() / role for role in "ab"]
    for target in targets:
        if target.exists() and list_directory(target):
            raise InputError(f"{target} is not empty: export each task to a directory of its own")
    pairs = open_benchmark(task, dataset).pairs
    for scene, files in pairs.items():
        for target, frame in zip(targets, load_pair(files.values(), task)[0], strict=True):
            with reraise_as_input_error(target):
                target.mkdir(parents=True, exist_ok=True)
            with write_atomically(target / f"{scene}.png") as temporary_path:
                Image.fromarray(frame).save(temporary_path, compress_level=1)
    return len(pairs)


def compare(
    results: Results | Sequence[Results] | Mapping[str, Results],
    task: str,
    *,
    name: str | Sequence[str] | None = None,
    metric: str = "q_abf",
    dataset: PathLike = "test",
    methods: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Score your methods beside ours, the controls and published ones: a row each, best first.

    results: a directory with one image per scene, named after it; or a function from a list of
        8-bit frames to an 8-bit image; or a list of those, or a dict of them by label. Only a
        function gets the task metrics that fuse again.
    name: the label of each of your rows. The default is "yours", or for several rows their
        directories' or functions' names.
    metric: the one on which your first row is compared with each other row, scene by scene.
    dataset: "test", "msrs", "tune", or a directory of pairs.
    methods: the built-in methods to run beside the controls, if they have no stored rows. The
        default is ours for a data set without stored rows, and otherwise none.

    The columns are the task metrics, ten metrics, the mean `rank` over those, and your `gain`
    over that row with its 95% interval. On "msrs" the stored rows lack FMI and Q_P, so `rank`
    covers eight. Scores are cached, so an interrupted call resumes. See docs/compare.md.
    """
    require_known("metric", metric, tables.RANKED)
    labelled, benchmark = label_results(results, name), open_benchmark(task, dataset)
    scores, task_metrics = read_stored_rows(benchmark)
    builtin = select_builtin_methods(benchmark, methods, set(scores["method"]))
    for label in labelled.keys() & {*scores["method"], *task_metrics.index, *builtin}:
        raise InputError(f"the name {label!r} belongs to another row: choose a different name")
    if benchmark.is_stored and len(labelled | builtin) == 1 and scores[metric].isna().all():
        raise InputError(
            f"metric {metric!r} is not stored for the data set {benchmark.dataset!r}, so no gain "
            "can be computed: choose another metric, or give a second result to compare with"
        )
    candidates = {label: create_candidate(x, benchmark) for label, x in labelled.items()} | builtin

    score_rows, observation_rows = score_candidates(benchmark, candidates)
    observation_rows += measure_task_scenes(benchmark, candidates)
    new_scores, observations = (
        pd.DataFrame(rows).map(round_as_stored) for rows in (score_rows, observation_rows)
    )
    scores = pd.concat([scores, new_scores]) if benchmark.is_stored else new_scores
    if not observations.empty:
        task_metrics = pd.concat([task_metrics, tables.pool_observations(observations)])
    task_metrics = task_metrics.reindex(
        columns=list(tables.get_task_columns(task, benchmark.dataset))
    )
    return assemble_table(scores, task_metrics.astype(float), next(iter(labelled)), metric)


def label_results(results: Any, name: str | Sequence[str] | None) -> dict[str, Results]:
    """Return `compare`'s `results` by label, after validating the labels."""
    if isinstance(results, Mapping):
        labels, items = list(results), list(results.values())
    elif isinstance(results, str | os.PathLike) or callable(results):
        labels, items = ["yours"], [results]
    else:
        items = list(results)
        labels = ["yours"] if len(items) == 1 else list(map(get_default_label, items))
    if name is not None:
        labels = [name] if isinstance(name, str) else list(name)
    if not items or len(labels) != len(items):
        raise InputError(f"expected one name per result, got {len(labels)} for {len(items)}")
    for label in labels:
        if not (label[:1].isalnum() and label.isprintable()):  # or a spreadsheet might run it
            raise InputError(
                f"the name {label!r} must be one line that starts with a letter or digit"
            )
        if labels.count(label) > 1:
            raise InputError(f"the name {label!r} labels two results: give each its own name")
    return dict(zip(labels, items, strict=True))


def get_default_label(results: Results) -> str:
    """Return the name of a function or of a directory."""
    if callable(results):
        return str(getattr(results, "__name__", "yours"))
    return Path(results).name or Path(results).resolve().name


def read_stored_rows(benchmark: Benchmark) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the stored per-scene scores and pooled task metrics. Both may be empty."""
    if benchmark.dataset is None or not benchmark.is_stored:
        return pd.DataFrame(columns=["method"]), pd.DataFrame()
    return (
        tables.read_scores(benchmark.task, dataset=benchmark.dataset),
        tables.read_task_metrics(benchmark.task, dataset=benchmark.dataset),
    )


def select_builtin_methods(
    benchmark: Benchmark, names: Sequence[str] | None, stored_names: set[str]
) -> dict[str, Candidate]:
    """Return the built-in methods and controls that `compare` must run itself."""
    if names is None:
        own_methods = [name for name in OWN_METHODS if benchmark.task in METHODS[name].tasks]
        names = [] if benchmark.is_stored else own_methods
    names = [names] if isinstance(names, str) else names
    return {
        name: Candidate(get_builtin_method(benchmark.task, name), is_builtin=True)
        for name in (*names, *(() if benchmark.is_stored else tables.CONTROLS))
        if name not in stored_names
    }


def score_candidates(
    benchmark: Benchmark, candidates: dict[str, Candidate]
) -> tuple[list[Row], list[Row]]:
    """Return the rows of scores, and of observations, for every candidate on every pair."""
    task, measurements = benchmark.task, benchmark.pair_measurements

    def generate_jobs() -> Iterator[tuple[tuple[str, dict[str, str], dict[str, Outcome]], PairJob]]:
        for scene, files in benchmark.pairs.items():
            sources, scales = load_pair(files.values(), task)
            pair_key = cache.compute_key(
                task, repr((benchmark.single_precision, measurements)), *sources
            )
            job, keys, cached = PairJob(task, sources, benchmark.single_precision), {}, {}
            for label, candidate in candidates.items():
                # A built-in method is identified by its name, so a cached one need not fuse.
                fused = (
                    None if candidate.is_builtin else candidate.get_result(scene, sources, scales)
                )
                keys[label] = cache.compute_key(pair_key, label if fused is None else fused)
                if outcome := cache.read_entry(keys[label]):
                    cached[label] = outcome
                else:
                    fused = candidate.get_result(scene, sources) if fused is None else fused
                    job.requests[label] = Request(fused, tables.RANKED, measurements)
            yield (scene, keys, cached), job

    score_rows, observation_rows, pair_count = [], list[Row](), len(benchmark.pairs)
    finished = score_pairs(generate_jobs(), pair_count)
    for (scene, keys, cached), outcomes in show_progress(finished, "scoring", pair_count):
        for label, outcome in outcomes.items():
            cache.write_entry(keys[label], outcome)
        for label, outcome in (cached | outcomes).items():
            score_rows.append({"scene": scene, "method": label} | outcome["scores"])
            observation_rows += create_observation_rows(label, outcome["observations"])
    return score_rows, observation_rows


def measure_task_scenes(benchmark: Benchmark, candidates: dict[str, Candidate]) -> list[Row]:
    """Return the rows of the observations that need a function, for the candidates with one."""
    functions = {label: x.fuse for label, x in candidates.items() if x.fuse}
    scenes, rows = benchmark.list_task_scenes() if functions else [], list[Row]()
    for scene in show_progress(scenes, "task metrics", len(scenes)):
        frames = benchmark.load_task_frames(scene)
        scene_key = cache.compute_key(benchmark.task, repr(scene), *frames)
        for label, fuse in functions.items():
            key, is_builtin = cache.compute_key(scene_key, label), candidates[label].is_builtin
            if not (observations := is_builtin and cache.read_entry(key)):
                observations = benchmark.measure_task_scene(fuse, scene, frames, scene.measurements)
                if is_builtin:
                    cache.write_entry(key, observations)
            rows += create_observation_rows(label, observations)
    return rows


def create_observation_rows(method: str, observations: Sequence[tuple[str, float]]) -> list[Row]:
    """Return `observations` in the form that `tables.pool_observations` takes."""
    return [{"method": method, "measure": name, "value": value} for name, value in observations]


def show_progress(items: Any, description: str, total: int) -> Any:
    """Wrap `items` in a progress bar, which appears on a terminal after one second."""
    return tqdm(items, description, total, leave=False, disable=None, unit="scene", delay=1)


def round_as_stored(value: Any) -> Any:
    """Round a float to the digits of the stored rows, so that equal results tie."""
    return float(tables.DIGITS % value) if isinstance(value, float) else value


def assemble_table(
    scores: pd.DataFrame, task_metrics: pd.DataFrame, reference: str, metric: str
) -> pd.DataFrame:
    """Join the task metrics, the mean scores and the gains of `reference` on `metric`."""
    table = tables.compute_ranked_means(scores)
    labels = {name: tables.get_published_label(name) for name in task_metrics.index}
    task_metrics = task_metrics.rename(
        {
            name: label
            for name, label in labels.items()
            if label in table.index and name not in table.index
        }
    )
    others = table.index.drop(reference)
    gains = [tables.compute_gains(scores, reference, other, metric) for other in others]
    table = table.join(pd.DataFrame(map(tables.compute_interval, gains), others, PAIRED))
    order = [*table.index, *task_metrics.index.difference(table.index)]
    return pd.concat([task_metrics, table], axis=1).loc[order].rename_axis("method")
