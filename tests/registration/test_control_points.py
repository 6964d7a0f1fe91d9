"""Reading control points, and fitting a transform to them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from transfuse import InputError
from transfuse.io.sources import open_sources
from transfuse.registration.control_points import fit_control_points
from transfuse.registration.points_file import read_points
from transfuse.registration.warping import transform_points

SOURCES = open_sources([np.zeros((200, 300), np.uint8), np.zeros((600, 800), np.uint8)])
SIMILARITY = np.array([[2, 0.1, 60], [-0.1, 2, 90], [0, 0, 1]])
PERSPECTIVE = np.array([[2.6, 0.1, 60], [0.1, 2.4, 60], [1.2e-3, 0, 1]])
FIRST_POINTS = np.array(
    [[30, 30], [270, 40], [250, 170], [40, 160], [150, 70], [120, 165], [200, 110], [90, 95.0]]
)


def create_rows(count, transform=SIMILARITY):
    return np.hstack([FIRST_POINTS, transform_points(transform, FIRST_POINTS)])[:count]


def write_points(directory, text):
    (directory / "points.csv").write_bytes(text.encode())
    return directory / "points.csv"


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 3 4\n5 6 7 8",
        "1.5,2 3,4\n5, 6\t7, 8",
        "X2 Y2 X1 Y1\n3 4 1.5 2\n7 8 5 6",
        "# y1 x1 y2 x2\n2 1.5 4 3\n#9 9 9 9\n6 5 8 7",
        "\ufeffx1,y1,x2,y2\r\n1.5, 2, 3, 4\r\n,,,\r\n5,6,7,8 # the door\r\n",
        'Points\n"1,5";2;3;4\n\n5;6;7;8;\n',
        '"1,5",2,3,4\n5,6,7,8',
        "1.500,2.000,3.000,4.000\n5.000,6.000,7.000,8.000",
        "1.5\t\t2.000\t3\t4\n5\t6\t7\t8",
        ",x1,y1,x2,y2\n0,1.5,2,3,4\n1,5,6,7,8",
        "1\t1.5\t2\t3\t4\n2\t5\t6\t7\t8",
        "door 1.5 2 3 4\nlamp 5 6 7 8",
        "Survey 2024 05 01\nid;X1 (px);Y1 (px);X2 (px);Y2 (px);note\n7;1,5;2;3;4;door\n9;5;6;7;8",
    ],
)
def test_common_file_layouts_give_the_same_points(tmp_path, text):
    rows, _ = read_points(write_points(tmp_path, text))
    assert rows.tolist() == [[1.5, 2, 3, 4], [5, 6, 7, 8]]


@pytest.mark.parametrize("cell", ["1,800.5", "1.800,5", "1\xa0800,5", "1'800.5"])
def test_unambiguous_thousands_separator_is_accepted(tmp_path, cell):
    rows, _ = read_points(write_points(tmp_path, f"1;2;{cell};4"))
    assert rows.tolist() == [[1, 2, 1800.5, 4]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("5 5 170 50", "at least two rows"),
        ("5 5 170 50\n130 10 420", "line 2: expected four"),
        ("30\t20\t240\t160\n250\t100\t2,000\t800", "line 2: 2,000 is ambiguous"),
        ("x1;y1;x2;y2\n30;20;240;160\n250;100;2.000;800", "line 3: 2.000 is ambiguous"),
        ("30,20,240,160\n250,100,2,000,800", "line 2: expected four"),
        ("n/a 5 170 50\n130 10 420 60\n70 95 300 230", "line 1"),
        ("5px 5px 170px 50px\n130 10 420 60\n70 95 300 230", "line 1"),
        ("x1,y1,x2,y2\n#REF!,5,170,50\n130,10,420,60\n70,95,300,230", "line 2.*#ref!"),
        ("#N/A,#N/A,#N/A,#N/A\n130,10,420,60\n70,95,300,230", "line 1"),
        ("n,x1,y1,x2,y2\n1,,5,170,50\n2,130,10,420,60", "line 2"),
        ("5 5 170 50\n420 60 130 10", "line 2.*outside"),
        ("5 5 170 50\n5 5 420 60", "apart"),
        ("5\0 \x005\0", "UTF-16"),
    ],
)
def test_invalid_file_raises_an_error_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fit_control_points(write_points(tmp_path, text), SOURCES)


@pytest.mark.parametrize("count, transform", [(2, SIMILARITY), (5, SIMILARITY), (5, PERSPECTIVE)])
def test_transform_is_recovered(count, transform):
    fitted = fit_control_points(create_rows(count, transform), SOURCES)
    expected = transform_points(transform, FIRST_POINTS)
    np.testing.assert_allclose(transform_points(fitted, FIRST_POINTS), expected, atol=0.01)


@pytest.mark.parametrize(
    "count, transform", [(4, SIMILARITY), (5, SIMILARITY), (8, SIMILARITY), (8, PERSPECTIVE)]
)
@given(index=st.integers(0, 7), angle=st.floats(0, 6.3), seed=st.integers(0, 99))
def test_single_wrong_point_is_named(count, transform, index, angle, seed):
    rows, index = create_rows(count, transform), index % count
    rows[:, 2:] += np.random.default_rng(seed).uniform(-1, 1, (count, 2))
    rows[index, 2:] += 70 * np.array([np.cos(angle), np.sin(angle)])
    with pytest.raises(InputError, match=f"row {index + 1}: this point disagrees"):
        fit_control_points(rows, SOURCES)


@pytest.mark.parametrize("index", range(3))
def test_none_of_three_inconsistent_points_is_named(index):
    rows = create_rows(3)
    rows[index, 3] += 90
    with pytest.raises(InputError, match="do not identify the wrong one"):
        fit_control_points(rows, SOURCES)
