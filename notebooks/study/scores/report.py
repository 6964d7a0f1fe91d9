"""The tables of scores that the README and docs quote. See `study.pages`."""

import pandas as pd

from study.scores import detection, tables
from study.scores.tables import CONTROLS, DATASETS, MEASURE_LABELS, format_table, is_outside
from transfuse import store
from transfuse.base.tasks import TASKS
from transfuse.evaluation.tables import compute_ranked_means, higher_is_better
from transfuse.methods import METHODS
from transfuse.metrics import METRICS

DEFAULT = TASKS["exposure"].method
PAPER_METHODS = ("transfuse", "edge")
HEADLINE_MEASURES = {
    "infrared, MSRS": ("spots_lost", "dimming", "q_abf", "ap50"),
    "medical": ("spots_lost", "q_abf"),
    "exposure": ("detail_lost", "halo", "q_abf"),
    "focus": ("detail_lost", "q_abf"),
}
DECIMAL_COUNTS = {"q_abf": 3, "ap50": 3} | dict.fromkeys(
    ("spot_gain", "small_spot_gain", "noise", "artifacts_noise"), 2
)


def format_value(measure: str, value: float) -> str:
    """Return `value` with the digits that suit `measure`, or "" for NaN."""
    decimal_count = DECIMAL_COUNTS.get(measure, 1 if value < 9.95 else 0)
    return "" if pd.isna(value) else f"{value:.{decimal_count}f}"


def format_name(method: str) -> str:
    """Return a method of this library in code type, and a published one by its plain name."""
    return tables.get_short_name(method) if is_outside(method) else f"`{method}`"


def format_label(method: str) -> str:
    """Like `format_name`, with controls marked."""
    return format_name(method) + " (control)" * (method in CONTROLS)


def read_mean_q_abf(task: str, dataset: str = "test") -> pd.Series:
    """Return each method's mean Q_AB/F, best first."""
    rows = tables.read_scores(task, dataset=dataset)
    return tables.compute_means(rows, ["q_abf"])["q_abf"].dropna()


def read_measures(task: str, dataset: str) -> pd.DataFrame:
    """Return every method's task metrics and mean Q_AB/F, by short name, best Q_AB/F first."""
    q_abf = read_mean_q_abf(task, dataset).rename(tables.get_short_name)
    table = pd.concat([tables.read_task_metrics(task, dataset=dataset), q_abf], axis=1)
    return table.sort_values("q_abf", ascending=False, kind="stable")


def get_headline_column(method: str) -> str:
    """Return the title of the one headline column in which `method` competes."""
    if method == DEFAULT:
        return f"`{DEFAULT}` (ours)"
    if method.partition(",")[0] in PAPER_METHODS:
        return "best of the two papers"
    return "best control" if method in CONTROLS else "best other method"


def format_headline_row(measure: str, values: pd.Series) -> dict[str, str]:
    """Return the best of `values` in each column. Those that equal the row's best are bold."""
    values = values.dropna().sort_values(ascending=not higher_is_better(measure), kind="stable")
    cells = {get_headline_column(name): "" for name in (DEFAULT, "transfuse", "gff", "mean")}
    for method, value in values.items():
        if not cells[column := get_headline_column(method)]:
            text = format_value(measure, value)
            text = f"**{text}**" if value == values.iloc[0] else text
            cells[column] = text if method == DEFAULT else f"{text} {format_name(method)}"
    return cells


def format_headline() -> str:
    """Return the README's table: a few measures per task, and the best method of each kind."""
    rows = []
    for title, measures in HEADLINE_MEASURES.items():
        table = read_measures(*DATASETS[title])
        table = table.drop(f"{DEFAULT}, ghosts removed", errors="ignore")
        if "ap50" in measures:
            table = table.join(detection.read_detection_summary()["ap50"], how="outer")
        for index, measure in enumerate(measures):
            labels = {"task": "" if index else title, "measure": MEASURE_LABELS[measure]}
            rows.append(labels | format_headline_row(measure, table[measure]))
    return tables.format_markdown(pd.DataFrame(rows))


def format_task_metrics() -> str:
    """Return one table per data set, with every method that has a task metric."""
    parts = []
    for title, (task, dataset) in DATASETS.items():
        table = read_measures(task, dataset)
        table = table.dropna(how="all", subset=table.columns.drop("q_abf")).rename(format_label)
        cells = {MEASURE_LABELS[m]: [format_value(m, value) for value in table[m]] for m in table}
        parts.append(format_table(pd.DataFrame(cells, table.index), corner=title))
    return "\n".join(parts)


def format_ranks() -> str:
    """Return the default's mean rank on each `test` set, beside the best other row."""
    columns = {}
    for task in TASKS:
        table = tables.compare_with_published(task, DEFAULT)
        others = table["rank"].drop(DEFAULT)
        published = read_mean_q_abf(task).loc[lambda q: list(map(is_outside, q.index))]
        columns[task] = {
            "mean rank of the default": f"{table['rank'][DEFAULT]:.1f}",
            "best mean rank of the others": f"{others.min():.1f} {format_label(others.idxmin())}",
            "methods ranked": str(len(table)),
            "Q_AB/F of the default": f"{table['q_abf'][DEFAULT]:.3f}",
            "best published Q_AB/F": f"{published.max():.3f} {format_label(published.idxmax())}",
            "MEF-SSIM of the default": f"{table['mef_ssim'][DEFAULT]:.4f}",
        }
    return format_table(pd.DataFrame(columns))


def format_msrs_scores() -> str:
    """Return every method's mean scores on MSRS, and its mean rank."""
    table = compute_ranked_means(tables.read_scores("infrared", dataset="msrs"))
    table = table.dropna(axis=1, how="all")
    table = table.rename(index=format_label, columns={m: METRICS[m].label for m in METRICS})
    return tables.format_markdown(table.rename_axis("MSRS"))


def format_msrs_losses() -> str:
    """Return, per metric on MSRS, the published methods that beat the default's mean."""
    rows = tables.read_scores("infrared", dataset="msrs")
    task_metrics = tables.read_task_metrics("infrared", dataset="msrs")
    table = task_metrics.join(tables.compute_means(rows).drop(columns="rank"), how="outer")
    losses = {}
    for name, values in table.items():
        sign = 1 if higher_is_better(name) else -1
        published = values.dropna().loc[lambda v: list(map(is_outside, v.index))]
        better = published[sign * published > sign * values.get(DEFAULT, float("nan"))]
        if not better.empty:
            label = METRICS[name].label if name in METRICS else MEASURE_LABELS[name]
            names = (f"{m.removesuffix(' (published)')} {v:.4g}" for m, v in better.items())
            losses[label] = {"the default": f"{values[DEFAULT]:.4g}", "better": ", ".join(names)}
    return format_table(pd.DataFrame(losses).T, corner="MSRS")


def format_detection() -> str:
    """Return each input's detection results, and its paired gains over the thermal image alone."""
    table = detection.format_summary(detection.read_detection_summary())
    labels = {name: detection.SOURCE_LABELS.get(name) or format_label(name) for name in table.index}
    return format_table(table.rename(labels), corner="input")


def format_focus_methods() -> str:
    """Return three metrics of the methods that are made for focus pairs."""
    metrics = {"q_abf": "Q_AB/F", "q_mi": "Q_MI", "q_y": "Q_Y"}
    table = tables.compute_means(tables.read_scores("focus"), list(metrics))
    published = [f"{name} (peer score)" for name in ("SESF-Fuse", "StackMFF-V4")]
    table = table.loc[["edge", "edge, unrefined", "sesf", DEFAULT, *published], list(metrics)]
    return format_table(table.rename(index=format_label, columns=metrics), "{:.4f}", "focus")


def format_shipped_weights() -> str:
    """Return the training time and validation metrics that each shipped file records."""
    rows = {}
    for name in (method.weights for method in METHODS.values() if method.weights):
        record = store.read_record(store.shipped(name))
        figures = (f"`{k}` {v:.3g}" for k, v in record["figures"].items() if k != "clean_loss")
        rows[f"`{name}`"] = {"minutes": record["seconds"] / 60, "figures": ", ".join(figures)}
    return format_table(pd.DataFrame(rows).T, "{:.0f}", "file")


BLOCKS = {
    "headline": format_headline,
    "purpose": format_task_metrics,
    "ranks": format_ranks,
    "msrs_scores": format_msrs_scores,
    "msrs_losses": format_msrs_losses,
    "detection": format_detection,
    "focus_methods": format_focus_methods,
    "shipped_weights": format_shipped_weights,
}
