"""The JupyterLab that `make lab` starts, and the widgets in it, in a real browser."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import transfuse
from study import CHECKOUT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
SETTINGS = {
    "ServerApp": {"ip": "127.0.0.1", "allow_root": True},
    "LabApp": {
        "open_browser": False,
        "expose_app_in_browser": True,
        "news_url": None,
        "extension_manager": "readonly",
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    },
}
TIMEOUT_MS = 120_000
IMPORT_STUDY = f"import sys; sys.path.insert(0, {str(CHECKOUT / 'notebooks')!r})"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium on the PATH")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of what JupyterLab serves, since it saves the notebooks that it runs."""
    root = tmp_path_factory.mktemp("clone")
    for directory in (".jupyter", "docs", "notebooks"):
        shutil.copytree(CHECKOUT / directory, root / directory)
    shutil.copy(CHECKOUT / "Makefile", root)
    return root


@pytest.fixture(scope="module")
def lab(clone, tmp_path_factory):
    """Run `make lab` with this Python. Yield a browser, and a function from a path to its URL."""
    token, home = secrets.token_hex(), tmp_path_factory.mktemp("jupyter")
    (home / "jupyter_config.json").write_text(json.dumps(SETTINGS))
    directory_variables = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    environment = {"JUPYTER_TOKEN": token, "PATH": os.defpath} | dict.fromkeys(
        directory_variables, str(home)
    )
    make = [shutil.which("make"), "-o", ".venv/installed", f"BIN={Path(sys.executable).parent}"]
    server = subprocess.Popen(
        [*make, "lab"], cwd=clone, env=os.environ | environment, process_group=0
    )
    try:
        while not list(home.glob("jpserver-*-open.html")):
            assert server.poll() is None, "make lab exited"
            time.sleep(0.1)
        url = json.loads(next(home.glob("jpserver-*.json")).read_text())["url"]
        with sync_playwright() as playwright:
            expect.set_options(timeout=TIMEOUT_MS)
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
            yield browser, lambda path: f"{url}lab/tree/{path}?reset&token={token}"
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(60)


@pytest.fixture
def open_notebook(lab, clone, request):
    """A function that creates a notebook from `cells`, opens it, runs it, and returns the page."""
    browser, get_url = lab
    page = browser.new_page(viewport={"width": 1500, "height": 1400})
    page.set_default_timeout(TIMEOUT_MS)

    def open_and_run(cells):
        name, kernel = request.node.name, {"name": "python3", "display_name": "Python 3"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, clone / "notebooks" / f"{name}.ipynb")
        page.goto(get_url(f"notebooks/{name}.ipynb"))
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
        page.wait_for_function(f"{session}?.kernel?.status == 'idle'")
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => 0)")
        return page

    yield open_and_run
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    page.close()


@pytest.fixture
def explorer(open_notebook):
    code = f"""{IMPORT_STUDY}
import time
from study.widgets import explorer
fusion_of = explorer.fusion_of
# The method "transfuse" never finishes here, so that a test can interrupt it.
explorer.fusion_of = lambda *a, **k: time.sleep(600) if "transfuse" in a else fusion_of(*a, **k)
explorer.Explorer().show()"""
    page = open_notebook(cells=[nbformat.v4.new_code_cell(code)])
    expect(page.get_by_text("Fused 2 frames")).to_be_visible()
    return page


def upload_file(page, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload (").click()
    chooser.value.set_files(path)
    expect(page.locator(".widget-select option", has_text=path.name)).to_be_attached()


def click_button(page, name):
    page.locator("button.widget-button").get_by_text(name, exact=True).first.click()


def set_slider(page, name, value):
    readout = page.locator(".widget-slider", has_text=name).locator(".widget-readout")
    readout.fill(value)
    readout.press("Enter")


def test_lab_runs_cells_opens_links_and_has_command_on_path(open_notebook):
    link = nbformat.v4.new_markdown_cell("[the methods](../docs/methods.md)")
    page = open_notebook(cells=[link, nbformat.v4.new_code_cell("print(6 * 7, 'ran')")])
    expect(page.get_by_text("42 ran")).to_be_visible()
    page.get_by_role("link", name="the methods").click()
    expect(page.locator(".jp-MarkdownViewer h1")).to_contain_text("Methods")
    page.evaluate(
        """async () => {
            const terminal = await jupyterapp.serviceManager.terminals.startNew();
            window.printed = "";
            terminal.messageReceived.connect((_, message) => { printed += message.content; });
            terminal.send({type: "stdin", content: ["transfuse --help\\r"]});
        }"""
    )
    page.wait_for_function("/Usage: transfuse|not found/.test(printed)")
    assert "Usage: transfuse" in page.evaluate("printed")


def test_source_listing_keeps_its_lines_in_narrow_window(open_notebook):
    code = f"{IMPORT_STUDY}\nfrom study import notebook\nnotebook.show_source(notebook.parse_flag)"
    page = open_notebook(cells=[nbformat.v4.new_code_cell(code)])
    listing = page.locator(".jp-OutputArea pre", has_text="def parse_flag")
    line_height = float(listing.evaluate("e => getComputedStyle(e).lineHeight").removesuffix("px"))
    height = listing.bounding_box()["height"]
    page.set_viewport_size({"width": 800, "height": 900})
    page.wait_for_function("e => e.scrollWidth > e.clientWidth", arg=listing.element_handle())
    assert listing.bounding_box()["height"] < height + line_height  # allows for a scroll bar


def test_control_redraws_figure_and_static_figure_survives_new_kernel(open_notebook):
    code = f"""{IMPORT_STUDY}
import matplotlib.pyplot as plt
from study.widgets.controls import show_controls
show_controls(lambda slope=0.5: plt.plot([0, slope]), slope=(0.0, 1.0))"""
    page = open_notebook(cells=[nbformat.v4.new_code_cell(code)])
    expect(page.locator(".figure-controls img")).to_be_visible()
    figure = page.locator(".jp-OutputArea img:visible")
    expect(figure).to_have_count(1)
    before = figure.get_attribute("src")
    set_slider(page, "slope", "0.1")
    expect(figure).not_to_have_attribute("src", before)

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    page.reload()
    stale_widget = page.get_by_text("model not found")
    expect(stale_widget).to_have_css("font-size", "0px")
    expect(figure).to_have_attribute("src", before)


def test_explorer_controls_are_usable_in_narrow_window_and_stop_is_reported(explorer):
    page = explorer
    page.set_viewport_size({"width": 900, "height": 1400})
    expect(page.get_by_role("combobox", name="Align")).to_have_value("task's default")
    for slider in page.locator(".widget-slider .slider-container").all():
        assert slider.bounding_box()["width"] > 100
    page.get_by_role("combobox", name="Method").select_option(label="transfuse")
    expect(page.get_by_text("Fusing with transfuse")).to_be_visible()
    page.evaluate("jupyterapp.commands.execute('kernelmenu:interrupt')")
    expect(page.get_by_text("Stopped.")).to_be_visible()


def test_explorer_uploads_fuses_downloads_and_saves(explorer, clone, tmp_path, pair, rng):
    page, paths = explorer, [tmp_path / name for name in ("<b>a.png", "near.png", "far.png")]
    paths[0].write_bytes(rng.bytes(12_000_000))  # not an image, and above Tornado's default limit
    for image, path in zip(pair, paths[1:], strict=True):
        Image.fromarray(image).save(path)
    for path in paths:
        upload_file(page, path)
    click_button(page, "Fuse")
    expect(page.get_by_text("Error: <b>a.png:")).to_be_visible()

    click_button(page, "Remove")
    expect(page.get_by_role("button", name="Upload (2)")).to_be_visible()
    page.get_by_role("combobox", name="Method").select_option(label="edge")
    click_button(page, "Fuse")
    expect(page.get_by_text("Fused 2 frames")).to_be_visible()
    for text in ("focus, edge", "focus, mean"):
        expect(page.locator(".widget-html", has_text=text)).to_contain_text("near.png + far.png")

    image = page.locator("img.widget-image").first
    for name, value in (("Wipe", "20"), ("Zoom", "4")):
        before = image.get_attribute("src")
        set_slider(page, name, value)
        expect(image).not_to_have_attribute("src", before)

    expected, name = transfuse.fuse(pair, "focus", "edge"), "near_focus_edge.png"
    with page.expect_download() as download:
        click_button(page, "Download")
    assert download.value.suggested_filename == name
    np.testing.assert_array_equal(Image.open(download.value.path()), expected)
    click_button(page, "Save")
    expect(page.locator(".widget-html", has_text="Saved")).to_be_visible()
    np.testing.assert_array_equal(Image.open(clone / "notebooks" / name), expected)
    click_button(page, "Save")
    expect(page.get_by_text("already exists; ticking “Replace” replaces it")).to_be_visible()
    page.screenshot(path=tmp_path / "explorer.png")
