"""Parsing of control point files: one row of x1, y1, x2, y2 per point. See docs/multimodal.md."""

import csv
import re
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, reraise_as_input_error

COLUMNS = ["x1", "y1", "x2", "y2"]
ROW_FORMAT = "four numbers: x and y in the first image, then x and y in the second"
SPREADSHEET_ERROR = r"#(?:[a-z/0]+[!?]|n/a\b|##+(?=[,;\t]))"  # #REF!, #N/A, a column too narrow
COMMENT = re.compile(rf"(?<!#)(?!{SPREADSHEET_ERROR})#.*")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
NUMBER_LIKE = re.compile(rf"[-+.(\[]*\d|{SPREADSHEET_ERROR}|nan?$|n/a$")
GROUPED_NUMBER = re.compile(r"[1-9]\d?[.,]\d{3}")  # 2,000 or 2.000: two, or two thousand
# A thousands separator that cannot be a decimal mark: 2 000, 2'000, 1,800.5 and 1.800,5.
DIGIT_SEPARATOR = re.compile(r"(?<=\d)(?:[\s']|,(?=\d{3}\.)|\.(?=\d{3},))(?=\d{3}\b)")
Row = tuple[int, list[str]]  # a line number and its cells


def split_cells(line: str) -> list[str]:
    """Split a line at its semicolons or tabs, or else its commas, or else its spaces."""
    delimiter = next((character for character in ";\t" if character in line), ",")
    rows = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    cells = [cell.strip() for cell in next(rows, [])]
    if sum(map(bool, cells)) >= len(COLUMNS):
        return cells
    # Spaces separate some or all columns. Beside a semicolon or tab, "1,5" is still one number.
    separator = r"[\s,]+" if delimiter == "," else r",\s+|[\s;]+"
    return [cell for cell in re.split(separator, line.replace('"', "")) if cell]


def parse_header(line: str) -> list[str] | None:
    """Return the column names if `line` names each of `COLUMNS` once, even in a comment."""
    cells = split_cells(re.sub(r"^#\s*|\s*[(\[].*?[)\]]", "", line))  # without units: "x1 (px)"
    names = [re.sub(r"[\W_]", "", cell) for cell in cells]
    is_prose = line.startswith("#") and sum(map(bool, names)) > len(COLUMNS)
    return names if not is_prose and all(names.count(name) == 1 for name in COLUMNS) else None


def read_rows(lines: list[str]) -> list[Row]:
    """Return the cells of each data line, in the order of `COLUMNS` if a header gives their own.

    Before the first data line, text is a title. After it, every non-empty line is data.
    """
    rows: list[Row] = []
    header = None
    for line_number, line in enumerate(lines, 1):
        data = COMMENT.sub("", line)
        if names := parse_header(data) or parse_header(line):
            header = names
            rows = [row for row in rows if all(map(NUMBER.fullmatch, row[1]))]  # or it was a title
            continue
        cells = split_cells(data)
        filled = [cell for cell in cells if cell]
        number_count = sum(bool(NUMBER_LIKE.match(cell)) for cell in filled)
        is_title = not (rows and filled) and number_count < max(2, len(filled) / 2)
        if is_title:
            continue
        if header is not None:
            positions = [header.index(name) for name in COLUMNS]
            if len(cells) > max(positions) and not any(cells[len(header) :]):
                filled = [cells[position] for position in positions]
            elif len(filled) in (4, 5):  # aligned by repeated tabs, or with an unnamed index
                filled[-4:] = [filled[-4:][rank] for rank in np.argsort(np.argsort(positions))]
        rows.append((line_number, [DIGIT_SEPARATOR.sub("", cell) for cell in filled]))
    return drop_index_column(rows)


def drop_index_column(rows: list[Row]) -> list[Row]:
    """Remove a fifth, leading column if it counts the rows from 0 or 1, or labels them."""
    if not all(len(cells) == len(COLUMNS) + 1 for _, cells in rows):
        return rows
    labels = [cells[0] for _, cells in rows]
    is_count = any(labels == [str(first + i) for i in range(len(rows))] for first in (0, 1))
    if is_count or all(label[0].isalpha() for label in labels):
        return [(line_number, cells[1:]) for line_number, cells in rows]
    return rows


def read_points(path: Path) -> tuple[Array, list[int]]:
    """Return a file's (N, 4) coordinates in pixels, and the line number of each row.

    Raises `InputError`, naming the line, for a row that is incomplete or ambiguous.
    """
    with reraise_as_input_error(path, csv.Error):
        # Only ASCII is interpreted, so a comment in another encoding does no harm.
        text = path.read_text(encoding="utf-8-sig", errors="replace").lower()
        if "\0" in text:
            raise InputError(f"{path}: expected UTF-8 text, got UTF-16 or binary data")
        lines = text.splitlines()
        rows = read_rows(lines)
    # A mark is a decimal one if some number in the file cannot be read with it grouping digits.
    all_cells = (cell for _, cells in rows for cell in cells)
    decimal_marks = set("".join(cell for cell in all_cells if not GROUPED_NUMBER.fullmatch(cell)))
    for line_number, cells in rows:
        location, line = f"{path}, line {line_number}", lines[line_number - 1]
        if len(cells) != len(COLUMNS):
            raise InputError(f"{location}: expected {ROW_FORMAT}; got {len(cells)} values")
        has_comma_delimiter = "," in line and not re.search(r'[;\t]|"\d+,', line)
        for cell in cells:
            if not NUMBER.fullmatch(cell):
                raise InputError(f"{location}: expected a number such as 1234.5, got {cell!r}")
            is_decimal = has_comma_delimiter or cell[-4:-3] in decimal_marks
            if GROUPED_NUMBER.fullmatch(cell) and not is_decimal:
                raise InputError(
                    f"{location}: {cell} is ambiguous; write {cell[:-4]}{cell[-3:]} without a "
                    f"thousands separator, or {cell}0 for a decimal number"
                )
    values = [[float(cell.replace(",", ".")) for cell in cells] for _, cells in rows]
    return np.array(values).reshape(-1, 4), [line_number for line_number, _ in rows]
