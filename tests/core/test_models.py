"""Each equation against a slow, literal reference implementation."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from transfuse.core import losses, rules
from transfuse.core.models.attention import ATTENTIONS
from transfuse.core.models.transfuse import TransformerModule, TransFuse
from transfuse.learned_pyramid import pyramid


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def apply_reference_block(block, x):
    """Eqs. (5) and (7), with PyTorch's own attention layer."""
    msa = torch.nn.MultiheadAttention(x.shape[-1], block.heads)
    msa.in_proj_weight, msa.in_proj_bias, msa.out_proj = block.qkv.weight, block.qkv.bias, block.out
    normed = block.norm1(x)
    x = x + msa(normed, normed, normed)[0]
    return x + block.mlp(block.norm2(x))


def test_transformer_equals_equations_4_to_7():
    module, image = TransformerModule(2, 32, 8), torch.rand(32, 48)
    corners = [(y, x) for y in range(0, 32, 16) for x in range(0, 48, 16)]
    patches = [image[y : y + 16, x : x + 16] for y, x in corners]
    steps = range(0, 16, 4)
    phi = [
        torch.stack(
            [module.embed_fine(p[y : y + 4, x : x + 4].flatten()) for y in steps for x in steps]
        )
        for p in patches
    ]
    psi = torch.stack([module.embed(p.flatten()) for p in patches])
    for layer in module.layers:
        phi = [apply_reference_block(layer.fine, tokens) for tokens in phi]
        psi = psi + torch.stack([layer.couple(tokens.flatten()) for tokens in phi])
        psi = apply_reference_block(layer.coarse, psi)
    expected = torch.empty_like(image)
    for (y, x), token in zip(corners, psi, strict=True):
        expected[y : y + 16, x : x + 16] = module.unembed(token).view(16, 16)
    torch.testing.assert_close(module(image[None, None])[0, 0], expected, atol=1e-5, rtol=0)


def test_transfuse_has_reported_size_and_all_parameters_get_gradients():
    network = TransFuse()
    assert sum(p.numel() for p in network.parameters()) * 4 / 2**20 == pytest.approx(43.18, rel=0.1)
    network(torch.rand(1, 1, 32, 32)).sum().backward()
    assert all(p.grad.any() for p in network.parameters())


@pytest.mark.parametrize("depth", [0, 1])
def test_identity_initialisation_reproduces_input(depth):
    network, x = TransFuse(depth, 32), torch.rand(2, 1, 16, 32)
    network.start_as_identity()
    torch.testing.assert_close(network(x), x)


def test_loss_equals_equations_8_to_13(rng):
    x, y = rng.random((2, 14, 17))
    g = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
    window, scores = np.outer(g, g) / g.sum() ** 2, []
    for i, j in np.ndindex(4, 7):
        p, q = x[i : i + 11, j : j + 11], y[i : i + 11, j : j + 11]
        mp, mq = (window * p).sum(), (window * q).sum()
        vp, vq, c = (
            (window * d).sum() for d in ((p - mp) ** 2, (q - mq) ** 2, (p - mp) * (q - mq))
        )
        scores.append(
            (2 * mp * mq + 0.02) * (2 * c + 0.06) / (mp**2 + mq**2 + 0.02) / (vp + vq + 0.06)
        )
    r = x - y
    tv = ((r[:, 1:] - r[:, :-1]) ** 2).mean() + ((r[1:] - r[:-1]) ** 2).mean()
    expected = (r**2).mean() + 20 * (1 - np.mean(scores)) + 20 * tv
    tensors = [torch.from_numpy(a)[None, None] for a in (x, y)]
    assert losses.compute_reconstruction_loss(*tensors).item() == pytest.approx(expected, rel=1e-10)


def blend_frames(rule, frames):
    return rules.blend_features(frames.split(1), rules.RULES[rule])[0]


def test_rules_match_reference_implementation():
    frames = torch.randn(3, 4, 5, 6)
    torch.testing.assert_close(blend_frames("mean", frames), frames.mean(0))
    result = blend_frames("l1", frames)
    for i, j in np.ndindex(5, 6):
        activity = (
            frames[:, :, max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].abs().sum((1, 2, 3)) / 9
        )
        torch.testing.assert_close(result[:, i, j], activity / activity.sum() @ frames[:, :, i, j])
    assert not blend_frames("l1", torch.zeros(2, 4, 3, 3)).any()


def test_polarized_attention_matches_published_operation_order():
    block, x = ATTENTIONS["psa"](16), torch.rand(1, 16, 5, 7)
    pixels = x[0].flatten(1).T  # (HW, C)
    value, expand, norm = block.channel
    channel = norm(expand(block.query(pixels).softmax(0).T @ value(pixels))).sigmoid()
    spatial = (
        block.spatial_value(pixels) @ block.spatial_query(pixels).mean(0).softmax(0)
    ).sigmoid()
    expected = pixels * channel + pixels * spatial[:, None]
    torch.testing.assert_close(block(x, block.pool(x))[0].flatten(1).T, expected)


@given(st.integers(1, 40), st.integers(1, 40))
def test_pyramid_collapse_restores_image_with_and_without_gradients(height, width):
    x = torch.rand(2, 1, height, width)
    with pyramid.enable_opencv():
        bands = pyramid.build_pyramids(x, 4)[1]
        torch.testing.assert_close(pyramid.collapse_pyramid(bands), x)
    tracked = [band.clone().requires_grad_() for band in bands]
    torch.testing.assert_close(pyramid.collapse_pyramid(tracked), x)


def test_pyramid_downsample_matches_binomial_filter():
    x, taps = torch.rand(1, 1, 9, 12), torch.tensor([1.0, 4, 6, 4, 1]) / 16
    expected = F.conv2d(F.pad(x, (2,) * 4, "reflect"), taps.outer(taps)[None, None], stride=2)
    torch.testing.assert_close(pyramid.downsample(x), expected)


@pytest.mark.parametrize("rule", rules.RULES)
def test_blend_features_of_70_frames_equals_weighted_mean(rule):
    phi = torch.rand(70, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    a = rules.RULES[rule](phi)
    blended = rules.blend_features(phi.split(1), rules.RULES[rule])[0]
    torch.testing.assert_close(blended, (a * phi).sum(dim=0) / a.sum(dim=0))
