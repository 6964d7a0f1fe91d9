"""`transfuse gpu-check`: compare a device's results with the CPU's, time it, and retrain on it.

It needs neither Jupyter nor any image files other than the training set, and also runs on a CPU.
"""

import json
import math
import time
from itertools import chain
from pathlib import Path

from transfuse.base.devices import select_training_device
from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import write_atomically
from transfuse.diagnostics import agreement
from transfuse.diagnostics.retraining import retrain
from transfuse.diagnostics.timing import (
    Row,
    benchmark_against_eager,
    describe_hardware,
    print_rows,
    write_timings,
)


def check_device(
    out: Path,
    *,
    minutes: float = 0,
    device: str = "cuda",
    photos: Path | None = None,
    validation: Path | None = None,
    benchmark: bool = True,
) -> bool:
    """Write `report.json` and `speed.csv` into `out`. Returns whether the device and CPU agree.

    If they agree, the shipped networks are retrained in what remains of `minutes`.
    """
    if not 0 <= minutes < math.inf:
        raise InputError(f"minutes must be finite and not negative, got {minutes}")
    deadline, torch_device = time.monotonic() + 60 * minutes, select_training_device(device)
    with reraise_as_input_error(out):
        out.mkdir(parents=True, exist_ok=True)
    report: Row = {
        "format": 1,
        "hardware": describe_hardware(torch_device),
        "agreement": [],
        "retrained": [],
    }

    def add_to_report(section: str, row: Row, line: str) -> None:
        report[section].append(row)
        print(line, flush=True)
        with write_atomically(out / "report.json") as temporary_path:
            temporary_path.write_text(json.dumps(report, indent=1))

    for row in chain(
        agreement.compare_images(torch_device), agreement.compare_gradients(torch_device)
    ):
        status = "ok" if row["db"] >= row["least"] else f"FAILED: needs {row['least']}"
        add_to_report("agreement", row, f"{row['check']:28}{row['db']:6.1f} dB  {status}")
    if not all(row["db"] >= row["least"] for row in report["agreement"]):
        return False
    if benchmark:
        write_timings(
            print_rows(benchmark_against_eager(torch_device)), out / "speed.csv", torch_device
        )
    if minutes and time.monotonic() > deadline:
        raise InputError(
            f"the checks took longer than {minutes:g} minutes; add more, or --no-benchmark"
        )
    for row in retrain(out, deadline, torch_device, photos, validation) if minutes else ():
        add_to_report("retrained", row, json.dumps(row))
    return True
