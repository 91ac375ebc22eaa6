"""Whole networks, written with the nodes that PyTorch's and Keras's exporters use."""

import numpy as np

from tests.support.onnx_builder import OnnxBuilder

SAME = {"pads": [1, 1, 1, 1]}


def batch_norm(m, x, channels):
    variance = np.abs(m.weights(channels)) + np.float32(0.5)
    return m.BatchNormalization(x, *(m.weights(channels) for _ in range(3)), variance)


def residual_cnn(batch=1):
    m = OnnxBuilder()
    x = m.input("image", (batch, 3, 16, 16))
    x = m.Relu(m.Conv(x, m.weights(8, 3, 3, 3), m.weights(8), **SAME))
    x = m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    inner = m.Relu(m.Conv(x, m.weights(8, 1, 3, 3), m.weights(8), group=8, **SAME))
    x = m.Relu(m.Add(x, m.Conv(inner, m.weights(8, 8, 1, 1), m.weights(8))))
    x = m.Concat(x, m.Conv(x, m.weights(4, 8, 3, 3), **SAME), axis=1)
    x = m.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = m.Flatten(m.GlobalAveragePool(m.Conv(x, m.weights(16, 12, 3, 3), m.weights(16))))
    return m, {"logits": m.Gemm(x, m.weights(10, 16), m.weights(10), transB=1)}


def mobile_cnn():
    m = OnnxBuilder()
    x = m.input("image", (1, 3, 12, 12))
    x = m.Clip(batch_norm(m, m.Conv(x, m.weights(8, 3, 3, 3), strides=[2, 2], **SAME), 8), 0.0, 6.0)
    x = m.HardSwish(batch_norm(m, m.Conv(x, m.weights(8, 1, 3, 3), group=8, **SAME), 8))
    gate = m.HardSigmoid(m.Conv(m.GlobalAveragePool(x), m.weights(8, 8, 1, 1), m.weights(8)))
    x = m.Mul(x, gate)
    rows = m.Unsqueeze(m.Gather(m.Shape(x), 0), [0])
    x = m.Reshape(x, m.Concat(rows, [-1], axis=0))
    return m, {"scores": m.Softmax(m.Gemm(x, m.weights(5, 288), m.weights(5), transB=1))}


def unet():
    m = OnnxBuilder()
    x = m.Transpose(m.input("pixels", (1, 8, 8, 2)), perm=[0, 3, 1, 2])
    top = m.LeakyRelu(m.Conv(x, m.weights(4, 2, 3, 3), auto_pad="SAME_UPPER"), alpha=0.1)
    low = m.Relu(m.Conv(top, m.weights(6, 4, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"))
    learned = m.ConvTranspose(low, m.weights(6, 4, 2, 2), m.weights(4), strides=[2, 2])
    repeated = m.Resize(low, "", [1.0, 1.0, 2.0, 2.0], mode="nearest")
    x = m.Conv(m.Concat(top, learned, repeated, axis=1), m.weights(2, 14, 1, 1), m.weights(2))
    return m, {"mask": m.Transpose(m.Sigmoid(x), perm=[0, 2, 3, 1])}


def audio_cnn():
    m = OnnxBuilder()
    x = m.input("samples", (1, 2, 32))
    x = m.Relu(m.Conv(x, m.weights(6, 2, 5), m.weights(6), pads=[2, 2], strides=[2]))
    x = m.MaxPool(x, kernel_shape=[2], strides=[2])
    x = m.Relu(m.Conv(x, m.weights(8, 6, 3), m.weights(8), dilations=[2]))
    return m, {"logits": m.Gemm(m.Flatten(x), m.weights(4, 32), m.weights(4), transB=1)}


def mlp():
    m = OnnxBuilder()
    x = m.input("features", (1, 24))
    x = m.Relu(m.Gemm(x, m.weights(32, 24), m.weights(32), transB=1))
    x = m.Relu(m.Add(m.MatMul(x, m.weights(32, 16)), m.weights(16)))
    return m, {"logits": m.Gemm(x, m.weights(6, 16), m.weights(6), transB=1)}


def transformer():
    m = OnnxBuilder()
    tokens, mask = m.input("tokens", (1, 6), "int64"), m.input("mask", (1, 6), "int64")

    def dense(x, width, out):
        return m.Add(m.weights(out), m.MatMul(x, m.weights(width, out)))

    def norm(x):
        return m.LayerNormalization(x, m.weights(16), m.weights(16))

    length = m.Gather(m.Shape(tokens), 1)
    places = m.Gather(m.weights(32, 16), m.Range(0, length, 1))
    x = norm(m.Add(m.Gather(m.weights(20, 16), tokens), places))
    heads = m.Concat(m.Slice(m.Shape(x), [0], [2]), [2], m.Div([16], [2]), axis=0)
    query, key, value = (
        m.Transpose(m.Reshape(part, heads), perm=order)
        for part, order in zip(
            m.Split(dense(x, 16, 48), axis=-1, num_outputs=3, outputs=3),
            ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]),
            strict=True,
        )
    )
    scores = m.Div(m.MatMul(query, key), m.Sqrt(8.0))
    scores = m.Where(m.Unsqueeze(m.Equal(mask, 0), [1, 2]), -1e9, scores)
    mixed = m.Transpose(m.MatMul(m.Softmax(scores), value), perm=[0, 2, 1, 3])
    x = norm(m.Add(x, dense(m.Reshape(mixed, [0, 0, -1]), 16, 16)))
    wide = dense(x, 16, 32)
    wide = m.Mul(m.Mul(wide, m.Add(m.Erf(m.Div(wide, 1.4142135)), 1.0)), 0.5)
    x = m.Add(x, dense(wide, 32, 16))
    first = m.Tanh(m.Gather(x, 0, axis=1))
    return m, {"hidden": x, "first": first, "best": m.ArgMax(first, axis=1, keepdims=0)}


NETWORKS = [residual_cnn, mobile_cnn, unet, audio_cnn, mlp, transformer]
