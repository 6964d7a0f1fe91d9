"""One optimisation step, on any device and within its memory."""

import re

import torch
from torch import Tensor, nn

from transfuse import store
from transfuse.base.devices import enable_cudnn_benchmark, enable_mixed_precision
from transfuse.base.errors import InputError
from transfuse.training.batches import get_objective
from transfuse.training.distributed import all_reduce_sum
from transfuse.training.recipes import Recipe

# A batch is split into micro-batches of at most this many pixels. Their gradients are accumulated,
# so the effective batch size is the recipe's on any machine. On a CPU, small micro-batches keep
# each activation below the 32 MB up to which malloc reuses memory.
MICRO_BATCH_PIXELS = {"cpu": 7 * 256**2, "cuda": 64 * 256**2}
GPU_BYTES_PER_PIXEL = 4000  # an upper bound for the largest network
# The messages of CUDA, cuDNN and the CPU allocator.
OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED|can't allocate memory")


def get_micro_batch_size(device: torch.device, size: int) -> int:
    """Return how many `size` x `size` examples to put through the network at a time."""
    pixels = MICRO_BATCH_PIXELS.get(device.type, MICRO_BATCH_PIXELS["cpu"])
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        pixels = min(pixels, free_bytes // GPU_BYTES_PER_PIXEL)
    return max(1, pixels // size**2)


class Trainer:
    """A seeded network with its optimiser. Calling it takes one optimisation step.

    `tuned=False` disables mixed precision, channels-last layout, micro-batches and the fused
    optimiser, as a baseline. `compiled=True` passes the loss through `torch.compile`.
    """

    def __init__(
        self, recipe: Recipe, device: torch.device, *, tuned: bool = True, compiled: bool = False
    ) -> None:
        self.recipe, self.device, self.tuned = recipe, device, tuned
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.network = store.build_network(recipe.model, recipe.network)
            if recipe.identity_start:
                self.network.start_as_identity()  # type: ignore[operator]
        if recipe.model == "learned-pyramid" and recipe.task:
            # Fine-tuning uses exact gradients: with `clamp_result`'s, a short run's loss can rise.
            self.network.eval()
        self.network.to(device)
        if tuned:
            store.convert_to_channels_last(self.network)
        self.micro_batch_size = get_micro_batch_size(device, recipe.size) if tuned else recipe.batch
        self.eager_loss = get_objective(recipe).compute_loss
        self.compiled_loss = torch.compile(self.eager_loss, dynamic=False) if compiled else None
        optimiser_class = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
        self.optimiser = optimiser_class(
            self.network.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=tuned
        )

    def __call__(self, batch: dict[str, Tensor], lr: float) -> Tensor:
        """Take one step on this process's shard of a batch, without waiting for the device.

        Returns a scalar on the device. Its sum over all processes is the batch's mean loss.
        """
        batch = {name: t.to(self.device, non_blocking=True) for name, t in batch.items()}
        with torch.autocast(self.device.type, enabled=False):  # ignore the caller's autocast
            batch = get_objective(self.recipe).prepare_batch(batch, self.recipe)
            with enable_cudnn_benchmark(self.tuned):
                loss = self.compute_gradients_with_retry(batch)
        all_reduce_sum([p.grad for p in self.network.parameters() if p.grad is not None])
        if self.recipe.clip:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip)
        self.optimiser.param_groups[0]["lr"] = lr
        self.optimiser.step()
        return loss

    def compute_gradients(self, batch: dict[str, Tensor]) -> Tensor:
        """Accumulate the gradients of all micro-batches in the parameters, and return the loss."""
        self.optimiser.zero_grad()
        total_loss = torch.zeros((), device=self.device)
        for tensors in zip(*(t.split(self.micro_batch_size) for t in batch.values()), strict=True):
            with enable_mixed_precision(self.device, self.tuned):
                loss = self.compute_loss(dict(zip(batch, tensors, strict=True)))
            weighted_loss = loss * (len(tensors[0]) / self.recipe.batch)
            weighted_loss.backward()
            total_loss += weighted_loss.detach()
        return total_loss

    def compute_loss(self, micro_batch: dict[str, Tensor]) -> Tensor:
        """Return the mean loss of one micro-batch."""
        if self.compiled_loss is None:
            return self.eager_loss(self.network, micro_batch, self.recipe)
        # The compiler would otherwise run the backward pass of the float32 loss in bfloat16.
        with torch._functorch.config.patch(backward_pass_autocast="off"):
            return self.compiled_loss(self.network, micro_batch, self.recipe)

    def compute_gradients_with_retry(self, batch: dict[str, Tensor]) -> Tensor:
        """Compute gradients, with smaller micro-batches or in eager mode if that is needed."""
        while True:
            try:
                return self.compute_gradients(batch)
            except Exception as error:
                cause = str(error).strip().partition("\n")[0]
                if isinstance(error, torch.OutOfMemoryError) or OUT_OF_MEMORY.search(cause):
                    shard_size = len(next(iter(batch.values())))
                    self.micro_batch_size = min(self.micro_batch_size, shard_size) // 2
                    if not self.micro_batch_size:
                        raise InputError(
                            f"{self.device} lacks the memory for a single image of size "
                            f"{self.recipe.size}; free some, and run again to resume"
                        ) from None
                    print(f"out of memory: micro-batch size is {self.micro_batch_size}", flush=True)
                elif self.compiled_loss:  # an error with another cause is raised on the retry
                    self.compiled_loss = None
                    print(f"torch.compile failed, continuing in eager mode: {cause}", flush=True)
                else:
                    raise

    def state_dict(self) -> dict[str, Tensor]:
        """Return the network's and the optimiser's tensors, under their checkpoint keys."""
        tensors = {f"network.{name}": t for name, t in self.network.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            for slot, t in self.optimiser.state.get(parameter, {}).items():
                tensors[f"optimiser.{name}.{slot}"] = t
        return tensors

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Restore the tensors that `state_dict` returned."""
        self.network.load_state_dict(
            {n: tensors[f"network.{n}"] for n in self.network.state_dict()}
        )
        for name, parameter in self.network.named_parameters():
            if (step := tensors.get(f"optimiser.{name}.step")) is not None:
                # Fused Adam indexes raw memory, so the moments need the strides of the parameter.
                self.optimiser.state[parameter] = {"step": step.to(self.device)} | {
                    slot: torch.empty_like(parameter).copy_(tensors[f"optimiser.{name}.{slot}"])
                    for slot in ("exp_avg", "exp_avg_sq")
                }
