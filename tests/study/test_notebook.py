"""The helpers that the notebooks share, and the bundled samples."""

import numpy as np
import pytest
from PIL import Image

from study import CHECKOUT, SAMPLES, notebook, samples
from transfuse import InputError

DEFAULTS = 'device = "auto"  # or "cpu"\nsteps = 0\n'


@pytest.mark.parametrize(
    "cells",
    [
        ["", DEFAULTS, "import torch"],
        ["", DEFAULTS, '# Parameters\nsteps = 5\ndevice = "cuda"\n', "other = 1"],
        ["", DEFAULTS, '# Parameters\ndevice = {\n    "stpes": 1,\n}\n'],
    ],
    ids=["not injected", "known names", "multi-line value"],
)
def test_validate_parameters_accepts_declared_names(cells):
    assert notebook.validate_parameters(cells) is None


def test_validate_parameters_rejects_misspelt_name_and_lists_known_names():
    with pytest.raises(InputError, match="stpes.*steps"):
        notebook.validate_parameters(["", DEFAULTS, "# Parameters\nstpes = 5\n", "stpes = 1"])


def test_parse_flag_accepts_strings_and_rejects_other_values():
    values = [True, "true", "True", False, "false"]
    assert list(map(notebook.parse_flag, values)) == [True, True, True, False, False]
    with pytest.raises(InputError, match="maybe"):
        notebook.parse_flag("maybe")


def test_resolve_input_path_tries_working_directory_then_repository_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert notebook.resolve_input_path("data/samples") == CHECKOUT / "data" / "samples"
    (tmp_path / "data" / "samples").mkdir(parents=True)
    assert notebook.resolve_input_path("data/samples") == tmp_path / "data" / "samples"
    with pytest.raises(InputError) as error:
        notebook.resolve_input_path("missing")
    assert all(str(base / "missing") in str(error.value) for base in (tmp_path, CHECKOUT))


def test_write_simulated_reproduces_bundled_samples(tmp_path):
    samples.write_simulated(tmp_path)
    paths = list(tmp_path.glob("*/*.png"))
    assert len(paths) == 11
    for path in paths:
        bundled = np.asarray(Image.open(SAMPLES / path.relative_to(tmp_path)), float)
        assert np.abs(bundled - Image.open(path)).mean() < 0.01, path  # rounding may differ
