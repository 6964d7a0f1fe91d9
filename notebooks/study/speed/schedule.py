"""The benchmark cases, and the command that measures them into data/results/speed*.csv.

Each case runs in a fresh process, so that the peak memory is its own. `make speed` measures all of
them; `python -m study.speed.schedule --help` shows how to select some.
"""

import json
import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from study import CHECKOUT, RESULTS
from study.speed import benchmarks, command_benchmarks
from transfuse.base.devices import select_device
from transfuse.base.files import write_atomically
from transfuse.base.tasks import TASKS
from transfuse.diagnostics.timing import FORMAT, NETWORKS, Row, Size, describe_hardware, print_rows
from transfuse.methods import METHODS

BENCHMARKS = {  # by the value of the `interface` column
    "real": command_benchmarks.measure_public_scene,
    "api": benchmarks.measure_api,
    "plain": benchmarks.measure_against_eager,
    "command": command_benchmarks.measure_command,
    "feature": command_benchmarks.measure_feature,
    "usage": command_benchmarks.measure_help,
    "scoring": benchmarks.measure_scoring,
    "training": benchmarks.measure_training,
}
PUBLIC_PAIRS = "pairs"  # selects speed_pairs.csv, as if it were an interface
TINY, SMALL, LARGE, HUGE = (256, 256), (520, 520), (2048, 1536), (6000, 4000)
DEFAULT_METHOD = "learned-pyramid"
SCALING_METHODS = (DEFAULT_METHOD, "transfuse", "edge", "laplacian")  # also on long stacks
Case = dict[str, Any]  # `interface`, and the arguments of its benchmark
Selection = Mapping[str, Collection[str]]  # column -> accepted values; empty accepts all


def list_cases() -> Iterator[Case]:
    """Yield every case, in the order of speed.csv."""

    def define(interface: str, method: str, size: Size, count: int = 2, task: str = "") -> Case:
        task = task or METHODS[method].tasks[-1]
        return {
            "interface": interface,
            "task": task,
            "method": method,
            "size": size,
            "count": count,
        }

    yield {"interface": "real", "task": "exposure", "split": "stack", "scene": "phone_12mp"}
    yield {"interface": "real", "task": "focus", "split": "stack", "scene": "pcb"}
    small_bracket = {
        "interface": "real",
        "task": "exposure",
        "split": "hard",
        "scene": "SecretBeach",
    }
    yield from (small_bracket | {"copies": copies} for copies in (1, 20))
    yield from (define("api", method, TINY) for method in SCALING_METHODS)
    for size in (SMALL, LARGE, HUGE):
        other_tasks = [task for task in TASKS if task != "focus"]
        yield from (define("api", DEFAULT_METHOD, size, task=task) for task in other_tasks)
        yield from (define("api", method, size) for method in METHODS)
    yield define("api", DEFAULT_METHOD, (640, 480), task="infrared")  # a common thermal sensor
    for count in (7, 70):
        yield from (define("api", method, SMALL, count) for method in SCALING_METHODS)
    for method, task in NETWORKS.items():
        yield from (define("plain", method, size, task=task) for size in (SMALL, (1024, 768)))
    yield from (define("command", method, SMALL, task=task) for method, task in NETWORKS.items())
    yield from (define("command", DEFAULT_METHOD, LARGE, count) for count in (7, 70))
    yield define("command", DEFAULT_METHOD, HUGE, 7, "exposure")
    for job in ("ghost removal", "RAW bracket", "FLIR file", "compare"):
        yield {"interface": "feature", "job": job}
    for size in (SMALL, LARGE):
        yield {"interface": "feature", "job": "registering two sensors", "size": size}
    for side in (128, 512):
        yield {"interface": "feature", "job": "two volumes", "size": (side, side)}
    yield {"interface": "usage"}
    yield from ({"interface": "scoring", "size": size} for size in (SMALL, LARGE, HUGE))
    yield {"interface": "training", "size": TINY, "count": 16}


def format_case(case: Case) -> Row:
    """Return the columns that identify a case in speed.csv, where a size is "WIDTHxHEIGHT"."""
    return case | ({"size": "{}x{}".format(*case["size"])} if "size" in case else {})


def is_selected(row: Row, selection: Selection) -> bool:
    """Whether a formatted case matches `selection`. Whole jobs count as the default method's."""
    if row["interface"] in ("real", "feature"):
        row = row | {"method": DEFAULT_METHOD}
    return all(row.get(column) in values for column, values in selection.items() if values)


def measure_case(interface: str, **arguments: object) -> Row:
    """Run one benchmark in a fresh process. The row's `ratio` is its time over the baseline's."""
    benchmark = BENCHMARKS[interface]
    setup = "from transfuse.base.process import tune_for_training; tune_for_training(); "
    script = (
        f"{setup if interface == 'training' else ''}import json, sys; "
        f"from {benchmark.__module__} import {benchmark.__name__} as benchmark; "
        "print(json.dumps(benchmark(**json.loads(sys.argv[1]))))"
    )
    import_paths = [str(CHECKOUT / "notebooks"), *filter(None, [os.environ.get("PYTHONPATH")])]
    output = subprocess.check_output(
        [sys.executable, "-c", script, json.dumps(arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(import_paths)},
    )
    row = format_case({"interface": interface, **arguments}) | json.loads(output)
    return row | {"ratio": row["seconds"] / row.get("yardstick_seconds", np.nan)}


def read_rows(path: Path) -> list[Row]:
    """Return the rows of a CSV file, or [] if it does not exist."""
    return pd.read_csv(path).to_dict("records") if path.exists() else []


def write_rows(rows: list[Row], path: Path) -> None:
    """Write `rows`. Those without a `hardware` column are new, and get this machine's."""
    provenance = {"hardware": describe_hardware(select_device()), "format": FORMAT}
    table = pd.DataFrame(row if "hardware" in row else row | provenance for row in rows)
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.4g", lineterminator="\n")


def update_cases(path: Path, selection: Selection) -> int:
    """Measure the selected cases into speed.csv at `path`, and return their number.

    Other cases keep their stored rows. The file is rewritten after each case.
    """
    cases, stored = list(list_cases()), read_rows(path)
    keys = list(map(format_case, cases))
    rows = [next((row for row in stored if key.items() <= row.items()), None) for key in keys]
    indices = [index for index, key in enumerate(keys) if is_selected(key, selection)]
    new_rows = print_rows(measure_case(**cases[index]) for index in indices)
    for index, row in zip(indices, new_rows, strict=True):
        rows[index] = row
        write_rows(list(filter(None, rows)), path)
    return len(indices)


def update_public_pairs(path: Path, selection: Selection) -> int:
    """Measure the selected methods into speed_pairs.csv at `path`, and return their number."""
    all_methods = list(benchmarks.TABLE2_OPTIONS)
    methods = [
        method
        for method in all_methods
        if is_selected(
            {"interface": PUBLIC_PAIRS, "task": "focus", "method": method.partition(",")[0]},
            selection,
        )
    ]
    if methods:
        rows = [row for row in read_rows(path) if row["method"] in set(all_methods) - set(methods)]
        rows += benchmarks.measure_public_pairs(methods)
        write_rows(sorted(rows, key=lambda row: all_methods.index(row["method"])), path)
    return len(methods)


def update_timings(directory: Path = RESULTS, **selection: Collection[str]) -> int:
    """Measure the selected cases, by default all, into `directory`. Return their number."""
    count = update_public_pairs(directory / "speed_pairs.csv", selection)
    return count + update_cases(directory / "speed.csv", selection)


@click.command()
@click.option("--interface", type=click.Choice([*BENCHMARKS, PUBLIC_PAIRS]), multiple=True)
@click.option("--method", type=click.Choice(list(METHODS)), multiple=True)
@click.option("--task", type=click.Choice(list(TASKS)), multiple=True)
@click.option("--size", metavar="WIDTHxHEIGHT", multiple=True)
def main(**selection: tuple[str, ...]) -> None:
    """Measure the cases that match every given option, and keep the other stored rows.

    Repeat an option to accept several values. Without options, measure everything.
    """
    if not update_timings(**selection):
        raise click.UsageError("no case matches these options")


if __name__ == "__main__":
    main()
