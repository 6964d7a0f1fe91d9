"""A helper that the tests of readers and writers share."""

import numpy as np

from transfuse.io.sources import open_sources


def read_pixels(inputs):
    """Return the only frame or the stacked frames, and check the sizes that the headers gave."""
    sources = open_sources(inputs)
    frames = [source.load() for source in sources]
    assert [source.size for source in sources] == [frame.shape[:2] for frame in frames]
    return frames[0] if len(frames) == 1 else np.stack(frames)
