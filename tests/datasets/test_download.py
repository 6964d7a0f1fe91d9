"""Downloading the public data, from a local server."""

import hashlib
import http.server
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from transfuse import InputError
from transfuse.datasets import catalogue, download

PIXELS = np.kron(np.random.default_rng(0).integers(0, 256, (4, 6, 3)), np.ones((16, 16, 1)))
CONTENT = cv2.imencode(".png", PIXELS.astype(np.uint8))[1].tobytes()
HASH = hashlib.sha256(CONTENT).hexdigest()
FILE = "focus/test/x/a.png"
TRANSIENT_FAULTS = ["truncated", "truncated-without-length", "disconnected", "503", "429"]


class FaultyHandler(http.server.BaseHTTPRequestHandler):
    """Serves CONTENT, after one response for each of `server.faults[path]`."""

    def do_GET(self):
        self.server.request_counts[self.path] += 1
        faults = self.server.faults.get(self.path)
        fault = faults.pop(0) if faults else ""
        if fault == "stalled":
            self.server.is_stalled.set()
            self.server.is_closing.wait()
        if fault in ("stalled", "disconnected"):
            return
        self.send_response(int(fault) if fault.isdigit() else 200)
        if fault == "429":
            self.send_header("Retry-After", self.server.retry_after)
        if fault != "truncated-without-length":
            self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT[:100] if fault.startswith("truncated") else CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "BACKOFF_SECONDS", 0.0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FaultyHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.request_counts, server.faults, server.retry_after = Counter(), {}, "0"
        server.is_stalled, server.is_closing = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.is_closing.set()
        server.shutdown()


def create_row(server, sha256=HASH):
    return {"file": FILE, "url": server.url, "sha256": sha256}


def list_files(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def test_cached_file_is_downloaded_again_only_if_corrupt(server, tmp_path):
    for _ in range(2):
        catalogue.fetch_files([create_row(server)], tmp_path)
    assert server.request_counts.total() == 1
    (tmp_path / FILE).write_bytes(b"corrupt")
    catalogue.fetch_files([create_row(server)], tmp_path)
    assert (tmp_path / FILE).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_transient_fault_is_retried_and_shown(server, tmp_path, fault, capsys):
    server.faults["/"] = [fault] * 2
    catalogue.fetch_files([create_row(server)], tmp_path)
    assert (tmp_path / FILE).read_bytes() == CONTENT
    assert capsys.readouterr().err.count("retrying in") == 2


@pytest.mark.parametrize(
    "fault, request_count", [("truncated", 10), ("404", 1), ("wrong hash", 3), ("offline", 0)]
)
def test_persistent_fault_names_the_file_and_writes_nothing(server, tmp_path, fault, request_count):
    server.faults["/"] = [fault] * 99
    if fault == "offline":
        server.shutdown()
        server.server_close()
    row = create_row(server, "0" * 64 if fault == "wrong hash" else HASH)
    with pytest.raises(InputError, match=f"cannot download {FILE} .TRANSFUSE_DATA"):
        catalogue.fetch_files([row], tmp_path)
    assert not list_files(tmp_path) and server.request_counts.total() == request_count


@pytest.mark.parametrize("header, expected", [("37", 37), ("soon", 0)])
def test_wait_follows_valid_retry_after_header(server, header, expected):
    class RecordingEvent(threading.Event):
        def wait(self, timeout):
            delays.append(timeout)

    delays, server.faults["/"], server.retry_after = [], ["429"] * 2, header
    file = download.RemoteFile(FILE, server.url, HASH)
    assert download.download_content(file, RecordingEvent()) == CONTENT
    assert delays == [expected] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_one_interrupt_ends_retry_after_wait_and_stalled_connection(server, tmp_path):
    server.faults, server.retry_after = {"/a": ["429"], "/b": ["stalled"]}, "600"
    rows = [create_row(server) | {"url": f"{server.url}/{name}"} for name in "ab"]
    script = f"""
import signal
from transfuse import cli
from transfuse.datasets import catalogue, download
signal.signal(signal.SIGINT, signal.default_int_handler)
download.TIMEOUT_SECONDS = 600
catalogue.select_rows = lambda splits: {rows!r}
cli.main()
"""
    arguments = [sys.executable, "-c", script, "fetch", tmp_path]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("HTTP 429; retrying in 600 s" in line for line in process.stderr)
            assert server.is_stalled.wait(30)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
    assert not list_files(tmp_path)


def test_concurrent_runs_download_each_file_once(server, tmp_path):
    names = [f"natural/train/{index}.jpg" for index in range(8)]
    rows = [{"file": name, "url": server.url, "sha256_at_url": HASH} for name in names]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: catalogue.fetch_files(rows, tmp_path), range(3)))
    assert list_files(tmp_path) == names and server.request_counts.total() == 8


def test_full_disk_keeps_existing_file(server, tmp_path):
    resource = pytest.importorskip("resource")
    path = catalogue.fetch_files([create_row(server)], tmp_path) / FILE
    path.write_bytes(b"old")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(CONTENT) - 1, original_limits[1]))
    try:
        with pytest.raises(InputError, match="a.png: cannot be written: File too large"):
            catalogue.download_rows([create_row(server)], tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert list_files(tmp_path) == [FILE] and path.read_bytes() == b"old"


def test_fetch_downloads_whole_manifest_despite_faults_and_resumes(
    server, tmp_path, monkeypatch, command
):
    """The real manifests, with each URL and hash replaced by the local server's."""
    manifests = {name: catalogue.read_manifest(name) for name in ("scenes", "photographs")}
    for index, row in enumerate(manifests["scenes"] + manifests["photographs"]):
        row["url"] = f"{server.url}/{index}"
        row["sha256" if "sha256" in row else "sha256_at_url"] = HASH
        if index % 50 == 0:
            server.faults[f"/{index}"] = [TRANSIENT_FAULTS[index // 50 % len(TRANSIENT_FAULTS)]]
    monkeypatch.setattr(catalogue, "read_manifest", manifests.get)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # thousands of files
    rows, root = catalogue.select_rows(), tmp_path / "data"
    server.faults[rows[300]["url"].removeprefix(server.url)] = ["404"]

    status, _, error = command("fetch", root)
    assert status == 2 and f"cannot download {rows[300]['file']}" in error
    kept_count = len(list_files(root))
    status, _, error = command("fetch", root)
    assert status == 0 and kept_count and f"downloading {len(rows) - kept_count} files" in error
    assert list_files(root) == sorted(row["file"] for row in rows) and len(rows) > 2000

    server.request_counts.clear()
    monkeypatch.setenv("TRANSFUSE_DATA", str(root))
    assert len(catalogue.scenes("focus")) == 38
    for split, shape in {"train": (256, 384, 3), "val": (256, 256, 3)}.items():
        path = next(catalogue.fetch_training_images(split).iterdir())
        assert cv2.imread(str(path)).shape == shape
    with pytest.raises(InputError, match="run `transfuse fetch --split detection`"):
        catalogue.scenes("infrared", "detection")
    assert not server.request_counts
    assert command("fetch", "--split=detection")[1].strip() == str(root)
    assert len(catalogue.scenes("infrared", "detection")) == 80


def test_fetch_rejects_unknown_split(command):
    status, _, error = command("fetch", "data", "--split=tset")
    assert status == 2 and "unknown split 'tset'" in error


def test_manifests_pin_commits_and_hashes():
    rows = catalogue.select_rows(["all"])
    assert len({row["file"] for row in rows}) == len(rows) > 2000
    assert {len(row["url"].split("/")[5]) for row in rows} == {40}
    assert {len(row.get("sha256") or row["sha256_at_url"]) for row in rows} == {64}
