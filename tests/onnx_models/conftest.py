import pytest

from tests.support import needs


@pytest.fixture(autouse=True, scope="package")
def _tools():
    needs.modules("tvm", "onnx", "onnxruntime")
    needs.program("gcc")
