"""Chooses the schedule for an operator that has weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from microrig.compiler import quantization
from microrig.compiler.graph import Operator
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.convolution import Convolution, dense_kernel, depthwise_kernel
from microrig.compiler.kernels.cpu import Cpu
from microrig.compiler.kernels.matrix import matrix_kernel
from microrig.compiler.kernels.scaling import scaled_weights
from microrig.compiler.kernels.transposed import transposed_kernel
from microrig.compiler.kernels.window import window_of


def weighted_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    source, filters, bias = operator.inputs
    assert source is not None and filters is not None
    if source.data is not None or filters.data is None or (bias and bias.data is None):
        return None
    depthwise = operator.kind == "depthwise_conv2d"
    prepared = scaled_weights(
        operator, np.swapaxes(filters.data, 0, 3) if depthwise else filters.data
    )
    if prepared is None:
        return None
    weights, scaling = prepared
    rows = operator.outputs[0].size_bytes // len(weights)
    if operator.kind == "fully_connected":
        return matrix_kernel(name, cpu, rows, weights, scaling)

    window = window_of(operator, weights.shape[1:3])
    layer = Convolution(name, window, weights, scaling, quantization.zero_point_of(source))
    if operator.kind == "transpose_conv2d":
        return transposed_kernel(cpu, layer)
    # On a single input channel, a depthwise convolution is an ordinary one.
    if depthwise and window.channels > 1:
        return depthwise_kernel(cpu, layer)
    # Pixels share the work of loading a weight only along a row.
    if window.is_one_column:
        window = window.as_one_row()
        weights = weights.reshape(len(weights), 1, -1, window.channels)
        layer = replace(layer, window=window, weights=weights)
    if window.vertical.is_identity and window.horizontal.is_identity:
        return matrix_kernel(name, cpu, rows, weights[:, 0, 0], scaling)
    return dense_kernel(cpu, layer)
