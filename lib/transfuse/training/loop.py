"""The training loop of every model: step, report, checkpoint, and finally export the weights."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from transfuse.base.errors import InputError
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.datasets.pair_directory import PairDirectory
from transfuse.training.batches import Batches, get_objective
from transfuse.training.distributed import (
    all_reduce_any,
    all_reduce_sum,
    get_rank,
    get_world_size,
    log_on_main_rank,
)
from transfuse.training.loader import open_loader
from transfuse.training.progress import EtaEstimator, History, ThrottledCallback, format_metrics
from transfuse.training.run_directory import CHECKPOINT, WEIGHTS, Record, RunDirectory
from transfuse.training.trainer import Trainer

# All processes must save and stop at the same step. Agreeing on that waits for the device, so
# several GPUs do it only every few steps. CPUs, and a single GPU, check after every step.
MULTI_GPU_POLL_INTERVAL = 5


@dataclass
class TrainingLoop:
    """The state of a run. `record` is updated in place, and stored with every file."""

    trainer: Trainer
    training_set: ImageDirectory | PairDirectory
    validation_set: ImageDirectory | PairDirectory
    validation_limit: int  # images in the final validation; the earlier ones use an eighth
    directory: RunDirectory
    record: Record

    def run(
        self,
        signals: list[int],
        checkpoint_seconds: float,
        watch: Callable[[History], None] | None,
        after_step: Callable[[int, nn.Module], None] | None,
    ) -> None:
        """Train from `record["step"]` to the recipe's last step, and export the weights.

        Once `signals` is not empty in any process, save a checkpoint and raise KeyboardInterrupt.
        """
        trainer, recipe, device = self.trainer, self.trainer.recipe, self.trainer.device
        step_count = recipe.count_steps(len(self.training_set))
        report_interval = min(max(10, step_count // 100), 200)
        validation_interval = report_interval * max(5, step_count // report_interval // 10)
        is_multi_gpu = get_world_size() > 1 and device.type != "cpu"
        poll_interval = MULTI_GPU_POLL_INTERVAL if is_multi_gpu else 1
        steps = range(self.record["step"], step_count)
        batches = Batches(self.training_set, recipe, get_rank(), get_world_size())
        eta, throttled_watch = EtaEstimator(steps), watch and ThrottledCallback(watch)
        losses: list[Tensor] = []  # on the device, until the next report
        save_time = report_time = time.monotonic()

        with open_loader(batches, steps, device) as loader:
            for step, batch in enumerate(loader, steps.start + 1):
                losses.append(trainer(batch, recipe.get_learning_rate(step - 1, step_count)))
                eta.update(step, losses[-1])
                if after_step and get_rank() == 0:
                    after_step(step, trainer.network)

                should_stop = is_checkpoint_due = False
                if step % poll_interval == 0:
                    flags = [bool(signals), time.monotonic() - save_time > checkpoint_seconds]
                    should_stop, is_checkpoint_due = all_reduce_any(flags, device)
                should_save = should_stop or is_checkpoint_due or step == step_count
                if not should_save and step % report_interval:
                    continue

                loss = torch.stack(losses).mean()
                all_reduce_sum([loss])
                state = trainer.state_dict() if should_save else {}
                self.validate_finite([loss, *state.values()], step)
                if get_rank() == 0:
                    self.directory.validate_lease()
                    seconds, metrics = time.monotonic() - report_time, {"loss": float(loss)}
                    if (step % validation_interval == 0 or step == step_count) and not should_stop:
                        metrics |= self.evaluate(math.ceil(self.validation_limit / 8))
                    self.record |= {"step": step, "seconds": self.record["seconds"] + seconds}
                    self.record["history"].append({"step": step} | metrics)
                    if should_save:
                        self.directory.write(CHECKPOINT, state, self.record)
                    log_on_main_rank(
                        f"step {step}/{step_count}  {format_metrics(metrics)}  "
                        f"{len(losses) * recipe.batch / seconds:.0f} images/s  "
                        f"{eta.estimate_remaining_time(step)} left"
                    )
                    if throttled_watch:
                        throttled_watch(self.record["history"], force=step == step_count)
                if should_stop:
                    log_on_main_rank(f"stopped and saved at step {step}; run again to resume")
                    raise KeyboardInterrupt
                losses, report_time = [], time.monotonic()
                if should_save:
                    save_time = report_time
        if get_rank() == 0:
            self.export_weights()

    def evaluate(self, limit: int) -> dict[str, float]:
        """Return the network's validation metrics on the first `limit` held-out images."""
        recipe, network = self.trainer.recipe, self.trainer.network
        objective = get_objective(recipe)
        return objective.compute_validation_metrics(network, self.validation_set, recipe, limit)

    def export_weights(self) -> None:
        """Write float16 weights, with validation metrics that are measured after the rounding."""
        network = self.trainer.network
        rounded = {name: tensor.half() for name, tensor in network.state_dict().items()}
        network.load_state_dict(rounded)
        metrics = self.evaluate(self.validation_limit)
        tensors = {f"network.{name}": tensor for name, tensor in rounded.items()}
        self.directory.write(WEIGHTS, tensors, self.record | {"figures": metrics})
        if initial_metrics := self.record.get("initial_figures"):
            log_on_main_rank(f"held out, initial weights: {format_metrics(initial_metrics)}")
        log_on_main_rank(f"held out: {format_metrics(metrics)}")

    def validate_finite(self, tensors: list[Tensor], step: int) -> None:
        """Raise InputError if any value is NaN or infinite, so that it is never saved."""
        if not torch.stack([tensor.sum() for tensor in tensors]).sum().isfinite():
            checkpoint = self.directory.path / CHECKPOINT
            saved = f"the last good checkpoint is {checkpoint}"
            raise InputError(
                f"the loss became NaN or infinite by step {step}; "
                f"{saved if checkpoint.exists() else 'nothing was saved'}. Try a lower lr"
            )
