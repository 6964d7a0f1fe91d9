"""A fused image, with its weight maps, its registered frames and its report."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from transfuse import methods
from transfuse.base.files import PathLike
from transfuse.image import colour
from transfuse.image.legend import Legend
from transfuse.image.luma import compute_luma
from transfuse.image.report import Report
from transfuse.image.source import Source
from transfuse.image.stack import Stack
from transfuse.io.writers.aligned_frames import save_aligned_frames
from transfuse.io.writers.output import SaveOptions, save_image
from transfuse.methods.decision import compute_argmax
from transfuse.methods.smoothing import box_filter


@dataclass
class Fusion:
    """The result of `fusion_of`. For a stack with channels, the maps are the first channel's."""

    stack: Stack
    answer: methods.Fused  # what the method returned
    other_channels: list[Stack] = field(default_factory=list)
    # Absolute, so that `save` recognises its sources after a change of working directory.
    source_paths: list[Path] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.source_paths = list_source_paths(self.stack.sources)

    @cached_property
    def image(self) -> Array:
        """The fused image: (H, W) or (H, W, 3), in the sources' dtype."""
        fused = self.answer
        if fused.pixels is not None:
            return fused.pixels
        if fused.colour is not None:
            return colour.convert_to_result_dtype(self.stack, fused.colour)
        if fused.luma is not None:
            return colour.restore_colour(self.stack, fused.luma)
        return colour.blend_pixels(self.stack, self._compute_raw_weight)

    @property
    def stages(self) -> dict[str, Array]:
        """Intermediate maps, such as the edge method's decision map before morphology."""
        return self.answer.stages

    @property
    def legend(self) -> Legend | None:
        """The values that the colours of an `overlay` represent."""
        return self.answer.legend

    @property
    def report(self) -> Report:
        """The corrections applied to each frame before fusion. `str` of it is one line."""
        return self.stack.report

    def _compute_raw_weight(self, index: int) -> Array:
        if self.answer.weight_map:
            return self.answer.weight_map(index)
        # The method has no weight map: use the similarity of the frame's detail to the result's.
        luma = self.answer.luma
        if luma is None:
            luma = self.stack.scale.to_unit(compute_luma(self.image))
        difference = luma - self.stack.luma(index)
        return 1 / (box_filter(np.square(difference - box_filter(difference, 2)), 3).clip(0) + 1e-6)

    @cached_property
    def _weight_sum(self) -> Array:
        return np.asarray(sum(map(self._compute_raw_weight, self.stack.iterate_indices("weights"))))

    def weight(self, index: int) -> Array:
        """Return the weight of the frame at `index`: (H, W) float32, summing to 1 over frames."""
        return self._compute_raw_weight(index) / self._weight_sum

    def decision(self) -> Array:
        """Return the (H, W) index of the frame with the largest weight: a stack's depth map."""
        if "decision" in self.stages:
            return self.stages["decision"]
        return compute_argmax(map(self._compute_raw_weight, self.stack.iterate_indices("depth")))

    def save(
        self,
        path: PathLike,
        *,
        overwrite: bool = False,
        metadata: bool = True,
        keep_location: bool = False,
    ) -> None:
        """Write the image, with its colour profile, in the format that the suffix names.

        With `metadata`, the camera's exposure tags are copied, and with `keep_location` its GPS
        position too. An existing file needs `overwrite`, and a source is never replaced.
        """
        options = SaveOptions(overwrite, metadata, keep_location, self.source_paths)
        save_image(Path(path).expanduser(), self.image, self.stack, options)

    def save_aligned(
        self,
        directory: PathLike,
        *,
        overwrite: bool = False,
        metadata: bool = True,
        keep_location: bool = False,
    ) -> list[Path]:
        """Write the registered frames as TIFF files with alpha, and return their paths.

        Fusing `directory` with `align=False` reproduces the result. Pixels erased in a frame are
        then taken from the others. The keywords are those of `save`.
        """
        options = SaveOptions(overwrite, metadata, keep_location, self.source_paths)
        stacks = [self.stack, *self.other_channels]
        return save_aligned_frames(Path(directory).expanduser(), stacks, options)


def list_source_paths(sources: list[Source]) -> list[Path]:
    """Return the absolute paths of the files that the frames were read from."""
    return [source.path.absolute() for source in sources if source.path]
