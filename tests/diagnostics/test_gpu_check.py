"""`transfuse gpu-check`, on the CPU if there is no GPU."""

import json
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import transfuse
from transfuse import store
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.diagnostics import agreement, retraining, timing
from transfuse.training.recipes import get_recipe

CPU = torch.device("cpu")


def test_gpu_check_passes_on_available_device(command, tmp_path):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    status, out, _ = command("gpu-check", "--device", device, "--no-benchmark", "-o", "out")
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert status == 0 and out.count(" ok") == len(report["agreement"]) == 13


def test_disagreement_exits_1_without_retraining(command, monkeypatch, tmp_path):
    monkeypatch.setattr(
        agreement, "fuse", lambda frames, **options: frames[int(frames[0].dtype == np.uint8)]
    )
    status, out, _ = command("gpu-check", "--device=cpu", "--minutes=5", "-o", "out")
    assert status == 1 and "FAILED" in out
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["report.json"]


def test_planned_steps_are_proportional_to_time_budget(monkeypatch):
    monkeypatch.setattr(retraining, "measure_min_time", lambda function, time_budget: 0.05)
    short, long = (
        retraining.plan_recipe("edge", s, CPU, ImageDirectory.bundled()).steps for s in (10, 100)
    )
    assert 0 < short * 0.05 < 10 and long == pytest.approx(10 * short, abs=10)


def test_plan_uses_simulated_pairs_if_public_pairs_are_missing(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TRANSFUSE_DATA", str(tmp_path))
    monkeypatch.setattr(retraining, "measure_min_time", lambda function, time_budget: 0.05)
    monkeypatch.setattr(
        retraining, "read_shipped_recipe", lambda name: get_recipe(name, "cpu", size=64)
    )
    assert (
        retraining.plan_recipe("learned-pyramid", 10, CPU, ImageDirectory.bundled()).real_pairs == 0
    )
    assert "simulated pairs only" in capsys.readouterr().out


def test_retraining_stops_at_deadline_and_resumes(tmp_path, monkeypatch, rng):
    (photos := tmp_path / "photos").mkdir()
    for name in "abc":
        Image.fromarray(rng.integers(0, 256, (96, 96), np.uint8)).save(photos / f"{name}.png")
    monkeypatch.setattr(retraining, "TIME_FRACTIONS", {"sesf": 0.5, "learned-pyramid": 0.5})
    unfinished = list(retraining.retrain(tmp_path, time.monotonic() - 1, CPU, photos, None))
    assert (
        all(row["weights"].startswith("unfinished") for row in unfinished) and len(unfinished) == 2
    )

    def retrain_for(steps):
        def plan_recipe(name, *_):
            return replace(
                retraining.read_shipped_recipe(name), steps=steps, batch=1, real_pairs=0.0
            )

        monkeypatch.setattr(retraining, "plan_recipe", plan_recipe)
        return list(retraining.retrain(tmp_path, time.monotonic() + 3600, CPU, photos, None))

    retrain_for(2)
    (tmp_path / "sesf" / "weights.safetensors").unlink()  # as if it had been interrupted
    rows = retrain_for(3)
    assert store.read_record(rows[0]["weights"])["recipe"]["network"] == {"attention": "se"}
    assert [store.read_record(row["weights"])["step"] for row in rows] == [
        2,
        2,
    ]  # as in the first plan
    assert rows[0]["shipped"]["clean_db"] > rows[0]["new"]["clean_db"]


def test_timings_compare_training_and_each_network_with_eager_baseline(tmp_path, monkeypatch):
    seconds = iter(range(1, 9))
    monkeypatch.setattr(
        timing, "measure_min_time", lambda function, time_budget: (function(), next(seconds))[1]
    )
    timing.write_timings(
        timing.benchmark_against_eager(CPU, size=(96, 80), count=1), tmp_path / "speed.csv", CPU
    )
    table = pd.read_csv(tmp_path / "speed.csv")
    assert table["interface"].tolist() == ["training", "plain", "plain", "plain"]
    assert table["method"][1:].tolist() == list(timing.NETWORKS)
    assert table["ratio"].tolist() == pytest.approx([1 / 2, 3 / 4, 5 / 6, 7 / 8], abs=1e-3)


@pytest.mark.parametrize("method, task", timing.NETWORKS.items())
def test_eager_baseline_computes_same_image_as_fuse(method, task):
    pair = list(timing.generate_frames(task, (160, 128)))
    baseline = timing.create_eager_fusion(method, task, CPU)(pair).transpose(1, 2, 0) * 255
    assert np.abs(baseline - transfuse.fuse(pair, task, method, align=False)).mean() < 0.6


def test_server_modules_import_without_optional_packages():
    script = """
import sys
blocked = ["study", "IPython", "matplotlib", "OpenImageIO", "imagecodecs", "pywt"]
sys.modules.update(dict.fromkeys(blocked))
import transfuse.diagnostics, transfuse.training.run, transfuse.datasets.catalogue
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
