import os
import re
import subprocess
import sys

import numpy as np

from microrig.compiler.reference import run_reference
from tests.support import needs

DIGITS = needs.REPO / "examples" / "digits"


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    # On a busy machine, BLAS threads that wait for each other make training fifty times slower.
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.check_output(command, cwd=needs.REPO, env=env, text=True)


def right_in_tflite_micro(folder):
    test_set = np.load(folder / "test_set.npz")
    cases = [{"image": image} for image in test_set["images"]]
    results = run_reference(folder / "digits.tflite", cases, isolated=False)
    return np.sum([result.outputs["scores"].argmax() for result in results] == test_set["labels"])


def test_the_demo_is_as_accurate_on_the_device_as_tflite_micro():
    needs.modules("tvm", "tflite_micro")
    right = int(re.search(r"\((\d+) of 360 ", python(DIGITS / "demo.py"))[1])
    assert right == right_in_tflite_micro(DIGITS) >= 0.97 * 360


def test_the_script_makes_the_same_test_set_and_as_good_a_model(tmp_path):
    """The weights' last bits depend on the machine's BLAS, so the files are not compared."""
    needs.modules("sklearn", "tflite_micro")
    python("-m", "examples.digits.train", tmp_path)
    assert right_in_tflite_micro(tmp_path) >= 0.97 * 360
    made, committed = (np.load(folder / "test_set.npz") for folder in (tmp_path, DIGITS))
    np.testing.assert_array_equal(made["images"], committed["images"])
    np.testing.assert_array_equal(np.load(DIGITS / "sample.npy"), made["images"][0])
