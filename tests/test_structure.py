"""Lazy imports, notebook links, and adding a method. `lint-imports` checks the layers."""

import re
import subprocess
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest

from study import CHECKOUT
from study.figures import drawing
from study.widgets.explorer import Explorer
from transfuse import methods


def test_import_transfuse_defers_heavy_imports_and_exposes_documented_submodules():
    code = """
import sys, transfuse
assert not {"numpy", "torch"} & sys.modules.keys()
assert transfuse.metrics.METRICS and transfuse.methods.METHODS and transfuse.store.shipped
assert {"fuse", "create_model", "metrics"} <= set(dir(transfuse))
assert all(getattr(transfuse, name) for name in transfuse.__all__)
assert not hasattr(transfuse, "unknown")"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_study_modules_changes_no_display_settings():
    root = CHECKOUT / "notebooks"
    files = set(root.glob("study/**/*.py"))
    files.remove(root / "study/scores/detector.py")  # it runs in an environment of its own
    paths = (file.relative_to(root).with_suffix("") for file in sorted(files))
    module_names = ", ".join(".".join(path.parts).removesuffix(".__init__") for path in paths)
    code = f"""
import matplotlib.pyplot as plt, numpy as np, pandas as pd
def get_settings():
    return dict(plt.rcParams), np.get_printoptions(), pd.describe_option("display", False)
before = get_settings()
import {module_names}
assert get_settings() == before"""
    subprocess.run([sys.executable, "-c", code], cwd=root, check=True)


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebook_links_point_to_existing_files(path):
    cells = nbformat.read(path, as_version=4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    prose = re.sub(r"```.*?```|`.*?`|\$\$.*?\$\$|\$.*?\$", "", prose, flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert links and [link for link in links if not (path.parent / link).exists()] == []


@pytest.fixture
def new_methods(monkeypatch):
    """Register methods as docs/methods.md describes: a function, and entries in METHODS."""

    def fuse_darkest(stack):
        return methods.Fused(np.minimum.reduce(list(stack.lumas())))

    module = SimpleNamespace(fuse_darkest=fuse_darkest)
    monkeypatch.setitem(sys.modules, "transfuse.methods.mine", module)
    for name in ("darkest", *(f"another {n}" for n in range(20))):
        monkeypatch.setitem(methods.METHODS, name, methods.Method("mine.fuse_darkest"))


def test_new_method_is_available_in_cli_and_explorer(new_methods, command):
    sources = [CHECKOUT / "data/samples/medical" / f"{n}.png" for n in ("t1", "proton_density")]
    assert command("fuse", *sources, "--task=medical", "--method=darkest", "-o", "f.png")[0] == 0
    explorer = Explorer(beside="darkest")
    explorer.task.value = "medical"
    explorer.fuse_button.click()
    expected = np.minimum(*(plt.imread(path) for path in sources))
    np.testing.assert_allclose(plt.imread("f.png"), expected)
    np.testing.assert_allclose(explorer.panels[1].result / 255, expected, atol=1e-6)


def test_plots_give_each_method_a_unique_style_and_escape_labels(new_methods, rng):
    styles = {tuple(drawing.get_method_style(name).values()) for name in methods.METHODS}
    assert len(styles) == len(methods.METHODS)
    label = r"costs $\nonsense{$"  # an error, if it were read as mathematics
    figure, ax = plt.subplots()
    drawing.draw_paired_gains(
        ax, {name: rng.random(5) for name in [*methods.METHODS, label]}, "gain"
    )
    for drawn in (figure, drawing.draw_grid({label: np.zeros((4, 4))})):
        drawn.canvas.draw()
        plt.close(drawn)
    assert ax.get_yticklabels()[-1].get_text() == label
