"""Measure whether registration does harm: `python -m study.registration_trials`, in notebooks/."""

import argparse
import warnings

import numpy as np
from skimage.metrics import peak_signal_noise_ratio

import transfuse
from study.simulated_stacks import SCENE_KINDS, simulate_stack
from transfuse.base.errors import InputWarning

FIRST_SEED = 2000


def measure_false_motion(kind: str, seed: int) -> float:
    """Return the most that registration moves a pixel of a motionless stack, in pixels."""
    stack = simulate_stack(kind, seed)
    report = transfuse.fusion_of(stack.frames, stack.task, "mean", deghost=False).report
    return max(frame.moved + frame.parallax for frame in report.frames)


def measure_psnr_gain(kind: str, seed: int) -> float:
    """Return by how many dB the default fusion of a moving stack beats that with `align=False`.

    The ground truth is the fusion of the same stack without motion or noise.
    """
    stack = simulate_stack(kind, seed, is_moving=True)
    motionless_frames = simulate_stack(kind, seed, has_noise=False).frames
    expected = transfuse.fuse(motionless_frames, stack.task, align=False)
    aligned = transfuse.fuse(stack.frames, stack.task, reference=0)
    unaligned = transfuse.fuse(stack.frames, stack.task, align=False)
    return float(
        peak_signal_noise_ratio(expected, aligned) - peak_signal_noise_ratio(expected, unaligned)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--motionless", type=int, default=40, help="stacks of each kind")
    parser.add_argument("--moving", type=int, default=10, help="stacks of each kind")
    parser.add_argument("--seed", type=int, default=FIRST_SEED, help="of the first stack")
    options = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    for kind in SCENE_KINDS:
        motions = [measure_false_motion(kind, options.seed + n) for n in range(options.motionless)]
        gains = [measure_psnr_gain(kind, options.seed + n) for n in range(options.moving)]
        moved_count = sum(motion > 0.5 for motion in motions)
        print(
            f"| {kind} | {moved_count} of {len(motions)} | {max(motions):.2f} "
            f"| {min(gains):+.1f} | {np.median(gains):+.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
