import importlib.util

import pytest

from tests.support import needs

# These import Vela when they are collected. Without it, test_platform.py reports the skip.
if importlib.util.find_spec("ethosu") is None:
    collect_ignore = ["test_binding.py", "test_faults.py", "test_operations.py", "test_weights.py"]


@pytest.fixture(scope="package", autouse=True)
def vela_is_installed():
    needs.modules("ethosu", "tflite", "tflite_micro", "tvm")
