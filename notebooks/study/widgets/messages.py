"""The status line beside a button, with the library's messages adapted to the explorer."""

import html
import re
import warnings
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from transfuse.base.errors import InputError, InputWarning

TEMPORARY_PREFIX = "transfuse-uploads-"  # of the directories that messages should not mention
CONTROLS_BY_FLAG = {
    "--task": "“Task”",
    "--resize": "ticking “Resize”",
    "--align": "setting “Align” to yes",
    "--no-align": "setting “Align” to no",
    "--value-ranges": "“Value ranges”",
    "--overwrite": "ticking “Replace”",
}


def adapt_message(text: str) -> str:
    """Replace flags such as "--resize (resize=True)" with controls, and drop temporary paths."""

    def replace_flag(match: re.Match[str]) -> str:
        flag, keyword = match.groups()
        return CONTROLS_BY_FLAG.get(flag, f"transfuse.fuse(..., {keyword})" if keyword else flag)

    text = re.sub(rf"(?:[A-Z]:)?[/\\]\S*{TEMPORARY_PREFIX}\w+[/\\]", "", text)
    return re.sub(r"(?<= )(--[a-z-]+)(?: \((\w+=\w*)\))?", replace_flag, text)


class StatusLine(w.HTML):
    """One message, shown as plain text."""

    def __init__(self) -> None:
        super().__init__(layout={"flex": "1 1 200px"})

    def set_text(self, text: str = "", *, is_error: bool = False) -> None:
        """Replace the message. An error is red."""
        colour = "var(--jp-error-color1, red)" if is_error else "inherit"
        style = f"color: {colour}; line-height: 1.4; padding-top: 4px; overflow-wrap: anywhere"
        self.value = f'<div style="{style}">{html.escape(adapt_message(text))}</div>'

    def wrap_action(self, action: Callable[[], str]) -> Callable[[Any], None]:
        """Return a widget callback that shows the result, warnings or exception of `action`.

        JupyterLab would otherwise show an exception only in its log console.
        """

        def callback(_event: Any) -> None:
            try:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", InputWarning)
                    result = action()
                notes = [
                    f"Note: {item.message}" for item in caught if item.category is InputWarning
                ]
                self.set_text(" ".join([result, *dict.fromkeys(notes)]))
            except KeyboardInterrupt:  # the notebook's Stop button
                self.set_text("Stopped.")
            except Exception as error:
                self.set_text(f"Error: {error}", is_error=True)
                if not isinstance(error, InputError):
                    raise

        return callback
