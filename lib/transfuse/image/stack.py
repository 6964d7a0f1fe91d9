"""The input of every method: registered frames of one size, read on demand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from numpy import ndarray as Array
from tqdm import tqdm

from transfuse.image import ranges
from transfuse.image.luma import compute_luma
from transfuse.image.report import Report
from transfuse.image.source import Source, ValueRange


@dataclass
class Stack:
    """A scene's frames, indexed from 0. `pipeline.prepare.prepare_stack` builds one."""

    sources: list[Source]
    task: str
    size: tuple[int, int]  # height and width
    scales: list[ranges.Scale]  # each frame's mapping to 0..1
    pixels: Callable[[int], Array]  # index -> (H, W) or (H, W, 3), in the frame's own units
    present: Callable[[int], Array | None]  # index -> (H, W) validity mask; None if all are valid
    progress: bool = True
    report: Report = field(default_factory=Report)
    # By index, the ranges that the user or a file's window fixed. The others follow the data.
    fixed_ranges: dict[int, ValueRange] = field(default_factory=dict)
    uncropped_size: tuple[int, int] | None = None  # the size before cropping, if it was cropped

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def colour(self) -> bool:
        """Whether any frame, and hence the result, is RGB."""
        return any(source.colour for source in self.sources)

    @cached_property
    def scale(self) -> ranges.Scale:
        """The result's dtype, black and white."""
        return ranges.compute_result_scale(self.scales)

    def iterate_indices(self, label: str, order: Iterable[int] | None = None) -> Iterator[int]:
        """Iterate over the frame indices, or over `order`.

        In a terminal, a progress bar named `label` appears after one second.
        """
        indices = range(len(self)) if order is None else list(order)
        if not self.progress or len(self) <= 2:
            return iter(indices)
        return iter(tqdm(indices, label, unit="frame", delay=1, leave=False, disable=None))

    def luma(self, index: int) -> Array:
        """Return the luma of the frame at `index`: (H, W) float32 on 0..1."""
        return self.scales[index].to_unit(compute_luma(self.pixels(index)))

    def lumas(self, label: str = "fusing") -> Iterator[Array]:
        """Iterate over the frames' lumas, with a progress bar named `label`."""
        return map(self.luma, self.iterate_indices(label))
