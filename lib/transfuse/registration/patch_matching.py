"""Measure the displacement of small patches between two frames (Lucas and Kanade, 1981).

The difference between two patches is regressed on their gradient, whose coefficients are the
displacement. Further regressors absorb what differs between frames that have not moved: exposure,
tone curve and defocus.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import isqrt

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.registration.warping import transform_points

MIN_FRAME_SIDE = 64  # pixels; a shorter side holds too few patches
MIN_LEVEL_SIDE = 48  # pixels; the coarsest pyramid level's shorter side is at least this
GRID_SIDE = 7  # one patch comes from each cell of a grid with this many rows and columns
EXTRA_PATCH_COUNT = 32  # and this many more from wherever the most detail is
MARGIN = 3  # pixels sampled around a patch, for smoothing and derivatives
MIN_CORRELATION = 0.5  # patches whose gradients correlate less do not show the same detail
MIN_STANDARD_ERROR = 0.04  # pixels; keeps a few high-contrast patches from outvoting the rest
MIN_NOISE = 0.03  # of the strong patches' contrast; fainter detail may be a compression artefact
TONE_RIDGE = 0.02  # a tone curve can mimic the shift of a lone edge, so its coefficient is damped
PIXELS_PER_SAMPLE = 12  # smoothing correlates the noise of about this many pixels


class PyramidLevel:
    """A frame's (h, w) luma at one resolution, divided into square patches that do not overlap."""

    def __init__(self, pixels: Array, scale: int) -> None:
        self.pixels, self.shape = pixels, pixels.shape
        self.scale = scale  # frame pixels per pixel of this level
        self.patch_side = int(np.clip(min(self.shape) // 6, 12, 24))
        self.grid_shape = tuple((side - 2 * MARGIN) // self.patch_side for side in self.shape)

    @cached_property
    def centres(self) -> Array:
        """(N, 2): the (x, y) centre of every patch, row by row."""
        rows, columns = np.indices(self.grid_shape).reshape(2, -1)
        return MARGIN + (np.stack([columns, rows], axis=1) + 0.5) * self.patch_side - 0.5

    @cached_property
    def detail(self) -> Array:
        """`grid_shape`: each patch's mean absolute Laplacian, at half resolution to limit noise."""
        rows, columns = self.grid_shape
        pixels = self.pixels[MARGIN:, MARGIN:][
            : rows * self.patch_side, : columns * self.patch_side
        ]
        half = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
        laplacian = cv2.Laplacian(half, cv2.CV_32F)
        np.abs(laplacian, out=laplacian)
        return cv2.resize(laplacian, (columns, rows), interpolation=cv2.INTER_AREA)

    def convert_to_level(self, transform: Array) -> Array:
        """Convert a 3x3 `transform` from pixels of the frame to pixels of this level."""
        factors = np.array([self.scale, self.scale, 1.0])
        return np.asarray(transform * factors / factors[:, None])

    def convert_to_frame(self, transform: Array) -> Array:
        """Convert a 3x3 `transform` from pixels of this level to pixels of the frame."""
        factors = np.array([self.scale, self.scale, 1.0])
        return np.asarray(transform / factors * factors[:, None])


Pyramid = list[PyramidLevel]  # from the full resolution to the coarsest


def build_pyramid(luma: Array) -> Pyramid:
    """Halve an (H, W) `luma`, uint8 or float32, until its shorter side nears `MIN_LEVEL_SIDE`."""
    pyramid = [PyramidLevel(luma, 1)]
    while min(pyramid[-1].shape) >= 2 * MIN_LEVEL_SIDE:
        pixels = cv2.pyrDown(pyramid[-1].pixels)
        if pixels.size < 10**6:  # large levels stay uint8 for speed; further rounding would add up
            pixels = pixels.astype(np.float32, copy=False)
        pyramid.append(PyramidLevel(pixels, 2 * pyramid[-1].scale))
    return pyramid


def select_patches(fixed: PyramidLevel, moving: PyramidLevel, transform: Array) -> Array:
    """Return the (N,) indices of `fixed`'s patches with detail in both frames under `transform`.

    The grid spreads them over the frame, and the extra ones cover a small subject or a thin band
    in focus. `transform` is in pixels of the level.
    """
    rows, columns = fixed.grid_shape
    x, y = ((transform_points(transform, fixed.centres) + 0.5 - MARGIN) / fixed.patch_side).T
    indices = np.flatnonzero((x > 0.3) & (x < columns - 0.3) & (y > 0.3) & (y < rows - 0.3))
    moving_detail = moving.detail[y[indices].astype(int), x[indices].astype(int)]
    indices = indices[np.argsort(-fixed.detail.ravel()[indices] * moving_detail)]
    row, column = np.divmod(indices, columns)
    cells = row * GRID_SIDE // rows * GRID_SIDE + column * GRID_SIDE // columns
    best_in_cell = np.full(GRID_SIDE**2, -1)
    best_in_cell[cells[::-1]] = indices[::-1]  # of repeated assignments, the last one stays
    is_best = best_in_cell[cells] == indices
    return np.concatenate([indices[is_best], indices[~is_best][:EXTRA_PATCH_COUNT]])


@cache
def build_plane_basis(side: int) -> Array:
    """Return (3, side * side): 1, x and y over a patch, orthonormalised."""
    y, x = np.indices((side, side)).reshape(2, -1)
    return np.linalg.qr(np.stack([np.ones_like(x), x, y], axis=1))[0].T.astype(np.float32)


@dataclass
class Patches:
    """N smoothed patches of P pixels, without their best-fitting plane and at unit contrast."""

    features: Array  # (N, 4, P) float32: the value, its x and y derivatives, and its Laplacian
    contrasts: Array  # (N,): the standard deviation that the features were divided by

    @classmethod
    def sample(cls, level: PyramidLevel, indices: Array, transform: Array) -> "Patches":
        """Sample `level` where `transform`, in its pixels, maps the patches at (N,) `indices`."""
        side = level.patch_side + 2 * MARGIN
        offsets = np.arange(side, dtype=np.float32) - (side - 1) / 2
        x, y = level.centres[indices].T.astype(np.float32)
        grid = np.empty((len(indices), side, side, 2), np.float32)
        grid[..., 0], grid[..., 1] = x[:, None, None] + offsets, (y[:, None] + offsets)[..., None]
        # The patches form one tall image, so that each OpenCV call handles them all.
        points = cv2.perspectiveTransform(grid.reshape(-1, side, 2), transform)
        column = cv2.remap(level.pixels, points, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        value = cv2.GaussianBlur(column.astype(np.float32, copy=False), (5, 5), 1)
        derivatives = [cv2.Sobel(value, -1, dx, 1 - dx, None, 1, 0.5) for dx in (1, 0)]
        inner = np.s_[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
        images = (value, *derivatives, cv2.Laplacian(value, -1))
        features = np.stack([image.reshape(-1, side, side)[inner] for image in images], axis=1)
        features = features.reshape(len(indices), 4, -1)
        basis = build_plane_basis(level.patch_side)
        rows = features.reshape(-1, basis.shape[1])
        rows -= rows @ basis.T @ basis  # shading and glare change between frames
        variances = np.einsum("np,np->n", features[:, 0], features[:, 0]) / basis.shape[1]
        contrasts = np.sqrt(variances) + np.float32(1e-5)
        features *= 1 / contrasts[:, None, None]
        return cls(features, contrasts)

    def correlate(self, other: "Patches") -> Array:
        """Return the (N,) correlation, from -1 to 1, of each patch's gradient with `other`'s."""
        a, b = self.features[:, 1:3], other.features[:, 1:3]
        ab, aa, bb = (np.einsum("nip,nip->n", *pair) for pair in ((a, b), (a, a), (b, b)))
        return np.asarray(ab / np.sqrt(aa * bb + 1e-2))


@dataclass
class Matches:
    """Where N patches of the fixed frame lie in the moving frame, in pixels of one level."""

    sources: Array  # (N, 2): patch centres in the fixed frame
    targets: Array  # (N, 2): the same points in the moving frame
    directions: Array  # (N, 2, 2): two unit vectors per patch, along and across its main edge
    precisions: Array  # (N, 2): the target's inverse standard error along each direction
    dilations: Array  # (N, 2): how far the target would move if bright areas shrank by 1 pixel
    support: float  # from 0 to 1: the squared correlation of all patches, weighted by contrast

    def __len__(self) -> int:
        return len(self.sources)


def compute_partial_covariance(fixed_features: Array, moving_features: Array) -> Array:
    """Return the (N, 6, 6) covariance that exposure, tone curve and defocus leave unexplained.

    Its variables are the mean patch's gradient (x, y), the difference between the patches, that
    difference's gradient (x, y), and the mean gradient's magnitude. The arguments are two
    `Patches.features`.
    """
    count, _, pixel_count = fixed_features.shape
    basis = build_plane_basis(isqrt(pixel_count))
    variables = np.empty((count, 11, pixel_count), np.float32)
    mean = (fixed_features + moving_features) * np.float32(0.5)
    value, dx, dy, laplacian = mean.transpose(1, 0, 2)
    variables[:, :2] = mean[:, 1:3]
    np.subtract(fixed_features[:, :3], moving_features[:, :3], out=variables[:, 2:5])
    variables[:, 5] = np.sqrt(dx * dx + dy * dy)
    # The regressors whose effect is removed:
    variables[:, 6] = value  # a gain
    variables[:, 7] = value * value  # a tone curve
    variables[:, 8] = laplacian  # a change of blur
    variables[:, 9:] = laplacian[:, None] * (basis[1:] / basis[0, 0])  # its slope over the patch
    plane = variables @ basis.T
    products = variables @ variables.transpose(0, 2, 1) - plane @ plane.transpose(0, 2, 1)
    covariance = products.astype(np.float64) / pixel_count
    ridge = np.diag([1e-4, TONE_RIDGE, 1e-4, 1e-4, 1e-4])
    coefficients = np.linalg.solve(covariance[:, 6:, 6:] + ridge, covariance[:, 6:, :6])
    return np.asarray(covariance[:, :6, :6] - covariance[:, :6, 6:] @ coefficients)


def match_patches(fixed: Patches, moving: Patches, centres: Array, transform: Array) -> Matches:
    """Measure the displacement between patches, which must be under about 2 pixels.

    `fixed` was sampled at (N, 2) `centres`, and `moving` where the 3x3 `transform` maps them.
    Pairs that correlate less than `MIN_CORRELATION` are left out of the result.
    """
    correlations, contrasts = fixed.correlate(moving), np.sqrt(fixed.contrasts * moving.contrasts)
    is_similar = correlations > MIN_CORRELATION
    support = float(np.average(is_similar * correlations**2, weights=contrasts**2))
    covariance = compute_partial_covariance(fixed.features[is_similar], moving.features[is_similar])

    # Only the gradient that both patches share locates them; the rest is noise.
    gradient_covariance = covariance[:, :2, :2]
    shared, eigenvectors = np.linalg.eigh(gradient_covariance - covariance[:, 3:5, 3:5] / 4)
    directions = eigenvectors.transpose(0, 2, 1)
    total = np.einsum("nij,njk,nik->ni", directions, gradient_covariance, directions).clip(1e-6)
    projections = np.einsum("nij,nj->ni", directions, covariance[:, :2, 2])
    shifts = (projections / np.maximum(shared, 0.3 * total)).clip(-2, 2)
    dilations = np.einsum("nij,nj->ni", directions, covariance[:, :2, 5]) / total

    residual = (covariance[:, 2, 2] - (projections**2 / total).sum(axis=1)).clip(0)
    residual += (
        MIN_NOISE * np.sort(contrasts)[len(contrasts) * 9 // 10] / contrasts[is_similar]
    ) ** 2
    sample_count = fixed.features.shape[2] / PIXELS_PER_SAMPLE
    variances = residual[:, None] * total / (sample_count * shared.clip(1e-9) ** 2)

    centres = centres[is_similar]
    targets = transform_points(transform, centres + np.einsum("ni,nij->nj", shifts, directions))
    directions = directions @ np.linalg.inv(transform[:2, :2])
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    precisions = (variances + MIN_STANDARD_ERROR**2) ** -0.5
    return Matches(centres, targets, directions, precisions, dilations, support)
