"""Running the sweep and the retest, and what they measure."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch

import transfuse
from study import RESULTS
from study.ablations import measurements, runner
from study.ablations.effects import Ablations, Retest, read_reported_ablation
from study.ablations.jobs import RETEST_SCALES, list_retest_jobs, list_sweep_jobs
from study.ablations.result_tables import collect_sweep
from study.ablations.variants import (
    FULL_MODEL,
    OWN_DESTRUCTION_TASK,
    SCALES,
    TABLE6_VARIANTS,
    VALIDATION_TASK,
    VARIANTS,
)
from study.scores import tables
from transfuse import store
from transfuse.base import clone
from transfuse.base.tasks import TASKS
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.training.recipes import Recipe
from transfuse.training.trainer import Trainer


def build_recipe(variant_name, scale):
    return VARIANTS["transfuse", variant_name].build_recipe(SCALES[scale]["transfuse"], seed=0)


def get_modification_times(paths):
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.mark.parametrize("scale", SCALES)
def test_sweep_jobs_have_equal_budgets_and_one_directory_per_recipe(scale):
    jobs = [job for job in list_sweep_jobs(scale) if job.variant.network == "trained"]
    runs = {(job.subdirectory, job.compute_fingerprint()) for job in jobs}
    assert len(runs) == len(dict(runs)) == len(set(dict(runs).values()))
    for job in jobs:
        base, recipe = SCALES[scale][job.variant.model], job.recipe
        assert (recipe.steps, recipe.batch, recipe.size, recipe.lr) == (
            base.steps * job.variant.step_multiplier, base.batch, base.size, base.lr,
        )  # fmt: skip


@pytest.mark.parametrize(
    "scale, variant_name, subdirectory, fingerprint",
    [
        ("cpu", "N2_R8", "transfuse/N2-R8-0", "28f287782903"),
        (
            "cpu",
            "transformer + destruction, random start",
            "transfuse/transformer-destruction-random-start-0",
            "78e256f70a0f",
        ),
        ("paper", "CNN, random start", "transfuse/CNN-0", "c2eb28f2fcda"),
        ("paper", "loss 1 20 0", "edge/loss-1-20-0-0", "926d6aaa7a4d"),
        ("cpu", "pixels, stretched", "transfuse/pixels-stretched-0", "100f2437308b"),
    ],
)
def test_sweep_job_keeps_directory_and_fingerprint_of_earlier_releases(
    scale, variant_name, subdirectory, fingerprint
):
    """If either changed, users' stored sweeps would not resume."""
    job = list_sweep_jobs(scale, [variant_name])[0]
    assert (job.subdirectory.as_posix(), job.compute_fingerprint()) == (subdirectory, fingerprint)


def test_paper_scale_uses_paper_recipe():
    assert asdict(build_recipe(FULL_MODEL, "paper")) | {"steps": 0} == asdict(Recipe())


@pytest.mark.parametrize("scale", SCALES)
def test_table8_variants_keep_destroyed_fraction_at_every_scale(scale):
    for name in set(read_reported_ablation(8).index.get_level_values("arm")) - {"N4_R16"}:
        count, side = (int(part[1:]) for part in name.split("_"))
        recipe = build_recipe(name, scale)
        assert (recipe.regions, recipe.region_size / recipe.size) == (count, side / 256)


def test_ablate_splits_resumes_and_collects_jobs(command, tmp_path):
    arguments = ["--only=CNN + destruction", "--only=pixels", "-o", "out"]
    status, output, _ = command("ablate", *arguments, "--part=1", "--parts=2")
    assert status == 0 and f"2 of {len(list_sweep_jobs('quick'))} jobs" in output
    first_part = get_modification_times(tmp_path.glob("out/*/*/*"))
    status, output, _ = command("ablate", *arguments)
    assert output.count("seed") == 2 and "4 of" in output
    assert get_modification_times(first_part) == first_part
    scores = Ablations("transfuse", tmp_path / "out").get_scores("CNN + destruction", "q_abf")
    assert scores.shape == (3, 4) and scores["focus", "sample"].nunique() == 3
    assert np.load(tmp_path / "out" / "ablation_copies.npz")["CNN + destruction"].shape[0] == 2
    assert "other training images" in command("ablate", *arguments, "--photos", tmp_path)[2]


def test_result_with_other_fingerprint_is_not_collected(tmp_path):
    runner.run_jobs(list_sweep_jobs("quick", ["sf rule, pixels"]), tmp_path)
    (path,) = tmp_path.glob("*/*/result.json")
    assert collect_sweep("quick", tmp_path, tmp_path)[0] == 1
    path.write_text(json.dumps(json.loads(path.read_text()) | {"made_from": "other"}))
    assert collect_sweep("quick", tmp_path, tmp_path)[0] == 0


def test_collecting_one_model_keeps_rows_of_other_model(tmp_path):
    for name in ("pixels", "sf rule, pixels", "edge rule, pixels"):
        runner.run_jobs(list_sweep_jobs("quick", [name]), tmp_path / name)
        collect_sweep("quick", tmp_path / name, tmp_path)
    runs = pd.read_csv(tmp_path / "ablation_runs.csv")
    assert list(runs["arm"]) == ["pixels", "edge rule, pixels"]
    assert set(Ablations("edge", tmp_path).rows["arm"]) == {"edge rule, pixels"}


@pytest.mark.parametrize(
    "arguments",
    [
        "ablate --only=unknown", "ablate --part=2 --parts=2", "ablate --parts=0",
        "retest --only=RNN", "retest --seeds=0", "retest --set=regions=0", "retest --set=sizes=8",
    ],
)  # fmt: skip
def test_invalid_arguments_print_one_error_and_write_no_output(command, tmp_path, arguments):
    status, _, error = command(*arguments.split(), "-o", "out")
    assert status == 2 and error.count("\n") == 1 and not (tmp_path / "out").exists()


def test_pixel_control_equals_baseline_method_with_same_rule():
    for scene in measurements.load_test_scenes("transfuse", "quick", resize=True):
        method = "mean" if scene.task in ("exposure", "focus") else "l1"
        expected = transfuse.fuse(scene.frames, scene.task, method, align=False)
        error = np.abs(measurements.blend_pixels(scene.build_stack(), None) * 255 - expected)
        assert error[1:-1, 1:-1].max() < 0.51


def test_ablate_transformer_output_leaves_original_network_unchanged():
    network = store.load(store.shipped("transfuse"))
    image = torch.rand(1, 1, 48, 48, generator=torch.Generator().manual_seed(0))
    original = network.transformer(image)
    zeroed = measurements.ablate_transformer_output(network, "zeroed")
    assert not zeroed.transformer(image).any()
    assert not zeroed.encode(image).equal(network.encode(image))
    shuffled = measurements.ablate_transformer_output(network, "shuffled").transformer(image)
    assert not shuffled.equal(original)
    assert shuffled.flatten().sort().values.equal(original.flatten().sort().values)
    assert network.transformer(image).equal(original)


def test_true_decision_map_of_simulated_pairs_selects_sharp_frame():
    rows = pd.DataFrame(measurements.measure_decision_errors(None, ImageDirectory.bundled()))
    assert rows.query("task == 'simulated'")["raw_wrong"].median() < 0.1


def test_stored_runs_match_current_steps_and_first_loss():
    runs = pd.read_csv(RESULTS / "ablation_runs.csv")
    jobs = {(job.variant.model, job.variant.name, job.seed): job for job in list_sweep_jobs("cpu")}
    assert set(zip(runs["model"], runs["arm"], runs["seed"], strict=True)) == set(jobs)
    for run in runs.query("seed == 0").dropna(subset="step").itertuples():
        recipe = jobs[run.model, run.arm, 0].recipe
        expected = pytest.approx((run.step, run.first_loss), rel=1e-3, abs=1e-4)
        actual = recipe.steps, runner.compute_first_loss(recipe)
        assert actual == expected, f"{run.arm}: run make ablations"


@pytest.mark.parametrize("task", TASKS)
def test_stored_shipped_control_matches_stored_scores(task):
    means = tables.compute_means(tables.read_scores(task, "256"), ["q_abf"])
    expected = pytest.approx(means.loc["transfuse", "q_abf"], abs=5e-4)
    actual = Ablations("transfuse").compute_mean("shipped", "q_abf", task)
    assert actual == expected, "run make results ablations"


def test_variant_with_other_destruction_is_also_measured_on_its_own():
    base, images = SCALES["quick"]["transfuse"], ImageDirectory.bundled()
    network = Trainer(base, torch.device("cpu")).network
    errors = {}
    for name in (FULL_MODEL, "blur only", "CNN"):
        rows = measurements.measure_variant(network, VARIANTS["transfuse", name], base, images, 4)
        errors[name] = pd.DataFrame(rows).groupby("task")["before"].mean()
    assert len({by_task[VALIDATION_TASK] for by_task in errors.values()}) == 1
    assert errors["blur only"][OWN_DESTRUCTION_TASK] < errors[FULL_MODEL][VALIDATION_TASK] / 5
    assert all(OWN_DESTRUCTION_TASK not in errors[name] for name in (FULL_MODEL, "CNN"))


def test_retest_resumes_and_rejects_other_settings(command, tmp_path):
    assert command("retest", "--seeds=1", "--only=CNN", "-o", "out")[0] == 0
    (tmp_path / "out" / "CNN-0" / runner.RESULT_FILE).unlink()  # earlier releases wrote none
    first_run = get_modification_times(
        path for path in tmp_path.glob("out/CNN-0/*") if path.name != "log.txt"
    )
    assert command("retest", "--seeds=1", "-o", "out")[0] == 0
    assert len(first_run) == 4 and get_modification_times(first_run) == first_run
    retest = Retest(tmp_path / "out")
    assert set(retest.compute_curves()["arm"]) == {*TABLE6_VARIANTS, "pixels"}
    assert retest.curve_points == [4, 8, 16]
    assert retest.get_scores(FULL_MODEL, "q_abf").shape == (1, len(TASKS))
    assert "other settings" in command("retest", "--set=lr=0.01", "-o", "out")[2]


@pytest.mark.parametrize("scale", RETEST_SCALES)
def test_retest_uses_random_start_and_paper_loss_and_destroyed_fraction(scale):
    for job in list_retest_jobs(scale, 2, {}):
        recipe, name = job.recipe, job.variant.name
        assert not recipe.identity_start and recipe.loss_weights == Recipe().loss_weights
        fraction = recipe.regions * (recipe.region_size / recipe.size) ** 2
        assert fraction == (4 * (16 / 256) ** 2 if "destruction" in name else 0)
        assert (recipe.network.get("depth") == 0) == ("CNN" in name)


@pytest.mark.parametrize("name", ["evaluate", "ablate", "retest"])
def test_study_command_outside_clone_prints_one_error(command, tmp_path, monkeypatch, name):
    monkeypatch.setattr(clone, "__file__", str(tmp_path / "site-packages" / "clone.py"))
    status, output, error = command(name)
    assert (status, output) == (2, "") and error.count("\n") == 1 and "clone" in error
    assert not list(tmp_path.iterdir())
