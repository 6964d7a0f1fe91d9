"""Helpers that all notebooks share: set-up, parameter parsing, source listings and tables."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import Code, display

from study import CHECKOUT
from study.figures import drawing
from transfuse.base.errors import InputError, require_known, reraise_as_input_error
from transfuse.base.files import PathLike

ASSIGNED_NAME = re.compile(r"^(\w+) = ", re.MULTILINE)


def parse_flag(value: object) -> bool:
    """Parse a boolean parameter. papermill passes `-p name false` as a string, which is truthy."""
    require_known("truth value", str(value).lower(), ("true", "false"))
    return str(value).lower() == "true"


def set_up(font_scale: float = 0.85) -> None:
    """Check papermill's parameters, and apply the study's plotting style."""
    validate_parameters(get_ipython().user_ns["In"])
    drawing.apply_style(font_scale)


def validate_parameters(cells: Sequence[str]) -> None:
    """Raise InputError for a misspelt papermill parameter, which papermill only warns about.

    `cells` holds the source of the executed cells. papermill injects its cell directly after the
    one that assigns the defaults.
    """
    for defaults, injected in pairwise(cells):
        if injected.startswith("# Parameters\n"):
            known = ASSIGNED_NAME.findall(defaults)
            for name in ASSIGNED_NAME.findall(injected):
                require_known("parameter", name, known)


class SourceListing(Code):
    """Highlighted code that scrolls in a narrow window, where JupyterLab would break its lines."""

    def _repr_html_(self) -> str:
        style = "white-space: pre; overflow-x: auto"
        return super()._repr_html_().replace("<pre>", f'<pre style="{style}">')


def show_source(*definitions: Callable[..., Any]) -> Code:
    """Return the source of functions or classes, for display with syntax highlighting."""
    texts = (textwrap.dedent(inspect.getsource(definition)) for definition in definitions)
    return SourceListing("\n\n".join(texts), language="python")


def resolve_input_path(path: PathLike) -> Path:
    """Return the existing file or directory that `path` names, or raise InputError.

    JupyterLab starts a kernel in notebooks/, whereas commands and printed paths start from the
    repository root. A relative path is therefore tried in the working directory, then in the root.
    """
    candidates = dict.fromkeys(
        base / Path(str(path)).expanduser() for base in (Path.cwd(), CHECKOUT)
    )
    for candidate in candidates:
        if candidate.exists():
            return candidate
    raise InputError(f"no such file or directory: {' or '.join(map(str, candidates))}")


def show_table(table: pd.DataFrame) -> None:
    """Display a table in full, without its row numbers and without truncating text."""
    with pd.option_context("display.max_colwidth", None):
        display(
            {"text/html": table.to_html(index=False), "text/plain": table.to_string(index=False)},
            raw=True,
        )


def parse_mapping(value: Any) -> dict[str, Any]:
    """Parse a dict parameter, which papermill passes as a dict (`-y`) or as JSON text (`-p`)."""
    with reraise_as_input_error(f"{value!r} is not a mapping", ValueError, TypeError):
        return dict(json.loads(value) if isinstance(value, str) else value)
