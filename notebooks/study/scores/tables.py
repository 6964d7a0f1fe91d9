"""The study's tables. Those that `transfuse compare` needs too come from the library."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from study import RESULTS
from transfuse.evaluation.tables import (
    CONTROLS,
    PURPOSE,
    RANKED,
    compute_gains,
    compute_interval,
    compute_means,
    compute_ranks,
    format_latex,
    format_number,
    read_published_scores,
    read_scores,
    read_task_metrics,
)
from transfuse.methods import METHODS
from transfuse.metrics import TRANSFUSE_NINE

__all__ = [
    "PURPOSE",
    "format_latex",
    "read_published_scores",
    "read_task_metrics",
    "compute_ranks",
]  # re-exported for the notebooks
DATASETS = {  # title: task, data set
    "infrared, TNO": ("infrared", "test"),
    "infrared, MSRS": ("infrared", "msrs"),
    **{task: (task, "test") for task in ("medical", "exposure", "focus")},
}
MEASURE_LABELS = {  # with the unit, and an arrow towards better
    "spots_lost": "spots lost, % ↓",
    "spot_gain": "spot gain ↑",
    "small_spots_lost": "small spots lost, % ↓",
    "small_spot_gain": "small-spot gain ↑",
    "heat_lost": "heat lost, % ↓",
    "dimming": "dimming, % ↓",
    "halo": "halo, grey levels ↓",
    "noise": "noise, grey levels ↓",
    "artifacts_halo": "halo on `artifacts` ↓",
    "artifacts_noise": "noise on `artifacts` ↓",
    "burnt": "burnt, per 10,000 ↓",
    "colour_lost": "colour lost, % ↓",
    "detail_lost": "detail lost, % ↓",
    "false_edges": "false edges, per 10,000 ↓",
    "in_flicker": "false edges in flicker, per 10,000 ↓",
    "ghost_db": "free of ghosts, dB ↑",
    "q_abf": "edges kept, Q_AB/F ↑",
    "ap50": "people detected, AP50 ↑",
}


def is_outside(method: str) -> bool:
    """Return whether `method` is a published method, and not this library's or a control."""
    return method.partition(",")[0] not in (*METHODS, *CONTROLS)


def get_short_name(method: str) -> str:
    """Return a row's label without the note on who scored it."""
    return method.removesuffix(" (peer score)").replace("; peer score", "")


def compare_with_published(task: str, method: str) -> pd.DataFrame:
    """Return `compute_means` of `method`, the controls, and the published methods with a rank."""
    rows = read_scores(task)
    is_included = rows["method"].map(is_outside) | rows["method"].isin([method, *CONTROLS])
    return compute_means(rows[is_included]).dropna()


def find_best_control(rows: pd.DataFrame, metric: str) -> str:
    """Return the control with the best mean of `metric` in the per-scene `rows`."""
    return str(compute_means(rows[rows["method"].isin(CONTROLS)], [metric]).index[0])


def compare_with_controls(
    rows: pd.DataFrame, method: str, metrics: Sequence[str] = RANKED
) -> pd.DataFrame:
    """Return, per metric, the paired gain of `method` over the best control, and its verdict."""
    table = {}
    for metric in metrics:
        control = find_best_control(rows, metric)
        gain, low, high = compute_interval(compute_gains(rows, method, control, metric))
        verdict = "better" if low > 0 else "worse" if high < 0 else "undecided"
        table[metric] = control, gain, low, high, "undefined" if np.isnan(gain) else verdict
    return pd.DataFrame.from_dict(
        table, "index", columns=["control", "gain", "low", "high", "verdict"]
    )


def read_reported_table(task: str) -> pd.DataFrame:
    """Read a task's part of TransFuse's Tables 2 to 5. The paper's test pairs are not ours."""
    table = pd.read_csv(RESULTS / "printed.csv")
    return table[table["task"] == task].set_index("method")[list(TRANSFUSE_NINE)]


def format_markdown(table: pd.DataFrame) -> str:
    """Return a Markdown table with numbers to four digits. A plain row number is omitted."""
    text = table.map(
        lambda v: "" if pd.isna(v) else format_number(v) if isinstance(v, float) else v
    )
    numbered = isinstance(table.index, pd.RangeIndex)
    return f"{text.to_markdown(index=not numbered, disable_numparse=True)}\n"


def format_table(table: pd.DataFrame, form: str = "{}", corner: str = "") -> str:
    """Like `format_markdown`, with the format string `form`, and `corner` above the row labels."""
    text = table.map(lambda v: v if isinstance(v, str) else "" if pd.isna(v) else form.format(v))
    return format_markdown(text.rename_axis(corner) if corner else text)
