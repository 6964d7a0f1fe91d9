"""Locating a clone of the repository, which has the study and its data. The wheel does not."""

from pathlib import Path

from transfuse.base.errors import InputError


def find_clone() -> Path:
    """Return the root of the clone that contains this package, or else the working directory."""
    for root in (*Path(__file__).resolve().parents, Path.cwd(), *Path.cwd().parents):
        if (root / "notebooks" / "study").is_dir() and (root / "lib" / "transfuse").is_dir():
            return root
    raise InputError("this needs the study in notebooks/study: run it inside a clone of transfuse")
