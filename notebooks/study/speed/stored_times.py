"""Reading and summarising the timings that schedule.py stored in a directory."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from study import RESULTS
from study.speed.roofline import H100_PEAK_RATES


def read_timings(interface: str, directory: Path = RESULTS) -> pd.DataFrame:
    """Return the rows of speed.csv for one benchmark, a key of `schedule.BENCHMARKS`."""
    table = pd.read_csv(directory / "speed.csv", dtype={"count": "Int64"})
    return table[table["interface"] == interface].reset_index(drop=True)


def tabulate_against_baseline(
    interface: str, baseline: str, case_columns: Sequence[str], directory: Path = RESULTS
) -> pd.DataFrame:
    """Return one benchmark's cases for display, with `baseline` named in the column headers."""
    rows = read_timings(interface, directory).fillna({"copies": 1})
    headers = {
        "seconds": "seconds",
        "yardstick_seconds": f"{baseline}, seconds",
        "ratio": "ratio",
        "peak_mb": "peak MB",
        "yardstick_mb": f"{baseline}, peak MB",
    }
    table = rows.astype({"copies": int})[[*case_columns, *headers]].dropna(axis=1, how="all")
    return table.rename(columns=headers | {"count": "frames", "copies": "scenes per command"})


def tabulate_mertens_ratios(directory: Path = RESULTS) -> pd.DataFrame:
    """Return a pair's time over OpenCV Mertens's, by (method, task) and by increasing size."""
    rows = read_timings("api", directory).query("count == 2 and size != '256x256'")
    table = rows.pivot_table("ratio", ["method", "task"], "size", sort=False)
    return table[sorted(table, key=count_megapixels)]


def count_megapixels(size: str) -> float:
    """Convert a size such as "2048x1536" to megapixels."""
    width, height = map(int, size.split("x"))
    return width * height / 1e6


def tabulate_public_pairs(directory: Path = RESULTS) -> pd.DataFrame:
    """Return the edge paper's Table 2, with a row per method."""
    groups = pd.read_csv(directory / "speed_pairs.csv").groupby("method", sort=False)
    seconds, baseline_seconds = groups["seconds"].mean(), groups["yardstick_seconds"].mean()
    return pd.DataFrame(
        {"seconds per pair": seconds, "ratio to Mertens": seconds / baseline_seconds}
    )


def tabulate_training(directory: Path = RESULTS) -> pd.DataFrame:
    """Return the training throughput, with a row per batch size."""
    rows = read_timings("training", directory)
    columns = {
        "images/s": 1 / rows["seconds"],
        "eager float32, images/s": 1 / rows["yardstick_seconds"],
        "speed-up": 1 / rows["ratio"],
        "peak MB": rows["peak_mb"],
        "GFLOP/s": rows["flops"] / rows["seconds"] / 1e9,
        "% of peak GFLOP/s": 100 * rows["flops"] / rows["seconds"] / rows["peak_flops"],
    }
    return pd.DataFrame(columns).set_axis(rows["count"].astype(int).rename("batch"))


def estimate_h100_seconds(directory: Path = RESULTS) -> dict[str, float]:
    """Return the seconds that one training image's `flops` and `bytes` take at peak H100 rates."""
    work = read_timings("training", directory).iloc[-1]
    return {resource: work[resource] / rate for resource, rate in H100_PEAK_RATES.items()}
