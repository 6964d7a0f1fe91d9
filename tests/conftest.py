import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from study import samples

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_public_data(monkeypatch):
    monkeypatch.delenv("TRANSFUSE_DATA", raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def pair():
    """A small colour focus pair."""
    return [np.ascontiguousarray(x[100:196, 120:248]) for x in samples.load_pair("focus")]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command in this process, from tmp_path. Returns (exit status, stdout, stderr)."""
    from transfuse.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["transfuse", *map(str, arguments)])
        status = 0
        try:
            main()
        except SystemExit as stop:
            status = int(stop.code or 0)
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def peak_megabytes():
    """The peak memory of a fresh Python process that runs some code."""
    if sys.platform != "linux":
        pytest.skip("reads the peak from /proc")

    def run(code):
        code += "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return int(done.stdout.split()[-1]) / 1024

    return run
