"""What was done to each frame before fusion."""

from collections.abc import Callable
from dataclasses import dataclass, field

from numpy import ndarray as Array

MAX_NAMED_FRAMES = 3  # a summary counts the frames beyond this


@dataclass
class FrameReport:
    """The corrections applied to one frame."""

    name: str
    motion: Array | None = None  # 3x3: maps a pixel (x, y, 1) of the uncropped result to this frame
    moved: float = 0.0  # the largest displacement of a corner by `motion`, in pixels
    parallax: float = 0.0  # the largest further displacement by dense flow, in pixels
    matched: bool = True  # False if it could not be aligned
    gain: tuple[float, ...] | None = None  # the factor applied to each channel
    missing: float = 0.0  # the fraction of the uncropped result's pixels that it lacks
    ghosts: float = 0.0  # the fraction of its pixels that deghosting replaced


@dataclass
class Report:
    """The corrections applied to a stack. `str` of it is one line, empty if there were none."""

    frames: list[FrameReport] = field(default_factory=list)
    reference: int = 0  # the index of the frame that the others were aligned to
    ghost_reference: int | None = None  # the index of the frame that moving objects came from
    crop: tuple[slice, slice] | None = None  # the rows and columns kept, if any were cropped

    def format_names(self, predicate: Callable[[FrameReport], object]) -> str:
        """List the frames that satisfy `predicate`."""
        names = [frame.name for frame in self.frames if predicate(frame)]
        if len(names) > MAX_NAMED_FRAMES:
            return f"{names[0]} and {len(names) - 1} other frames"
        return ", ".join(names)

    def __str__(self) -> str:
        parts = []
        if names := self.format_names(lambda frame: frame.moved >= 0.05):
            reference = self.frames[self.reference].name
            displacement = max(frame.moved for frame in self.frames)
            parts.append(f"moved {names} onto {reference} by up to {displacement:.1f} pixels")
        if parallax := max((frame.parallax for frame in self.frames), default=0):
            parts.append(f"corrected parallax of up to {parallax:.1f} pixels")
        if names := self.format_names(lambda frame: not frame.matched):
            parts.append(f"could not align {names}")
        if names := self.format_names(lambda frame: frame.gain):
            parts.append(f"matched the brightness and colour of {names}")
        if names := self.format_names(lambda frame: frame.missing and frame.motion is None):
            parts.append(f"filled the missing pixels of {names}")
        if self.ghost_reference is not None:
            reference = self.frames[self.ghost_reference].name
            fraction = max(frame.ghosts for frame in self.frames)
            parts.append(
                f"deghosted {fraction:.1%} of the pixels, with {reference} as the reference frame"
            )
        if self.crop:
            height, width = (span.stop - span.start for span in self.crop)
            parts.append(f"cropped to {width}x{height}")
        return "; ".join(parts)
