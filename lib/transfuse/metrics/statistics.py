"""Metrics on grey levels and their histograms."""

import numpy as np

from transfuse.metrics.common import Array, UndefinedMetricError, stretch_to_uint8, sum_products


def compute_entropy(counts: Array) -> float:
    """Return the entropy, in bits, of a histogram of any shape."""
    p = counts[counts > 0] / counts.sum()
    return -(p * np.log2(p)).sum()


def compute_mutual_information(x: Array, y: Array) -> tuple[float, float]:
    """Return I(x, y) and H(x) + H(y), in bits, for two 8-bit images."""
    joint = np.bincount((x.astype(int) * 256 + y).ravel(), minlength=256**2).reshape(256, 256)
    marginal_entropy = compute_entropy(joint.sum(axis=0)) + compute_entropy(joint.sum(axis=1))
    return marginal_entropy - compute_entropy(joint), marginal_entropy


def en(A: Array, B: Array, F: Array) -> float:
    """The entropy of F, in 0..8 bits."""
    return compute_entropy(np.bincount(F.ravel()))


def sd(A: Array, B: Array, F: Array) -> float:
    """The standard deviation of F, in grey levels."""
    return F.std()


def mi(A: Array, B: Array, F: Array) -> float:
    """I(A, F) + I(B, F), in bits."""
    return compute_mutual_information(A, F)[0] + compute_mutual_information(B, F)[0]


def q_mi(A: Array, B: Array, F: Array) -> float:
    """The sum of F's normalised mutual information with each source, in 0..2."""
    A, B, F = map(stretch_to_uint8, (A, B, F))
    terms = compute_mutual_information(A, F), compute_mutual_information(B, F)
    return 2 * sum(information / marginal_entropy for information, marginal_entropy in terms)


def q_ncie(A: Array, B: Array, F: Array) -> float:
    """The nonlinear correlation information entropy of the three images, in 0.8..1."""
    A, B, F = map(stretch_to_uint8, (A, B, F))
    ab, af, bf = (compute_mutual_information(x, y)[0] / 8 for x, y in ((A, B), (A, F), (B, F)))
    eigenvalues = np.linalg.eigvalsh([[1, ab, af], [ab, 1, bf], [af, bf, 1]])
    return 1 - compute_entropy(eigenvalues / 3) / 8


def psnr(A: Array, B: Array, F: Array) -> float:
    """The PSNR, in dB, of F's mean squared error against both sources."""
    error = np.mean([np.square(source.astype(float) - F).mean() for source in (A, B)])
    if not error:
        raise UndefinedMetricError("all three images are equal, so the ratio is infinite")
    return 10 * np.log10(255**2 / error)


def ag(A: Array, B: Array, F: Array) -> float:
    """The average gradient of F, in grey levels per pixel."""
    dy, dx = np.gradient(F.astype(float))
    return np.sqrt((dx**2 + dy**2) / 2).sum() / ((F.shape[0] - 1) * (F.shape[1] - 1))


def sf(A: Array, B: Array, F: Array) -> float:
    """The spatial frequency of F: the RMS difference between neighbours, in grey levels."""
    differences = (np.diff(F.astype(float), axis=axis) for axis in (0, 1))
    return np.sqrt(sum(sum_products(d, d) for d in differences) / F.size)


def scd(A: Array, B: Array, F: Array) -> float:
    """The sum of the correlations of F - B with A and of F - A with B, in -2..2."""

    def compute_correlation(x: Array, y: Array) -> float:
        if not (np.ptp(x) and np.ptp(y)):
            raise UndefinedMetricError("a source, or the fused image minus a source, is constant")
        x, y = x - x.mean(), y - y.mean()
        return sum_products(x, y) / (sum_products(x, x) * sum_products(y, y)) ** 0.5

    F = F.astype(float)
    return compute_correlation(F - B, A) + compute_correlation(F - A, B)
