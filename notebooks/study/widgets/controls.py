"""Widgets with a static figure as a fallback, for readers without a running kernel."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import ipywidgets as w
import matplotlib.pyplot as plt
from IPython.display import display
from IPython.utils.capture import capture_output

MimeBundle = dict[str, Any]
CAPTION = "Run this cell in JupyterLab to use its controls."
# A saved widget output refers to a model that a new kernel lacks, and JupyterLab then shows an
# error instead of the output's other MIME types. So the figure is a separate output, after the
# widget's. These rules hide it while the widget is live, and replace the error with CAPTION.
WIDGET_OUTPUT = ".jp-OutputArea-child:has(style.widget-fallback) + .jp-OutputArea-child"
STALE_WIDGET = f"{WIDGET_OUTPUT} > .jupyter-widgets:not(:has(*))"
FALLBACK_STYLE = f"""<style class="widget-fallback">
{WIDGET_OUTPUT}:has(.live-widget) + .jp-OutputArea-child {{ display: none }}
{STALE_WIDGET} {{ font-size: 0 }}
{STALE_WIDGET}::before {{ content: "{CAPTION}"; font-size: var(--jp-content-font-size1) }}
</style>"""


def show_with_fallback(widget: w.DOMWidget, fallback: MimeBundle) -> None:
    """Display `widget` while its kernel runs, and `fallback` otherwise, as on GitHub."""
    widget.add_class("live-widget")
    display({"text/html": FALLBACK_STYLE, "text/plain": ""}, raw=True)
    display(widget._repr_mimebundle_() | {"text/plain": CAPTION}, raw=True)
    display(fallback, raw=True)


def build_row(widgets: Sequence[w.Widget]) -> w.HBox:
    """Return a row of widgets that wraps in a narrow window, instead of shrinking them."""
    return w.HBox(widgets, layout={"flex_flow": "row wrap"})


def set_visible(widget: w.DOMWidget, is_visible: bool) -> None:
    """Show `widget`, or remove it from the layout."""
    widget.layout.display = None if is_visible else "none"


def build_output(bundle: MimeBundle) -> dict[str, Any]:
    """Wrap a MIME bundle as an entry of `ipywidgets.Output.outputs`."""
    return {"output_type": "display_data", "data": bundle, "metadata": {}}


def capture_outputs(draw: Callable[..., object], **arguments: Any) -> list[MimeBundle]:
    """Call `draw` without displaying anything. Return its figures, and then its printed text."""
    with capture_output(stderr=False) as captured:
        draw(**arguments)
        plt.show()
    return [output.data for output in captured.outputs] + [{"text/plain": captured.stdout}]


def show_controls(draw: Callable[..., object], **controls: Any) -> None:
    """Like `ipywidgets.interact`, for a function that draws one figure. Starts from its defaults.

    A control is a range (low, high[, step]), a list of choices, or a widget. Unlike `interact`,
    an exception in the first call fails the cell, so that the tests detect it.
    """
    parameters, widgets, output = signature(draw).parameters, {}, w.Output()
    for name, control in controls.items():
        widget = w.interactive.widget_from_abbrev(control, parameters[name].default)
        widget.description, widget.style.description_width = widget.description or name, "initial"
        if widget.has_trait("continuous_update"):
            widget.continuous_update = False
        widgets[name] = widget

    def redraw() -> None:
        values = {name: widget.value for name, widget in widgets.items()}
        output.outputs = list(map(build_output, capture_outputs(draw, **values)))

    def handle_change(_change: object) -> None:
        with output:  # displays an exception below the controls
            redraw()

    redraw()
    for widget in widgets.values():
        widget.observe(handle_change, "value")
    panel = w.VBox([*widgets.values(), output])
    panel.add_class("figure-controls")
    show_with_fallback(panel, output.outputs[0]["data"])
