"""Fuse infrared, medical, exposure and focus images, and score the result.

>>> fused = transfuse.fuse(["near.jpg", "far.jpg"], task="focus")  # doctest: +SKIP
>>> transfuse.score(["near.jpg", "far.jpg"], fused, metrics=["q_abf"])  # doctest: +SKIP

`__init__.pyi` lists the public names. Each is imported on first use, so that `transfuse --help`
imports neither NumPy nor PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
