"""The list of uploaded images that the explorer fuses."""

from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import ipywidgets as w
from traitlets import Tuple

from study.widgets.controls import build_row, set_visible
from study.widgets.messages import TEMPORARY_PREFIX, StatusLine
from transfuse.base.errors import reraise_as_input_error

PLACEHOLDER_TYPE = "placeholder"  # of the empty entries that keep the button's file count correct


class UploadList(w.VBox):
    """An upload button and an ordered list of files. Each upload appends to `paths`."""

    paths = Tuple()

    def __init__(self) -> None:
        self.directory, self.status = TemporaryDirectory(prefix=TEMPORARY_PREFIX), StatusLine()
        self.button = w.FileUpload(multiple=True, description="Upload")
        self.file_list = w.Select(rows=3, layout={"width": "450px", "max_width": "95%"})
        actions = {
            "Move up": self.move_selected_up,
            "Remove": self.remove_selected,
            "Remove all": self.remove_all,
        }
        buttons = [w.Button(description=label, layout={"width": "auto"}) for label in actions]
        for button, action in zip(buttons, actions.values(), strict=True):
            button.on_click(lambda _, action=action: action())
        self.list_row = build_row([self.file_list, *buttons])
        set_visible(self.list_row, False)
        self.button.observe(self.status.wrap_action(self.append_uploads), "value")
        super().__init__([build_row([self.button, self.status]), self.list_row])

    def append_uploads(self) -> str:
        """Append the button's new files to `paths`. Return an empty status message."""
        if files := [file for file in self.button.value if file["type"] != PLACEHOLDER_TYPE]:
            new_paths = [self.write_file(file["name"], file["content"]) for file in files]
            self.set_paths([*self.paths, *new_paths])
        return ""

    def write_file(self, name: str, content: bytes) -> Path:
        """Write an upload to the temporary directory, numbering its name if that is in use."""
        path = original_path = Path(self.directory.name, Path(name).name)
        numbers = count(2)
        with reraise_as_input_error(name):
            while path.exists():
                path = original_path.with_stem(f"{original_path.stem} ({next(numbers)})")
            path.write_bytes(content)
        return path

    def set_paths(self, paths: list[Path], selected_index: int = 0) -> None:
        """Replace the list, and delete the temporary files that are no longer in it."""
        for removed_path in set(self.paths) - set(paths):
            removed_path.unlink()
        self.paths = tuple(paths)
        self.file_list.options = [f"{number}. {path.name}" for number, path in enumerate(paths, 1)]
        self.file_list.index = selected_index if paths else None
        set_visible(self.list_row, bool(paths))
        placeholder = {"type": PLACEHOLDER_TYPE, "content": b""}
        self.button.value = [self.button.value[0] | placeholder for _ in paths]

    def move_selected_up(self) -> None:
        """Swap the selected file with the one above it."""
        if index := self.file_list.index:
            paths = list(self.paths)
            paths.insert(index - 1, paths.pop(index))
            self.set_paths(paths, index - 1)

    def remove_selected(self) -> None:
        """Remove the selected file."""
        selected_index = self.file_list.index
        self.set_paths([path for index, path in enumerate(self.paths) if index != selected_index])

    def remove_all(self) -> None:
        """Remove every file."""
        self.set_paths([])
