"""The imported model, as every back end sees it. Plain data: it needs numpy and no TVM.

Images are NHWC. An operator is quantized when its tensors are, and then means exactly what
tflite-micro computes. `padding` is explicit, ((top, bottom), (left, right)). `activation` is the
fused clamp in real numbers, (low, high), infinite where there is no bound. A missing bias is None.

kind                inputs                            attributes
conv2d              x, weights OHWI, bias             strides, dilation, padding, activation
depthwise_conv2d    x, weights 1HW(C*M), bias         the same, and depth_multiplier
transpose_conv2d    x, weights OHWI, bias             strides, padding, activation
fully_connected     x (rows of I), weights OI, bias   activation
average_pool2d      x                                 window, strides, padding, activation
max_pool2d          x                                 window, strides, padding, activation
mean, sum           x                                 axes, keep_dims
arg_max, arg_min    x (stored values)                 axis
add, sub, mul, div  a, b (broadcast)                  activation
squared_difference  a, b (broadcast)
maximum, minimum    a, b (broadcast; stored values)
concatenate         any number                        axis
pad                 x                                 widths ((before, after), ...), value (stored)
reshape             x                                 (squeeze and expand_dims too)
transpose           x                                 permutation
strided_slice       x                                 begin, steps, sizes (one for each axis of x)
take                x                                 axis, indices (a tuple, all in range)
gather              x, indices (clamped into range)   axis
resize_bilinear     x                                 rows, columns: (before, after, share of after)
softmax             x                                 beta
relu                x                                 activation, rescale (false for int8 ReLU6)
leaky_relu          x                                 alpha
prelu               x, alpha (broadcast)
logistic, tanh, hard_swish, quantize, dequantize      x
abs, rsqrt, sqrt, exp, log, elu                       x
cast                x (stored values; a float is truncated)

Any input may be a constant. Operators that only move values (reshape to gather, concatenate, pad)
copy the stored values. The output of transpose_conv2d starts `top` rows into the full result, and
its `bottom` and `right` are negative where it reaches past that result. The shares of an int8
resize_bilinear are whole 1024ths.

Operators of ONNX and Relax models that have no such form keep Relax's name, such as
"relax.nn.conv2d", with Relax's attributes as plain values and their TIR in `function`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), for the whole tensor or for each slice along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    #: The value of a constant; None for a tensor that is computed or given.
    data: NDArray[Any] | None = None
    #: How the reference interpreter finds it: an index in a TFLite file, a name in an ONNX file.
    source: int | str | None = None

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any] = field(default_factory=dict)
    #: A TIR function over the inputs and then the outputs, for a kind outside the table above.
    function: Any = None


@dataclass(eq=False)
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: In execution order.
    operators: list[Operator]
