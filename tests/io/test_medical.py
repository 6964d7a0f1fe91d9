"""DICOM and NIfTI: values, units, positions, and the absence of patient data in results."""

import gzip
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.dataset import Dataset, FileMetaDataset
from reading import read_pixels

import transfuse
from study import samples
from transfuse import InputError
from transfuse.base.errors import InputWarning
from transfuse.io.readers import series, volume
from transfuse.io.sources import open_sources
from transfuse.pipeline.volumes import open_volumes

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
LESION = np.array([14.0, -9, 11])  # in DICOM patient coordinates, mm
AXIAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1)


def create_dataset(**tags):
    data = Dataset()
    data.update(tags)
    return data


def write_dicom(path, stored, photometric="MONOCHROME2", **tags):
    data = create_dataset(SOPClassUID=pydicom.uid.CTImageStorage, PatientName="Private^Person")
    data.file_meta = FileMetaDataset()
    data.set_pixel_data(stored, photometric, 16)
    data.update(tags)
    path.parent.mkdir(exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def create_slice(pixel_count, spacing, z, orientation=AXIAL, lesion=True, **extra_tags):
    """Return the pixels and geometry tags of a centred slice at `z` mm along its normal."""
    x_direction, y_direction = np.reshape(orientation, (2, 3))
    corner = (
        np.cross(x_direction, y_direction) * z
        - (x_direction + y_direction) * spacing * (pixel_count - 1) / 2
    )
    rows, columns = np.indices((pixel_count, pixel_count))[..., None] * spacing
    distance = np.linalg.norm(corner + rows * y_direction + columns * x_direction - LESION, axis=2)
    pixels = 10_000 * np.exp(-(distance**2) / 50) * lesion
    tags = {"ImagePositionPatient": list(corner), "ImageOrientationPatient": list(orientation)}
    return pixels.astype(np.uint16), tags | {
        "PixelSpacing": [spacing, spacing],
        "SliceThickness": 4,
    } | extra_tags


def write_series(directory, pixel_count, spacing, positions, **options):
    """Write files without suffixes, whose names are in random order."""
    for name, z in zip(
        np.random.default_rng(0).permutation(len(positions)), positions, strict=True
    ):
        pixels, tags = create_slice(pixel_count, spacing, z, **options)
        write_dicom(directory / f"IM{name}", pixels, SeriesInstanceUID=f"1.{pixel_count}", **tags)


def write_frames(path, pixel_count, spacing, positions):
    """An enhanced multi-frame file, in which each frame has a rescale slope of its own."""
    planes = [create_slice(pixel_count, spacing, z) for z in positions]
    slopes = [1 + k % 3 for k in range(len(planes))]
    groups = [
        create_dataset(
            PlanePositionSequence=[
                create_dataset(ImagePositionPatient=tags["ImagePositionPatient"])
            ],
            PixelValueTransformationSequence=[
                create_dataset(RescaleSlope=slope, RescaleIntercept=0)
            ],
        )
        for (_, tags), slope in zip(planes, slopes, strict=True)
    ]
    shared = create_dataset(PixelMeasuresSequence=[create_dataset(PixelSpacing=[spacing, spacing])])
    stored = np.stack([pixels // slope for (pixels, _), slope in zip(planes, slopes, strict=True)])
    write_dicom(
        path,
        stored,
        PerFrameFunctionalGroupsSequence=groups,
        SharedFunctionalGroupsSequence=[shared],
    )


def locate_lesion(path):
    file = nibabel.load(path)
    voxels = file.get_fdata()
    lesion_indices = np.argwhere(voxels > voxels.max() / 2)
    return nibabel.affines.apply_affine(file.affine, lesion_indices).mean(axis=0) * (-1, -1, 1)


def create_ct_and_mr():
    scan, other = samples.load_pair("medical")
    ct = (other.astype(np.int16) * 8 - 1000).astype(np.int16)
    ct[:10, :10] = -3024
    return ct, scan * np.uint16(3)


PET_WRITERS = {
    "axial": lambda p: write_series(p, 20, 4, np.arange(-10, 30, 3.0)),
    "sagittal": lambda p: write_series(p, 20, 4, np.arange(-30, 30, 3.0), orientation=SAGITTAL),
    "uneven": lambda p: write_series(p, 20, 4, [-30, -20, -10, 0, 3, 6, 9, 12, 15, 18, 21]),
    "multi-frame": lambda p: write_frames(p, 20, 4, np.arange(29, -10, -3.0)),
}


@pytest.mark.parametrize("pet", PET_WRITERS)
def test_lesion_keeps_its_patient_position(tmp_path, command, pet):
    write_series(tmp_path / "ct", 32, 2, np.arange(-6, 30, 2.0), lesion=False)
    PET_WRITERS[pet](tmp_path / "pet")
    assert (
        command("fuse", "pet", "ct", "--task", "medical", "--method", "max", "-o", "f.nii")[0] == 0
    )
    assert nibabel.load(tmp_path / "f.nii").shape == (32, 32, 18)
    assert locate_lesion(tmp_path / "f.nii") == pytest.approx(LESION, abs=0.7)
    assert b"Private" not in (tmp_path / "f.nii").read_bytes()


def test_region_covered_by_one_volume_shows_that_volume(tmp_path):
    write_series(tmp_path / "ct", 32, 2, np.arange(-6, 30, 2.0))
    write_series(tmp_path / "pet", 20, 4, [-8, -4, 0], lesion=False)
    fused = transfuse.fuse([tmp_path / "pet", tmp_path / "ct"], "medical", "mean")
    assert fused.max() > 0.95


def test_volume_overlay_is_rgb_and_has_a_legend(tmp_path, command):
    write_series(tmp_path / "ct", 32, 2, np.arange(5, 18, 2.0), lesion=False)
    write_series(tmp_path / "pet", 32, 2, np.arange(5, 18, 2.0))
    arguments = "fuse pet ct --task medical -o f.nii --save-legend scale.png"
    assert "only --method overlay" in command(*arguments.split())[2]
    status, _, stderr = command(*arguments.split(), "--method", "overlay")
    assert status == 0 and "colours run from 0 to 98" in stderr
    voxels = np.asarray(nibabel.load(tmp_path / "f.nii").dataobj)
    assert voxels["R"].max() > 120 and (voxels["R"] != voxels["B"]).any()
    assert read_pixels(tmp_path / "scale.png").ndim == 3


@pytest.mark.filterwarnings("ignore:.*are cropped")
def test_single_slices_are_resampled_by_position(tmp_path):
    fine, coarse = create_slice(64, 1, 11, lesion=False), create_slice(40, 3, 11)
    files = [write_dicom(tmp_path / f"{len(x)}.dcm", x, **tags) for x, tags in (coarse, fine)]
    fused = transfuse.fuse(files, "medical", "max")
    assert fused.shape == (64, 64)
    assert np.argwhere(fused > fused.max() / 2).mean(axis=0) - 31.5 == pytest.approx(
        (-9, 14), abs=0.3
    )


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("ct far", "do not overlap"),
        ("ct", "is one volume"),
        ("ct twice", "time axis"),
        ("ct/IM0 far/IM0 -o f.png", "do not overlap"),
    ],
)
def test_inputs_without_a_common_grid_are_rejected(tmp_path, command, arguments, cause):
    for name, positions in {"ct": [0, 2, 4], "far": [100, 104], "twice": [0, 2, 0, 2]}.items():
        write_series(tmp_path / name, 16, 2, positions)
    status, _, stderr = command("fuse", "--task", "medical", "-o", "f.nii", *arguments.split())
    assert status == 2 and cause in stderr and stderr.count("\n") == 1


@pytest.mark.parametrize("spacing", [1e-3, 1, 50])
def test_nifti_resampling_is_independent_of_voxel_size(tmp_path, spacing):
    spot, affine = np.zeros((12, 12, 6), "f4"), np.diag([spacing, spacing, spacing, 1])
    spot[4, 5, 3] = 1000
    nibabel.Nifti1Image(spot * 0, affine).to_filename(tmp_path / "a.nii")
    affine[:3, 3] = 3 * spacing, 0, -spacing
    in_microns = nibabel.Nifti1Image(spot, np.diag([1000, 1000, 1000, 1]) @ affine)
    in_microns.header.set_xyzt_units("micron")
    in_microns.to_filename(tmp_path / "b.nii")
    fused = transfuse.fuse(tmp_path, "medical", "max")
    assert np.argwhere(fused > 0.5).tolist() == [[7, 5, 2]]


def test_nifti_result_keeps_geometry_and_one_range_but_no_text(tmp_path, command):
    ct, mr = (
        np.dstack([x[::2, ::2], x[::2, ::2] // 2, x[::2, ::2] * 0]) for x in create_ct_and_mr()
    )
    affine = np.array([[0, 0.8, 0, -9], [0.9, 0, 0, 4], [0, 0.3, 3, 7], [0, 0, 0, 1]])
    first = nibabel.Nifti1Image(ct, affine)
    for text in ("descrip", "aux_file", "db_name", "intent_name"):
        first.header[text] = b"Private"
    first.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"Private"))
    first.to_filename(tmp_path / "ct.nii.gz")
    nibabel.as_closest_canonical(nibabel.Nifti1Image(mr, affine)).to_filename(tmp_path / "mr.nii")
    arguments = "fuse . --task medical --method mean --overwrite -o out.nii.gz"
    assert (
        command(*arguments.split())[0] == 0
        and "left out out.nii.gz" in command(*arguments.split())[2]
    )
    out = nibabel.load(tmp_path / "out.nii.gz")
    np.testing.assert_allclose(out.affine, affine, atol=1e-6)
    expected = ((ct.clip(-1024) + 1024) / (ct.max() + 1024) + mr / mr.max()) / 2
    np.testing.assert_allclose(out.get_fdata(), expected, atol=1e-5)
    assert b"Private" not in gzip.decompress((tmp_path / "out.nii.gz").read_bytes())


def test_slices_are_in_physical_units_and_padding_is_missing(tmp_path):
    ct, mr = create_ct_and_mr()
    stored = (ct + 4000).astype(np.uint16)
    write_dicom(tmp_path / "IM0001", stored, RescaleSlope=1, RescaleIntercept=-4000)
    write_dicom(tmp_path / "mr.DCM", mr.max() - mr + mr.min(), "MONOCHROME1")
    np.testing.assert_array_equal(read_pixels(tmp_path), [ct, mr])
    data = pydicom.dcmread(tmp_path / "IM0001")
    data.add_new("PixelPaddingValue", "US", 4000 - 3024)
    data.save_as(tmp_path / "IM0001")
    np.testing.assert_array_equal(open_sources(tmp_path)[0].present(), ct != -3024)


@pytest.mark.parametrize(
    "compressed, uncompressed, error",
    [
        ("MR_small_jpeg_ls_lossless", "MR_small", 0),
        ("MR_small_jp2klossless", "MR_small", 0),
        ("MR_small_RLE", "MR_small", 0),
        ("MR_small_bigendian", "MR_small", 0),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle", 0),
        ("SC_rgb_jpeg_dcmtk", "SC_rgb_rle", 3),
        ("SC_rgb_dcmtk_+eb+cr", "SC_rgb_rle", 3),
        ("JPGExtended", "JPEG2000", 5),
    ],
)
def test_compressed_dicom_matches_uncompressed(compressed, uncompressed, error):
    frames = read_pixels([SAMPLES / f"{name}.dcm" for name in (compressed, uncompressed)])
    assert np.abs(np.diff(frames.astype(float), axis=0)).mean() <= error


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 2**32), st.sampled_from(["dcm", "nii"]))
def test_corrupt_header_gives_result_or_one_line_error(tmp_path, seed, suffix):
    pixels, tags = create_slice(16, 4, 11)
    valid_path, corrupt_path, rng = (
        tmp_path / f"a.{suffix}",
        tmp_path / f"b.{suffix}",
        np.random.default_rng(seed),
    )
    if suffix == "dcm":
        write_dicom(valid_path, pixels, **tags)
    else:
        nibabel.Nifti1Image(np.dstack([pixels] * 2), np.eye(4)).to_filename(valid_path)
    data = np.fromfile(valid_path, np.uint8)
    data[rng.integers(0, 352 if suffix == "nii" else len(data) - 512, 6)] = rng.integers(0, 256, 6)
    data.tofile(corrupt_path)
    try:
        assert np.isfinite(transfuse.fuse([valid_path, corrupt_path], "medical", "mean")).all()
    except InputError as error:
        assert corrupt_path.name in str(error) and "\n" not in str(error)


def open_series(directory):
    (result,) = series.assemble_volumes(sorted(directory.iterdir()))
    return result


def test_static_pet_with_frame_time_is_a_volume_in_suv(tmp_path):
    write_series(tmp_path, 8, 4, [0, 3, 6], Modality="PT", Units="GML", FrameTime=0)
    pet = open_series(tmp_path)
    assert (pet.shape, pet.unit, len(pet.paths)) == ((8, 8, 3), "SUV", 3)


@pytest.mark.parametrize(
    "tags, axis", [({"FrameTime": 40}, "time"), ({"AngularViewVector": [1, 2]}, "projection angle")]
)
def test_non_spatial_frames_are_rejected_by_axis(tmp_path, tags, axis):
    write_dicom(tmp_path / "a", np.ones((2, 8, 8), "u2"), PixelSpacing=[1, 1], **tags)
    with pytest.raises(InputError, match=f"{axis} axis"):
        open_series(tmp_path)


def test_ct_gives_unit_and_first_window(tmp_path):
    tags = {
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "WindowCenter": [40, -600],
        "WindowWidth": [400, 1500],
    }
    write_series(tmp_path, 8, 1, [0, 2], Modality="CT", **tags)
    for ct in (open_series(tmp_path), open_sources(tmp_path / "IM0")[0]):
        assert (ct.unit, ct.window) == ("HU", (-160, 240))


def test_volume_overlay_uses_the_dicom_window_unless_value_ranges_are_given(tmp_path):
    write_series(tmp_path / "pet", 8, 2, [0, 2], lesion=False)
    for index in range(2):
        _, tags = create_slice(8, 2, 2 * index, WindowCenter=200, WindowWidth=400)
        write_dicom(tmp_path / f"ct/{index}", np.full((8, 8), 100, "u2"), **tags)
    fuse = partial(transfuse.fuse, [tmp_path / "pet", tmp_path / "ct"], "medical", "overlay")
    windowed = fuse(value_ranges=[(0, 10), None])
    np.testing.assert_array_equal(windowed, fuse(value_ranges=[(0, 10), (0, 400)]))
    assert fuse(value_ranges=[(0, 10), (0, 200)]).mean() > 1.5 * windowed.mean()


def test_monochrome1_is_inverted_within_its_window_unless_calibrated(tmp_path):
    stored, tags = np.array([[100, 150]], "u2"), {"WindowCenter": 200, "WindowWidth": 200}
    assert read_pixels(write_dicom(tmp_path / "a", stored, "MONOCHROME1", **tags)).tolist() == [
        [300, 250]
    ]
    assert read_pixels(
        write_dicom(tmp_path / "b", stored, "MONOCHROME1", Units="BQML")
    ).tolist() == [[100, 150]]


def test_dose_grid_is_in_gray_at_its_absolute_offsets(tmp_path):
    tags = {"DoseUnits": "GY", "DoseGridScaling": 0.002, "PixelSpacing": [1, 1]}
    geometry = {"ImagePositionPatient": [0, 0, 50], "GridFrameOffsetVector": [50, 53]}
    write_dicom(tmp_path / "a", np.full((2, 4, 4), 1000, "u2"), **tags, **geometry)
    dose = open_series(tmp_path)
    assert dose.unit == "Gy" and dose.load() == pytest.approx(2)
    assert dose.affine[2].tolist() == [0, 0, 3, 50]


def test_parametric_map_is_calibrated_and_float_padding_is_missing(tmp_path):
    mapping = create_dataset(RealWorldValueSlope=2, RealWorldValueIntercept=1)
    shared = create_dataset(RealWorldValueMappingSequence=[mapping])
    path = write_dicom(
        tmp_path / "a", np.zeros((1, 3), "u2"), SharedFunctionalGroupsSequence=[shared]
    )
    dataset = pydicom.dcmread(path)
    del dataset.PixelData
    dataset.BitsAllocated, dataset.FloatPixelPaddingValue = 32, -1000
    dataset.FloatPixelData = np.array([1.5, -1000, np.nan], "<f4").tobytes()
    dataset.save_as(path)
    (source,) = open_sources(path)
    assert source.load()[0, 0] == 4 and source.present().tolist() == [[True, False, False]]


def test_second_series_in_an_input_directory_is_rejected(tmp_path):
    write_series(tmp_path / "pet", 8, 4, [0, 2])
    write_series(tmp_path / "ct", 16, 2, [0, 2], Modality="CT", RescaleIntercept=0)
    for path in (tmp_path / "pet").iterdir():
        (tmp_path / "ct" / f"Z{path.name}").write_bytes(path.read_bytes())
    assert [v.unit for v in open_volumes([tmp_path / "ct"])] == ["", "HU"]
    with pytest.raises(InputError, match="holds 2 volumes"):
        open_volumes([tmp_path / "pet", tmp_path / "ct"])


def test_duplicate_slices_and_localizers_are_skipped_with_a_warning(tmp_path):
    write_series(tmp_path, 8, 2, [0, 2])
    (tmp_path / "IM0 copy").write_bytes((tmp_path / "IM0").read_bytes())
    pixels, tags = create_slice(8, 2, 0, SAGITTAL, SeriesInstanceUID="1.8")
    write_dicom(tmp_path / "localizer", pixels, **tags)
    with pytest.warns(InputWarning, match="left out IM0 copy, localizer"):
        assert open_volumes([tmp_path, tmp_path])[0].shape == (8, 8, 2)


def test_slices_shifted_in_plane_are_rejected(tmp_path):
    for index, origin in enumerate([[0, 0, 0], [9, 0, 2], [0, 0, 4]]):
        write_dicom(
            tmp_path / str(index),
            np.ones((8, 8), "u2"),
            PixelSpacing=[1, 1],
            ImagePositionPatient=origin,
        )
    with pytest.raises(InputError, match="shifted or rotated"):
        open_series(tmp_path)


def test_slice_limit_is_checked_before_parsing_headers(tmp_path):
    for index in range(2 * volume.MAX_SLICES + 1):
        (tmp_path / f"{index}.dcm").touch()
    with pytest.raises(InputError, match="at most 2000 slices"):
        open_volumes([tmp_path])


def write_volume(path, shape, spacing):
    """Write a ramp whose first voxel's corner is at the origin."""
    affine = nibabel.affines.from_matvec(np.eye(3) * spacing, np.full(3, spacing / 2))
    voxels = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    nibabel.Nifti1Image(voxels, affine).to_filename(path)
    return path


@pytest.mark.filterwarnings("error")
def test_default_grid_is_the_finest_and_a_coarser_reference_warns(tmp_path):
    paths = (
        write_volume(tmp_path / "pet.nii", (4, 4, 2), 2),
        write_volume(tmp_path / "ct.nii", (8, 8, 4), 1),
    )
    assert transfuse.fuse(paths, "medical", "mean").shape == (8, 8, 4)
    with pytest.warns(InputWarning, match="ct.nii: loses resolution .* 2.0 times"):
        assert transfuse.fuse(paths, "medical", "mean", reference="pet.nii").shape == (4, 4, 2)


def test_voxels_outside_the_grid_cause_a_warning(tmp_path):
    paths = (
        write_volume(tmp_path / "pet.nii", (4, 4, 3), 2),
        write_volume(tmp_path / "ct.nii", (8, 8, 4), 1),
    )
    with pytest.warns(InputWarning, match="pet.nii: 16 of 48 voxels, with values up to 47,"):
        transfuse.fuse(paths, "medical", "mean")


@pytest.mark.parametrize("tilt, qform_code", [(0, 1), (0.3, 0)])
def test_sheared_grid_is_written_without_a_qform(tmp_path, command, tilt, qform_code):
    for index in range(3):
        geometry = {
            "ImagePositionPatient": [0, 0, 5 * index],
            "ImageOrientationPatient": [1, 0, 0, 0, round(np.cos(tilt), 6), round(np.sin(tilt), 6)],
        }
        write_dicom(
            tmp_path / f"ct/{index}", np.eye(8, dtype="u2"), PixelSpacing=[2, 2], **geometry
        )
    assert command(*"fuse ct ct --task medical --method mean -o f.nii".split())[0] == 0
    result = nibabel.load(tmp_path / "f.nii")
    assert result.header["qform_code"] == qform_code
    np.testing.assert_allclose(result.affine, open_series(tmp_path / "ct").affine, atol=1e-5)
