"""Random graphs, split between the NPU and the CPU, agree with tflite-micro in every visible layer.

The operators that Vela itself gets wrong are kept away from it. docs/npu.md lists them.
"""

import pytest

from tests.npu.deploy import BOARDS, compare_with_reference
from tests.npu.single_operators import image_shape
from tests.support.random_models import ALL_KINDS, random_model

REGOR_DEPARTS = "MIRROR_PAD,REDUCE_MAX,RELU6"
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


def check(seed, kinds, shape, **options):
    model = random_model(seed, "int8", kinds, length=5, input_shape=shape, largest=12)
    mode = ("performance", "size")[seed // len(BOARDS) % 2]
    board = BOARDS[seed % len(BOARDS)]
    result = compare_with_reference(model.data, model.cases(2), board, optimise=mode, **options)
    assert result.wrong() == [], model.kinds


@pytest.mark.parametrize("seed", seeds(8, 120))
def test_regor(seed):
    shape = image_shape(seed, 24) if seed % 4 else None
    check(seed, REGOR_KINDS, shape, keep_on_cpu=REGOR_DEPARTS)


@pytest.mark.parametrize("seed", seeds(4, 48))
def test_legacy(seed):
    check(seed, LEGACY_KINDS, image_shape(seed, 24), vela_core="legacy")
