"""A tiny recipe, and `transfuse train` as a subprocess."""

import json
import subprocess
import sys

from transfuse import store
from transfuse.training.recipes import get_recipe

TINY = {"network": {"depth": 1, "width": 32}, "size": 32, "batch": 4, "steps": 30}


def get_tiny_recipe(**changes):
    return get_recipe("transfuse", "quick", **TINY | changes)


def read_network_tensors(output_directory):
    return store.read_tensors(output_directory / "checkpoint.safetensors", "network.")


def start_training(photos, output_directory, *flags, launcher=(), **changes):
    """Start the command in a process group of its own, with stdout and stderr in one pipe."""
    arguments = [sys.executable, *launcher, "-m", "transfuse", "train", f"--photos={photos}"]
    arguments += [f"--out={output_directory}", "--device=cpu", "--checkpoint-seconds=0", *flags]
    arguments += [f"--set={name}={json.dumps(value)}" for name, value in (TINY | changes).items()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(arguments, **pipes, text=True, start_new_session=True)


def wait_for_line(process, prefix="step "):
    assert any(line.startswith(prefix) for line in process.stdout)
