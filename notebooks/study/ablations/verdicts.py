"""The rules that turn measurements into a verdict. docs/reproduction.md states them in words."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import bootstrap, rankdata

from study.ablations.effects import Effect, Experiment
from study.ablations.variants import VARIANTS

NOT_TESTABLE = "not testable at our scale"
VERDICTS = ["reproduced", "not reproduced", "undecided", NOT_TESTABLE]
MIN_RESTORATION_DB = 3  # halves the squared error in the destroyed subregions
Override = dict[str, str]  # a `verdict` and its `reason`; empty if the experiment passes a check


def judge_threshold(threshold: float, low: float, high: float) -> str:
    """Judge the claim that a value reaches `threshold`, given evidence from `low` to `high`."""
    if low >= threshold:
        return "reproduced"
    return "not reproduced" if high < threshold else "undecided"


def count_metrics_won(gains: np.ndarray) -> float:
    """Count the metrics on which a method beats all others. `gains` is (tasks, others, metrics)."""
    return float((gains > 0).all(axis=1).sum())


def compute_rank_margin(gains: np.ndarray) -> float:
    """Return the best other method's mean rank minus this method's, over tasks and metrics.

    `gains` is (tasks, others, metrics). The margin is positive if this method ranks best.
    """
    all_gains = np.pad(gains, [(0, 0), (1, 0), (0, 0)])  # its gain over itself is zero
    own_rank, *other_ranks = rankdata(all_gains, axis=1).mean(axis=(0, 2))
    return float(min(other_ranks) - own_rank)


def bootstrap_over_scenes(
    statistic: Callable[[np.ndarray], float], gains_by_task: Sequence[np.ndarray]
) -> tuple[float, float, float]:
    """Return a statistic of the mean gains, and the ends of its 95% bootstrap interval.

    Each task's gains are (scenes, others, metrics), and its scenes are resampled separately.
    """

    def evaluate_sample(*indices_by_task: np.ndarray) -> float:
        pairs = zip(gains_by_task, indices_by_task, strict=True)
        return statistic(np.stack([gains[indices].mean(axis=0) for gains, indices in pairs]))

    indices = [np.arange(len(gains)) for gains in gains_by_task]
    result = bootstrap(
        indices, evaluate_sample, n_resamples=2000, method="percentile", random_state=0
    )
    return evaluate_sample(*indices), *result.confidence_interval


def check_restoration(experiment: Experiment, *variants: str) -> Override:
    """Override the verdict if a variant trained with destruction has not learned to restore."""
    restorations = [
        experiment.compute_restoration_db(variant)
        for variant in variants
        if VARIANTS["transfuse", variant].uses_destruction
    ]
    if min(restorations, default=MIN_RESTORATION_DB) >= MIN_RESTORATION_DB:
        return {}
    lowest = math.floor(100 * min(restorations)) / 100  # 2.999 must not be printed as 3.00
    return {"verdict": "undecided", "reason": f"restores only {lowest:.2f} dB"}


def check_ceiling_effect(experiment: Experiment, headroom: float, reported_gain: float) -> Override:
    """Override the verdict if the baseline is too close to the pixel control to show the gain.

    `headroom` is the control's score minus the baseline's. With the paper's training budget, a
    baseline at the ceiling is evidence against the claim, so nothing is overridden.
    """
    if experiment.has_paper_budget or headroom >= reported_gain / 2:
        return {}
    return {"verdict": NOT_TESTABLE, "reason": "ceiling effect"}


def check_convergence(experiment: Experiment, effect: Effect) -> Override:
    """Override the verdict if, below the paper's budget, the drift exceeds the gain."""
    if experiment.has_paper_budget or effect.drift <= abs(effect.mean):
        return {}
    return {"verdict": NOT_TESTABLE, "reason": "not converged"}
