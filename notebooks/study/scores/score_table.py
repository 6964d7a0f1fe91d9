"""A CSV file of per-scene rows that a long run extends, and saves at intervals."""

import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Self

import pandas as pd

from transfuse.base.errors import reraise_as_input_error
from transfuse.base.files import write_atomically
from transfuse.evaluation.tables import DIGITS, FORMAT, KEY, read_table

Row = dict[str, Any]
SAVE_INTERVAL = 20  # seconds


class ScoreTable:
    """The rows of the file at `path`. As a context manager, it saves them on any exit."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        with reraise_as_input_error(path, ValueError, KeyError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stored = read_table(path) if path.exists() else pd.DataFrame(columns=columns)
            self.rows = stored[columns].to_dict("records")
        self.path, self.columns = path.resolve(), columns  # data/results holds symbolic links
        self.is_modified, self.save_time = False, time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.save()

    def select_rows(self, **values: str) -> list[Row]:
        """Return the rows that have these column values."""
        return [row for row in self.rows if values.items() <= row.items()]

    def delete_methods(self, task: str, methods: Collection[str]) -> None:
        """Delete the task's rows of `methods`, and save at once."""
        remaining = [r for r in self.rows if r["task"] != task or r["method"] not in methods]
        self.is_modified |= len(remaining) < len(self.rows)
        self.rows = remaining
        self.save()

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Append `rows`, and save if the last save is older than `SAVE_INTERVAL`."""
        if new_rows := list(rows):
            self.rows += new_rows
            self.is_modified = True
        if time.monotonic() - self.save_time > SAVE_INTERVAL:
            self.save()

    def update_row(self, row: Row, values: Row) -> None:
        """Change `values` in `row`, which `select_rows` returned."""
        row.update(values)
        self.is_modified = True

    def save(self) -> None:
        """Write the file atomically, sorted by key, if any row has changed."""
        if not self.is_modified:
            return
        table = pd.DataFrame(self.rows, columns=self.columns).assign(format=FORMAT)
        with write_atomically(self.path) as temporary_path:
            table = table.sort_values([key for key in KEY if key in table])
            table.to_csv(temporary_path, index=False, float_format=DIGITS)
        self.is_modified, self.save_time = False, time.monotonic()
