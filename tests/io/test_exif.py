"""The privacy filter on EXIF tags."""

from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import IFD, Base

from transfuse.io.exif import encode_exif, filter_writable_tags, parse_exif

GPS_TAGS = {1: "N", 2: (48.0, 51.0, 0.0)}
EXPOSURE_TAGS = {Base.ISOSpeedRatings: 200, Base.ExposureTime: 0.5, Base.FNumber: 8.0}
PRIVATE_IMAGE_TAGS = (
    Base.Artist,
    Base.ImageDescription,
    Base.HostComputer,
    Base.CameraSerialNumber,
)
PRIVATE_CAMERA_TAGS = (
    Base.BodySerialNumber, Base.LensSerialNumber, Base.CameraOwnerName, Base.ImageUniqueID,
    Base.MakerNote, Base.UserComment,
)  # fmt: skip
TAGS = {
    Base.Model: "Model",
    **dict.fromkeys(PRIVATE_IMAGE_TAGS, "private"),
    IFD.Exif: EXPOSURE_TAGS | dict.fromkeys(PRIVATE_CAMERA_TAGS, "private"),
    IFD.GPSInfo: GPS_TAGS,
}


def test_filter_keeps_only_camera_model_and_exposure_by_default():
    assert filter_writable_tags(TAGS) == {Base.Model: "Model", IFD.Exif: EXPOSURE_TAGS}


def test_keep_location_adds_only_the_gps_directory():
    block = encode_exif(filter_writable_tags(TAGS, keep_location=True))
    assert parse_exif(block)[IFD.GPSInfo] == GPS_TAGS
    assert b"private" not in block


@given(st.integers(0xC000, 0xFFFF))
def test_filter_drops_vendor_tags(tag):
    assert filter_writable_tags({tag: "private", IFD.Exif: {tag: "private"}}) == {}
