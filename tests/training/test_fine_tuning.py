"""Training from initial weights, and on a directory of pairs."""

import hashlib
import shutil
import signal

import cv2
import numpy as np
import pytest
import torch
from training_helpers import read_network_tensors

import transfuse
from transfuse import InputError, store
from transfuse.base.tasks import TASKS
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.datasets.pair_directory import PairDirectory
from transfuse.training import run
from transfuse.training.fine_tuning import resolve_recipe
from transfuse.training.run import train

SMALL = {"size": 64, "batch": 2, "steps": 4}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Four pairs in MSRS's layout, the thermal images with 16 bits."""
    root, bundled = tmp_path_factory.mktemp("pairs"), ImageDirectory.bundled()
    for role in ("ir", "vi"):
        (root / role).mkdir()
    for index in range(4):
        visible = bundled.read(index, colour=True)[100:196, 100:228]
        thermal = cv2.GaussianBlur(bundled.read(index + 1)[100:196, 100:228], (0, 0), 2)
        cv2.imwrite(str(root / "vi" / f"{index}.png"), visible)
        cv2.imwrite(str(root / "ir" / f"{index}.png"), 7000 + 8 * thermal.astype(np.uint16))
    return root


@pytest.mark.parametrize("init", ["transfuse", "sesf", "learned-pyramid"])
def test_run_starts_from_initial_weights_and_records_them(init, photos, tmp_path):
    recipe = resolve_recipe(None, None, init, **SMALL | {"steps": 1, "lr": 1e-12})
    weights = train(recipe, tmp_path, photos=photos, init=init, checks=1, device="cpu")
    initial = store.load(store.shipped(init)).state_dict()
    expected = {name: tensor.half().float() for name, tensor in initial.items()}  # as exported
    torch.testing.assert_close(store.load(weights).state_dict(), expected, atol=1e-6, rtol=0)
    record = store.read_record(weights)
    assert record["init"]["sha256"] == hashlib.sha256(store.shipped(init).read_bytes()).hexdigest()
    assert record["figures"] == pytest.approx(record["initial_figures"], rel=1e-3)


@pytest.mark.parametrize(
    "init, task", [("edge", "focus"), *(("learned-pyramid", task) for task in TASKS)]
)
def test_command_fine_tunes_on_pairs_and_prints_metrics_before_and_after(
    init, task, pairs, command, pair
):
    settings = [f"--set={name}={value}" for name, value in SMALL.items()]
    status, output, error = command(
        "train", "--pairs", pairs, "--task", task, "--init", init, *settings
    )
    assert status == 0, error
    assert "held out, initial weights: " in output and "3 pairs, 1 held out" in output
    weights = output.splitlines()[-1]
    record = store.read_record(weights)
    assert (record["recipe"]["task"], record["data"]["pairs"]) == (task, 3)
    assert record["source"]["training"] == pairs.name
    own, shipped = (
        transfuse.fuse(pair, task, init, weights=w, align=False) for w in (weights, None)
    )
    assert own.shape == shipped.shape and record["figures"] != record["initial_figures"]


def test_fine_tuning_lowers_loss_on_copy_of_training_pairs(pairs, photos, tmp_path):
    """Four unrelated scenes are too few to generalise from, so this checks the fit only."""
    validation = shutil.copytree(pairs, tmp_path / "validation")
    untrained = resolve_recipe("learned-pyramid", "quick", None, **SMALL | {"steps": 1})
    init = train(untrained, tmp_path / "initial", photos=photos, checks=1)
    recipe = resolve_recipe(None, None, init, task="infrared", **SMALL | {"steps": 30, "lr": 3e-3})
    weights = train(recipe, tmp_path / "run", pairs=pairs, validation=validation, init=init)
    record = store.read_record(weights)
    assert record["figures"]["infrared_loss"] < record["initial_figures"]["infrared_loss"]
    before, after = (store.load(path).state_dict() for path in (init, weights))
    changed_names = [name for name in before if not torch.equal(before[name], after[name])]
    assert {name.partition(".")[0] for name in changed_names} == {"infrared"}


def test_interrupted_fine_tuning_resumes_only_with_same_weights_and_pairs(pairs, tmp_path):
    def interrupt(step, network):
        if step == 2:
            signal.raise_signal(signal.SIGINT)

    options = {"pairs": pairs, "init": "learned-pyramid", "device": "cpu"}
    recipe = resolve_recipe(None, None, options["init"], task="infrared", **SMALL)
    interrupted, uninterrupted = tmp_path / "a", tmp_path / "b"
    other_weights = train(recipe, uninterrupted, **options)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, interrupted, after_step=interrupt, **options)

    with pytest.raises(InputError, match="different initial weights"):
        train(recipe, interrupted, **options | {"init": other_weights})
    fewer_pairs = shutil.copytree(pairs, tmp_path / "fewer", ignore=shutil.ignore_patterns("0.*"))
    with pytest.raises(InputError, match="different data .pairs 3, now 2"):
        train(recipe, interrupted, **options | {"pairs": fewer_pairs})

    resumed, expected = map(
        store.read_record, (train(recipe, interrupted, **options), other_weights)
    )
    assert resumed["initial_figures"] == expected["initial_figures"]
    torch.testing.assert_close(
        read_network_tensors(interrupted), read_network_tensors(uninterrupted), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--pairs=p"], "pairs needs a task"),
        (["--task=focus"], "needs pairs"),
        (["--pairs=p", "--task=thermal"], "unknown task"),
        (["--pairs=p", "--task=focus", "--photos=q"], "only one of them"),
        (["--recipe=finetune"], "needs init"),
        (["--init=missing"], "neither a file nor one of"),
        (["--init=edge", "--model=transfuse"], "is for model edge"),
        (["--init=edge", '--set=network={"attention": "se"}'], "has network"),
    ],
)
def test_inconsistent_options_print_one_error_and_write_nothing(
    arguments, message, command, tmp_path
):
    status, _, error = command("train", *arguments)
    assert status == 2 and message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_pairs_and_init_are_passed_to_torchrun(pairs, tmp_path, monkeypatch):
    flags = {}
    monkeypatch.setattr(run, "launch_torchrun", lambda *arguments: flags.update(arguments[-1]))
    recipe = resolve_recipe(None, None, "edge", task="focus")
    train(recipe, tmp_path, pairs=pairs, init="edge", devices=2)
    assert (flags["pairs"], flags["init"]) == (pairs, "edge")


def test_pair_directory_scales_thermal_image_and_skips_corrupt_pairs(pairs, tmp_path):
    root = shutil.copytree(pairs, tmp_path / "pairs")
    (root / "vi" / "1.png").write_bytes(b"not an image")
    cv2.imwrite(str(root / "ir" / "2.png"), np.zeros((20, 20), np.uint8))
    directory = PairDirectory.scan(root, "infrared")
    assert directory.list_names() == ["ir/0.png", "vi/0.png", "ir/3.png", "vi/3.png"]
    first, second = directory.describe_skipped_files()
    assert "1.png" in first and "sizes differ" in second
    thermal = directory.read(0)[..., 0]
    assert (thermal.min(), thermal.max()) == (0, 255)


def test_validation_pairs_are_excluded_from_training(pairs):
    training_set, validation_set = PairDirectory.scan(pairs, "infrared").split()
    assert validation_set.list_names() == ["ir/3.png", "vi/3.png"]
    assert PairDirectory.scan(pairs, "infrared").exclude(validation_set) == training_set
