"""Colour spaces: ICC profiles, CICP codes, and conversion between linear light and sRGB."""

from dataclasses import replace
from functools import partial

import lazy_loader
import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.image.source import Decoded, Source
from transfuse.io import exif

imagecodecs = lazy_loader.load("imagecodecs")  # arrays and training work without it

Chromaticities = tuple[float, ...]  # x and y of red, green, blue and white
D65 = (0.3127, 0.3290)
SRGB_CHROMATICITIES = (0.640, 0.330, 0.300, 0.600, 0.150, 0.060, *D65)
# The CICP ("nclx") codes of ITU-T H.273, with which HEIC, AVIF and PNG files can be tagged.
CHROMATICITIES_BY_CODE = {
    **dict.fromkeys((1, 2), SRGB_CHROMATICITIES),  # BT.709, and unspecified
    5: (0.640, 0.330, 0.290, 0.600, 0.150, 0.060, *D65),  # BT.601, 625 lines
    **dict.fromkeys((6, 7), (0.630, 0.340, 0.310, 0.595, 0.155, 0.070, *D65)),  # 525 lines
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *D65),  # BT.2020
    11: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060, 0.314, 0.351),  # DCI-P3
    12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060, *D65),  # Display P3
}
SRGB_TRANSFER_CODES = (1, 2, 6, 13, 14, 15)  # sRGB, unspecified, and the SDR video curves
GAMMA_BY_TRANSFER_CODE = {4: 2.2, 5: 2.8, 8: 1.0}
PQ_TRANSFER_CODE, HLG_TRANSFER_CODE = 16, 18
REFERENCE_WHITE = 203  # cd/m², from ITU-R BT.2408


def convert_linear_to_srgb(light: Array) -> Array:
    """Apply the sRGB curve to linear values, clipped to 0..1. Returns float32 on 0..1."""
    light = light.clip(0, 1).astype(np.float32, copy=False)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def convert_srgb_to_linear(srgb: Array) -> Array:
    """Invert `convert_linear_to_srgb`, for floats on 0..1."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def build_linear_profile(colour: bool) -> bytes:
    """Return the ICC profile of linear light: with sRGB primaries if `colour`, otherwise grey."""
    return _clear_date(imagecodecs.cms_profile("linearrgb" if colour else "gray", gamma=1.0))


def _build_rgb_profile(chromaticities: Chromaticities, gamma: float | None) -> bytes:
    """A `gamma` of None selects the sRGB curve."""
    *primaries, white = ((x, y, 1.0) for x, y in np.reshape(chromaticities, (4, 2)).tolist())
    srgb_curve = convert_srgb_to_linear(np.linspace(0, 1, 1024)).astype(np.float32)
    curve = {"transferfunction": srgb_curve} if gamma is None else {"gamma": gamma}
    return _clear_date(
        imagecodecs.cms_profile("rgb", whitepoint=white, primaries=sum(primaries, ()), **curve)
    )


def _clear_date(profile: bytes) -> bytes:
    """Fix the creation date, so that profiles built at different times compare equal."""
    return profile[:24] + np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes() + profile[36:]


def select_profile(embedded: bytes | None, colour: bool, tags: exif.Tags) -> bytes | None:
    """Return the ICC profile of the decoded pixels, or None for sRGB.

    That is `embedded`, or Adobe RGB if the EXIF `tags` declare it. A profile of another colour
    model is dropped: a CMYK one no longer applies once the pixels are RGB.
    """
    if not embedded and colour and exif.is_adobe_rgb(tags):
        return _clear_date(imagecodecs.cms_profile("adobergb"))
    return embedded if embedded and embedded[16:20] == (b"RGB " if colour else b"GRAY") else None


def apply_cicp(source: Source, primaries_code: int, transfer_code: int) -> Source:
    """Return `source`, whose pixels are unsigned integers, interpreted by its CICP codes.

    HDR (PQ or HLG) becomes float32 linear light with sRGB primaries and reference white at 1.
    SDR keeps its pixels and gets the equivalent ICC profile, unless it has one already.
    """
    is_hdr = transfer_code in (PQ_TRANSFER_CODE, HLG_TRANSFER_CODE)
    if source.profile and not is_hdr:
        return source
    chromaticities = CHROMATICITIES_BY_CODE.get(primaries_code)
    gamma = GAMMA_BY_TRANSFER_CODE.get(transfer_code)
    if not chromaticities or not (is_hdr or gamma or transfer_code in SRGB_TRANSFER_CODES):
        raise InputError(
            f"{source.name}: its colour space (CICP primaries {primaries_code}, transfer "
            f"{transfer_code}) is not supported; export it as sRGB"
        )
    if is_hdr:
        decode_curve = _decode_pq if transfer_code == PQ_TRANSFER_CODE else _decode_hlg

        def convert_to_linear(pixels: Array, valid: Array | None) -> Decoded:
            light = decode_curve(pixels) / np.float32(REFERENCE_WHITE)
            return convert_to_srgb_primaries(light, chromaticities), valid

        return source.add_step(
            convert_to_linear, profile=None, floating=True, linear=True, developed=False
        )
    if not source.colour or (chromaticities == SRGB_CHROMATICITIES and gamma is None):
        return source
    return replace(source, profile=_build_rgb_profile(chromaticities, gamma))


def _decode_pq(pixels: Array) -> Array:
    """Return luminance in cd/m², by the EOTF of SMPTE ST 2084."""
    power = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1) ** (32 / 2523)
    ratio = (power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)
    return (10_000 * ratio ** (8192 / 1305)).astype(np.float32)[pixels]


def _decode_hlg(pixels: Array) -> Array:
    """Return luminance in cd/m² on the 1000 cd/m² reference display of ITU-R BT.2100."""
    signal = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)
    upper_curve = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper_curve).astype(np.float32)[pixels]
    weights = np.array([[0.2627], [0.6780], [0.0593]], np.float32)
    luminance = scene if scene.ndim == 2 else scene @ weights
    return 1000 * luminance**0.2 * scene  # the system gamma is 1.2


def convert_to_srgb_primaries(light: Array, chromaticities: Chromaticities) -> Array:
    """Convert (H, W, 3) linear light to sRGB primaries, without clipping. Grey is unchanged."""
    if light.ndim == 2 or np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=1e-3):
        return light
    basis = np.eye(3, dtype=np.float32)[None]
    matrix = convert_profile(
        basis, _build_rgb_profile(chromaticities, 1.0), build_linear_profile(colour=True)
    )[0]
    return light @ matrix


def convert_profile(pixels: Array, profile: bytes | None, target: bytes | None) -> Array:
    """Convert (H, W) or (H, W, 3) `pixels` from the ICC `profile` to `target`. None is sRGB."""
    if profile == target or pixels.dtype.name not in ("uint8", "uint16", "float32", "float64"):
        return pixels
    is_grey, srgb = pixels.ndim == 2, imagecodecs.cms_profile("srgb")
    converted = imagecodecs.cms_transform(
        np.dstack([pixels] * 3) if is_grey and not profile else np.ascontiguousarray(pixels),
        profile or srgb,
        target or srgb,
        colorspace="gray" if is_grey and profile else "rgb",
        outcolorspace="gray" if is_grey and target else "rgb",
        intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
    )
    return np.ascontiguousarray(converted[..., 1]) if converted.ndim > pixels.ndim else converted


def convert_to_common_profile(sources: list[Source], single_modality: bool) -> list[Source]:
    """Return `sources` in the first colour frame's profile.

    Grey frames are measurements and keep their values, except in a single-modality stack without
    colour. Linear light stays linear only in a single-modality stack of floats.
    """
    is_grey_stack = single_modality and not any(source.colour for source in sources)
    target = next((source.profile for source in sources if source.colour or is_grey_stack), None)
    stays_linear = single_modality and all(source.floating for source in sources)

    def convert_pixels(source: Source, pixels: Array, valid: Array | None) -> Decoded:
        subject = f"{source.name}: its colour profile cannot be converted"
        with reraise_as_input_error(subject, RuntimeError):
            return convert_profile(pixels, source.profile, target), valid

    def convert_source(source: Source) -> Source:
        is_colour_managed = source.colour or is_grey_stack
        if source.linear and not stays_linear:
            source = replace(source, linear=False)
            if is_colour_managed:
                source = source.add_step(
                    lambda light, valid: (convert_linear_to_srgb(light), valid), developed=True
                )
        if is_colour_managed and source.profile != target:
            source = source.add_step(partial(convert_pixels, source), profile=target)
        return source

    return list(map(convert_source, sources))
