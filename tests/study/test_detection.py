"""Matching detections to labels, and the statistics on them. The detector itself is replaced."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from study.scores import detection
from transfuse.datasets import catalogue
from transfuse.evaluation.candidates import Candidate, get_builtin_method
from transfuse.evaluation.tables import read_table


def test_each_box_is_matched_once_by_most_confident_detection():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10]], float)
    detections = np.array([[0.6, 0, 0, 10, 10], [0.9, 0, 0, 10, 6], [0.8, 20, 0, 30, 4]])
    assert detection.match_detections(detections, boxes) == [(0.9, 1), (0.8, 0), (0.6, 0)]


def test_recall_and_average_precision_match_known_values():
    rows = pd.DataFrame(
        [
            ("x", "new", 3, 0.9, 1), ("x", "new", 3, 0.8, 0), ("x", "new", 3, 0.5, 1),
            ("y", "new", 1, 0.75, 1),
            ("x", "copy first", 3, np.nan, 0), ("y", "copy first", 1, np.nan, 0),
            ("x", "unfinished", 3, 0.9, 1),
        ],
        columns=["scene", "method", "person_count", "confidence", "is_match"],
    )  # fmt: skip
    table = detection.summarise_detections(rows)
    assert list(table.index) == ["new", "copy first"]
    assert table.loc["new", :"ap50"].tolist() == [2, 1, 0.5, (1 + 3 / 4 + 3 / 4) / 4]
    # A resample holds x twice, y twice, or both.
    assert table.loc["new", "recall_gain":"recall_high"].tolist() == pytest.approx([0.5, 1 / 3, 1])


def test_update_detections_scales_labels_and_resumes(tmp_path, monkeypatch):
    splits = {"detection": {}, "detection_boxes": {}}
    for scene, labels in {"person": "0 0.5 0.5 0.2 0.4\n", "car": "2 0.5 0.5 0.2 0.4\n"}.items():
        Image.new("L", (100, 50)).save(tmp_path / "image.png")
        (tmp_path / scene).write_text(labels)
        splits["detection"][scene] = dict.fromkeys("ab", tmp_path / "image.png")
        splits["detection_boxes"][scene] = {"boxes": tmp_path / scene}
    monkeypatch.setattr(catalogue, "scenes", lambda task, split: splits[split])
    candidates = {"max": Candidate(get_builtin_method("infrared", "max"), is_builtin=True)}
    path = tmp_path / "detection.csv"
    detection.update_detections(path, candidates, lambda _: np.array([[0.9, 40, 15, 60, 35]]))
    detection.update_detections(path, candidates, pytest.fail)
    assert read_table(path)[["scene", "person_count", "is_match"]].values.tolist() == [
        ["person", 1, 1]
    ]
