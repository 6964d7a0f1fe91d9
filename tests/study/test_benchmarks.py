"""What the benchmarks count, select and store. No timing is asserted."""

import shutil

import pandas as pd
import pytest
import torch

from study import RESULTS
from study.speed import benchmarks, roofline, schedule
from transfuse.base.tasks import TASKS


@pytest.fixture
def timing_directory(tmp_path, monkeypatch):
    """A copy of the stored tables. Every benchmark reports 123 seconds without running."""
    for name in ("speed.csv", "speed_pairs.csv"):
        shutil.copy(RESULTS / name, tmp_path)
    result = {"seconds": 123.0}
    monkeypatch.setattr(
        schedule, "measure_case", lambda **case: schedule.format_case(case) | result
    )
    monkeypatch.setattr(
        benchmarks, "measure_public_pairs", lambda names: [{"method": n} | result for n in names]
    )
    return tmp_path


def test_memory_traffic_counts_reads_and_writes_but_not_views():
    tensor = torch.ones(100)
    with roofline.MemoryTrafficCounter() as counter:
        (tensor + tensor).view(10, 10).t()
    assert counter.byte_count == 3 * 400


def test_measure_case_returns_time_and_ratio_to_baseline():
    row = schedule.measure_case("api", task="focus", method="mean", size=(64, 48))
    assert (row["interface"], row["size"], row["yardstick"]) == ("api", "64x48", "OpenCV Mertens")
    assert row["ratio"] == row["seconds"] / row["yardstick_seconds"]


def test_cases_cover_default_method_on_every_task():
    cases = {
        (case["task"], case["size"])
        for case in schedule.list_cases()
        if case["interface"] == "api" and case["method"] == schedule.DEFAULT_METHOD
    }
    expected = {(task, size) for task in TASKS for size in ((520, 520), (2048, 1536))}
    assert cases >= expected | {("infrared", (640, 480))}


@pytest.mark.parametrize(
    "selection, file_name, expected_count",
    [
        ({"interface": ["api"], "method": ["edge"], "size": ["2048x1536"]}, "speed.csv", 1),
        ({"interface": ["real"], "method": ["learned-pyramid"]}, "speed.csv", 4),
        ({"interface": ["pairs"], "method": ["edge"]}, "speed_pairs.csv", 2),
    ],
)
def test_update_timings_replaces_only_selected_rows(
    timing_directory, selection, file_name, expected_count
):
    assert schedule.update_timings(timing_directory, **selection) == expected_count
    before, after = (pd.read_csv(path / file_name) for path in (RESULTS, timing_directory))
    is_new = after["seconds"] == 123
    assert is_new.sum() == expected_count
    kept = after[~is_new].merge(before)  # equal in every column, `hardware` included
    replaced_count = expected_count * (38 if file_name == "speed_pairs.csv" else 1)
    assert len(kept) == (~is_new).sum() == len(before) - replaced_count


def test_update_timings_without_selection_measures_every_case(timing_directory):
    schedule.update_timings(timing_directory)
    table = pd.read_csv(timing_directory / "speed.csv")
    assert list(table["seconds"]) == [123] * len(list(schedule.list_cases()))
