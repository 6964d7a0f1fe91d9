"""The stored per-scene scores of every method, and the tables that are made from such rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from transfuse.base.errors import InputError
from transfuse.metrics import METRICS, TRANSFUSE_NINE

STORED = Path(__file__).parent / "results"  # data/results links to these files
FORMAT = 2
DIGITS = "%.7g"
KEY = ["task", "scene", "size", "method"]
RANKED = (*TRANSFUSE_NINE, "q_cb")
PEER_CONTROLS = {"Pixel mean": "mean", "Pixel max": "max", "Laplacian pyramid": "laplacian"}
CONTROLS = ("mean", "max", "laplacian", "copy first", "copy last")
PURPOSE = {  # each task's columns of task metrics
    "infrared": ("spots_lost", "spot_gain", "heat_lost", "halo", "dimming"),
    "medical": ("spots_lost", "spot_gain", "small_spots_lost", "small_spot_gain"),
    "exposure": (
        "burnt", "colour_lost", "detail_lost", "false_edges", "ghost_db",
        "halo", "noise", "artifacts_halo", "artifacts_noise",
    ),
    "focus": ("detail_lost", "false_edges", "in_flicker"),
}  # fmt: skip
HIGHER_IS_BETTER = ("spot_gain", "small_spot_gain", "ghost_db", "recall", "ap50")  # not in METRICS
MIN_SPOT_GAIN = 0.25  # a spot with a lower gain is lost
TIE_TOLERANCE = 1e-6  # means within this relative distance differ only by round-off


def get_stored_path(name: str, dataset: str = "test") -> Path:
    """Return the shipped table `name`, "scores" or "purpose", of a data set."""
    return STORED / (f"{name}.csv" if dataset == "test" else f"{dataset}_{name}.csv")


def get_task_columns(task: str, dataset: str | None = "test") -> list[str]:
    """Return the task metrics of a data set. Only `test` includes the split `artifacts`."""
    return [name for name in PURPOSE[task] if dataset == "test" or "artifacts_" not in name]


def read_table(table: Path) -> pd.DataFrame:
    """Read a CSV file of per-scene rows, in this format or an earlier one."""
    rows = pd.read_csv(table, dtype=dict.fromkeys([*KEY, "weights", "undefined"], str))
    if "format" in rows and rows["format"].max() > FORMAT:
        raise InputError(f"{table}: written by a later version of transfuse")
    return rows.fillna({"weights": "", "undefined": ""})


def read_published_scores(table: Path | None = None) -> pd.DataFrame:
    """Read the scores of published methods and three controls, as measured outside this package."""
    rows = read_table(table or STORED / "peers.csv")
    sizes = rows.get("size", "native")  # format 1 had no other size
    return rows.assign(size=sizes, method=rows["method"].replace(PEER_CONTROLS))


def read_scores(
    task: str, size: str = "native", table: Path | None = None, *, dataset: str = "test"
) -> pd.DataFrame:
    """Read a task's scores, one row per scene and method, at `size` "native" or "256".

    For the data set `test`, the published methods that this package has not scored are appended.
    """
    selection = "task == @task and size == @size"
    own_rows = read_table(table or get_stored_path("scores", dataset)).query(selection)
    if dataset != "test":
        return own_rows
    published = read_published_scores().query(selection)
    published = published[~published["method"].isin(own_rows["method"])]
    published = published.assign(method=published["method"].map(get_published_label))
    return pd.concat([own_rows, published], ignore_index=True)


def get_published_label(name: str) -> str:
    """Return the label of a published method whose results this package has not scored itself."""
    return f"{name[:-1]}; peer score)" if name.endswith(")") else f"{name} (peer score)"


def compute_means(rows: pd.DataFrame, metrics: Sequence[str] = RANKED) -> pd.DataFrame:
    """Return each method's mean over the scenes, and its mean `rank` over `metrics`, best first.

    A method that lacks a scene, or a score on one, has no mean there and is not ranked.
    """
    per_scene = rows.pivot(index="scene", columns="method", values=list(metrics))
    table = per_scene.astype(float).mean(skipna=False).unstack(0)[list(metrics)]
    mean_ranks = compute_ranks(table.dropna()).mean(axis=1)
    return table.assign(rank=mean_ranks).sort_values("rank", kind="stable")


def list_ranked_metrics(means: pd.DataFrame) -> list[str]:
    """Return the metrics of `RANKED` for which the control `mean` has a value in `means`.

    It lacks one that a data set's stored rows omit, or that is undefined on one of its pairs.
    """
    return [metric for metric in RANKED if pd.notna(means[metric]["mean"])]


def compute_ranked_means(rows: pd.DataFrame) -> pd.DataFrame:
    """Like `compute_means`, but `rank` covers only `list_ranked_metrics`."""
    means = compute_means(rows).drop(columns="rank")
    ranks = compute_means(rows, list_ranked_metrics(means))["rank"]
    return means.join(ranks).loc[ranks.index]


def compute_ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Return each row's rank in each column of metrics. 1 is best, and ties share their mean."""

    def rank_column(column: pd.Series) -> pd.Series:
        ordered = column.dropna().sort_values(ascending=not higher_is_better(str(column.name)))
        is_distinct = ~np.isclose(ordered, ordered.shift(), rtol=TIE_TOLERANCE, atol=0)
        return pd.Series(is_distinct.cumsum(), ordered.index).rank().reindex(column.index)

    return pd.DataFrame({name: rank_column(table[name]) for name in table})


def higher_is_better(name: str) -> bool:
    """Return the direction of a metric or a task metric."""
    return METRICS[name].higher_is_better if name in METRICS else name in HIGHER_IS_BETTER


def compute_gains(rows: pd.DataFrame, method: str, baseline: str, metric: str) -> np.ndarray:
    """Return, per scene, how much better `method` is than `baseline`. Positive is always better."""
    table = rows.pivot(index="scene", columns="method", values=metric)
    sign = 1 if higher_is_better(metric) else -1
    return sign * (table[method] - table[baseline]).to_numpy(float)


def compute_interval(differences: np.ndarray) -> tuple[float, float, float]:
    """Return the mean of per-scene `differences`, and the ends of its 95% bootstrap interval."""
    mean = float(differences.mean())
    if not np.ptp(differences) > 0:  # all are equal, or one is NaN
        return mean, mean, mean
    low, high = stats.bootstrap(
        (differences,), np.mean, method="percentile", random_state=0
    ).confidence_interval
    return mean, float(low), float(high)


def pool_observations(observations: pd.DataFrame) -> pd.DataFrame:
    """Return each method's task metrics, from rows of (method, measure, value) over all scenes.

    Values are averaged, and NaN is skipped. For spots the gain is a median, and the worse of the
    two sources counts.
    """
    observations = observations.dropna(subset="value")
    values, keys = observations["value"], [observations["method"], observations["measure"]]
    table = values.groupby(keys).mean().unstack()
    for prefix in ("", "small_"):
        if sources := list(table.filter(regex=f"^{prefix}spot_gain_")):
            lost_fractions = (values < MIN_SPOT_GAIN).groupby(keys).mean().unstack()[sources]
            medians = values.groupby(keys).median().unstack()[sources]
            table[f"{prefix}spots_lost"] = 100 * lost_fractions.max(axis=1)
            table[f"{prefix}spot_gain"] = medians.min(axis=1)
            table = table.drop(columns=sources)
    return table.rename_axis(columns=None)


def read_task_metrics(
    task: str, table: Path | None = None, *, dataset: str = "test"
) -> pd.DataFrame:
    """Read each method's pooled task metrics. One that lacks some of its scenes is NaN."""
    rows = read_table(table or get_stored_path("purpose", dataset))
    rows = rows[rows["task"] == task].dropna(subset="value")
    scene_counts = rows.groupby(["measure", "method"])["scene"].transform("nunique")
    is_complete = scene_counts == rows.groupby("measure")["scene"].transform("nunique")
    pooled = [pool_observations(rows[is_complete])]
    if dataset == "test":
        published = read_table(STORED / "peer_purpose.csv")
        pooled.append(published[published["task"] == task].set_index("method"))
    return pd.concat(pooled).reindex(columns=get_task_columns(task, dataset)).astype(float)


def format_latex(table: pd.DataFrame) -> str:
    """Return a booktabs table with numbers to four digits. A plain row number is omitted."""
    table = table if isinstance(table.index, pd.RangeIndex) else table.reset_index()
    table = table.rename(columns={"index": ""})
    return str(table.to_latex(index=False, escape=True, na_rep="", float_format=format_number))


def format_number(value: float) -> str:
    """Return `value` to four significant digits."""
    return f"{value:#.4g}".rstrip(".")
