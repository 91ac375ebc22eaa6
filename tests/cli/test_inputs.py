import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from microrig.device import TensorSpec
from microrig.errors import UsageError
from microrig.workflow.inputs import load_cases
from tests.support import needs

SCALE = {"scales": [0.5], "zero_points": [3], "axis": 0}
X = TensorSpec("x", (1, 4), "int8", 4, SCALE)
Y = TensorSpec("y=z", (), "float32", 4, None)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(array, name="data.npy"):
    np.save(name, array)
    return name


def test_one_case_and_a_batch():
    one = load_cases([saved(np.int8([[1, 2, 3, 4]]))], [X])
    assert (len(one), one.batched, one.notes) == (1, False, [])
    batch_of_one = load_cases([saved(np.zeros((1, 1, 4), "int8"))], [X])
    assert (len(batch_of_one), batch_of_one.batched) == (1, True)


def test_raw_files_and_repeated_files_are_cases(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(range(8)))
    cases = load_cases(["x.bin", saved(np.int8([[9] * 4]))], [X])
    assert [case["x"].tolist() for case in cases] == [[[0, 1, 2, 3]], [[4, 5, 6, 7]], [[9] * 4]]


def test_named_and_unnamed_files_mix():
    (case,) = load_cases([saved(np.int8([[1] * 4]), "a=b.npy"), f"y=z={saved(2.5)}"], [Y, X])
    assert (case["x"].sum(), case["y=z"], case["y=z"].dtype) == (4, 2.5, "float32")


def test_floats_round_away_from_zero_and_saturate():
    (case,) = load_cases([saved([[0.25, -0.25, 1000, -np.inf]])], [X])
    assert case["x"].tolist() == [[4, 2, 127, -128]]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((4,), "int8"), r"has shape \(4,\).*\(N, 1, 4\)"),
        (np.zeros((0, 1, 4), "int8"), "has shape"),
        (np.uint8([[0, 1, 2, 200]]), "cannot hold 0 to 200"),
        (np.float32([[0, 0, 0, np.nan]]), "NaN"),
        (np.array([list("abcd")]), "Save numbers"),
        (np.array([[None] * 4]), "numpy.save"),
    ],
)
def test_unsuitable_arrays_are_refused(array, words):
    with pytest.raises(UsageError, match=words):
        load_cases([saved(array)], [X])


def test_every_input_needs_data_and_as_many_cases():
    batch = saved(np.zeros((3, 1, 4), "int8"))
    with pytest.raises(UsageError, match="No data for y=z"):
        load_cases([batch], [X, Y])
    with pytest.raises(UsageError, match="x has 3, y=z has 2"):
        load_cases([batch, saved([1.0, 2.0], "y.npy")], [X, Y])


@pytest.mark.parametrize(("shape", "axes"), [((1, 2, 5, 3), (0, 1, 2)), ((1, 3, 2, 5), (2, 0, 1))])
def test_images_in_both_layouts(shape, axes):
    needs.modules("PIL")
    from PIL import Image

    pixels = np.arange(30, dtype="uint8").reshape(2, 5, 3) * 8
    Image.fromarray(pixels).save("picture.png")
    (case,) = load_cases(["picture.png"], [TensorSpec("x", shape, "float32", 120)], (-1, 1))
    np.testing.assert_allclose(case["x"][0], pixels.transpose(axes) / 127.5 - 1, atol=1e-6)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["npy", "npz"]), st.integers(0, 130), st.integers(0, 255), st.booleans())
def test_a_damaged_file_is_read_or_named(tmp_path, suffix, position, byte, truncate):
    path = tmp_path / f"x.{suffix}"
    array = np.int8([[1, 2, 3, 4]])
    np.save(path, array) if suffix == "npy" else np.savez_compressed(path, x=array)
    data = bytearray(path.read_bytes())
    data[position] = byte
    path.write_bytes(data[:position] if truncate else data)
    try:
        assert load_cases([path.name], [X]).arrays["x"].shape == (1, 1, 4)
    except UsageError as error:
        assert path.name in str(error)


@pytest.mark.parametrize(
    ("dtype", "white"), [("int8", 127), ("uint8", 255), ("int32", 255), ("float32", 1)]
)
@pytest.mark.parametrize("file", ["white.png", "white.pgm"])
def test_a_16_bit_image_for_each_type_of_input(dtype, white, file):
    needs.modules("PIL")
    from PIL import Image

    Image.fromarray(np.uint16([[65535, 32768]])).save(file)
    cases = load_cases([file], [TensorSpec("x", (1, 1, 2, 1), dtype, 2 * np.dtype(dtype).itemsize)])
    first, second = cases.arrays["x"].ravel()
    assert first == white and second < white
    assert cases.arrays["x"].dtype == dtype and len(cases.notes) == 1


def test_images_whose_values_would_be_a_guess():
    needs.modules("PIL")
    from PIL import Image

    Image.new("F", (1, 1), 0.5).save("real.tif")
    Image.new("L", (1, 1)).save("grey.png")
    tensor = TensorSpec("x", (1, 1, 1, 1), "int8", 1)
    with pytest.raises(UsageError, match="32-bit pixels"):
        load_cases(["real.tif"], [tensor])
    with pytest.raises(UsageError, match="Leave out --pixel-range"):
        load_cases(["grey.png"], [tensor], (0, 1))
