"""Saving a result on the machine where Jupyter runs, or downloading it through the browser."""

import base64
import json
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import ipywidgets as w

from study.widgets.controls import build_output, build_row
from study.widgets.messages import TEMPORARY_PREFIX, StatusLine
from transfuse import Fusion

# A reloaded page renders its outputs again, so the script records that it has already run.
DOWNLOAD_SCRIPT = """if (!sessionStorage[{token}]) {{
    sessionStorage[{token}] = true;
    Object.assign(document.createElement("a"), {{href: {url}, download: {name}}}).click();
}}"""


class SaveControls(w.VBox):
    """A file name, with Download and Save buttons."""

    def __init__(self) -> None:
        self.file_name = w.Text(tooltip="The extension sets the format", layout={"width": "auto"})
        self.suggested_name = ""
        self.overwrite = w.Checkbox(description="Replace", indent=False, layout={"width": "auto"})
        self.status, self.script_output, buttons = StatusLine(), w.Output(), []
        for label, action in {"Download": self.download_result, "Save": self.save_result}.items():
            buttons.append(w.Button(description=label, layout={"width": "auto"}))
            buttons[-1].on_click(self.status.wrap_action(action))
        button_row = build_row([*buttons, self.overwrite, self.status])
        super().__init__([self.file_name, button_row, self.script_output])

    def set_result(self, fusion: Fusion, stem: str) -> None:
        """Set the result to save, and suggest a name from `stem` unless the user has typed one."""
        self.fusion, self.script_output.outputs = fusion, ()
        has_channels = fusion.stack.sources[0].channel is not None
        fits_png = fusion.image.dtype.name in ("uint8", "uint16") and not has_channels
        is_typed = self.file_name.value not in ("", self.suggested_name)
        self.suggested_name = stem + (".png" if fits_png else ".tif")
        if not is_typed:
            self.file_name.value = self.suggested_name
        self.status.set_text()

    def save_result(self) -> str:
        """Write the result, relative to the kernel's working directory. Return a status message."""
        path = Path(self.file_name.value).expanduser()
        self.fusion.save(path, overwrite=self.overwrite.value)
        return f"Saved {path.resolve()}"

    def download_result(self) -> str:
        """Send the encoded result to the browser. Return a status message."""
        name = Path(self.file_name.value).name
        with TemporaryDirectory(prefix=TEMPORARY_PREFIX) as directory:
            self.fusion.save(Path(directory, name))
            content = base64.b64encode(Path(directory, name).read_bytes()).decode()
        url = f"data:application/octet-stream;base64,{content}"
        values = {"token": uuid.uuid4().hex, "url": url, "name": name}
        script = DOWNLOAD_SCRIPT.format_map({key: json.dumps(text) for key, text in values.items()})
        self.script_output.outputs = [build_output({"application/javascript": script})]
        return f"Sent {name} to the browser."
