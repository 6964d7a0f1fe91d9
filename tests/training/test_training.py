"""Recipes, resuming, and the training loop in one process."""

import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from training_helpers import (
    TINY,
    get_tiny_recipe,
    read_network_tensors,
    start_training,
    wait_for_line,
)

import transfuse
from transfuse import InputError, store
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.store import migrate
from transfuse.training import trainer as trainer_module
from transfuse.training.batches import Batches
from transfuse.training.objectives import reconstruction
from transfuse.training.recipes import get_recipe
from transfuse.training.run import get_resumed_recipe, train
from transfuse.training.trainer import Trainer


def test_paper_recipes_match_published_hyperparameters():
    recipe = get_recipe("transfuse", "paper")
    assert (recipe.batch, recipe.epochs, recipe.lr, recipe.weight_decay, recipe.optimiser) == (
        64,
        70,
        1e-4,
        5e-4,
        "adam",
    )
    assert (recipe.size, recipe.view, recipe.regions, recipe.region_size) == (256, "resize", 4, 16)
    assert recipe.probabilities == (0.6,) * 3
    assert (recipe.loss_weights, recipe.ssim_constants) == ((1, 20, 20), (0.02, 0.06))
    assert [recipe.get_learning_rate(s, 100) for s in (0, 50)] == pytest.approx([1e-4, 5e-5])
    assert not (recipe.identity_start or recipe.clip)
    recipe = get_recipe("edge", "paper")
    assert (recipe.batch, recipe.epochs, recipe.lr, recipe.optimiser) == (32, 50, 1e-4, "adamw")
    assert (recipe.size, recipe.view) == (64, "jitter")
    assert recipe.loss_weights == (1, 20, 1) and recipe.get_learning_rate(
        0, 1000
    ) < recipe.get_learning_rate(49, 1000)


def test_get_recipe_parses_text_and_rejects_invalid_values():
    recipe = get_recipe(
        "transfuse", "cpu", lr="1e-3", identity_start="False", probabilities="[1,0,0]"
    )
    assert (recipe.lr, recipe.identity_start, recipe.probabilities) == (
        1e-3,
        False,
        (1.0, 0.0, 0.0),
    )
    assert get_recipe("transfuse", "cpu", epochs=2).count_steps(80) == 20
    for invalid in (
        {"lrr": 1},
        {"lr": "fast"},
        {"lr": -1},
        {"size": 50},
        {"steps": 1.5},
        {"batch": 0},
    ):
        with pytest.raises(InputError, match=next(iter(invalid))):
            get_recipe("transfuse", "cpu", **invalid)


def test_resume_after_sigkill_gives_identical_weights(photos, tmp_path):
    train(get_tiny_recipe(steps=60), tmp_path / "uninterrupted", photos=photos, device="cpu")
    with start_training(photos, tmp_path / "interrupted", steps=60) as process:
        wait_for_line(process)
        process.kill()
    assert 0 < store.read_record(tmp_path / "interrupted/checkpoint.safetensors")["step"] < 60
    train(get_tiny_recipe(steps=60), tmp_path / "interrupted", photos=photos, device="cpu")
    torch.testing.assert_close(
        read_network_tensors(tmp_path / "interrupted"),
        read_network_tensors(tmp_path / "uninterrupted"),
        atol=0,
        rtol=0,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_two_process_run_resumes_in_one_process_after_worker_is_killed(photos, tmp_path):
    # The learned pyramid trains in float32 on any machine, so rounding is all that may differ.
    changes = {"network": {"fine": 8, "coarse": 8}, "size": 64, "batch": 3, "steps": 40, "lr": 1e-4}
    recipe = get_recipe("learned-pyramid", "quick", **changes)
    train(recipe, tmp_path / "one", photos=photos, device="cpu")
    with start_training(
        photos, tmp_path / "two", "--model=learned-pyramid", "--devices=2", **changes
    ) as process:
        wait_for_line(process, "step 10/")
        worker = process.pid
        for _ in ("torchrun", "its last worker"):
            worker = int(Path(f"/proc/{worker}/task/{worker}/children").read_text().split()[-1])
        os.kill(worker, signal.SIGKILL)
        assert process.wait(60) != 0
    assert 10 <= store.read_record(tmp_path / "two/checkpoint.safetensors")["step"] < 40
    train(recipe, tmp_path / "two", photos=photos, device="cpu")
    # A bias shared by all frames cancels in the softmax. Its gradient is pure round-off, which
    # Adam scales up, and it has no effect on any result.
    one, two = (
        {
            name: t
            for name, t in read_network_tensors(tmp_path / run).items()
            if not name.endswith("head.bias")
        }
        for run in ("one", "two")
    )
    torch.testing.assert_close(two, one, atol=3e-5, rtol=0)


def test_format_1_checkpoint_loads_and_resumes(tmp_path, pair):
    stored = Path(__file__).parents[1] / "data" / "format1-checkpoint.safetensors"
    shutil.copy(stored, tmp_path / "checkpoint.safetensors")
    assert transfuse.fuse(pair, "focus", weights=stored).shape == pair[0].shape
    small = {"network": {"fine": 2, "coarse": 2}, "size": 128, "steps": 12}
    weights = train(get_recipe("learned-pyramid", "quick", **small), tmp_path)
    before, after = map(store.read_record, (stored, weights))
    assert (before["step"], after["step"]) == (10, 12)
    assert after["history"][0] == before["history"][0]


def test_format_1_run_resumes_with_its_original_recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSFUSE_DATA", str(tmp_path))  # the real pairs are unavailable
    stored = Path(__file__).parents[1] / "data" / "format1-checkpoint.safetensors"
    shutil.copy(stored, tmp_path / "checkpoint.safetensors")
    small = {"network": {"fine": 2, "coarse": 2}, "size": 128, "steps": 12, "real_pairs": 0.6}
    for _ in ("resumed", "finished"):
        weights = train(get_recipe("learned-pyramid", "quick", **small), tmp_path)
    assert store.read_record(weights)["step"] == 12


def test_resumed_format_2_recipe_keeps_old_defaults_but_not_against_explicit_changes():
    old_fields = {"steps": 16_000, "size": 192, "lr": 3e-3, "real_pairs": 0.6}
    current = get_recipe("learned-pyramid", "cpu")
    old = replace(current, network=migrate.convert_network_options({}, 2), **old_fields)
    assert get_resumed_recipe(current, {"recipe": old.record()}) == old
    assert get_resumed_recipe(replace(current, steps=5), {"recipe": old.record()}).steps == 5
    assert get_resumed_recipe(current, {"recipe": replace(current, steps=5).record()}) == current


def test_missing_real_pairs_raise_before_first_step(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSFUSE_DATA", str(tmp_path))
    monkeypatch.setattr("transfuse.training.run.TrainingLoop", pytest.fail)
    with pytest.raises(InputError, match="lacks infrared/"):
        train(get_recipe("learned-pyramid", "cpu"), tmp_path / "run", photos=photos)


def test_different_recipe_or_data_does_not_overwrite_existing_run(photos, tmp_path):
    weights = train(get_tiny_recipe(steps=2), tmp_path, photos=photos)
    before = weights.read_bytes()
    with pytest.raises(InputError, match="different data"):
        train(get_tiny_recipe(steps=2), tmp_path)
    for _ in ("with its checkpoint", "without it"):
        with pytest.raises(InputError, match="seed 0, now 1"):
            train(get_tiny_recipe(steps=2, seed=1), tmp_path, photos=photos)
        (tmp_path / "checkpoint.safetensors").unlink(missing_ok=True)
    assert weights.read_bytes() == before


def test_nan_loss_raises_and_keeps_last_finite_checkpoint(photos, tmp_path, monkeypatch):
    compute_loss, factors = reconstruction.compute_loss, iter([1] * 5 + [torch.nan] * 99)
    monkeypatch.setattr(reconstruction, "compute_loss", lambda *a: compute_loss(*a) * next(factors))
    with pytest.raises(InputError, match="last good checkpoint"):
        train(get_tiny_recipe(), tmp_path, photos=photos, checkpoint_seconds=0)
    assert store.read_record(tmp_path / "checkpoint.safetensors")["step"] == 5
    assert all(t.isfinite().all() for t in read_network_tensors(tmp_path).values())
    assert not (tmp_path / "weights.safetensors").exists()


def test_unreadable_images_are_logged_and_skipped(photos, tmp_path, capsys, rng):
    directory = tmp_path / "photos"
    directory.mkdir()
    with pytest.raises(InputError, match="no readable images"):
        train(get_tiny_recipe(), tmp_path / "run", photos=directory)
    jpeg = cv2.imencode(".jpg", rng.integers(0, 256, (64, 64), np.uint8))[1].tobytes()
    contents = {"a.jpg": jpeg, "b.jpg": jpeg, "cut.jpg": jpeg[: len(jpeg) // 2], "empty.png": b""}
    contents |= {"raw1.dng": b"", "raw2.DNG": b""}
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    train(get_tiny_recipe(steps=1), tmp_path / "run", photos=directory)
    output = capsys.readouterr().out
    assert all(text in output for text in ("cut.jpg", "empty.png", "2 unreadable", "left"))
    assert "raw1.dng and 1 more with this suffix" in output


def test_device_and_duration_are_logged_before_first_progress_line(photos, tmp_path, capsys):
    train(get_tiny_recipe(steps=12), tmp_path, photos=photos, device="cpu")
    first_lines = capsys.readouterr().out.partition("step 10/12")[0].splitlines()
    assert "on 1 x CPU" in first_lines[0] and first_lines[-1].startswith("expected duration: 0:")


def test_full_disk_raises_and_keeps_last_checkpoint(photos, tmp_path):
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size(step, network):
        if step == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, original_limits[1]))

    try:
        with pytest.raises(
            InputError, match="checkpoint.safetensors: cannot be written: File too large"
        ):
            train(
                get_tiny_recipe(),
                tmp_path,
                photos=photos,
                checkpoint_seconds=0,
                after_step=limit_file_size,
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.safetensors"]
    assert store.read_record(tmp_path / "checkpoint.safetensors")["step"] == 2


def test_train_preserves_global_state(photos, tmp_path, monkeypatch):
    def get_process_state():
        handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
        threads = torch.get_num_threads(), cv2.getNumThreads()
        return torch.get_rng_state().tolist(), handlers, threads

    monkeypatch.setattr("torch.cuda.manual_seed_all", pytest.fail)
    before = get_process_state()
    train(get_tiny_recipe(steps=2), tmp_path, photos=photos)
    assert get_process_state() == before


def test_accumulated_micro_batch_gradients_equal_full_batch_gradients(photos, monkeypatch):
    monkeypatch.setattr("transfuse.base.devices.has_bfloat16", lambda device: False)
    monkeypatch.setitem(trainer_module.MICRO_BATCH_PIXELS, "cpu", 3 * 32**2)
    recipe = get_tiny_recipe(clip=0, identity_start=False)
    batch, gradients = Batches(ImageDirectory.scan(photos), recipe)[0], []
    for tuned in (False, True):
        trainer = trainer_module.Trainer(recipe, torch.device("cpu"), tuned=tuned)
        trainer(batch, 0.0)
        gradients.append([p.grad for p in trainer.network.parameters()])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_each_epoch_visits_every_image_once(photos, monkeypatch):
    indices = []
    monkeypatch.setattr(
        reconstruction,
        "sample_example",
        lambda images, index, *_: indices.append(index) or {"i": index},
    )
    batches = Batches(ImageDirectory.scan(photos), get_tiny_recipe())
    for number in range(3):
        batches[number]
    assert (
        sorted(indices[:6]) == sorted(indices[6:]) == list(range(6)) and indices[:6] != indices[6:]
    )


@pytest.mark.parametrize("model", ["transfuse", "edge", "learned-pyramid"])
def test_training_lowers_loss_and_exports_usable_weights(model, photos, tmp_path, pair):
    changes = TINY | {"identity_start": False} if model == "transfuse" else {"size": 64, "batch": 2}
    weights = train(get_recipe(model, "quick", **changes | {"steps": 40}), tmp_path, photos=photos)
    record = store.read_record(weights)
    if model == "learned-pyramid":  # its loss varies more between batches than 40 steps lower it
        recipe = get_recipe(model, "quick", **changes)
        batches = Batches(ImageDirectory.scan(photos), recipe)
        trainer = Trainer(recipe, torch.device("cpu"))
        initial_loss = sum(trainer(batches[step], lr=0) for step in range(6))
        trainer.network.load_state_dict(store.load(weights).state_dict())
        assert sum(trainer(batches[step], lr=0) for step in range(6)) < initial_loss
    else:
        assert record["history"][-1]["loss"] < record["history"][0]["loss"]
    assert {t.dtype for t in store.read_tensors(weights, "").values()} == {torch.float16}
    own, shipped = (transfuse.fuse(pair, "focus", model, weights=w) for w in (weights, None))
    assert own.shape == shipped.shape and (own != shipped).any()


def test_invalid_weights_files_are_rejected_without_executing_code(tmp_path, pair):
    class PicklePayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(PicklePayload(), tmp_path / "pickle.pt")
    save_file({"x": torch.ones(1)}, tmp_path / "foreign")
    save_file({"x": torch.ones(1)}, tmp_path / "future", {"transfuse": '{"format": 99}'})
    causes = {
        "pickle.pt": "not a safetensors",
        "foreign": "not written by",
        "future": "newer",
        "no": "no such",
    }
    for path, cause in {tmp_path / n: c for n, c in causes.items()}.items():
        with pytest.raises(InputError, match=cause):
            transfuse.fuse(pair, "focus", "transfuse", weights=path)
    with pytest.raises(InputError, match="for 'edge', not for 'transfuse'"):
        transfuse.fuse(pair, "focus", "transfuse", weights=store.shipped("edge"))
    assert not (tmp_path / "ran").exists()
