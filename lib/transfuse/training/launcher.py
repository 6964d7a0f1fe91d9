"""Starting one training process per device with torchrun, and forwarding signals to them."""

import json
import subprocess
import sys
from typing import Any

import torch

from transfuse.base.devices import select_device, select_training_device
from transfuse.base.errors import InputError
from transfuse.training.recipes import Recipe
from transfuse.training.signals import defer_signals

# torchrun, without the traceback that it prints after it has forwarded a signal to its processes.
TORCHRUN_SCRIPT = """
import logging
logging.raiseExceptions = False  # a second signal may arrive while torchrun logs the first
from torch.distributed.elastic.multiprocessing import SignalException
from torch.distributed.run import main
try:
    main()
except SignalException as error:
    raise SystemExit(128 + error.sigval)
"""


def launch_torchrun(recipe: Recipe, device: str, device_count: int, flags: dict[str, Any]) -> None:
    """Run `transfuse train` with `flags` on `device_count` devices, and relay its output.

    Forking would fail once CUDA is initialised, so torchrun is a subprocess. A stop signal is
    forwarded to it, and delivered here only after every process has exited.
    """
    # This process must not create a CUDA context: a GPU in exclusive mode admits one process.
    uses_cuda = torch.cuda.is_available() and device.startswith(("auto", "cuda"))
    device_type = "cuda" if uses_cuda else select_training_device(device).type
    select_device(f"{device_type}:{device_count - 1}")  # raises if there are too few devices
    fields = recipe.record()
    flags |= {"device": device_type, "model": fields.pop("model"), "recipe": fields.pop("name")}
    command = [sys.executable, "-c", TORCHRUN_SCRIPT, "--nnodes=1", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [f"--nproc-per-node={device_count}", "-m", "--", "transfuse", "train"]
    command += [f"--{name}={value}" for name, value in flags.items() if value not in (None, "")]
    command += [
        f"--set={name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in fields.items()
    ]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with defer_signals(process.terminate) as signals, process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)  # a notebook shows only what Python prints
        except BaseException:
            process.terminate()
            process.communicate()
            raise
    if signals:  # the caller's own handler has returned
        raise KeyboardInterrupt
    if process.returncode:
        raise InputError("a training process failed, as logged above; run again to resume")
