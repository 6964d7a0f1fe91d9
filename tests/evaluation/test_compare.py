"""Storing scores, making tables of them, and adding someone's own row, on a tiny benchmark."""

import io
import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import transfuse
from study import samples
from study.scores import evaluate, scored_methods
from study.scores.tables import compare_with_controls, format_markdown
from transfuse.datasets import catalogue
from transfuse.evaluation import benchmark, measurements, scoring, tables
from transfuse.methods import baselines

DATA = Path(__file__).parents[1] / "data"
fuse_by_max = partial(transfuse.fuse, task="infrared", method="max")


@pytest.fixture(scope="module")
def tiny_benchmark(tmp_path_factory):
    """Two small scenes stand in for the test sets. Yields a directory with three methods' rows."""
    directory, scenes = tmp_path_factory.mktemp("benchmark"), {}
    for scene, step in (("cup_1", 3), ("cup_2", 4)):
        scenes[scene] = {role: directory / f"{scene}{role}.png" for role in "ab"}
        thermal, visible = (image[::step, ::step].copy() for image in samples.load_pair("infrared"))
        thermal[75:85, 20:28] = 200  # a hot object
        for path, image in zip(scenes[scene].values(), (thermal, visible), strict=True):
            Image.fromarray(image).save(path)
    (directory / "peer_purpose.csv").write_text("task,method\n")
    (directory / "peers.csv").write_text("task,scene,method\n")
    msrs = {"msrs_01N": scenes["cup_2"]}
    with pytest.MonkeyPatch.context() as patch:
        splits = {"test": scenes, "published": {}, "msrs": msrs, "msrs_published": {}}
        patch.setattr(catalogue, "scenes", lambda task, split="test": splits[split])
        patch.setattr(tables, "STORED", directory)
        evaluate.update_scores(
            directory / "scores.csv", ["infrared"], ["max", "mean", "copy first"]
        )
        yield directory


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("transfuse.evaluation.cache.user_cache_path", lambda name: tmp_path / name)


@pytest.fixture
def results(tiny_benchmark, command, tmp_path):
    """The exported pairs, fused by `max` as a user would."""
    assert command("export", "pairs", "--task", "infrared")[0] == 0
    options = "--task", "infrared", "--method", "max"
    assert command("batch", "pairs/a", "pairs/b", *options, "-o", "mine")[0] == 0
    return tmp_path / "mine"


def test_max_as_a_function_gets_exactly_its_stored_row(tiny_benchmark):
    table = transfuse.compare(fuse_by_max, "infrared")
    measures = [*tables.PURPOSE["infrared"], *tables.RANKED, "rank"]
    assert table.loc["yours", measures].equals(table.loc["max", measures])
    assert table.loc["max", "gain":].tolist() == [0, 0, 0]
    assert table.loc["mean", "gain"] == pytest.approx(
        table["q_abf"]["max"] - table["q_abf"]["mean"]
    )


def test_max_as_a_directory_gets_exactly_its_stored_row(results, command):
    status, text, _ = command("compare", results, "--task", "infrared", "--format", "csv")
    table = pd.read_csv(io.StringIO(text), index_col="method")
    measures = ["heat_lost", "halo", "dimming", *tables.RANKED, "rank"]
    assert status == 0 and table.loc["yours", measures].equals(table.loc["max", measures])
    assert np.isnan(table.loc["yours", "spot_gain"])


def test_row_label_is_escaped_or_rejected(results, command):
    arguments = "compare", results, "--task", "infrared", "--name"
    assert "> R&D_100%" in command(*arguments, "R&D_100%")[1]
    assert r"R\&D\_100\% &" in command(*arguments, "R&D_100%", "--format", "latex")[1]
    for name in ("=1+1", "two\nlines", "", "max"):
        status, _, error = command(*arguments, name)
        assert status == 2 and "the name" in error


def test_error_names_missing_duplicate_and_wrongly_sized_scenes(results):
    (results / "cup_1.png").rename(results / "1.png")
    Image.new("L", (64, 48)).save(results / "cup_2.png")
    with pytest.raises(transfuse.InputError, match="scenes cup_1; cup_2 is 64x48, not 150x100"):
        transfuse.compare(results, "infrared")
    Image.new("L", (150, 100)).save(results / "cup_2.bmp")
    with pytest.raises(transfuse.InputError, match="cup_2 has 2 images"):
        transfuse.compare(results, "infrared")


def test_export_refuses_non_empty_directory(results, command):
    status, _, error = command("export", "pairs", "--task", "medical")
    assert status == 2 and "not empty" in error


@pytest.mark.parametrize("function", [lambda x: x[0] / 255, lambda x: x[0][1:], lambda x: None])
def test_a_function_must_return_an_8_bit_image_of_the_sources_size(tiny_benchmark, function):
    with pytest.raises(transfuse.InputError, match=r"not uint8 of shape \(134, 200\)"):
        transfuse.compare(function, "infrared")


def test_function_that_modifies_its_frames_does_not_affect_scores(tiny_benchmark):
    def overwrite_visible(frames):
        frames[1][:] = 0
        return frames[0]

    table = transfuse.compare(overwrite_visible, "infrared").loc[:, :"rank"]
    assert table.loc["yours"].equals(table.loc["copy first"])


def test_only_a_changed_method_and_missing_rows_are_computed_again(
    tiny_benchmark, tmp_path, monkeypatch
):
    table = Path(shutil.copy(tiny_benchmark / "scores.csv", tmp_path))
    for name in ("purpose.csv", "msrs_scores.csv", "msrs_purpose.csv"):
        shutil.copy(tiny_benchmark / name, tmp_path)
    monkeypatch.setattr(scored_methods, "VARIANTS", {name: (name, {}) for name in ("max", "mean")})
    evaluate.update_scores(table, ["infrared"])  # adds "copy last"
    before = table.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(evaluate, "load_scene")
        patch.delattr(benchmark, "load_pair")
        evaluate.update_scores(table, ["infrared"])
    assert table.read_bytes() == before
    monkeypatch.setattr(baselines, "fuse_max", baselines.fuse_mean)
    evaluate.update_scores(table, ["infrared"])
    scores = tables.compute_means(tables.read_scores("infrared", table=table))
    task_metrics = tables.read_task_metrics("infrared", tmp_path / "purpose.csv")
    assert all(len(t) == 4 and t.loc["max"].equals(t.loc["mean"]) for t in (scores, task_metrics))


def test_results_of_format_1_open_and_later_formats_are_refused(tmp_path):
    rows = tables.read_scores("exposure", "256", DATA / "format1-scores.csv").set_index("method")
    assert rows.loc["dwt", "q_abf"] == 0.6936593
    old = tables.read_published_scores(DATA / "format1-peers.csv")
    assert len(old) == 3 and set(old["size"]) == {"native"} and old["q_abf"][0] == 0.4170533
    (tmp_path / "later.csv").write_text("task,format\nfocus,3\n")
    with pytest.raises(transfuse.InputError, match="later version"):
        tables.read_table(tmp_path / "later.csv")


def test_means_ranks_and_intervals_match_known_values():
    rows = pd.DataFrame({
        "scene": list("xyxyxy"), "method": ["mean", "mean", "max", "max", "new", "new"],
        "q_abf": [0.1, 0.3, 0.4, 0.6, 0.5, 0.7],
        "q_cv": [9, 9, 5, 5, 7, 7], "scd": [1, np.nan, 1, 1, 2, 2],
    })  # fmt: skip
    ranks = tables.compute_means(rows, ["q_abf", "q_cv"])["rank"]
    assert ranks.to_dict() == {"max": 1.5, "new": 1.5, "mean": 3}
    assert tables.compute_means(rows, ["scd"]).loc["mean"].isna().all()
    verdicts = compare_with_controls(rows, "new", ["q_abf", "q_cv"])
    assert verdicts["verdict"].tolist() == ["better", "worse"]
    assert set(verdicts["control"]) == {"max"}
    assert tables.compute_interval(np.array([0.0, 1.0])) == (0.5, 0.0, 1.0)


def test_spots_are_pooled_and_the_worse_source_counts():
    values = {"spot_gain_a": [0.1, 0.9, 0.9, 1], "spot_gain_b": [0.3, 0.4, 0.5], "burnt": [1, 3]}
    rows = pd.Series(values).explode().astype(float).rename_axis("measure")
    table = tables.pool_observations(rows.reset_index(name="value").assign(method="new"))
    assert table.loc["new"].to_dict() == {"burnt": 2, "spots_lost": 25, "spot_gain": 0.4}


@given(st.lists(st.integers(-100, 100), min_size=1, max_size=30))
def test_interval_contains_mean_and_is_antisymmetric(values):
    mean, low, high = tables.compute_interval(np.array(values, float))
    assert min(values) <= low <= mean <= high <= max(values)
    assert tables.compute_interval(-np.array(values, float)) == pytest.approx((-mean, -high, -low))


def test_exported_tables_have_four_digits_and_blanks():
    table = pd.DataFrame({"q_y": [0.5, np.nan]}, ["a", "b"])
    assert format_markdown(table).replace(" ", "").splitlines()[2:] == ["|a|0.5000|", "|b||"]
    assert "a & 0.5000 \\\\\nb &  \\\\" in tables.format_latex(table)


def test_focus_stack_is_registered_to_middle_frame():
    scene = samples.load_sample("focus", "truth")
    frames = benchmark.register_focus_stack(
        [scene[:200, shift : shift + 300] for shift in (0, 2, 4)]
    )
    border = (200 - len(frames[0])) // 2
    middle = scene[border : 200 - border, 2 + border : 302 - border].astype(int)
    assert border in (5, 6) and all(abs(frame - middle).mean() < 0.5 for frame in frames)


def test_new_metrics_are_added_without_recomputing_stored_ones(
    tiny_benchmark, tmp_path, monkeypatch
):
    monkeypatch.setattr(evaluate, "get_scored_methods", lambda task: {"max": fuse_by_max})
    scores, observations = (pd.read_csv(tiny_benchmark / f"{n}.csv") for n in ("scores", "purpose"))
    is_erased = (scores["method"] == "max") & (scores["size"] == "native")
    scores.assign(q_p=scores["q_p"].mask(is_erased)).to_csv(tmp_path / "scores.csv")
    observations.query("measure != 'halo' or method != 'max'").to_csv(tmp_path / "purpose.csv")
    monkeypatch.delitem(measurements.MEASUREMENTS, "spot_gain")
    monkeypatch.delitem(measurements.MEASUREMENTS, "heat_lost")
    evaluate.update_scores(tmp_path / "scores.csv", ["infrared"], include_msrs=False)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), scores)
    actual = tables.read_task_metrics("infrared", tmp_path / "purpose.csv")
    pd.testing.assert_frame_equal(actual, tables.read_task_metrics("infrared"))


def test_task_metric_with_missing_scene_is_nan(tiny_benchmark, tmp_path):
    rows = pd.read_csv(tiny_benchmark / "purpose.csv")
    rows.query("not (method == 'max' and scene == 'cup_1' and measure == 'heat_lost')").to_csv(
        tmp_path / "purpose.csv"
    )
    table = tables.read_task_metrics("infrared", tmp_path / "purpose.csv")
    assert table["heat_lost"].isna().to_dict() == {"max": True, "mean": False, "copy first": False}


def test_several_directories_get_a_row_each(results, command):
    status, text, _ = command("compare", "mine", "pairs/a", "--task", "infrared", "--format", "csv")
    table = pd.read_csv(io.StringIO(text), index_col="method")
    assert status == 0 and table["q_abf"]["mine"] == table["q_abf"]["max"]
    assert table["q_abf"]["a"] == table["q_abf"]["copy first"]
    assert table["gain"]["a"] == table["gain"]["copy first"]
    for arguments in (["mine", "mine"], ["mine", "pairs/a", "--name", "only"]):
        assert command("compare", *arguments, "--task", "infrared")[0] == 2


def test_msrs_results_may_keep_original_file_names(results, tmp_path):
    (results / "cup_2.png").rename(results / "01N.png")
    table = transfuse.compare(results, "infrared", dataset="MSRS")
    assert table["q_p"].notna().sum() == 1  # the stored rows omit FMI and Q_P
    table = table.drop(columns=["fmi_wavelet", "q_p"])
    assert table.loc["yours", "heat_lost":"rank"].equals(table.loc["max", "heat_lost":"rank"])
    with pytest.raises(transfuse.InputError, match="neither a directory nor one of test, msrs"):
        transfuse.compare(results, "infrared", dataset="msr")


def test_text_table_names_metrics_that_rank_excludes(results, command):
    (results / "cup_2.png").replace(results / "01N.png")
    status, text, _ = command("compare", "mine", "--task", "infrared", "--dataset", "msrs")
    assert status == 0 and "The rank excludes fmi_wavelet, q_p," in text
    (results / "01N.png").replace(results / "cup_2.png")
    status, text, _ = command("compare", "mine", "--task", "infrared")
    assert status == 0 and "The rank excludes" not in text


def test_gain_on_unstored_metric_requires_second_result(tiny_benchmark):
    compare_on_q_p = partial(transfuse.compare, task="infrared", dataset="msrs", metric="q_p")
    with pytest.raises(transfuse.InputError, match="'q_p' is not stored for the data set 'msrs'"):
        compare_on_q_p(fuse_by_max)
    table = compare_on_q_p({"first": fuse_by_max, "second": lambda frames: frames[0]})
    assert table["gain"]["second"] == pytest.approx(table["q_p"]["first"] - table["q_p"]["second"])


def test_directory_of_pairs_runs_default_methods_and_controls(results, tmp_path):
    for old, new in (("a", "ir"), ("b", "vi")):
        (tmp_path / "pairs" / old / "cup_1.png").unlink()
        (tmp_path / "pairs" / old).rename(tmp_path / "pairs" / new)
    table = transfuse.compare(results, "infrared", dataset=tmp_path / "pairs")
    assert set(table.index) == {"yours", "learned-pyramid", "transfuse", *tables.CONTROLS}
    assert table.loc["yours", "heat_lost":"rank"].equals(table.loc["max", "heat_lost":"rank"])
    stored = tables.read_scores("infrared").set_index(["scene", "method"]).loc[("cup_2", "mean")]
    assert table["q_abf"]["mean"] == stored["q_abf"]
    assert table["spot_gain"]["mean"] == pytest.approx(0.5, abs=0.05)


def test_interrupted_run_resumes_and_changed_result_is_rescored(results, monkeypatch):
    score_pair, scored_widths = scoring.score_pair, []

    def record_and_interrupt_once(job):
        scored_widths.extend(request.fused.shape[1] for request in job.requests.values())
        if job.requests and len(scored_widths) == 2:
            raise KeyboardInterrupt
        return score_pair(job)

    monkeypatch.setattr(scoring, "score_pair", record_and_interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        transfuse.compare(results, "infrared")
    table = transfuse.compare(results, "infrared")
    assert scored_widths == [200, 150, 150] and table["gain"]["max"] == 0
    shutil.copy("pairs/a/cup_1.png", results)
    assert transfuse.compare(results, "infrared")["gain"]["max"] != 0
    assert scored_widths == [200, 150, 150, 200]


def test_worker_processes_return_serial_outcomes_in_order(rng, monkeypatch):
    images = rng.integers(0, 256, (8, 3, 24, 24), np.uint8)
    jobs = [
        scoring.PairJob("focus", [a, b], requests={"f": scoring.Request(f, ["q_abf"])})
        for a, b, f in images
    ]
    jobs[3].requests.clear()  # a scene that was cached
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 2)
    expected = list(enumerate(map(scoring.score_pair, jobs)))
    assert list(scoring.score_pairs(enumerate(jobs), len(jobs))) == expected


def test_ranks_tie_within_round_off():
    table = pd.DataFrame({"q_abf": [0.5, 0.5 + 1e-8, 0.6, np.nan], "q_cv": [3, 2, 1, 0]})
    ranks = tables.compute_ranks(table).fillna(0)
    assert ranks.to_dict("list") == {"q_abf": [2.5, 2.5, 1, 0], "q_cv": [4, 3, 2, 1]}


def test_frames_too_small_for_ghost_patch_give_nan(rng):
    frames = list(rng.integers(0, 256, (2, 32, 32), np.uint8))
    trial = measurements.Trial("exposure", frames, frames[0], fuse_by_max)
    [(name, value)] = measurements.run_measurements(trial, ["ghost_db"])
    assert name == "ghost_db" and np.isnan(value)
