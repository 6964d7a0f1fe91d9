"""The rules that turn gains into verdicts, and the tables that they read."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from study import RESULTS
from study.ablations import claims, verdicts
from study.ablations.effects import Ablations, Effect, Experiment, Retest
from study.ablations.variants import FULL_MODEL, OWN_DESTRUCTION_TASK, SCALES, VALIDATION_TASK
from study.scores import tables
from transfuse.base.tasks import TASKS
from transfuse.metrics import TRANSFUSE_NINE


def test_effect_verdict_on_known_gains():
    noise = np.random.default_rng(0).normal(0, 0.001, (3, 40))
    assert Effect(noise + 0.01).get_verdict() == "reproduced"
    assert Effect(noise - 0.01).get_verdict() == "not reproduced"
    assert Effect(noise).get_verdict() == "undecided"
    assert Effect(noise).get_verdict(reported_gain=0.03) == "not reproduced"
    assert Effect(noise, drift=0.02).get_verdict(reported_gain=0.03) == "undecided"
    assert Effect(noise + [[0.03], [0.03], [-0.01]]).get_verdict() == "undecided"


@given(st.integers(0, 999), st.floats(-2, 2), st.floats(0, 1))
def test_swapping_variant_and_baseline_swaps_verdict(seed, mean, drift):
    gains = np.random.default_rng(seed).normal(mean, 1, (3, 12))
    outcomes = {Effect(sign * gains, drift).get_verdict() for sign in (1, -1)}
    assert outcomes in ({"undecided"}, {"reproduced", "not reproduced"})


def test_gains_are_paired_by_seed_and_scene_and_positive_is_better():
    sweep = Ablations("transfuse")
    rows = sweep.rows.set_index(["arm", "seed", "task", "scene"]).sort_index()
    for metric, sign in (("q_abf", 1), ("q_cv", -1)):
        expected = sign * (rows.loc[FULL_MODEL, metric] - rows.loc["CNN", metric]).dropna()
        effect = sweep.compute_effect(FULL_MODEL, "CNN", metric)
        assert effect.gains.size == len(expected)
        assert np.allclose(effect.seed_means, expected.groupby("seed").mean())


def test_metric_is_won_only_against_all_other_methods():
    gains = np.ones((20, 2, 4))
    gains[:, 0, 0] = gains[:, 1, 1] = -1  # each other method wins one metric
    assert verdicts.bootstrap_over_scenes(verdicts.count_metrics_won, [gains]) == (2, 2, 2)
    assert verdicts.bootstrap_over_scenes(verdicts.count_metrics_won, [gains, gains[:9]]) == (
        4,
        4,
        4,
    )
    gains[:, 0, 2] = np.resize([1, -0.99], 20)  # a win that depends on the sample
    assert verdicts.bootstrap_over_scenes(verdicts.count_metrics_won, [gains]) == (2, 1, 2)


def test_rank_margin_is_relative_to_best_other_method():
    close, far = [1, 1, -1], [2, 2, 2]  # ranks 2, 2, 1 and 3, 3, 3, against our 1, 1, 2
    assert verdicts.compute_rank_margin(np.array([[close, far]])) == pytest.approx(1 / 3)
    assert verdicts.compute_rank_margin(-np.array([[close, far]])) == pytest.approx(1 - 8 / 3)


@pytest.mark.parametrize("task", TASKS)
def test_comparison_includes_every_method_in_transfuse_tables(task):
    missing = set(tables.read_reported_table(task).index) - set(claims.load_comparison(task)[1])
    assert missing <= ({"TransFuse", "JSRSD"} if task == "exposure" else {"TransFuse"})


def build_experiment(
    baseline, *, gain=0.03, headroom=0.1, restorations=(6, 6), image_count=2000, image_size=256
):
    """The full model scores `gain` above `baseline`, and the pixel control `headroom` above it."""
    rows, levels = [], {FULL_MODEL: gain, baseline: 0, "pixels": headroom}
    for (variant, level), restoration_db in zip(levels.items(), [*restorations, 0], strict=True):
        scores = dict.fromkeys(TRANSFUSE_NINE, level) | {"q_cv": -level}
        rows += [{"arm": variant, "task": "focus", "scene": index} | scores for index in range(3)]
        rows.append({"arm": variant, "task": VALIDATION_TASK, "before": 1, "after": 1})
        errors = {"before": 10 ** (restoration_db / 10), "after": 1}
        rows.append({"arm": variant, "task": OWN_DESTRUCTION_TASK} | errors)
    table = pd.DataFrame(rows).assign(seed=0)
    return Experiment(table, "transfuse", "paper", image_count, image_size)


AT_CEILING = {"gain": -0.01, "headroom": 0.001}


@pytest.mark.parametrize(
    ("baseline", "settings", "expected"),
    [
        ("transformer", {}, "reproduced"),
        ("transformer", {"restorations": (6, 0)}, "reproduced"),  # trained without destruction
        ("transformer", {"restorations": (2, 0)}, "undecided"),
        ("CNN + destruction", {"restorations": (6, 2)}, "undecided"),
        ("transformer", {"gain": -0.01}, "not reproduced"),
        ("transformer", {"headroom": 0.001}, "reproduced"),
        ("transformer", AT_CEILING, verdicts.NOT_TESTABLE),
        ("transformer", AT_CEILING | {"image_count": 10**6}, "not reproduced"),
        (
            "transformer",
            AT_CEILING | {"image_count": 10**6, "image_size": 64},
            verdicts.NOT_TESTABLE,
        ),
    ],
)
def test_failed_experiment_check_overrides_verdict(baseline, settings, expected):
    experiment = build_experiment(baseline, **settings)
    assert claims.judge_metric_majority(experiment, 6, FULL_MODEL, baseline)["verdict"] == expected


@pytest.mark.parametrize("fraction, has_paper_budget", [(0.25, False), (1, True)])
def test_retest_budget_follows_images_seen_not_scale_name(tmp_path, fraction, has_paper_budget):
    paper = SCALES["paper"]["transfuse"]
    image_count = int(fraction * paper.steps * paper.batch)
    rows = pd.read_csv(RESULTS / "retest.csv").query("seed == 0").assign(scale="paper", side=256)
    rows["images"] = (rows["images"] / rows["images"].max() * image_count).round()
    rows.to_csv(tmp_path / "retest.csv", index=False)
    retest = Retest(tmp_path)
    assert retest.has_paper_budget == has_paper_budget
    assert f"`paper`: {image_count:,} training images of 256x256" in retest.describe_budget()
    override = verdicts.check_convergence(retest, Effect(np.ones((1, 3)), drift=2))
    assert bool(override) != has_paper_budget


def test_reported_gains_skip_misprints_and_positive_is_better():
    assert claims.get_reported_gains(8, FULL_MODEL, "N8_R8", None).isna().all()
    assert claims.get_reported_gains(6, "transformer", "CNN", ["medical"]).isna().all()
    gains = claims.get_reported_gains(6, "transformer", "CNN", ["infrared"])
    assert gains[["q_abf", "q_cv"]].tolist() == pytest.approx(
        [0.4993 - 0.4692, 295.9092 - 301.0812]
    )


def test_learned_pyramid_tables_of_earlier_release_still_open(tmp_path):
    (tmp_path / "ablation_runs.csv").write_text(
        "model,arm,seed,scale,step,seconds,hardware,made_from,format\n"
        "learned-pyramid,full,0,cpu,1000,57,CPU,8b9c55ddb75c,1\n"
        "learned-pyramid,no edge loss,0,cpu,1000,60,CPU,d17ac68777c9,1\n"
        'learned-pyramid,"full, twice the steps",0,cpu,2000,125,CPU,dfd751e588b9,1\n'
    )
    (tmp_path / "ablation_learned_pyramid.csv").write_text(
        "arm,seed,task,scene,q_abf\n"
        "full,0,focus,a,0.7\nno edge loss,0,focus,a,0.6\n"
        '"full, twice the steps",0,focus,a,0.72\n'
    )
    effect = Ablations("learned-pyramid", tmp_path).compute_effect("full", "no edge loss")
    assert (effect.gains.item(), effect.drift) == pytest.approx((0.1, 0.02))
