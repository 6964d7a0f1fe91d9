"""Each paper's fusion method as one function on whole images."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from transfuse.core import decision
from transfuse.core.colour import compute_luma
from transfuse.core.focus import compute_focus_measure
from transfuse.core.models.dense import DenseAutoencoder
from transfuse.core.models.transfuse import PATCH_SIZE, TransFuse
from transfuse.core.rules import Activity, blend_features


def fuse_features(
    network: TransFuse | DenseAutoencoder,
    frames: Iterable[Tensor],
    rule: Activity,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """TransFuse, Fig. 1(b): encode each frame, blend the features by `rule`, and decode.

    Frames are (B, 1, H, W) on 0..1, and so is the result, which is not clamped. They are padded to
    whole patches. Features are blended in `dtype`, by default that of the frames.
    """
    frames = list(frames)
    height, width = frames[0].shape[-2:]
    padding = (0, -width % PATCH_SIZE, 0, -height % PATCH_SIZE)
    phi = (network.encode(F.pad(x, padding, "replicate")).to(dtype or x.dtype) for x in frames)
    phi_F = blend_features(phi, rule)
    return network.decode(phi_F)[..., :height, :width]


def fuse_focus_pair(
    A: Tensor, B: Tensor, network: DenseAutoencoder | None, radius: int = 5, area: float = 0.01
) -> Tensor:
    """Tian et al., as published: copy each pixel from the image whose edge features are sharper.

    A, B and the result are (batch, 1 or 3, H, W) on 0..1. `radius` is that of the SMD2 window, in
    pixels, and `area` is the smallest region kept, as a fraction of the image.
    """
    S_A = compute_focus_measure(compute_luma(A), network, radius=radius)  # Eqs. (6)-(8)
    S_B = compute_focus_measure(compute_luma(B), network, radius=radius)
    D = (S_A >= S_B).int()  # Eq. (9)
    D = decision.remove_small_regions(D, area=area)
    return D * A + (1 - D) * B  # Eq. (10)


def fuse_focus_stack(images: Sequence[Tensor], network: DenseAutoencoder) -> Tensor:
    """`fuse_focus_pair` with our additions: any number of images, subsampling and refinement.

    Images are (B, 1 or 3, H, W) on 0..1. The result has three channels if any image has. Gradients
    reach the selected pixels, but do not pass through the decision.
    """
    lumas = [compute_luma(image.detach()) for image in images]
    height, width = lumas[0].shape[-2:]
    step = decision.get_sampling_step(height, width)
    radius = decision.scale_radius(5, step)
    sampled = (luma[..., ::step, ::step] for luma in lumas)
    measures = (compute_focus_measure(x, network, radius=radius) for x in sampled)
    D, margin = decision.compute_decision_map(measures)
    D = decision.remove_small_regions(D, len(images), margin=margin, step=step)
    D = decision.upsample_map(D, step, height, width)
    scores = [decision.compute_refinement_score(luma, D == k) for k, luma in enumerate(lumas)]
    D = torch.stack(scores).max(dim=0).indices
    fused = images[0].new_zeros(())
    for k, image in enumerate(images):
        fused = fused + decision.feather_weight_map((D == k).to(image.dtype)) * image
    return fused
