"""The table in docs/deghosting.md: `python -m study.ghost_trials`, run in `notebooks/`.

`ghost_db` sizes its moving patch from the frames' height. Applied to a window 64 pixels high, it
plants a figure of 11x3 pixels, while the whole frames are still what is registered and fused.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy import ndarray as Array

import transfuse
from transfuse.datasets.catalogue import scenes
from transfuse.datasets.pairs import load_scene
from transfuse.metrics.planted import ghost_db

WINDOW_SIZE = (64, 192)
FIGURES_PER_BRACKET, MAX_SAMPLE_COUNT = 3, 40
MAX_VISIBLE_PSNR = 25  # dB without deghosting; most random figures resemble their background more
Window = tuple[slice, ...]


def fuse_bracket(frames: Sequence[Array], **options: bool) -> Array:
    return transfuse.fuse(list(frames), "exposure", progress=False, **options)


def sample_visible_figures(frames: list[Array]) -> Iterator[tuple[Window, int, float]]:
    """Yield the window, seed and PSNR without deghosting of figures that leave a clear ghost."""
    limits = np.subtract(frames[0].shape[:2], WINDOW_SIZE)
    for seed in range(MAX_SAMPLE_COUNT):
        corner = np.random.default_rng([seed, len(frames)]).integers(limits)
        window = tuple(map(slice, corner, corner + WINDOW_SIZE))
        crops = [frame[window] for frame in frames]
        psnr = ghost_db(lambda edited: fuse_bracket(edited, align=False), crops, seed)
        if psnr < MAX_VISIBLE_PSNR:
            yield window, seed, psnr


def measure_small_figure(frames: list[Array], window: Window, seed: int) -> float:
    """Return the default fusion's ghost PSNR, in dB, for a figure that moves within `window`."""

    def fuse_whole_frames(crops: Sequence[Array]) -> Array:
        edited_frames = [frame.copy() for frame in frames]
        for frame, crop in zip(edited_frames, crops, strict=True):
            frame[window] = crop
        return fuse_bracket(edited_frames)[window]

    return ghost_db(fuse_whole_frames, [frame[window] for frame in frames], seed)


def main() -> None:
    ghosted, small, large = [], [], []
    for index, paths in enumerate(scenes("exposure", "hard").values()):
        frames = load_scene(paths.values())
        for window, seed, psnr in islice(sample_visible_figures(frames), FIGURES_PER_BRACKET):
            ghosted.append(psnr)
            small.append(measure_small_figure(frames, window, seed))
        large.append(ghost_db(fuse_bracket, frames, index))
    rows = {"small, without deghosting": ghosted, "small": small, "large": large}
    for name, scores in rows.items():
        print(f"| {name} | {len(scores)} | {np.mean(scores):.1f} | {min(scores):.1f} |")


if __name__ == "__main__":
    main()
