"""The library changes no process-wide state."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import transfuse
from transfuse.methods import METHODS

PROGRAM = """
import gc, logging, os, random, warnings
from concurrent.futures import ThreadPoolExecutor
import cv2, numpy as np, tifffile, torch
from PIL import Image

def get_state():
    Image.init()
    return (
        dict(os.environ), logging.getLogger("tifffile").disabled, logging.root.handlers[:],
        torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.benchmark,
        torch.get_num_threads(), cv2.getNumThreads(), torch.is_grad_enabled(), np.geterr(),
        torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate(),
        gc.get_threshold(), warnings.showwarning, Image.MAX_IMAGE_PIXELS, set(Image.OPEN),
    )

tifffile.imwrite("a.tif", np.random.default_rng(0).integers(0, 256, (2, 64, 64), np.uint8))
before = get_state()
import transfuse
with ThreadPoolExecutor(4) as pool:
    methods = [None, "edge", "transfuse"] * 3
    list(pool.map(lambda m: transfuse.fuse("a.tif", "focus", m, align=False), methods))
transfuse.score("a.tif", transfuse.fuse("a.tif", "focus", align=False))
print([(k, str(b)[:200]) for k, (a, b) in enumerate(zip(before, get_state())) if a != b])
"""


def test_import_fuse_and_score_preserve_global_state(tmp_path):
    arguments = [sys.executable, "-c", PROGRAM]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.weights])
def test_fusion_ignores_caller_autocast(pair, method):
    def compute_results():
        fusion = transfuse.fusion_of(pair, "focus", method, align=False)
        return fusion.image, fusion.weight(0)

    with torch.autocast("cpu"):
        under_autocast = compute_results()
        assert torch.is_autocast_enabled("cpu")
    np.testing.assert_equal(under_autocast, compute_results())
