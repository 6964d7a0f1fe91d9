"""Extra nbval items, run in each notebook's kernel after its cells: controls and answers."""

import re
from collections import defaultdict

import nbformat
import pytest
from nbval.plugin import IPyNbCell, IPyNbFile

DETAILS_BLOCK = re.compile(r"<details>.*?</details>", re.DOTALL)
PYTHON_BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
CHANGE_CONTROLS = """
def change_controls():
    from ipywidgets.widgets.widget import _instances

    for panel in list(_instances.values()):
        if "figure-controls" not in getattr(panel, "_dom_classes", ()):
            continue
        control, *_, output = panel.children
        before = output.outputs
        if hasattr(control, "options"):
            control.index = 0 if control.index else 1
        elif hasattr(control, "max"):
            control.value = control.min if control.value == control.max else control.max
        else:
            control.value = not control.value
        assert output.outputs != before, f"{control.description} did not redraw its figure"
        print(control.description)

change_controls()
"""


class CellWithRequiredOutput(IPyNbCell):
    def runtest(self):
        super().runtest()
        assert self.test_outputs, "expected a figure or printed values, got no output"


def list_extra_items(cells):
    """Yield (name, code) for the notebook's controls, and for each exercise's answer."""
    if any(re.search(r"^show_controls\(", cell.source, re.MULTILINE) for cell in cells):
        yield "Controls", CHANGE_CONTROLS
    markdown = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    for number, details in enumerate(DETAILS_BLOCK.findall(markdown), 1):
        if blocks := PYTHON_BLOCK.findall(details):
            yield f"Answer {number}", "\n".join(blocks)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if isinstance(collector, IPyNbFile) and report.passed:
        for name, code in list_extra_items(collector.nb.cells):
            item = CellWithRequiredOutput.from_parent(
                collector,
                name=name,
                cell_num=len(report.result),
                cell=nbformat.v4.new_code_cell(code),
                options=defaultdict(bool),
            )
            report.result.append(item)
    return report
