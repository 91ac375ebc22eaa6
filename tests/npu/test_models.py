"""The four int8 models agree with tflite-micro in every layer, through real firmware."""

import itertools

import numpy as np
import pytest

from microrig.compiler.tflite.reader import read_model
from tests.npu.deploy import BOARDS, compare_with_reference
from tests.support import needs

MODELS = ("kws", "ad", "resnet", "vww")
SETTINGS = itertools.product(MODELS, BOARDS, ("regor", "legacy"), ("performance", "size"))
# Each model, core and mode twice or more, on the four most different NPUs.
ALWAYS = {
    ("kws", "ethos-u55-32", "legacy", "size"),
    ("kws", "ethos-u65-256", "regor", "performance"),
    ("ad", "ethos-u55-128", "legacy", "performance"),
    ("ad", "ethos-u65-512", "regor", "size"),
    ("resnet", "ethos-u55-32", "regor", "performance"),
    ("resnet", "ethos-u65-256", "legacy", "size"),
    ("vww", "ethos-u55-128", "regor", "size"),
    ("vww", "ethos-u65-512", "legacy", "performance"),
}


@pytest.mark.parametrize(
    ("name", "board", "core", "mode"),
    [pytest.param(*each, marks=[] if each in ALWAYS else pytest.mark.slow) for each in SETTINGS],
)
def test_every_layer_is_exact(name, board, core, mode):
    path = needs.shared(f"models/{name}_int8.tflite")
    model = read_model(path.read_bytes())
    inputs = np.load(needs.shared(f"vectors/{name}_int8.npz"))["input"][:3]
    cases = [{model.inputs[0].name: values} for values in inputs]
    result = compare_with_reference(path, cases, board, vela_core=core, optimise=mode)
    assert result.wrong() == []
    assert result.manifest["details"]["cpu_operators"] == []
    computed = {node.outputs[0].source for node in model.nodes if node.name != "RESHAPE"}
    assert computed <= result.layers.keys()
