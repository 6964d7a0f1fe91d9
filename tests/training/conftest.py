import signal

import cv2
import pytest

from transfuse.datasets.image_directory import ImageDirectory


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A directory of six small training images."""
    directory, bundled = tmp_path_factory.mktemp("photos"), ImageDirectory.bundled()
    for index in range(6):
        cv2.imwrite(str(directory / f"{index}.PNG"), bundled.read(index)[100:200, 100:220])
    return directory
