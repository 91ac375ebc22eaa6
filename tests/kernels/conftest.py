import pytest

from tests.kernels.boards import TARGETS, needs_board
from tests.support import needs


@pytest.fixture(autouse=True)
def compiler_and_reference():
    needs.modules("tvm", "tflite", "tflite_micro")


@pytest.fixture(params=TARGETS)
def board(request):
    needs_board(request.param)
    return request.param
