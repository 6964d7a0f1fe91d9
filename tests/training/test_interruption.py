"""Signals save a checkpoint, and a run that has lost its lease writes nothing."""

import os
import signal
import sys

import psutil
import pytest
import torch
from training_helpers import (
    get_tiny_recipe,
    read_network_tensors,
    start_training,
    wait_for_line,
)

from transfuse import InputError, store
from transfuse.base.locks import lock_directory
from transfuse.training import signals
from transfuse.training.progress import ThrottledCallback
from transfuse.training.run import train

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
TORCHRUN = (
    "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2", "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1",
)  # fmt: skip


@pytest.mark.parametrize(
    "launcher, device_count, signal_name, send",
    [
        ((), 1, "SIGTERM", "kill"),
        ((), 2, "SIGTERM", "kill"),
        ((), 2, "SIGINT", "killpg"),  # a terminal and Jupyter signal the whole process group
        (TORCHRUN, 1, "SIGTERM", "kill"),
    ],
    ids=["one process", "devices", "devices, ctrl-c", "torchrun"],
)
def test_stop_signal_saves_before_next_report_and_leaves_no_process(
    launcher, device_count, signal_name, send, photos, tmp_path
):
    flags = "--checkpoint-seconds=9999", f"--devices={device_count}"
    with start_training(photos, tmp_path, *flags, launcher=launcher, steps=30_000) as process:
        wait_for_line(process, "expected duration")
        descendants = psutil.Process(process.pid).children(recursive=True)
        getattr(os, send)(process.pid, signal.Signals[signal_name])
        output = process.stdout.read()
    step = store.read_record(tmp_path / "checkpoint.safetensors")["step"]
    assert step < 200  # the first progress line
    assert process.returncode and f"saved at step {step}; run again to resume" in output
    assert launcher or "Traceback" not in output
    assert not psutil.wait_procs(descendants, timeout=10)[1]
    assert not (tmp_path / ".lease").exists()


@pytest.mark.parametrize("interrupt_count", [1, 3])
def test_repeated_interrupts_lose_no_step(interrupt_count, photos, tmp_path):
    def interrupt(step, network):
        for _ in range(interrupt_count if step == 3 else 0):
            signal.raise_signal(signal.SIGINT)

    recipe, interrupted, uninterrupted = get_tiny_recipe(steps=6), tmp_path / "a", tmp_path / "b"
    with pytest.raises(KeyboardInterrupt):
        train(recipe, interrupted, photos=photos, device="cpu", checks=1, after_step=interrupt)
    assert store.read_record(interrupted / "checkpoint.safetensors")["step"] == 3
    for directory in (interrupted, uninterrupted):
        train(recipe, directory, photos=photos, device="cpu", checks=1)
    torch.testing.assert_close(
        read_network_tensors(interrupted), read_network_tensors(uninterrupted), atol=0, rtol=0
    )


def test_late_second_interrupt_is_not_deferred(monkeypatch):
    monkeypatch.setattr(signals, "FORCE_AFTER_SECONDS", -1)
    completed = []
    with pytest.raises(KeyboardInterrupt), signals.defer_signals():
        for index in range(2):
            signal.raise_signal(signal.SIGINT)
            completed.append(index)
    assert completed == [0]


def test_run_stops_writing_after_successor_takes_its_lease(photos, tmp_path):
    successor = lock_directory(tmp_path)

    def take_over(step, network):
        if step == 3:
            (tmp_path / ".lease").unlink()  # as a successor does once the lease has expired
            successor.__enter__()

    with pytest.raises(InputError, match="lost its lease"):
        train(
            get_tiny_recipe(), tmp_path, photos=photos, checkpoint_seconds=0, after_step=take_over
        )
    assert store.read_record(tmp_path / "checkpoint.safetensors")["step"] == 2
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint.safetensors", ".lease"}
    successor.__exit__(None, None, None)


def test_throttled_callback_skips_calls_in_proportion_to_its_duration(monkeypatch):
    clock, calls = [0.0], []

    def take_one_second(history):
        calls.append(history)
        clock[0] += 1

    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    callback = ThrottledCallback(take_one_second)
    for clock[0] in (0, 10, 19, 20, 30):
        callback(clock[0], force=clock[0] == 30)
    assert calls == [0, 20, 30]
