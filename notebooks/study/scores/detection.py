"""Does fusion help a detector find people? Run by `make detection`; see docs/results.md.

data/results/detection.csv has one row per detection: its `confidence`, and whether it `is_match`
for a labelled person. An image without a detection has one row without a confidence.
"""

import json
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pandas as pd
from numpy import ndarray as Array
from PIL import Image

from study import RESULTS
from study.scores.score_table import ScoreTable
from study.scores.scored_methods import compute_weights_hash
from transfuse.base.errors import InputError
from transfuse.datasets import catalogue
from transfuse.datasets.pairs import load_scene
from transfuse.evaluation.benchmark import Benchmark
from transfuse.evaluation.candidates import Candidate, create_candidate, get_builtin_method
from transfuse.evaluation.tables import read_table

TABLE = RESULTS / "detection.csv"
COLUMNS = ["task", "scene", "method", "person_count", "confidence", "is_match", "weights"]
METHODS = ("copy first", "copy last", "mean", "max", "laplacian", "transfuse", "learned-pyramid")
SOURCE_LABELS = {"copy first": "thermal alone", "copy last": "visible alone"}
PERSON_CLASS = 0
MIN_IOU = 0.5
RECALL_CONFIDENCE = 0.7  # recall and false positives count detections at least this confident
RESAMPLE_COUNT = 2000
Detect = Callable[[Array], Array]  # an 8-bit image to (N, 5): confidence, left, top, right, bottom


def read_person_boxes(path: Path) -> Array:
    """Read a YOLO label file. Returns (N, 4) left, top, right, bottom, as fractions of the size."""
    labels = np.array(path.read_text("utf-8").split(), float).reshape(-1, 5)
    centres, sizes = np.hsplit(labels[labels[:, 0] == PERSON_CLASS, 1:], 2)
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def compute_iou(box: Array, boxes: Array) -> Array:
    """Return the intersection over union of `box` (4,) with each of `boxes` (N, 4)."""
    overlap = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    intersection = overlap.clip(0).prod(axis=1)
    areas = np.prod(box[2:] - box[:2]) + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return intersection / (areas - intersection)


def match_detections(detections: Array, boxes: Array) -> list[tuple[float, int]]:
    """Return (confidence, 1 or 0) for each detection. The most confident claims its box first."""
    is_unclaimed, matches = np.ones(len(boxes), bool), []
    for detection in detections[np.argsort(-detections[:, 0], kind="stable")]:
        overlaps = compute_iou(detection[1:], boxes) * is_unclaimed
        if is_match := overlaps.max(initial=0) >= MIN_IOU:
            is_unclaimed[overlaps.argmax()] = False
        matches.append((float(detection[0]), int(is_match)))
    return matches


def compute_statistics(rows: pd.DataFrame, scene_weights: pd.DataFrame) -> dict[str, Array]:
    """Return one method's statistics for each row of `scene_weights`, which counts the scenes.

    AP50 is the area under the precision envelope, over all recall levels, as in PASCAL VOC 2010.
    """
    people = rows.groupby("scene")["person_count"].first()
    person_count = scene_weights[people.index].to_numpy() @ people.to_numpy()
    rows = rows.dropna(subset="confidence").sort_values("confidence", ascending=False)
    weights = scene_weights[rows["scene"]].to_numpy()  # (resamples, detections)
    matches = weights * rows["is_match"].to_numpy()
    precision = matches.cumsum(axis=1) / weights.cumsum(axis=1).clip(1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    is_confident = (rows["confidence"] >= RECALL_CONFIDENCE).to_numpy()
    true_positives = matches[:, is_confident].sum(axis=1)
    return {
        "found": true_positives,
        "false_positives": weights[:, is_confident].sum(axis=1) - true_positives,
        "recall": true_positives / person_count,
        "ap50": (envelope * matches).sum(axis=1) / person_count,
    }


def summarise_detections(rows: pd.DataFrame, baseline: str = "copy first") -> pd.DataFrame:
    """Return each method's statistics, and its gains over `baseline` with paired 95% intervals.

    Scenes are resampled, identically for all methods. A method that lacks a scene is omitted.
    """
    scenes = sorted(set(rows["scene"]))
    uniform = np.full(len(scenes), 1 / len(scenes))
    resamples = np.random.default_rng(0).multinomial(len(scenes), uniform, RESAMPLE_COUNT)
    scene_weights = pd.DataFrame(np.vstack([np.ones(len(scenes)), resamples]), columns=scenes)
    statistics = {
        method: compute_statistics(group, scene_weights)
        for method, group in rows.groupby("method")
        if group["scene"].nunique() == len(scenes)
    }
    table = {}
    for method, values in statistics.items():
        table[method] = {name: samples[0] for name, samples in values.items()}
        for name in ("recall", "ap50"):
            gains = values[name] - statistics[baseline][name]
            low, high = np.percentile(gains[1:], [2.5, 97.5])
            table[method] |= {f"{name}_gain": gains[0], f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame.from_dict(table, "index").sort_values("ap50", ascending=False)


def read_detection_summary(baseline: str = "copy first") -> pd.DataFrame:
    """Return `summarise_detections` of the stored rows."""
    return summarise_detections(read_table(TABLE), baseline)


def format_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the result of `summarise_detections` as text, each gain with its interval."""
    cells = {
        "people found ↑": summary["found"].map("{:.0f}".format),
        "false positives ↓": summary["false_positives"].map("{:.0f}".format),
    }
    for name, title in (("recall", "recall"), ("ap50", "AP50")):
        gains = summary[[f"{name}_gain", f"{name}_low", f"{name}_high"]].to_numpy()
        cells[f"{title} ↑"] = summary[name].map("{:.3f}".format)
        cells[f"gain in {title} ↑"] = ["{:+.3f} ({:+.3f}, {:+.3f})".format(*row) for row in gains]
    return pd.DataFrame(cells)


@contextmanager
def start_detector(python: Path) -> Iterator[Detect]:
    """Run detector.py under the interpreter `python`, and yield a function that queries it."""
    command = [str(python), "-P", str(Path(__file__).with_name("detector.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        TemporaryDirectory() as directory,
        subprocess.Popen(command, text=True, **pipes) as process,
    ):

        def detect_people(image: Array) -> Array:
            path = Path(directory, "image.bmp")
            Image.fromarray(image).save(path)
            print(json.dumps(str(path)), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"the detector exited with status {process.wait()}")
            return np.array(json.loads(line)).reshape(-1, 5)

        yield detect_people


def open_labelled_pairs() -> tuple[Benchmark, dict[str, Array]]:
    """Return the pairs of MSRS `detection` that show a person, and each pair's boxes."""
    labels = catalogue.scenes("infrared", "detection_boxes")
    boxes = {scene: read_person_boxes(files["boxes"]) for scene, files in labels.items()}
    pairs = catalogue.scenes("infrared", "detection")
    pairs = {scene: files for scene, files in pairs.items() if len(boxes[scene])}
    return Benchmark("infrared", "detection", pairs), boxes


def update_detections(
    path: Path, candidates: Mapping[str, Candidate], detect_people: Detect
) -> None:
    """Add the rows that the table at `path` lacks. Those of other weights are replaced."""
    benchmark, boxes = open_labelled_pairs()
    with ScoreTable(path, COLUMNS) as table:
        for method, candidate in candidates.items():
            weights = compute_weights_hash(method)
            is_current = all(row["weights"] == weights for row in table.select_rows(method=method))
            if not (candidate.is_builtin and is_current):
                table.delete_methods("infrared", [method])
            for scene, files in benchmark.pairs.items():
                if table.select_rows(scene=scene, method=method):
                    continue
                image = candidate.get_result(scene, load_scene(files.values()))
                pixel_boxes = boxes[scene] * np.tile(image.shape[1::-1], 2)
                matches = match_detections(detect_people(image), pixel_boxes) or [(np.nan, 0)]
                rows = [("infrared", scene, method, len(pixel_boxes), *m, weights) for m in matches]
                table.add_rows(dict(zip(COLUMNS, row, strict=True)) for row in rows)
            print(f"detection: {method} is complete", flush=True)


@click.command()
@click.argument("directories", nargs=-1, type=click.Path(file_okay=False, path_type=Path))
@click.option("--python", required=True, type=Path, help="The detector's interpreter.")
def main(directories: tuple[Path, ...], python: Path) -> None:
    """Update the stored rows or, given DIRECTORIES of results, score those beside them in runs/."""
    path = TABLE
    candidates = {
        name: Candidate(get_builtin_method("infrared", name), is_builtin=True) for name in METHODS
    }
    try:
        if directories:
            names = [directory.resolve().name for directory in directories]
            if len({*names, *METHODS}) < len(names) + len(METHODS):
                raise InputError(f"each directory needs a name of its own, not one of {METHODS}")
            benchmark, path = open_labelled_pairs()[0], Path("runs", TABLE.name)
            candidates = {
                name: create_candidate(directory, benchmark)
                for name, directory in zip(names, directories, strict=True)
            }
        with start_detector(python) as detect_people:
            update_detections(path, candidates, detect_people)
    except InputError as error:
        raise click.ClickException(str(error)) from error
    rows = pd.concat(map(read_table, dict.fromkeys([TABLE, path])))
    click.echo(format_summary(summarise_detections(rows)).rename(SOURCE_LABELS).to_string())


if __name__ == "__main__":
    main()
