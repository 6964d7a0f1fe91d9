"""PNG, JPEG, EXR and the other common raster formats, decoded with OpenImageIO."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio
from PIL import JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from transfuse.base.errors import InputError, reraise_as_input_error, warn_input
from transfuse.base.parallel import split_into_strips
from transfuse.image.source import Decoded, Source, apply_orientation, get_oriented_size
from transfuse.io import exif, profiles
from transfuse.io.readers.alpha import apply_alpha

# OpenImageIO drops some EXIF tags, so Pillow reads the block, without decoding any pixels.
PILLOW_CLASS_BY_FORMAT: dict[str, Any] = {
    "jpeg": JpegImagePlugin.JpegImageFile,
    "png": PngImagePlugin.PngImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
}
RESOLUTION_UNITS = {"in": "inch", "inch": "inch", "cm": "cm", 2: "inch", 3: "cm"}
MAIN_EXR_LAYERS = ("combined", "beauty", "rgba", "rgb")  # renderers' names for the final image
STRIP_PIXELS = 2_000_000  # per read; each read must reacquire the GIL, so strips are large
Channels = tuple[list[int], int | None]  # the indices of grey or of R, G and B; the alpha's index


@contextmanager
def _open_image(path: Path) -> Iterator[Any]:
    configuration = oiio.ImageSpec()
    configuration["oiio:UnassociatedAlpha"] = 1
    with reraise_as_input_error(f"{path}: the name is not valid text", UnicodeError):
        file = oiio.ImageInput.open(str(path).encode().decode(), configuration)
    if not file:
        raise InputError(f"{path}: cannot be read as an image ({_get_first_line(oiio.geterror())})")
    try:
        yield file
    finally:
        file.close()


def _get_first_line(message: str) -> str:
    return message.strip().partition("\n")[0]


def _iterate_specs(file: Any) -> Iterator[Any]:
    index = 0
    while index == 0 or file.seek_subimage(index, 0):
        yield file.spec()
        index += 1
    file.geterror()  # clears the error from seeking past the last subimage


def read_frames(path: Path) -> Iterator[Source]:
    """Yield the file's image, or each frame of a GIF, from the headers alone."""
    with _open_image(path) as file:
        format_name = file.format_name()
        if format_name == "openexr":
            specs = list(_iterate_specs(file))
            part, channels = _select_exr_channels(path, specs)
            yield _create_source(path, str(path), part, specs[part], format_name, channels)
            return
        for index, spec in enumerate(
            _iterate_specs(file) if format_name == "gif" else [file.spec()]
        ):
            name, count = f"{path}, page {index + 1}" if index else str(path), spec.nchannels
            if spec.depth > 1 or count > 4:
                raise InputError(
                    f"{name}: has {count} channels and depth {spec.depth}; not grey or RGB"
                )
            alpha = min(spec.alpha_channel, count - 1)  # a GIF's is one too high
            channels = [0, 1, 2] if count > 2 else [0], alpha if alpha > 0 else None
            yield _create_source(path, name, index, spec, format_name, channels)


def _select_exr_channels(path: Path, specs: list[Any]) -> tuple[int, Channels]:
    """Return the part and the channels of the main image: R, G, B or Y, selected by name."""
    indices_by_layer: dict[tuple[int, str], dict[str, int]] = {}
    for part, spec in enumerate(specs):
        for index, full_name in enumerate(spec.channelnames):
            layer, _, channel = full_name.lower().rpartition(".")
            layer = layer or (spec.get("name", "").lower() if len(specs) > 1 else "")
            channel = {"red": "r", "green": "g", "blue": "b", "alpha": "a"}.get(channel, channel)
            indices_by_layer.setdefault((part, layer), {})[channel] = index
    images, main_images = [], []
    for (part, layer), indices in indices_by_layer.items():
        has_rgb, has_luminance = (
            indices.keys() >= set("rgb"),
            indices.keys() & {"x", "y", "ry"} == {"y"},
        )
        if has_rgb or has_luminance:
            images.append(
                (part, ([indices[c] for c in ("rgb" if has_rgb else "y")], indices.get("a")))
            )
            if not layer:
                return images[-1]
            if layer.rpartition(".")[2] in MAIN_EXR_LAYERS:
                main_images.append(images[-1])
    if len(candidates := main_images or images) == 1:
        return candidates[0]
    if len(specs) == specs[0].nchannels == 1:
        return 0, ([0], None)
    names = ", ".join(dict.fromkeys(name for spec in specs for name in spec.channelnames))
    raise InputError(
        f"{path}: its EXR channels ({names}) name no single RGB or Y image; export one"
    )


def _read_tags(path: Path, format_name: str) -> exif.Tags:
    block, is_animated = None, False
    with suppress(Exception), PILLOW_CLASS_BY_FORMAT[format_name](path) as image:
        block, is_animated = image.info.get("exif"), getattr(image, "is_animated", False)
    if is_animated:
        warn_input(f"{path}: is an animation, and only its first frame is used")
    return exif.parse_exif(block)


def _create_source(
    path: Path, name: str, subimage: int, spec: Any, format_name: str, channels: Channels
) -> Source:
    is_colour = len(channels[0]) == 3
    is_float = str(spec.format) in ("half", "float", "double")
    tags, embedded_profile = _read_tags(path, format_name), spec.getattribute("ICCProfile")
    profile = profiles.select_profile(
        None if embedded_profile is None else bytes(embedded_profile), is_colour, tags
    )
    x_resolution, y_resolution = spec.get("XResolution"), spec.get("YResolution")
    unit = RESOLUTION_UNITS.get(spec.get("ResolutionUnit"))
    has_resolution = x_resolution and y_resolution
    source = Source(
        name,
        get_oriented_size(spec.height, spec.width, spec.get("Orientation", 1)),
        partial(_decode, path, name, subimage, channels),
        is_colour,
        path,
        tags,
        profile,
        floating=is_float,
        linear=is_float and format_name in ("openexr", "hdr", "pnm"),
        developed=not is_float and is_colour and profile is not None,
        pixel_size=(1 / x_resolution, 1 / y_resolution, unit) if unit and has_resolution else None,
    )
    cicp = spec.get("CICP")
    return profiles.apply_cicp(source, *cicp[:2]) if cicp and not is_float else source


def _read_in_strips(file: Any, spec: Any) -> np.ndarray | None:
    """Return an 8-bit scanline image as (H, W, channels) uint8, or None if reading fails.

    `read_image` fills a buffer of its own and copies it, which touches twice the memory.
    """
    samples = np.empty((spec.height, spec.width, spec.nchannels), np.uint8)
    for rows in split_into_strips(spec.height, spec.width, STRIP_PIXELS):
        strip = file.read_scanlines(0, 0, rows.start, rows.stop, 0, 0, spec.nchannels, "uint8")
        if strip is None:
            return None
        samples[rows] = strip.reshape(samples[rows].shape)
    return samples


def _decode(path: Path, name: str, subimage: int, channels: Channels) -> Decoded:
    colour_indices, alpha_index = channels
    with _open_image(path) as file:
        # A truncated JPEG is padded with grey, which only geterror reports. OpenImageIO's strict
        # mode would also reject valid pixels because of a malformed caption.
        spec, is_exr = file.spec(subimage, 0), file.format_name() == "openexr"
        if file.format_name() == "jpeg":
            samples = _read_in_strips(file, spec)
        else:
            samples = file.read_image(subimage, 0, 0, spec.nchannels, "unknown")
        if (error := file.geterror()) or samples is None:
            raise InputError(f"{name}: truncated or damaged ({_get_first_line(error)})")
    is_leading = colour_indices == list(range(len(colour_indices)))  # then a view suffices
    pixels, valid = apply_alpha(
        samples[..., : len(colour_indices)] if is_leading else samples[..., colour_indices],
        None if alpha_index is None else samples[..., alpha_index],
        premultiplied=is_exr,
    )
    if is_exr and (chromaticities := spec.get("chromaticities")):
        pixels = profiles.convert_to_srgb_primaries(pixels, chromaticities)
    return apply_orientation(pixels, valid, spec.get("Orientation", 1))
