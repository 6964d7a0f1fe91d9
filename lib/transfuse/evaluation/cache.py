"""Scores that `compare` has computed before, so that an interrupted run resumes."""

import json
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array
from platformdirs import user_cache_path

from transfuse.base.errors import InputError
from transfuse.base.files import write_atomically

PACKAGE = Path(__file__).parents[1]


@cache
def compute_package_hash() -> str:
    """Return a hash of this package's source and weights. Any change invalidates the cache."""
    digest = sha256()
    for path in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.glob("weights/*")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def compute_key(*parts: Array | str) -> str:
    """Return a hash of the content of `parts`. File names and times play no part in a key."""
    digest = sha256()
    for part in parts:
        content = part.encode() if isinstance(part, str) else part.tobytes()
        digest.update(f"{np.shape(part)}".encode() + sha256(content).digest())
    return digest.hexdigest()


def get_entry_path(key: str) -> Path:
    """Return the JSON file of `key`, in the user's cache directory."""
    return user_cache_path("transfuse") / "scores" / compute_package_hash() / f"{key}.json"


def read_entry(key: str) -> Any:
    """Return the value that was stored under `key`, or None if there is no readable one."""
    with suppress(OSError, ValueError):
        return json.loads(get_entry_path(key).read_bytes())
    return None


def write_entry(key: str, value: Any) -> None:
    """Store `value` as JSON. If the cache is not writable, the run merely cannot resume."""
    path = get_entry_path(key)
    with suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(value), "utf-8")
