"""The generated blocks of docs/reproduction.md and docs/ablations.md. See `study.pages`."""

from collections.abc import Callable

import pandas as pd

from study import RESULTS
from study.ablations import claims
from study.ablations.effects import Ablations, Retest
from study.ablations.variants import (
    ATTENTION_LABELS,
    DOUBLE_STEPS,
    PIXEL_CONTROL,
    RANDOM_START,
    TABLE6_COMPARISONS,
    TABLE6_VARIANTS,
)
from study.scores import tables
from study.scores.tables import format_markdown, format_table
from transfuse.base.tasks import TASKS
from transfuse.metrics import METRICS, TRANSFUSE_NINE


def format_ablation_claims(model: str, judge: Callable[[Ablations], pd.DataFrame]) -> str:
    """Format the sweep's training budget for `model`, and the table that `judge` returns."""
    sweep = Ablations(model)
    return f"{sweep.describe_budget()}\n\n{format_markdown(judge(sweep))}"


def format_transfuse_ranks() -> str:
    """Format TransFuse's rank on each metric among the methods of its Tables 2 to 5."""
    rows, sweep = [], Ablations("transfuse").restrict_focus_to_lytro()
    for task in TASKS:
        scores, others = claims.load_comparison(task)
        means = tables.compute_means(scores, TRANSFUSE_NINE)
        groups = {"reported": tables.read_reported_table(task).loc[["TransFuse", *others]]}
        for method, suffix in claims.STRETCH_SUFFIXES.items():
            groups[f"measured{suffix}"] = means.loc[[method, *others]]
        control = sweep.tabulate_metrics(["pixels, stretched"], TRANSFUSE_NINE, task)
        groups["pixel control, stretched"] = pd.concat([control, means.loc[others]])
        for label, group in groups.items():
            signed = group[list(TRANSFUSE_NINE)].assign(q_cv=-group["q_cv"])  # lower is better
            ranks = signed.rank(ascending=False, method="min").iloc[0].astype(int).astype(str)
            title = f"{task.replace('focus', 'Lytro')} ({len(group)} methods)"
            row = {"task": title if label == "reported" else "", "rank": label}
            rows.append(row | {METRICS[metric].label: rank for metric, rank in ranks.items()})
    return format_markdown(pd.DataFrame(rows))


def format_calibration() -> str:
    """Format the released methods' Q_AB/F on Lytro beside TransFuse's Table 5."""
    rows = pd.read_csv(RESULTS / "calibration.csv")
    rows = rows[rows["method"].isin(["SESF-Fuse", "IFCNN", "U2Fusion", "PMGI", "DeepFuse (Li)"])]
    scores = rows.groupby("printed_row", sort=False)["q_abf"]
    columns = {
        "reported": tables.read_reported_table("focus")["q_abf"],
        "measured, our protocol": scores.first(),
        "lowest of any protocol": scores.min(),
        "highest": scores.max(),
    }
    table = pd.DataFrame(columns).sort_values("reported", ascending=False)
    residuals = rows[[f"{metric}_minus_printed" for metric in TRANSFUSE_NINE]].to_numpy()
    relative_errors = abs(residuals / (rows[list(TRANSFUSE_NINE)] - residuals)).mean(axis=1)
    by_protocol = relative_errors.groupby(rows["protocol"], sort=False).mean()
    return (
        f"{format_table(table, '{:.3f}', 'Q_AB/F on Lytro')}\n"
        "Over these methods and all nine metrics, our protocol differs from the reported values by "
        f"{by_protocol.iloc[0]:.0%} on average, and the closest of {len(by_protocol)} protocols by "
        f"{by_protocol.min():.0%}.\n"
    )


def format_transfuse_controls() -> str:
    """Format the Q_AB/F of the shipped network and of its controls."""
    variants = [
        PIXEL_CONTROL, "untrained encoder, no decoder", "shipped", "plane zeroed", "plane shuffled",
        "pixels, stretched", "shipped, stretched",
    ]  # fmt: skip
    table = Ablations("transfuse").restrict_focus_to_lytro().tabulate_tasks(variants)[list(TASKS)]
    table.loc["*reported, on the paper's pairs*"] = [
        tables.read_reported_table(task).loc["TransFuse", "q_abf"] for task in TASKS
    ]
    return format_table(table.rename(columns={"focus": "Lytro"}), "{:.3f}", "Q_AB/F at 256x256")


def format_ceiling_effect() -> str:
    """Format the sweep's Table 6 variants beside the pixel control and the reported gains."""
    sweep = Ablations("transfuse")
    columns = {
        title: {name: sweep.compute_mean(name + suffix, "q_abf") for name in TABLE6_VARIANTS}
        for title, suffix in (("identity start", ""), ("random start", RANDOM_START))
    }
    gains = [claims.get_reported_gains(6, *pair)["q_abf"] for pair in TABLE6_COMPARISONS.values()]
    return (
        f"{format_table(pd.DataFrame(columns), '{:.4f}', 'Q_AB/F, all tasks')}\n"
        f"The pixel control scores {sweep.compute_mean(PIXEL_CONTROL, 'q_abf'):.4f}. "
        f"The reported gains are {min(gains):.3f} to {max(gains):.3f}.\n"
    )


def format_retest() -> str:
    """Format the retest's budget, final scores and verdicts."""
    retest = Retest()
    table = retest.tabulate_tasks([*TABLE6_VARIANTS, PIXEL_CONTROL]).dropna(axis=1, how="all")
    table = table.map("{:.3f}".format, na_action="ignore")
    for variant in TABLE6_VARIANTS:
        table.loc[variant, "PSNR, dB"] = f"{retest.compute_mean(variant, 'clean_db'):.1f}"
        table.loc[variant, "restoration, dB"] = f"{retest.compute_restoration_db(variant):.1f}"
    return (
        f"{retest.describe_budget()}\n\n{format_markdown(table.rename_axis('Q_AB/F'))}\n"
        f"{format_markdown(claims.judge_retest(retest))}"
    )


def format_edge_convergence() -> str:
    """Format each attention variant's loss after the sweep's steps, and after twice as many."""
    sweep = Ablations("edge")
    columns = {
        label: {
            title: sweep.get_scores(variant + suffix, "loss_db").loc[0].mean()
            for title, suffix in (("the sweep's steps", ""), ("twice the steps", DOUBLE_STEPS))
        }
        for variant, label in ATTENTION_LABELS.items()
    }
    return format_table(pd.DataFrame(columns), "{:.1f}", "loss, dB; one seed")


def format_edge_controls() -> str:
    """Format the edge method's variants that need no training, before and after morphology."""
    sweep, columns = Ablations("edge"), {}
    variants = [name for name in sweep.runs["arm"].unique() if name not in sweep.trained_variants]
    for title, task, metric in (
        ("Q_AB/F", "focus", "q_abf"),
        ("error rate", "simulated", "wrong"),
        ("error rate, noisy", "simulated, noisy", "wrong"),
    ):
        means = sweep.tabulate_metrics(variants, [f"raw_{metric}", metric], task)
        columns |= {f"{title}, raw": means[f"raw_{metric}"], title: means[metric]}
    return format_table(pd.DataFrame(columns), "{:.4f}", "variant")


def format_sweep_cost() -> str:
    """Format the stored sweep's training time."""
    runs = pd.read_csv(RESULTS / "ablation_runs.csv").dropna(subset="seconds")
    hours, hardware = runs["seconds"].sum() / 3600, runs["hardware"].iloc[0]
    return f"The stored sweep trained {len(runs)} networks, in {hours:.1f} hours on `{hardware}`.\n"


BLOCKS: dict[str, Callable[[], str]] = {
    "transfuse_comparisons": lambda: format_markdown(claims.judge_transfuse_comparisons()),
    "transfuse_ranks": format_transfuse_ranks,
    "calibration": format_calibration,
    "transfuse_controls": format_transfuse_controls,
    "transfuse_ablations": lambda: format_ablation_claims(
        "transfuse", claims.judge_transfuse_ablations
    ),
    "ceiling_effect": format_ceiling_effect,
    "retest": format_retest,
    "edge_comparisons": lambda: format_markdown(claims.judge_edge_comparisons()),
    "edge_ablations": lambda: format_ablation_claims("edge", claims.judge_edge_ablations),
    "edge_convergence": format_edge_convergence,
    "edge_controls": format_edge_controls,
    "sweep_cost": format_sweep_cost,
}
