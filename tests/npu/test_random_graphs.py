"""Random graphs, split between the NPU and the CPU, agree with tflite-micro in every visible layer.

The operators that Vela itself gets wrong are kept away from it. docs/npu.md lists them.
"""

import pytest

from tests.npu.deploy import BOARDS, compare_with_reference
from tests.npu.single_operators import image_shape
from tests.support.random_models import ALL_KINDS, random_model

# Vela refuses a whole model for a split whose axis counts from the end, even on the CPU.
REGOR_KINDS = [kind for kind in ALL_KINDS if kind != "split"]
# The legacy core cannot be told to leave an operator alone, and is only reliable on single images.
LEGACY_KINDS = (
    *("conv_2d", "depthwise_conv_2d", "average_pool_2d", "max_pool_2d", "resize_nearest_neighbor"),
    *("add", "sub", "mul", "maximum", "minimum", "prelu", "softmax", "quantize", "dequantize"),
    *("logistic", "tanh", "relu", "leaky_relu", "hard_swish"),
)


def seeds(always, in_all):
    return [
        *range(always),
        *(pytest.param(n, marks=pytest.mark.slow) for n in range(always, in_all)),
    ]


def where_regor_departs(model, board):
    names = ["MIRROR_PAD", "REDUCE_MAX", "RELU6"]
    if "grouped_conv_2d" in model.kinds:
        names.append("CONV_2D")
    if board in ("ethos-u55-32", "ethos-u55-64"):
        names.append("TRANSPOSE")
    return ",".join(names)


def check(seed, kinds, shape, core):
    model = random_model(seed, "int8", kinds, length=5, input_shape=shape, largest=12)
    board = BOARDS[seed % len(BOARDS)]
    options = {"vela_core": core, "optimise": ("performance", "size")[seed // len(BOARDS) % 2]}
    if core == "regor":
        options["keep_on_cpu"] = where_regor_departs(model, board)
    result = compare_with_reference(model.data, model.cases(2), board, **options)
    assert result.wrong() == [], model.kinds


@pytest.mark.parametrize("seed", seeds(8, 48))
def test_regor(seed):
    check(seed, REGOR_KINDS, image_shape(seed, 24) if seed % 4 else None, "regor")


@pytest.mark.parametrize("seed", seeds(4, 24))
def test_legacy(seed):
    check(seed, LEGACY_KINDS, image_shape(seed, 24), "legacy")
