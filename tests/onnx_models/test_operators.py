"""Each group is one model with an output for every form, compiled and compared with onnxruntime."""

import numpy as np
import pytest

from tests.onnx_models.checks import assert_matches_onnxruntime
from tests.onnx_models.networks import NETWORKS, batch_norm
from tests.support.onnx_builder import OnnxBuilder


def convolutions(m):
    x, line = m.input("x", (2, 4, 7, 6)), m.input("line", (1, 4, 9))
    w = m.weights
    return [
        m.Conv(x, w(3, 4, 3, 2), w(3), pads=[2, 0, 1, 3], strides=[2, 1], dilations=[1, 2]),
        m.Conv(x, w(3, 4, 2, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
        m.Conv(x, w(3, 4, 2, 2), auto_pad="VALID"),
        m.Conv(x, w(8, 1, 3, 3), w(8), group=4),
        m.Conv(x, w(6, 2, 3, 3), w(6), group=2),
        m.Conv(x, m.input("filters", (2, 4, 2, 2))),
        m.Conv(line, w(4, 1, 3), w(4), group=4, pads=[2, 0]),
        m.Conv(m.Unsqueeze(x, [0]), w(2, 2, 2, 2, 2)),
        m.ConvTranspose(
            x, w(4, 3, 3, 3), w(3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]
        ),
        m.ConvTranspose(x, w(4, 2, 2, 2), strides=[3, 2], output_padding=[2, 0]),
        m.ConvTranspose(x, w(4, 1, 2, 2), group=4, strides=[2, 2]),
        m.ConvTranspose(line, w(4, 2, 4), strides=[2], pads=[1, 1]),
    ]


def pools(m):
    x = m.input("x", (1, 3, 7, 8))
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    return [
        m.MaxPool(x, **window, pads=[1, 1, 1, 1]),
        m.MaxPool(x, **window, ceil_mode=1),
        m.MaxPool(x, **window, auto_pad="SAME_LOWER"),
        m.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]),
        m.AveragePool(x, **window, pads=[1, 1, 1, 1]),
        m.AveragePool(x, **window, pads=[1, 1, 1, 1], count_include_pad=1),
        m.AveragePool(x, **window, ceil_mode=1),
        m.AveragePool(m.Reshape(x, [1, 3, 56]), kernel_shape=[4], strides=[3]),
        m.GlobalMaxPool(x),
        m.GlobalAveragePool(x),
    ]


def products(m):
    a, b = m.input("a", (3, 4)), m.input("b", (2, 4, 5))
    return [
        m.Gemm(a, m.weights(3, 5), m.weights(5), transA=1, alpha=0.5, beta=2.0),
        m.Gemm(a, m.weights(4, 5), m.weights(3, 1)),
        m.Gemm(a, a, transB=1),
        m.MatMul(a, b),
        m.MatMul(m.weights(2, 3), a),
        m.MatMul(a, m.weights(4)),
        m.Mul(m.Relu(m.MatMul(b, m.weights(5, 2))), m.weights(2)),
        m.Einsum(a, b, equation="ij,bjk->bik"),
    ]


def activations(m):
    x = m.Conv(m.input("x", (1, 2, 3, 4)), m.weights(3, 2, 1, 1))
    names = "Relu Sigmoid Tanh Erf Exp Abs Neg Floor Ceil Round Sign Sin Cos Elu Selu Softplus"
    names += " Softsign HardSigmoid HardSwish Mish LeakyRelu Reciprocal Gelu"
    return [
        *(m.node(name, x) for name in names.split()),
        m.Gelu(x, approximate="tanh"),
        m.Log(m.Sqrt(m.Abs(x))),
        m.PRelu(x, m.weights(3, 1, 1)),
        m.Clip(x, "", 0.25),
        m.Clip(x, m.input("low", ())),
        m.Dropout(x),
    ]


def arithmetic(m):
    x, y = m.input("x", (2, 3, 4)), m.input("y", (3, 1))
    whole = m.input("whole", (2, 3), "int32")
    return [
        *(m.node(name, x, y) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Greater")),
        m.Sub(1.0, x),
        m.Mul(x, x),
        m.Pow(x, 2.0),
        m.Pow(x, 3),
        m.IsInf(m.Div(x, 0.0), detect_negative=0),
        m.Sum(x, y, x),
        m.Mean(x, y),
        m.Where(m.And(m.Less(x, y), m.Not(m.Less(x, -1.0))), x, y),
        m.Add(m.Transpose(x, perm=[0, 2, 1]), m.Reshape(x, [2, 4, 3])),
        m.Div(m.Mul(whole, whole), np.int32(-2)),
        m.Mod(whole, np.int32(3)),
        m.Clip(whole, np.int32(-1), np.int32(2)),
        m.Cast(whole, to=1),
        m.Cast(m.Mul(x, 3.0), to=7),
    ]


def statistics(m):
    x = m.Conv(m.input("x", (2, 2, 3, 5)), m.weights(4, 2, 1, 1))
    return [
        *(m.node(f"Reduce{name}", x, [1, -1], keepdims=0) for name in ("Mean", "Sum", "Max", "L2")),
        m.ReduceMean(x, keepdims=0),
        m.ReduceMin(x, [2]),
        m.ArgMax(x, axis=1),
        m.Softmax(x, axis=1),
        m.Softmax(x),
        m.LogSoftmax(x, axis=1),
        m.CumSum(x, 3),
        batch_norm(m, x, 4),
        m.InstanceNormalization(x, m.weights(4), m.weights(4)),
        m.LayerNormalization(x, m.weights(3, 5), axis=2),
        m.GroupNormalization(x, m.weights(4), m.weights(4), num_groups=2),
        m.LRN(x, size=3),
        m.LayerNormalization(x, m.weights(5), outputs=3)[0],
        m.LpNormalization(m.Relu(x), axis=1),
        m.LpNormalization(x, p=1),
    ]


def movements(m):
    x = m.Conv(m.input("x", (1, 2, 4, 6)), m.weights(4, 2, 1, 1))
    return [
        m.Slice(x, [1, -1], [2**62, -(2**62)], [1, 3], [2, -2]),
        *m.Split(x, [1, 3], axis=1, outputs=2),
        m.Concat(x, m.weights(1, 4, 4, 1), m.Slice(x, [0], [0], [3]), axis=-1),
        m.Gather(x, [[3, 0], [-1, 1]], axis=1),
        m.Gather(x, m.input("places", (2,), "int64"), axis=3),
        m.GatherElements(x, np.zeros((1, 2, 4, 6), np.int64), axis=1),
        m.Pad(x, [0, 0, 1, -1, 0, 1, 2, 0], 1.5),
        m.Pad(x, [2, 1, 0, 3], "", [2, 3], mode="reflect"),
        m.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="edge"),
        m.Squeeze(m.Unsqueeze(x, [2]), [0]),
        m.Expand(x, [2, 1, 1, 1]),
        m.Tile(x, [1, 2, 1, 2]),
        m.DepthToSpace(x, blocksize=2, mode="CRD"),
        m.SpaceToDepth(x, blocksize=2),
        m.Trilu(x),
        m.ScatterND(x, [[0, 2], [0, -1]], m.input("updates", (2, 4, 6))),
        m.Add(x, m.Cast(m.ConstantOfShape(m.Shape(x)), to=1)),
    ]


def resizes(m):
    x = m.input("x", (1, 2, 4, 6))
    modes = ("asymmetric", "align_corners", "half_pixel")
    return [
        *(
            m.Resize(x, "", "", [1, 2, 7, 4], mode=method, coordinate_transformation_mode=mode)
            for method in ("nearest", "linear")
            for mode in modes
        ),
        m.Resize(x, "", [1.0, 1.0, 1.6, 0.6], nearest_mode="floor"),
        m.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"),
        m.Resize(x, "", [1.0, 1.0, 1.6, 1.3], mode="linear"),
        m.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="cubic"),
        m.Resize(x, "", [1.0, 1.0, 1.6, 0.8], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    ]


def old_operator_set(m):
    x = m.input("x", (1, 2, 4, 4))
    return [
        m.Clip(x, min=-0.5, max=0.5),
        m.Pad(x, pads=[0, 0, 1, 1, 0, 0, 1, 1], value=2.0),
        m.Upsample(x, [1.0, 1.0, 2.0, 3.0]),
        m.Slice(x, starts=[1], ends=[3], axes=[2]),
        m.Softmax(x, axis=1),
        m.Unsqueeze(m.ReduceMean(x, axes=[2, 3], keepdims=0), axes=[0]),
        m.Gemm(m.Flatten(x), m.weights(32, 2), m.weights(2)),
    ]


GROUPS = [convolutions, pools, products, activations, arithmetic, statistics, movements, resizes]


@pytest.mark.parametrize(("group", "opset"), [*((g, 21) for g in GROUPS), (old_operator_set, 9)])
def test_operators_match_onnxruntime(group, opset, tmp_path):
    model = OnnxBuilder(opset)
    outputs = {f"result of {value}": value for value in group(model)}
    assert_matches_onnxruntime(model.save(tmp_path, **outputs), model.cases())


@pytest.mark.parametrize("network", NETWORKS)
def test_networks_match_onnxruntime_layer_by_layer(network, tmp_path):
    model, outputs = network()
    assert_matches_onnxruntime(model.save(tmp_path, **outputs), model.cases())
