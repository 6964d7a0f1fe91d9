"""`transfuse score`: the metrics of fused images, or of directories of them."""

import csv
import json
import math
import sys
from pathlib import Path
from statistics import fmean

import click

from transfuse.base.errors import InputError, require_known
from transfuse.base.tasks import TASKS
from transfuse.cli.options import PATH, print_error

Scores = dict[str, float]


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option(
    "--fused",
    "results",
    required=True,
    multiple=True,
    type=PATH,
    help="The result, or a directory of results; may be repeated.",
)
@click.option("--metric", "-m", "metrics", multiple=True, help="Only this one; may be repeated.")
@click.option("--task", help="Scale images of over 8 bits as fuse does for this task.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON; an undefined score is null.")
def score(
    sources: tuple[Path, ...],
    results: tuple[Path, ...],
    metrics: tuple[str, ...],
    task: str | None,
    as_json: bool,
) -> None:
    """Score a result against its two SOURCES, or print a CSV table for directories (as in batch).

    With several --fused, the output names the result that each score belongs to.
    """
    if task is not None:
        require_known("task", task, TASKS)
    if len({path.is_dir() for path in results}) > 1:
        not_directory = next(path for path in results if not path.is_dir())
        raise InputError(f"--fused mixes directories with {not_directory}, which is not one")
    from transfuse.cli.scenes import find_scenes, process_scenes
    from transfuse.evaluation import score_with_reasons
    from transfuse.metrics import validate_metric_names

    names = validate_metric_names(metrics or None)

    def score_scene(scene: str, files: list[Path]) -> Scores:
        scores, reasons = score_with_reasons(files[:-1], files[-1], names, task)
        for name, reason in reasons.items():
            print_error(f"{scene}: {name} is undefined: {reason}")
        return scores

    if not results[0].is_dir():
        by_file = {str(path): score_scene(path.name, [*sources, path]) for path in results}
        return print_json(by_file) if as_json else print_text(by_file)
    # Without a task, a loose file is a scene only if it holds both images.
    scenes = {
        str(path): find_scenes(list(sources), path, task or "infrared", fused=True)
        for path in results
    }
    tables, has_failed = {}, False
    for result, (files, problems) in scenes.items():
        tables[result], failure_count = process_scenes(files, problems, score_scene)
        has_failed |= failure_count > 0
    if as_json:
        print_json(tables)
    else:
        print_csv(tables, names)
    sys.exit(has_failed)


def replace_nan(value: object) -> object:
    """Return a score, or nested dicts of scores, with None for NaN, which JSON lacks."""
    if isinstance(value, dict):
        return {key: replace_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def print_json(by_result: dict) -> None:
    """Print the scores by result. Those of a single result are printed without that level."""
    content = by_result if len(by_result) > 1 else next(iter(by_result.values()))
    click.echo(json.dumps(replace_nan(content)))


def print_text(by_file: dict[str, Scores]) -> None:
    """Print one line per metric, with a column per file. Several files get a header."""
    from transfuse.metrics import METRICS

    width = 11
    if len(by_file) > 1:
        width = max(width, *(len(path) + 2 for path in by_file))
        click.echo(" " * 13 + "".join(path.rjust(width) for path in by_file))
    for name in next(iter(by_file.values())):
        values = "".join(f"{scores[name]:{width}.5g}" for scores in by_file.values())
        direction = "higher" if METRICS[name].higher_is_better else "lower"
        click.echo(f"{name:13}{values}  {direction:6} is better  {METRICS[name].publication}")


def escape_cell(text: str) -> str:
    """Return `text` in a form that a spreadsheet cannot take for a formula."""
    return text if text[0].isalnum() else f"'{text}"


def print_csv(tables: dict[str, dict[str, Scores]], names: list[str]) -> None:
    """Print a row per scene, then their mean. Several directories get a first column, `fused`."""
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    first_column = 0 if len(tables) > 1 else 1
    writer.writerow(["fused", "scene", *names][first_column:])
    for directory, table in tables.items():
        rows = [[escape_cell(scene), *map(scores.get, names)] for scene, scores in table.items()]
        if table:
            means = (fmean(scores[name] for scores in table.values()) for name in names)
            rows.append([f"mean of {len(table)}", *means])
        writer.writerows([escape_cell(directory), *row][first_column:] for row in rows)
    sys.stdout.flush()  # so that a full disk is an error
