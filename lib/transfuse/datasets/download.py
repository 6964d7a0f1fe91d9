"""Downloading files over HTTP: concurrently, verified by their hashes, and with retries."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from multiprocessing.pool import ThreadPool

import requests
from requests.adapters import Retry
from tqdm import tqdm
from urllib3.exceptions import InvalidHeader, MaxRetryError

from transfuse.base.errors import InputError, reraise_as_input_error

THREAD_COUNT = 4
TIMEOUT_SECONDS = 30
RETRY_STATUS_CODES = (429, 500, 502, 503, 504)
MAX_ATTEMPTS = 10  # the waits between them double from BACKOFF_SECONDS: 8.5 minutes in all
MAX_ATTEMPTS_IF_PERSISTENT = 3  # for errors that waiting rarely cures: offline, or a wrong hash
BACKOFF_SECONDS = 1.0


@dataclass(frozen=True)
class RemoteFile:
    name: str  # for messages
    url: str
    sha256: str


def request_content(file: RemoteFile) -> bytes:
    """Request the file once. Raises a RequestException, or ValueError if the hash is wrong."""
    response = requests.get(file.url, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    if sha256(response.content).hexdigest() != file.sha256:
        raise ValueError(f"the SHA-256 of the {len(response.content)} bytes received is wrong")
    return response.content


def get_retry_delay(error: Exception, attempt_count: int) -> float | None:
    """Return the seconds to wait after `attempt_count` failed attempts, or None to give up."""
    delay = BACKOFF_SECONDS * 2 ** (attempt_count - 1)
    if isinstance(error, requests.HTTPError) and (response := error.response) is not None:
        if response.status_code not in RETRY_STATUS_CODES:
            return None
        with suppress(KeyError, InvalidHeader):  # without a valid header, back off exponentially
            delay = Retry().parse_retry_after(response.headers["Retry-After"])
    cannot_connect = any(isinstance(cause, MaxRetryError) for cause in error.args)
    is_persistent = cannot_connect or isinstance(error, ValueError)
    max_attempts = MAX_ATTEMPTS_IF_PERSISTENT if is_persistent else MAX_ATTEMPTS
    return delay if attempt_count < max_attempts else None


def download_content(file: RemoteFile, cancelled: threading.Event) -> bytes:
    """Return the file's verified content. A wait for a retry is shown; `cancelled` ends it."""
    attempt_count = 0
    while True:
        subject = f"cannot download {file.name} (TRANSFUSE_DATA can name a copy)"
        with reraise_as_input_error(subject, ValueError):
            try:
                return request_content(file)
            except (requests.RequestException, ValueError) as error:
                attempt_count += 1
                if (delay := get_retry_delay(error, attempt_count)) is None or cancelled.is_set():
                    raise
                response = getattr(error, "response", None)
                cause = "transfer failed" if response is None else f"HTTP {response.status_code}"
        tqdm.write(f"{file.name}: {cause}; retrying in {delay:.0f} s", sys.stderr)
        if cancelled.wait(delay):
            raise InputError(f"{file.name}: download cancelled")


@contextmanager
def download_concurrently(files: Sequence[RemoteFile]) -> Iterator[Iterator[tuple[int, bytes]]]:
    """Yield an iterator of (index into `files`, content), in the order of completion.

    The iterator raises InputError at the first file that fails. Leaving the block cancels the
    remaining downloads at once: ThreadPool's daemon threads, unlike ThreadPoolExecutor's, are not
    joined, so a stalled connection cannot delay Ctrl-C. They never touch the disk.
    """
    cancelled = threading.Event()

    def download(index: int) -> tuple[int, bytes]:
        return index, download_content(files[index], cancelled)

    with ThreadPool(THREAD_COUNT) as pool:
        try:
            yield pool.imap_unordered(download, range(len(files)))
        finally:
            cancelled.set()
