"""Setting up a run: its device, output directory, data, initial weights and checkpoint."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from torch import nn

from transfuse import store
from transfuse.base.devices import describe_device, select_training_device
from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import PathLike
from transfuse.base.tasks import TASKS
from transfuse.store import migrate
from transfuse.training.distributed import (
    get_launched_process_count,
    join_process_group,
    log_on_main_rank,
    validate_device_count,
)
from transfuse.training.fine_tuning import InitialWeights
from transfuse.training.launcher import launch_torchrun
from transfuse.training.loop import TrainingLoop
from transfuse.training.progress import History
from transfuse.training.recipes import RECIPES, Recipe
from transfuse.training.run_directory import (
    CHECKPOINT,
    WEIGHTS,
    Record,
    open_run_directory,
    read_run_record,
)
from transfuse.training.signals import defer_signals
from transfuse.training.splits import fetch_pairs, load_data
from transfuse.training.trainer import Trainer

# Compiling does not pay for itself in a GPU run of fewer pixels, and never on a CPU.
MIN_PIXELS_TO_COMPILE = 5e9


def train(
    recipe: Recipe,
    out: PathLike,
    *,
    photos: PathLike | None = None,
    validation: PathLike | None = None,
    pairs: PathLike | None = None,
    init: PathLike | None = None,
    device: str = "auto",
    devices: int = 1,
    checkpoint_seconds: float = 60,
    checks: int = 128,
    watch: Callable[[History], None] | None = None,
    after_step: Callable[[int, nn.Module], None] | None = None,
) -> Path:
    """Train `recipe` in the directory `out`, or resume it there. Returns the path of the weights.

    photos: a directory of training images. By default, a "quick" recipe uses the images that
        install with scikit-image, and any other recipe the public set.
    pairs: in place of `photos`, a directory of registered pairs of the task `recipe.task`.
    validation: a directory of validation images or pairs. By default, some are held out.
    init: the weights to start from, as a path or the name of shipped weights.
    devices: the number of processes. Above 1, they are started with torchrun.
    checks: the number of images in the final validation. The earlier ones use an eighth of it.
    watch: with one device, called with the history after progress lines; less often if it is slow.
    after_step: with one device, called with the step number and the network after every step.
    """
    out, device = Path(out).expanduser(), str(device)
    validate_options(recipe, photos, pairs, init, devices, checks)
    if initial_weights := InitialWeights.open(init) if init else None:
        recipe = initial_weights.adapt_recipe(recipe)
    process_count = get_launched_process_count()
    if devices > 1 and process_count == 1:
        flags: dict[str, object] = {"out": out, "photos": photos, "validation": validation}
        flags |= {"pairs": pairs, "init": init, "checks": checks}
        launch_torchrun(recipe, device, devices, flags | {"checkpoint-seconds": checkpoint_seconds})
        return out / WEIGHTS

    torch_device = select_training_device(device)
    hardware = describe_device(torch_device, process_count)
    log_on_main_rank(f"{recipe.model}, recipe {recipe.name}, on {hardware}")
    # A deferred signal may end the process, so it is delivered after the lease is released.
    with ExitStack() as signal_scope, open_run_directory(out) as directory:
        init_record = initial_weights.describe() if initial_weights else {}
        if stored := read_run_record(out):
            recipe = get_resumed_recipe(recipe, stored)
            stored_recipe = Recipe().record() | stored["recipe"]
            directory.validate_unchanged("recipe fields", stored_recipe, recipe.record())
            stored_init: Record = stored.get("init", {})
            if stored_init.get("sha256") != init_record.get("sha256"):  # the name may differ
                directory.validate_unchanged("initial weights", stored_init, init_record)
        training_set, validation_set, data_record = load_data(recipe, photos, pairs, validation)
        if stored:
            directory.validate_unchanged("data", stored["data"], data_record["data"])
        if (out / WEIGHTS).exists():
            log_on_main_rank("this run is finished; to train again, delete its output directory")
            return out / WEIGHTS

        fetch_pairs(recipe)
        with join_process_group(torch_device):
            step_count = recipe.count_steps(len(training_set))
            pixel_count = step_count * recipe.batch * recipe.size**2
            compiled = torch_device.type == "cuda" and pixel_count > MIN_PIXELS_TO_COMPILE
            with reraise_as_input_error("network", TypeError, AttributeError):
                trainer = Trainer(recipe, torch_device, compiled=compiled)
            # Read again: until rank 0 held the lease, a pre-empted run could still save there.
            if record := read_run_record(out):
                trainer.load_state_dict(store.read_tensors(out / CHECKPOINT, ""))
            else:
                record = {"recipe": recipe.record(), "step": 0, "seconds": 0.0, "history": []}
            record |= data_record | {"hardware": hardware}
            loop = TrainingLoop(trainer, training_set, validation_set, checks, directory, record)
            if initial_weights and record["step"] == 0:
                initial_weights.load_into(trainer.network)
                record |= {"init": init_record, "initial_figures": loop.evaluate(checks)}
            log_on_main_rank(f"starting from step {record['step']} of {step_count}")
            if compiled:
                log_on_main_rank("the first step compiles")
            signals = signal_scope.enter_context(defer_signals())
            loop.run(signals, checkpoint_seconds, watch, after_step)
    return out / WEIGHTS


def get_resumed_recipe(recipe: Recipe, stored: Record) -> Recipe:
    """Return `recipe`, with the defaults under which an earlier release began the `stored` run."""
    if "init" in stored:  # no earlier release could fine-tune
        return recipe
    named = RECIPES.get(recipe.model, {}).get(recipe.name, recipe)
    fields = migrate.get_resumed_fields(stored["recipe"], recipe.record(), named.record())
    return replace(recipe, **fields)


def validate_options(
    recipe: Recipe,
    photos: PathLike | None,
    pairs: PathLike | None,
    init: PathLike | None,
    devices: int,
    checks: int,
) -> None:
    """Raise InputError if the options of `train` are out of range or contradict each other."""
    validate_device_count(devices)
    if checks < 1:
        raise InputError(f"checks must be at least 1, got {checks}")
    for count in (devices, get_launched_process_count()):
        if not 1 <= count <= recipe.batch:
            raise InputError(f"devices must lie between 1 and batch, {recipe.batch}, got {count}")
    if photos and pairs:
        raise InputError("photos and pairs are alternatives; give only one of them")
    if pairs and not recipe.task:
        raise InputError(f"pairs needs a task: choose from {', '.join(TASKS)}")
    if recipe.task and not pairs:
        raise InputError(f"task {recipe.task} needs pairs, a directory of image pairs")
    if recipe.name == "finetune" and not init:
        raise InputError("recipe finetune needs init, the weights to start from")
