"""The signature in every result, which keeps it from being read as a frame later.

In a batch, a digest of the sources and options follows it, to show if the result is up to date.
"""

import gzip
import zlib
from pathlib import Path

from transfuse.base.errors import reraise_as_input_error
from transfuse.base.files import has_suffix

SIGNATURE = b"made by transfuse"
LEGACY_BMP_SIGNATURE = b"TrFu"  # earlier versions wrote this into a BMP header's reserved bytes


def build_signature(digest: str) -> bytes:
    """Return the signature with `digest`, of at most 32 characters, appended."""
    return b" ".join([SIGNATURE, *digest.encode().split()])


def has_output_signature(path: Path, signature: bytes = SIGNATURE) -> bool:
    """Return whether the file holds `signature`, which is written near its start or at its end."""
    with reraise_as_input_error(path, EOFError, zlib.error), path.open("rb") as file:
        if has_suffix(path, (".gz",)):
            return signature in gzip.open(file).read(1024)
        head = file.read(1024)
        file.seek(max(path.stat().st_size - 64, 0))
        is_legacy_bmp = signature == SIGNATURE and head[6:10] == LEGACY_BMP_SIGNATURE
        return signature in head or signature in file.read() or is_legacy_bmp
