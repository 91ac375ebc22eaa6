"""The StableHLO of ONNX models, run on JAX's CPU client."""

import pytest

from microrig.compiler.graph import Graph
from microrig.compiler.reference import compare, run_reference
from microrig.compiler.stablehlo.module import lower_graph
from microrig.compiler.stablehlo.relax_operators import LOWERINGS
from tests.onnx_models import networks
from tests.onnx_models.checks import built, imported
from tests.onnx_models.quantized import quantized
from tests.onnx_models.test_operators import GROUPS
from tests.support import needs
from tests.support.onnx_builder import OnnxBuilder


@pytest.fixture(autouse=True)
def _tools():
    needs.modules("tvm", "onnx", "onnxruntime")


def assert_outputs(jax_child, graph, cases, expected):
    arguments = [[case[tensor.name] for tensor in graph.inputs] for case in cases]
    results = jax_child("execute", lower_graph(graph, "HIGHEST", "model"), arguments)
    for actual, wanted in zip(results, expected, strict=True):
        for tensor, values in zip(graph.outputs, actual, strict=True):
            assert compare(values, wanted[tensor.name]) is None, tensor.name


def assert_matches_onnxruntime(jax_child, graph, path, cases):
    expected = [result.outputs for result in run_reference(path, cases, isolated=False)]
    assert_outputs(jax_child, graph, cases, expected)


@pytest.mark.parametrize("network", [networks.unet, networks.transformer])
def test_a_network_matches_onnxruntime(jax_child, network, tmp_path):
    model, outputs = network()
    path = model.save(tmp_path, **outputs)
    assert_matches_onnxruntime(jax_child, imported(path), path, model.cases())


def test_a_qdq_network_matches_the_c_back_end(jax_child, tmp_path):
    model, path = quantized(networks.residual_cnn, tmp_path, "QUInt8")
    cases, on_the_host = model.cases(), built(path, tmp_path)
    assert_outputs(jax_child, imported(path), cases, [on_the_host.run(case) for case in cases])


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_every_form_that_is_not_refused_matches_onnxruntime(jax_child, group, tmp_path):
    model = OnnxBuilder(21)
    path = model.save(tmp_path, **{f"result of {value}": value for value in group(model)})
    whole, operators, refused = imported(path), [], set()
    for operator in whole.operators:
        is_only_tir = operator.function is not None and operator.kind not in LOWERINGS
        if is_only_tir or refused.intersection(operator.inputs):
            refused.update(operator.outputs)
        else:
            operators.append(operator)
    outputs = [tensor for tensor in whole.outputs if tensor not in refused]
    assert len(outputs) > len(whole.outputs) / 2
    graph = Graph(whole.inputs, outputs, operators)
    assert_matches_onnxruntime(jax_child, graph, path, model.cases())
