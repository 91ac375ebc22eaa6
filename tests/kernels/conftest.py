import pytest

from tests.kernels.boards import TARGETS
from tests.support import needs
from tests.support.attached_board import needs_board


@pytest.fixture(autouse=True)
def compiler_and_reference():
    needs.modules("tvm", "tflite", "tflite_micro")


@pytest.fixture(params=TARGETS)
def board(request):
    if request.param == "host":
        needs.program("gcc")
    else:
        needs_board(request.param)
    return request.param
