"""Each paper's claims, beside our measurements. Every `judge_*` table has the columns COLUMNS."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from study import RESULTS
from study.ablations import effects, verdicts
from study.ablations.effects import Ablations, Effect, Experiment, Retest, Tasks
from study.ablations.variants import (
    FULL_MODEL,
    PIXEL_CONTROL,
    RANDOM_START,
    TABLE6_COMPARISONS,
    TABLE8_VARIANTS,
)
from study.scores import tables
from transfuse.base.tasks import TASKS
from transfuse.evaluation.tables import get_published_label
from transfuse.metrics import EDGE_SEVEN, TRANSFUSE_NINE

Claim = dict[str, str]
Comparison = tuple[pd.DataFrame, list[str]]  # per-scene scores, and the published methods in them
COLUMNS = ["source", "claim", "measure", "reported", "measured", "evidence", "verdict", "reason"]
MISPRINTED_ROWS = [("medical", "transformer"), *((task, "N8_R8") for task in TASKS)]
MAJORITY = 5  # of TransFuse's nine metrics
UNIFIED_METHODS = ["U2Fusion", "IFCNN", "PMGI"]  # those in TransFuse's Table 1
SUBSTITUTES = {  # a method in TransFuse's tables -> our rows for it, where the name differs
    "DWT": "dwt",
    "PAPCNN": get_published_label("NSST-PAPCNN"),
    "DenseFuse": get_published_label("DenseFuse (TensorFlow)"),
    "FusionGAN": "FusionGAN (published)",
}
STRETCH_SUFFIXES = {"transfuse": "", "transfuse, stretched": ", stretched"}
EDGE_REPORTED_WINS = {  # method -> on how many of seven metrics the edge paper reports beating it
    "GFF": 7, "MGFF": 7, "DeepFuse": 6, "DenseFuse": 5, "MFF-GAN": 4, "SDNet": 6,
    "CNN (slight model)": 7, "SESF-Fuse": 5,
}  # fmt: skip


def build_table(claims: Sequence[Claim]) -> pd.DataFrame:
    """Return the claims as a table of strings, without the columns that none of them has."""
    table = pd.DataFrame(claims, columns=COLUMNS).dropna(axis=1, how="all")
    return table.astype(object).fillna("")


def judge_effect(measure: str, effect: Effect, decimals: int, reported_gain: float = 0) -> Claim:
    """Judge a claim to be better on one measure."""
    return {
        "measure": measure,
        "reported": f"{reported_gain:+.{decimals}f}" if reported_gain else "better",
        "measured": f"{effect.mean:+.{decimals}f}",
        "evidence": " to ".join(f"{end:+.{decimals}f}" for end in effect.evidence_range),
        "verdict": effect.get_verdict(reported_gain),
    }


def stack_gains(
    rows: pd.DataFrame, method: str, others: Iterable[str], metrics: Collection[str]
) -> np.ndarray:
    """Return the gains of `method` as (scenes, others, metrics)."""
    gains = [
        [tables.compute_gains(rows, method, other, metric) for metric in metrics]
        for other in others
    ]
    return np.moveaxis(gains, -1, 0)


def load_comparison(task: str, scores_path: Path | None = None) -> Comparison:
    """Load the 256x256 scores, and list the methods of TransFuse's table that they include."""
    rows = tables.read_scores(task, "256", scores_path)
    if task == "focus":  # Lytro is the only test set that we certainly share with the paper
        rows = rows[rows["scene"].str.startswith("lytro")]
    names = {
        SUBSTITUTES.get(name, get_published_label(name)): name
        for name in tables.read_reported_table(task).index
    }
    others = [name for label, name in names.items() if (rows["method"] == label).any()]
    return rows.replace({"method": names}), others


def judge_best_rank(method: str, comparisons: Mapping[str, Comparison]) -> Claim:
    """Judge a claim to have the best mean rank over the nine metrics and the given tasks."""
    measured_gains, reported_gains = [], []
    for task, (rows, others) in comparisons.items():
        reported_rows = tables.read_reported_table(task).reset_index().assign(scene="mean")
        reported_gains.append(stack_gains(reported_rows, "TransFuse", others, TRANSFUSE_NINE)[0])
        measured_gains.append(stack_gains(rows, method, others, TRANSFUSE_NINE))
    margin, low, high = verdicts.bootstrap_over_scenes(verdicts.compute_rank_margin, measured_gains)
    return {
        "measure": "mean-rank margin",
        "reported": f"{verdicts.compute_rank_margin(np.stack(reported_gains)):+.2f}",
        "measured": f"{margin:+.2f}",
        "evidence": f"{low:+.2f} to {high:+.2f}",
        "verdict": verdicts.judge_threshold(0, low, high),
    }


def judge_transfuse_comparisons(scores_path: Path | None = None) -> pd.DataFrame:
    """Judge TransFuse's Tables 1 to 5, with the shipped weights, plain and stretched."""
    by_task = {task: load_comparison(task, scores_path) for task in TASKS}
    unified = {task: (rows, UNIFIED_METHODS) for task, (rows, _) in by_task.items()}
    groups = {"Best of the unified methods": unified}
    for task, comparison in by_task.items():
        groups[f"Best on {task.replace('focus', 'focus (Lytro)')}"] = {task: comparison}
    return build_table([
        {"source": f"Table {number}", "claim": text + suffix} | judge_best_rank(method, comparisons)
        for number, (text, comparisons) in enumerate(groups.items(), 1)
        for method, suffix in STRETCH_SUFFIXES.items()
    ])  # fmt: skip


def get_reported_gains(
    table_number: int, variant: str, baseline: str, tasks: Tasks = None
) -> pd.Series:
    """Return each metric's gain in TransFuse's Table 6, 7 or 8, as the median over `tasks`."""
    rows = effects.read_reported_ablation(table_number).drop(MISPRINTED_ROWS, errors="ignore")
    if table_number == 8:  # two of its columns are swapped
        rows = rows.rename(columns={"q_y": "viff", "viff": "q_y"}, index={"N4_R16": FULL_MODEL})
    scores, baseline_scores = (
        rows.reindex([(task, name) for task in tasks or TASKS]).droplevel(1)
        for name in (variant.removesuffix(RANDOM_START), baseline.removesuffix(RANDOM_START))
    )
    gains = (scores - baseline_scores).median()
    return gains.where(gains.index != "q_cv", -gains)


def judge_metric_majority(
    experiment: Experiment, table_number: int, variant: str, baseline: str, tasks: Tasks = None
) -> Claim:
    """Judge a claim of TransFuse's Tables 6 to 8: `variant` wins on most of the nine metrics."""
    reported = get_reported_gains(table_number, variant, baseline, tasks)
    measured = {
        metric: experiment.compute_effect(variant, baseline, metric, tasks)
        for metric in TRANSFUSE_NINE
    }
    outcomes = [
        effect.get_verdict(np.nan_to_num(reported[metric])) for metric, effect in measured.items()
    ]
    for_count, against_count = outcomes.count("reproduced"), outcomes.count("not reproduced")
    claim = {
        "source": f"Table {table_number}",
        "measure": "metrics won, of 9",
        "reported": str((reported > 0).sum()) if reported.notna().any() else "",
        "measured": str(sum(effect.mean > 0 for effect in measured.values())),
        "evidence": f"{for_count} for, {against_count} against",
        "verdict": verdicts.judge_threshold(MAJORITY, for_count, len(outcomes) - against_count),
    }
    if claim["verdict"] != "reproduced":
        headroom = experiment.compute_effect(PIXEL_CONTROL, baseline, "q_abf", tasks).mean
        reported_gain = np.nan_to_num(reported["q_abf"])
        claim |= verdicts.check_ceiling_effect(experiment, headroom, reported_gain)
    return claim | verdicts.check_restoration(experiment, variant, baseline)


def list_table6_claims(experiment: Experiment, suffix: str = "") -> list[Claim]:
    """Judge Table 6's three claims and Fig. 8's, on the variants whose names end in `suffix`."""
    claims = [
        {"claim": f"A gain from the {component}{suffix}"}
        | judge_metric_majority(experiment, 6, variant + suffix, baseline + suffix)
        for component, (variant, baseline) in TABLE6_COMPARISONS.items()
    ]
    variants = FULL_MODEL + suffix, f"CNN + destruction{suffix}"
    effect = experiment.compute_effect(*variants, "clean_db")
    claim = {"source": "Fig. 8", "claim": f"The transformer reconstructs better{suffix}"}
    claim |= judge_effect("PSNR, dB", effect, 1) | verdicts.check_convergence(experiment, effect)
    return [*claims, claim | verdicts.check_restoration(experiment, *variants)]


def judge_transfuse_ablations(sweep: Ablations) -> pd.DataFrame:
    """Judge TransFuse's Tables 6 to 8 and Fig. 8."""
    claims = [*list_table6_claims(sweep), *list_table6_claims(sweep, RANDOM_START)]
    tasks_by_destruction = {
        "Bezier": ["infrared", "medical"], "gamma": ["exposure"], "blur": ["focus"],
    }  # fmt: skip
    for destruction, tasks in tasks_by_destruction.items():
        task_names, single = " and ".join(tasks), f"{destruction} only"
        for text, variant, baseline in (
            (f"{destruction.capitalize()} alone helps on {task_names}", single, "transformer"),
            (f"All three beat {destruction} alone on {task_names}", FULL_MODEL, single),
        ):
            claims.append(
                {"claim": text} | judge_metric_majority(sweep, 7, variant, baseline, tasks)
            )
    others = [variant for variant in TABLE8_VARIANTS if variant != FULL_MODEL]
    best_other = max(others, key=lambda variant: sweep.compute_mean(variant, "q_abf"))
    for text, baseline in (
        (f"N4_R16 is best: it beats {best_other}, our best other setting", best_other),
        ("Small subregions are worse: N4_R16 beats N4_R8", "N4_R8"),
        ("Large subregions are worse: N4_R16 beats N4_R64", "N4_R64"),
        ("Destroying the whole image is worse: N4_R16 beats N1_R256", "N1_R256"),
    ):
        claims.append({"claim": text} | judge_metric_majority(sweep, 8, FULL_MODEL, baseline))
    return build_table(claims)


def judge_retest(retest: Retest) -> pd.DataFrame:
    """Judge TransFuse's Table 6 and Fig. 8 on the retest."""
    return build_table(list_table6_claims(retest))


def judge_edge_comparisons(scores_path: Path | None = None) -> pd.DataFrame:
    """Judge the edge paper's Table 1 (quality) and Table 2 (run time)."""
    rows = tables.read_scores("focus", "native", scores_path)

    def judge_wins(text: str, others: Collection[str], reported_wins: int) -> Claim:
        gains = stack_gains(rows, "edge, unrefined", map(get_published_label, others), EDGE_SEVEN)
        wins, low, high = verdicts.bootstrap_over_scenes(verdicts.count_metrics_won, [gains])
        return {
            "source": "Table 1",
            "claim": text,
            "measure": "metrics won, of 7",
            "reported": str(reported_wins),
            "measured": f"{wins:.0f}",
            "evidence": f"{low:.0f} to {high:.0f}",
            "verdict": verdicts.judge_threshold(reported_wins, round(low), round(high)),
        }

    claims = [judge_wins(f"Beats {name}", [name], n) for name, n in EDGE_REPORTED_WINS.items()]
    claims.append(judge_wins("Beats all eight", EDGE_REPORTED_WINS, 3))
    timings = pd.read_csv(RESULTS / "speed_pairs.csv")
    seconds = timings.pivot(index="scene", columns="method", values="seconds")
    extra_time = Effect((seconds["edge, unrefined"] - seconds["sesf"]).to_numpy()[None])
    claim = {"source": "Table 2", "claim": "Slower than SESF-Fuse (paper: GPU; here: CPU)"}
    return build_table([*claims, claim | judge_effect("seconds per pair", extra_time, 3, 0.08)])


def judge_edge_ablations(sweep: Ablations) -> pd.DataFrame:
    """Judge the edge paper's Tables 3 and 4, and Figs. 6 and 7."""
    claims = []
    for source, text, baseline in (
        ("Table 3", "Loss weights 1, 20, 1 beat 20, 1, 1", "loss 20 1 1"),
        ("Table 3", "Loss weights 1, 20, 1 beat 1, 1000, 0", "loss 1 1000 0"),
        ("Table 3", "Loss weights 1, 20, 1 beat 1, 20, 0 (no TV term)", "loss 1 20 0"),
        ("Table 3", "Loss weights 1, 20, 1 beat TransFuse's 1, 20, 20", "loss 1 20 20"),
        ("Table 4", "PSA beats SENet", "se"),
        ("Table 4", "PSA beats CBAM", "cbam"),
        ("Table 4", "PSA beats GCNet", "gc"),
    ):
        effect = sweep.compute_effect("psa", baseline, "loss_db")
        claim = {"source": source, "claim": text} | judge_effect("loss, dB", effect, 2)
        claims.append(claim | verdicts.check_convergence(sweep, effect))
    for source, text, baseline in (
        ("Fig. 7", "The edge rule beats spatial frequency", "sf rule, shipped"),
        ("Fig. 6", "Encoded features beat pixels", "edge rule, pixels"),
    ):
        for pairs, measure, metric, task in (
            ("real pairs", "Q_AB/F", "raw_q_abf", "focus"),
            ("simulated pairs", "pixel accuracy", "raw_wrong", "simulated"),
            ("noisy simulated pairs", "pixel accuracy", "raw_wrong", "simulated, noisy"),
        ):
            effect = sweep.compute_effect("edge rule, shipped", baseline, metric, task)
            claim = {"source": source, "claim": f"{text}, on {pairs}"}
            claims.append(claim | judge_effect(measure, effect, 4))
    return build_table(claims)
