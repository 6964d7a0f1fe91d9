"""The ablations' charts, which 07_ablations explains and 08_figures saves. Widths are in inches."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from study.ablations import effects
from study.ablations.effects import Ablations, Retest, ScoreTable
from study.ablations.variants import (
    ATTENTION_LABELS,
    FULL_MODEL,
    PIXEL_CONTROL,
    RANDOM_START,
    SCALES,
    TABLE6_COMPARISONS,
    TABLE6_VARIANTS,
    TABLE8_SETTINGS,
    TABLE8_VARIANTS,
    VARIANTS,
)
from study.ablations.verdicts import MIN_RESTORATION_DB
from study.figures.drawing import WIDTH, draw_forest_plot
from transfuse.base.tasks import TASKS
from transfuse.metrics import METRICS

Comparisons = Mapping[str, tuple[str, str]]  # the added component -> (variant, baseline)
RANDOM_START_COMPARISONS = {
    component + RANDOM_START: (variant + RANDOM_START, baseline + RANDOM_START)
    for component, (variant, baseline) in TABLE6_COMPARISONS.items()
}
TABLE7_COMPARISONS = {
    f"{name} only": (f"{name} only", "transformer") for name in ("Bezier", "gamma", "blur")
}
LOSS_LABELS = {
    variant.name: "loss weights {:g}, {:g}, {:g}".format(*variant.recipe_changes["loss_weights"])
    for variant in VARIANTS.values()
    if "loss_weights" in variant.recipe_changes
}


def draw_gains(
    scores: ScoreTable, comparisons: Comparisons, metric: str, width: float = WIDTH
) -> Figure:
    """Draw a panel per task, with a row of paired gains per comparison."""
    panels = {
        task: {
            f"adding {component}": scores.compute_effect(variant, baseline, metric, task)
            for component, (variant, baseline) in comparisons.items()
        }
        for task in TASKS
    }
    return draw_forest_plot(panels, f"{METRICS[metric].label} gain", width)


def draw_edge_ablations(sweep: Ablations, width: float = WIDTH) -> Figure:
    """Draw the edge paper's Tables 3 and 4, as gains over the paper's own configuration."""
    labels = LOSS_LABELS | ATTENTION_LABELS
    panels = {
        title: {
            label: sweep.compute_effect(variant, "psa", metric)
            for variant, label in labels.items()
            if variant != "psa"
        }
        for title, metric in (("reconstruction loss, dB", "loss_db"), ("fusion, Q_AB/F", "q_abf"))
    }
    return draw_forest_plot(panels, "gain over the paper's choice (PSA; 1, 20, 1)", width)


def draw_subregion_ablation(sweep: Ablations, width: float = WIDTH) -> Figure:
    """Draw TransFuse's Table 8, reported and measured, as the change from N4_R16."""
    measured = sweep.tabulate_tasks(TABLE8_VARIANTS)[list(TASKS)].mean(axis=1)
    panels = {
        "reported": effects.read_reported_ablation(8)["q_abf"].groupby("arm").mean(),
        "measured": measured.rename({FULL_MODEL: "N4_R16"}),
    }
    ticks = sorted({side for _, side in TABLE8_SETTINGS})
    figure, axes = plt.subplots(1, 2, figsize=(width, 2.8), sharey=True)
    for ax, (title, scores) in zip(axes, panels.items(), strict=True):
        for count, marker in zip((1, 2, 4, 8), "Dos^", strict=True):
            sides = [side for setting_count, side in TABLE8_SETTINGS if setting_count == count]
            changes = [scores[f"N{count}_R{side}"] - scores["N4_R16"] for side in sides]
            ax.semilogx(sides, changes, marker=marker, label=f"N = {count}", base=2)
        ax.set(title=title, xlabel="R, the side of a subregion", xticks=ticks, xticklabels=ticks)
    seed_means = sweep.get_scores(FULL_MODEL, "q_abf").T.groupby("task").mean().mean()
    deviations = seed_means - seed_means.mean()
    axes[1].axhspan(deviations.min(), deviations.max(), color="0.8", label="range of 3 seeds")
    axes[0].set_ylabel("change in Q_AB/F from N = 4, R = 16\n(mean of the tasks)")
    axes[1].legend(title="number of subregions", frameon=False)
    return figure


def draw_learning_curves(retest: Retest, width: float = WIDTH) -> Figure:
    """Draw the retest's scores during training, with a line per variant and seed."""
    curves = retest.compute_curves()
    is_control = curves["arm"] == PIXEL_CONTROL
    colours = dict(zip(TABLE6_VARIANTS, ("C0", "C1", "C2", "C4"), strict=True))
    paper, size = SCALES["paper"]["transfuse"], retest.image_size
    titles = {
        "q_abf": "fusion, Q_AB/F",
        "clean_db": "reconstruction, PSNR in dB",
        "repair_db": "restoration, dB",
    }
    figure, axes = plt.subplots(1, 3, figsize=(width, width * 0.33), sharex=True)
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        for (variant, seed), run in curves[~is_control].groupby(["arm", "seed"]):
            label = variant if ax is axes[0] and seed == 0 else None
            ax.semilogx(run["images"], run[column], ".-", color=colours[variant], label=label)
        budget_line = ax.axvline(paper.steps * paper.batch, color="black", linestyle=":")
        ax.set(title=title, xlabel=f"training images seen ({size}x{size})")
    budget_line.set_label(f"the paper's budget ({paper.size}x{paper.size})")
    control_score = curves.loc[is_control, "q_abf"].item()
    axes[0].axhline(control_score, color="black", linewidth=0.8, label="pixel control")
    axes[2].axhline(MIN_RESTORATION_DB, color="grey", linestyle="--", label="required restoration")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure
