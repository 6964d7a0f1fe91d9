"""Failures of GPU servers and clusters, simulated on a CPU."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

import transfuse
from transfuse import InputError
from transfuse.base import devices
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.training import distributed, loader, run
from transfuse.training import trainer as trainer_module
from transfuse.training.batches import Batches
from transfuse.training.recipes import get_recipe
from transfuse.training.signals import STOP_SIGNALS

CPU, GPU = torch.device("cpu"), torch.device("cuda")
RECIPE = get_recipe("transfuse", network={"depth": 0}, size=32, batch=4, clip=0, steps=2)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")


def compute_gradients(trainer):
    trainer(Batches(ImageDirectory.bundled(), RECIPE)[0], 0.0)
    return [p.grad for p in trainer.network.parameters()]


@pytest.fixture
def mock_nvidia_smi(tmp_path, monkeypatch):
    """NVIDIA's driver reports a GPU."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100-SXM2-16GB, 535.104.05'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@posix
@without_gpu
@pytest.mark.parametrize("arguments", [["train"], ["train", "--devices=2"], ["gpu-check"]])
def test_unusable_gpu_stops_training_with_install_advice(arguments, mock_nvidia_smi, command):
    status, _, error = command(*arguments)
    assert status == 2 and error.count("\n") == 1 and not Path("runs").exists()
    assert all(text in error for text in ("V100", "driver 535", "pip install", "cu126"))


@posix
@without_gpu
def test_cpu_can_be_selected_despite_unusable_gpu(mock_nvidia_smi, monkeypatch):
    assert devices.select_training_device("cpu") == devices.select_device("auto") == CPU
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.select_training_device("auto") == CPU


def test_unsupported_gpu_raises_for_training_and_falls_back_for_fusion(monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for cudaError")

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.ones", ones)
    with pytest.raises(InputError, match="no kernel image is available. Install a build"):
        devices.select_training_device("auto")
    assert devices.select_device("auto") == CPU


@pytest.mark.parametrize("device", ["mps:1", "xpu:99", "cuda:99", "meta", "gpu"])
def test_missing_device_prints_one_error_line(device, command, pair):
    status, _, error = command("train", "--device", device)
    assert status == 2 and device in error and error.count("\n") == 1
    with pytest.raises(InputError, match=device):
        transfuse.fuse(pair, "focus", "edge", device=device)


def test_compile_failure_falls_back_to_eager_mode(monkeypatch, capsys):
    def raise_missing_compiler(graph, inputs):
        raise FileNotFoundError("gcc")

    trainer = trainer_module.Trainer(RECIPE, CPU, tuned=False)
    trainer.compiled_loss = torch.compile(trainer.eager_loss, backend=raise_missing_compiler)
    torch.testing.assert_close(
        compute_gradients(trainer),
        compute_gradients(trainer_module.Trainer(RECIPE, CPU, tuned=False)),
    )
    assert capsys.readouterr().out.count("continuing in eager mode") == 1


def test_compiled_loss_backward_stays_in_float32(monkeypatch):
    products = set()

    def backward(graph, inputs):
        nodes = [n for n in graph.graph.nodes if str(n.target).startswith(("aten.mm", "aten.bmm"))]
        products.update(node.meta["val"].dtype for node in nodes)
        return make_boxed_func(graph)

    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    backend = aot_autograd(fw_compiler=lambda g, _: make_boxed_func(g), bw_compiler=backward)
    # At depth 0, the only matrix products are the head's and the loss's.
    trainer = trainer_module.Trainer(RECIPE, CPU)
    trainer.compiled_loss = torch.compile(trainer.eager_loss, backend=backend)
    compute_gradients(trainer)
    assert products == {torch.float32}


def test_micro_batch_size_follows_free_gpu_memory(monkeypatch):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device: (2 * 10**9, 80 * 10**9))
    assert trainer_module.get_micro_batch_size(GPU, 256) == 7


def test_out_of_memory_halves_micro_batch_size(capsys):
    def create_trainer(max_images):
        def loss(network, micro_batch, recipe):
            value = original(network, micro_batch, recipe)
            if len(micro_batch["clean"]) > max_images:
                value.backward()  # some gradients are written before memory runs out
                raise torch.OutOfMemoryError("CUDA out of memory")
            return value

        trainer = trainer_module.Trainer(RECIPE, CPU, tuned=False)
        original, trainer.eager_loss = trainer.eager_loss, loss
        return trainer

    full_batch, micro_batches = (compute_gradients(create_trainer(images)) for images in (4, 1))
    torch.testing.assert_close(micro_batches, full_batch, atol=1e-4, rtol=1e-3)
    assert "micro-batch size is 1" in capsys.readouterr().out
    with pytest.raises(InputError, match="lacks the memory for a single image"):
        compute_gradients(create_trainer(0))


@pytest.mark.parametrize(
    "cores, local_process_count, expected", [(32, 4, 7), (4, 1, 3), (2, 4, 0), (128, 1, 12)]
)
def test_worker_count_follows_cpu_affinity_and_local_world_size(
    cores, local_process_count, expected, monkeypatch
):
    monkeypatch.setattr("os.cpu_count", lambda: 256)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(local_process_count))
    monkeypatch.setenv("WORLD_SIZE", str(8 * local_process_count))
    assert loader.get_worker_count(GPU) == expected


class ThreadCountDataset:
    recipe = RECIPE

    def __getitem__(self, step):
        return cv2.getNumThreads()


def test_worker_uses_one_thread_ignores_stop_signals_and_exits(monkeypatch):
    monkeypatch.setenv("OPENCV_FOR_THREADS_NUM", "4")
    monkeypatch.setattr(loader, "get_worker_count", lambda device: 1)
    with loader.open_loader(ThreadCountDataset(), range(1000), CPU) as batches:
        assert next(batches) == 1
        (worker,) = multiprocessing.active_children()
        for number in STOP_SIGNALS if sys.platform != "win32" else ():
            os.kill(worker.pid, number)
        assert [next(batches) for _ in range(5)] == [1] * 5
    assert worker.exitcode == 0


@pytest.mark.parametrize("environment", [{}, {"WORLD_SIZE": "1", "RANK": "0"}, {"WORLD_SIZE": ""}])
def test_devices_starts_torchrun_unless_already_launched(environment, monkeypatch, tmp_path):
    device_counts = []
    monkeypatch.setattr(os, "environ", os.environ | environment)
    monkeypatch.setattr(run, "launch_torchrun", lambda *args: device_counts.append(args[2]))
    run.train(RECIPE, tmp_path, device="cpu", devices=2)
    assert device_counts == [2]


@pytest.mark.parametrize(
    "environment, device_count",
    [
        ({"WORLD_SIZE": "4"}, 2),
        ({"WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "none"}, 2),
        ({"WORLD_SIZE": "2"}, 1),  # without RANK and MASTER_ADDR
        ({"WORLD_SIZE": "two"}, 1),
    ],
)
def test_inconsistent_world_size_raises(environment, device_count, monkeypatch, tmp_path):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="WORLD_SIZE"):
        run.train(RECIPE, tmp_path, device="cpu", devices=device_count)


def test_rank_is_ignored_in_single_process(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    assert distributed.get_rank() == 0


@pytest.mark.parametrize("method", ["transfuse", "densefuse", "edge"])
def test_tf32_is_disabled_per_convolution_and_not_globally(method, pair, monkeypatch):
    tf32_flags, original = [], torch._convolution
    monkeypatch.setattr(
        "torch._convolution",
        lambda *a, **k: tf32_flags.append(k["allow_tf32"]) or original(*a, **k),
    )
    frames = [(x / 255).astype("float32") for x in pair]
    expected = transfuse.fuse(frames, "focus", method, align=False, device="cpu")
    with devices.WithoutTF32():
        assert torch.backends.cudnn.allow_tf32
        actual = transfuse.fuse(frames, "focus", method, align=False, device="cpu")
    assert tf32_flags and not any(tf32_flags) and actual == pytest.approx(expected, abs=1e-5)


def test_command_sets_openmp_wait_policy_before_importing_torch(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    script = """
import os, sys
from transfuse.cli import main
class ImportHook:
    def find_spec(self, name, *_):
        if name == "torch":
            sys.exit(os.environ.get("OMP_WAIT_POLICY"))
sys.meta_path.insert(0, ImportHook())
main()
"""
    result = subprocess.run([sys.executable, "-c", script, "train"], capture_output=True, text=True)
    assert result.stderr.strip() == "PASSIVE"
