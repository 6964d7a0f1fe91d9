"""TIFF files: sample layouts, stacks, microscope metadata and georeferencing."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from reading import read_pixels

import transfuse
from transfuse import InputError
from transfuse.base.errors import InputWarning
from transfuse.io.sources import open_scene, open_sources


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"planarconfig": "separate"},
        {"tile": (16, 16)},
        {"bigtiff": True, "compression": "zlib"},
    ],
)
def test_tiff_layouts_decode_exactly(tmp_path, rng, dtype, options):
    pixels = (rng.random((20, 30, 3)) * 200).astype(dtype)
    stored = np.moveaxis(pixels, 2, 0) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "a.TIF", stored, photometric="rgb", **options)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.TIF"), pixels)


def test_premultiplied_alpha_previews_and_float_min_is_white(tmp_path, pair):
    deep = pair[0] * np.uint16(256)
    halved = np.dstack([deep // 2, np.full(deep.shape[:2], 32768, np.uint16)])
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(halved, photometric="rgb", extrasamples=["assocalpha"])
        file.write(pair[0][::4, ::4], subfiletype=1)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.tif"), deep, atol=2)
    tifffile.imwrite(tmp_path / "b.tif", deep[..., 0].astype("f4"), photometric="miniswhite")
    with pytest.raises(InputError, match="min-is-white"):
        read_pixels(tmp_path / "b.tif")


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True}])
def test_truncated_stack_is_rejected(tmp_path, rng, options, fraction):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, rng.integers(0, 256, (5, 40, 50), np.uint8), **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match="stack.tif"):
        read_pixels(path)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_no_data_value_refers_to_stored_min_is_white_samples(tmp_path, dtype):
    stored, tags = np.array([[0, 7, np.iinfo(dtype).max]], dtype), [(42113, "s", 0, "0")]
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", extratags=tags)
    assert open_sources(tmp_path / "a.tif")[0].present().tolist() == [[False, True, True]]


IMAGEJ = {"imagej": True, "resolution": (4, 2)}, {"unit": "um"}
OME = {"ome": True}, {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize("axes, kind", [("ZCYX", IMAGEJ), ("ZCYX", OME), ("CZYX", OME)])
def test_fusion_keeps_every_channel_and_the_pixel_size(tmp_path, rng, axes, kind, channels):
    stack = rng.integers(0, 60_000, (4, channels, 20, 30), np.uint16)
    stored = stack if axes == "ZCYX" else stack.swapaxes(0, 1)
    options = {
        "metadata": {"axes": axes, **kind[1]},
        "compression": "lzw",
        "photometric": "minisblack",
    }
    tifffile.imwrite(tmp_path / "a.tif", stored, **kind[0], **options)
    fusion = transfuse.fusion_of(tmp_path / "a.tif", "focus", "max", align=False)
    np.testing.assert_array_equal(np.atleast_3d(fusion.image), np.moveaxis(stack.max(axis=0), 0, 2))
    for name in ("out.tif", "out.ome.tif"):
        fusion.save(tmp_path / name)
        np.testing.assert_array_equal(tifffile.imread(tmp_path / name), stack.max(axis=0).squeeze())
        assert open_sources(tmp_path / name)[0].pixel_size in [(0.25, 0.5, u) for u in ("um", "µm")]


@pytest.mark.parametrize(
    "axes, shape", [("YXC", (8, 9, 3)), ("TCYX", (1, 1, 8, 9)), ("ZYXC", (2, 8, 9, 3))]
)
def test_colour_and_singleton_axes_are_not_channels(tmp_path, rng, axes, shape):
    pixels = rng.integers(0, 256, shape, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, metadata={"axes": axes})
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), pixels.squeeze())


def test_multi_band_files_form_a_stack_with_channels(tmp_path, rng):
    stack = rng.integers(0, 256, (3, 20, 30, 5), np.uint8)
    for k, plane in enumerate(stack):
        tifffile.imwrite(
            tmp_path / f"{k}.tif", plane, photometric="minisblack", planarconfig="contig"
        )
    np.testing.assert_array_equal(transfuse.fuse(tmp_path, "focus", "max"), stack.max(axis=0))


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}])
@pytest.mark.parametrize(
    "axes, cause", [("TZYX", "time axis"), ("TYX", "time axis"), ("CYX", "are channels")]
)
def test_axis_other_than_depth_is_rejected_by_name(tmp_path, axes, cause, options):
    stack = np.zeros((2, 2, 8, 8)[-len(axes) :], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata={"axes": axes}, **options)
    with pytest.raises(InputError, match=cause):
        transfuse.fuse(tmp_path / "a.tif", "focus")


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": name} for name in ("zstd", "lzma", "jpeg2000", "png")),
        {"bitspersample": 12},
        {"imagej": True, "truncate": True},  # one header only, as in stacks over 4 GB
        {"imagej": True, "truncate": True, "byteorder": ">"},
    ],
)
def test_stack_encodings_decode_exactly(tmp_path, rng, options):
    stack = rng.integers(0, 4096, (5, 20, 30), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata={"axes": "ZYX"}, **options)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), stack)


def test_truncated_single_header_stack_is_rejected(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, np.ones((5, 40, 50), "u2"), imagej=True, truncate=True, metadata={"axes": "ZYX"}
    )
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="truncated"):
        read_pixels(path)


def test_24_bit_floats_decode_to_float32(tmp_path):
    path, expected = tmp_path / "a.tif", np.arange(48, dtype="f4").reshape(6, 8) / 64
    encoded = bytes(imagecodecs.float24_encode(expected, byteorder="<"))
    tifffile.imwrite(path, np.frombuffer(encoded.ljust(192), "<f4").reshape(6, 8), metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages.first.tags["BitsPerSample"].overwrite(24)
        tiff.pages.first.tags["StripByteCounts"].overwrite(len(encoded))
    np.testing.assert_array_equal(read_pixels(path), expected)


@pytest.mark.parametrize(
    "mode, compression",
    [
        ("1", "group4"),
        ("1", None),
        ("P", None),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("YCbCr", None),
        ("CMYK", "jpeg"),
    ],
)
def test_colour_models_match_pillow(tmp_path, pair, mode, compression):
    image = Image.fromarray(pair[0]).convert(mode)
    image.save(tmp_path / "a.tif", compression=compression)
    expected = np.array(image.convert("L" if mode == "1" else "RGB"), float)
    assert np.abs(read_pixels(tmp_path / "a.tif") - expected).mean() < (
        6 if compression == "jpeg" else 0.1
    )


def test_unsupported_colour_model_error_names_it(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8, 3), "u1"), photometric="cielab")
    with pytest.raises(InputError, match="CIELAB is not supported"):
        open_sources(tmp_path / "a.tif")


def test_pages_without_metadata_keep_their_order_and_sizes(tmp_path):
    sizes = [(64, 64), (32, 32), (64, 64)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for size in sizes:
            file.write(np.zeros(size, "u1"), metadata=None)
    assert [source.size for source in open_sources(tmp_path / "a.tif")] == sizes


def test_depth_axis_stored_as_planar_rgb_gives_frames(tmp_path, rng):
    stack = rng.integers(0, 256, (3, 20, 30), np.uint8)
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "a.tif", stack, **options)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), stack)


@pytest.mark.parametrize("axes, shape", [("YXC", (8, 9, 5)), ("YXZ", (8, 8, 8))])
def test_pages_that_are_not_yx_planes_are_rejected(tmp_path, axes, shape):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, "u1"), metadata={"axes": axes})
    with pytest.raises(InputError, match=f"axes .{axes}. do not match"):
        open_sources(tmp_path / "a.tif")


def write_ome_dataset(directory, stack, layout):
    """Write a CZYX `stack` as one file per plane, with names in the reverse order of the planes."""
    indices = list(np.ndindex(stack.shape[:2]))
    names = [f"{len(indices) - number}.ome.tif" for number in range(len(indices))]
    planes = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for (c, z), name in zip(indices, names, strict=True)
    )
    sizes = " ".join(f'Size{axis}="{n}"' for axis, n in zip("CZYX", stack.shape, strict=True))
    image = (
        f'<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" {sizes} '
        'SizeT="1" PhysicalSizeX="250" PhysicalSizeXUnit="nm" PhysicalSizeY="0.5">'
        f"{planes}</Pixels></Image>"
    )

    def format_xml(name, body):
        return f'<?xml version="1.0"?><OME UUID="urn:uuid:{name}">{body}</OME>'

    metadata_name = "set.companion.ome" if layout == "companion" else names[0]
    (directory / metadata_name).write_text(format_xml(metadata_name, image))
    for index, name in zip(indices, names, strict=True):
        has_metadata = layout == "repeated" or name == metadata_name
        body = image if has_metadata else f'<BinaryOnly MetadataFile="{metadata_name}"/>'
        tifffile.imwrite(
            directory / name, stack[index], description=format_xml(name, body), metadata=None
        )
    return [directory / name for name in names]


@pytest.mark.parametrize("layout", ["repeated", "first file", "companion"])
def test_multi_file_ome_follows_its_metadata(tmp_path, rng, layout):
    stack = rng.integers(0, 4096, (2, 3, 8, 9), np.uint16)
    paths = write_ome_dataset(tmp_path, stack, layout)
    sources = open_sources(tmp_path)
    assert [(s.path, s.channel) for s in sources] == list(
        zip(paths, [0, 0, 0, 1, 1, 1], strict=True)
    )
    assert sources[-1].pixel_size == (250, pytest.approx(500), "nm")
    np.testing.assert_array_equal(read_pixels(tmp_path), stack.reshape(6, 8, 9))
    np.testing.assert_array_equal(read_pixels(paths[3:5]), stack[1, :2])


def test_multi_file_ome_reports_missing_files(tmp_path):
    paths = write_ome_dataset(tmp_path, np.zeros((2, 3, 8, 9), np.uint16), "first file")
    paths[2].unlink()
    with pytest.warns(InputWarning, match="1 of the planes"):
        open_sources(tmp_path)
    paths[0].unlink()
    with pytest.raises(InputError, match=f"{paths[0].name}, which is missing"):
        open_sources(tmp_path)


def write_geotiff(path, pixel_count, easting):
    """Write a square of 10 m whose left edge is at `easting`."""
    scale, tie_point = (10 / pixel_count, 10 / pixel_count, 0), (0, 0, 0, easting, 5e6, 0)
    tags = [(33550, "d", 3, scale), (33922, "d", 6, tie_point)]
    tifffile.imwrite(path, np.zeros((pixel_count, pixel_count), "u1"), extratags=tags)
    return path


def test_geotiffs_must_cover_the_same_extent_unless_aligned(tmp_path):
    thermal = write_geotiff(tmp_path / "a.tif", 20, 4e5)
    assert len(open_scene([thermal, write_geotiff(tmp_path / "b.tif", 40, 4e5)], "infrared")) == 2
    shifted = write_geotiff(tmp_path / "c.tif", 20, 4e5 + 2)
    assert len(open_scene([thermal, shifted], "infrared", place=False)) == 2
    with pytest.raises(InputError, match="different extents"):
        open_scene([thermal, shifted], "infrared")
