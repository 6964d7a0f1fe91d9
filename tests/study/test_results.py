"""The committed results must come from the current code and weights, and reach their goals."""

import re
from itertools import product

import nbformat
import pandas as pd
import pytest

from study import CHECKOUT, RESULTS, pages
from study.scores import detection, evaluate, report, tables
from study.scores.scored_methods import (
    MSRS_METHODS,
    compute_weights_hash,
    get_extra_methods,
    get_scored_methods,
)
from transfuse import store
from transfuse.base.tasks import TASKS
from transfuse.datasets import catalogue
from transfuse.evaluation.tables import KEY, STORED, read_table

SCORES, OBSERVATIONS = read_table(RESULTS / "scores.csv"), read_table(RESULTS / "purpose.csv")
SCORED_METHODS = [(task, name) for task in TASKS for name in get_scored_methods(task)]


def read_mean(task, method, metric, dataset="test"):
    rows = tables.read_scores(task, dataset=dataset)
    return tables.compute_means(rows, [metric]).loc[method, metric]


def list_scenes(task, split):
    rows = catalogue.read_manifest("scenes")
    return {row["scene"] for row in rows if (row["task"], row["split"]) == (task, split)}


@pytest.mark.parametrize("task, name", SCORED_METHODS)
def test_method_reproduces_stored_scores_on_bundled_pair(task, name):
    [row] = evaluate.score_bundled_pair(task, {name: get_scored_methods(task)[name]})
    stored = SCORES.query("task == @task and method == @name and size == 'sample'")
    assert len(stored) == 1 and evaluate.matches_stored_row(row, stored.iloc[0]), "run make results"


@pytest.mark.parametrize("task", TASKS)
def test_stored_test_rows_are_complete_and_from_shipped_weights(task):
    test = list_scenes(task, "test")
    for name in get_scored_methods(task):
        rows = SCORES.query("task == @task and method == @name and size != 'sample'")
        assert sorted(rows["scene"]) == sorted([*test, *test]), name
        assert set(rows["weights"]) == {compute_weights_hash(name)}, name
    hard = {
        "exposure": list_scenes(task, "hard") | list_scenes(task, "artifacts"),
        "focus": list_scenes(task, "hard") | {"pcb"},
    }
    for name in get_scored_methods(task) | get_extra_methods(task):
        rows = OBSERVATIONS.query("task == @task and method == @name")
        assert set(rows["scene"]) == hard.get(task, test), name
        assert tables.read_task_metrics(task).loc[name].notna().all(), name


@pytest.mark.parametrize("name", MSRS_METHODS)
def test_stored_msrs_rows_are_complete_and_from_shipped_weights(name):
    rows = tables.read_scores("infrared", dataset="msrs").query("method == @name")
    assert set(rows["scene"]) == list_scenes("infrared", "msrs"), "run make results"
    assert set(rows["weights"]) == {compute_weights_hash(name)}, "run make results"
    assert tables.read_task_metrics("infrared", dataset="msrs").loc[name].notna().all()


@pytest.mark.parametrize("name", detection.METHODS)
def test_stored_detections_are_complete_and_from_shipped_weights(name):
    rows = read_table(detection.TABLE).query("method == @name")
    assert rows.groupby("scene")["person_count"].first().sum() == 144, "run make detection"
    assert set(rows["weights"]) == {compute_weights_hash(name)}, "run make detection"


def test_data_results_links_to_packaged_tables():
    assert all((RESULTS / path.name).samefile(path) for path in STORED.glob("*.csv"))


def test_stored_scores_agree_with_independently_computed_ones():
    published, ours = tables.read_published_scores().set_index(KEY), SCORES.set_index(KEY)
    both = ours.index.intersection(published.index)
    assert len(both) == 3 * 98 + 7 * 20
    error = (ours.loc[both, published.columns] / published.loc[both] - 1).abs()
    # The peers' controls were fused on luma, which is the same thing only for grey sources.
    assert error["q_abf"].max() < 2e-3
    grey = error.query("task == 'infrared' or scene.str.match('ct_|brain_')")
    # Q_CB divides round-off by round-off on black, and a pyramid's sums can round either way.
    assert grey["q_cb"].max() < 2e-3 and grey.max(axis=None) < 5e-3
    exact = grey.drop("laplacian", level="method").drop(columns="q_cb")
    ties = ["viff", "fmi_wavelet"]  # on flat areas, round-off decides their comparisons
    assert exact[ties].max(axis=None) < 5e-4 and exact.drop(columns=ties).max(axis=None) < 2e-6


def test_docs_give_origin_of_every_published_method():
    page = (CHECKOUT / "docs" / "peers.md").read_text("utf-8")
    rows = pd.concat(
        [tables.read_published_scores(), tables.read_scores("infrared", dataset="msrs")]
    )
    names = filter(tables.is_outside, set(rows["method"]))
    assert [name for name in names if name.removesuffix(" (published)") not in page] == []


def test_record_of_shipped_transfuse_weights_reaches_goals():
    record = store.read_record(store.shipped("transfuse"))
    assert record["kind"] == "weights" and record["held_out"] == 118
    assert record["figures"]["clean_db"] >= 45 and record["figures"]["repair_db"] >= 3


def test_stored_scores_of_edge_reach_goals():
    for metric, minimum in {"q_abf": 0.742, "q_mi": 1.11, "q_y": 0.985}.items():
        assert read_mean("focus", "edge", metric) >= minimum


# The default's goals, by (task, data set). These tests only read the stored rows. The first
# tests of this file tie those rows to the current code and weights.
AT_MOST = {
    ("infrared", "test"): {"spots_lost": 2, "heat_lost": 3, "dimming": 5},
    ("infrared", "msrs"): {"spots_lost": 2, "heat_lost": 3, "dimming": 3, "halo": 1.5},
    ("medical", "test"): {"spots_lost": 2, "small_spots_lost": 2},
    ("exposure", "test"): {"burnt": 2, "colour_lost": 0.9, "detail_lost": 2, "false_edges": 2},
    ("focus", "test"): {"detail_lost": 1, "false_edges": 0.5, "in_flicker": 0.5},
}
AT_LEAST = {
    ("infrared", "test"): {"spot_gain": 0.8, "q_abf": 0.59},
    ("infrared", "msrs"): {"q_abf": 0.68},
    ("medical", "test"): {"spot_gain": 0.75, "q_abf": 0.68},
    ("exposure", "test"): {"q_abf": 0.77, "mef_ssim": 0.98},
    ("focus", "test"): {"q_abf": 0.744},
}
MISSED = {  # (task, data set, measure); docs/results.md reports each
    ("infrared", "test", "heat_lost"),
    ("infrared", "test", "q_abf"),
    ("infrared", "msrs", "heat_lost"),
    ("medical", "test", "small_spots_lost"),
    ("medical", "test", "q_abf"),
    ("exposure", "test", "q_abf"),
    ("focus", "test", "q_abf"),
}
EXPECTED_FAILURE = pytest.mark.xfail(strict=True, reason="see docs/results.md")
GOALS = [
    pytest.param(*key, measure, marks=EXPECTED_FAILURE if (*key, measure) in MISSED else ())
    for key in AT_MOST
    for measure in AT_MOST[key] | AT_LEAST[key]
]


@pytest.mark.parametrize("task, dataset, measure", GOALS)
def test_stored_rows_of_default_reach_goal(task, dataset, measure):
    default, table = TASKS[task].method, tables.read_task_metrics(task, dataset=dataset)
    value = (
        table[measure][default] if measure in table else read_mean(task, default, measure, dataset)
    )
    assert value >= AT_LEAST[task, dataset].get(measure, value)
    assert value <= AT_MOST[task, dataset].get(measure, value)


@pytest.mark.parametrize("measure", ["halo", "noise", "artifacts_halo", "artifacts_noise"])
def test_stored_exposure_artifacts_are_within_15_percent_of_enfuse(measure):
    values = tables.read_task_metrics("exposure")[measure]
    assert values[TASKS["exposure"].method] <= 1.15 * values["enfuse"]


def test_stored_detections_of_default_include_119_people():
    assert detection.read_detection_summary()["found"][TASKS["infrared"].method] >= 119


def test_stored_row_with_deghosting_reaches_goals():
    row = tables.read_task_metrics("exposure").loc[f"{TASKS['exposure'].method}, ghosts removed"]
    assert row["ghost_db"] >= 33
    assert [name for name, limit in AT_MOST["exposure", "test"].items() if row[name] > limit] == []


def test_headline_row_shows_each_columns_best_and_bolds_only_the_best():
    values = {"learned-pyramid": 2, "transfuse": 9, "edge": 3, "SIBA": 5, "mean": 8, "max": 1}
    row = report.format_headline_row("halo", pd.Series(values))
    assert list(row.values()) == ["2.0", "3.0 `edge`", "5.0 SIBA", "**1.0** `max`"]
    row = report.format_headline_row("q_abf", pd.Series(values))
    assert list(row.values()) == ["2.000", "**9.000** `transfuse`", "5.000 SIBA", "8.000 `mean`"]


def test_default_weights_are_under_one_megabyte():
    assert store.shipped("learned-pyramid").stat().st_size < 1e6


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda p: p.name)
def test_generated_blocks_match_stored_results(page):
    text = page.read_text("utf-8")
    assert pages.fill_generated_blocks(text) == text, "run make docs"


def test_every_block_is_used_and_an_edited_number_is_restored():
    text = "".join(page.read_text("utf-8") for page in pages.PAGES)
    assert set(re.findall(r"<!-- (\w+) -->", text)) == {*pages.BLOCKS, "end"}
    generated = pages.fill_generated_blocks("<!-- headline -->\n<!-- end -->")
    assert f"{read_mean('focus', 'edge', 'q_abf'):.3f}" in generated
    assert pages.fill_generated_blocks(generated.replace("0.", "1.")) == generated


def test_files_exist_for_every_figure_of_both_papers():
    for paper, count in (("transfuse", 8), ("edge", 7)):
        for number, suffix in product(range(1, count + 1), ("pdf", "png")):
            assert len(list(CHECKOUT.glob(f"figures/{paper}_{number}_*.{suffix}"))) == 1


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebooks_are_committed_as_run_in_order(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)) and "widgets" not in notebook.metadata
    assert notebook.metadata.kernelspec.name == "python3"
    assert not re.search(r"[\s\"'(]/(home|root|tmp|work|Users)/", path.read_text("utf-8"))
