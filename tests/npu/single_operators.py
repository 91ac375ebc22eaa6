"""One-operator models in the forms that Vela puts on the NPU and random graphs seldom draw."""

from functools import partial

import numpy as np

from tests.support.random_graph import RandomGraph, random_values
from tests.support.random_models import RandomModel
from tests.support.tflite_builder import SAME, VALID, ModelBuilder


def resize(name, graph, x, *, corners=False, half_pixel=False):
    factor = 2 if half_pixel else graph.choice([2, 4, 8])
    size = [(n - 1) * factor + 1 if corners else n * factor for n in x.shape[1:3]]
    options = "".join(name.title().split("_")) + "Options"
    output = graph.like(x, (1, *size, x.shape[3]))
    inputs = [x, graph.integers(size)]
    return graph.operator(
        name, inputs, output, options, alignCorners=corners, halfPixelCenters=half_pixel
    )


def doubling_transpose_conv(graph, x):
    padding, kernel = graph.choice([SAME, VALID]), (graph.between(2, 5), graph.between(2, 5))
    size = [2 * n + (k - 2) * (padding == VALID) for n, k in zip(x.shape[1:3], kernel, strict=True)]
    shape = (1, *size, graph.size())
    values = random_values(graph.rng, (shape[3], *kernel, x.shape[3]), "int8").clip(-127)
    inputs = [graph.integers(shape), graph.builder.constant(values, 0.002), x]
    output = graph.result(shape, graph.span(x))
    fields = {"padding": padding, "strideW": 2, "strideH": 2}
    return graph.operator("TRANSPOSE_CONV", inputs, output, "TransposeConvOptions", **fields)


def mirror_height_and_width(graph, x):
    widths = [[0, 0], *([graph.between(0, n - 1)] * 2 for n in x.shape[1:3]), [0, 0]]
    output = graph.like(x, [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)])
    inputs = [x, graph.integers(widths)]
    return graph.operator(
        "MIRROR_PAD", inputs, output, "MirrorPadOptions", mode=graph.between(0, 1)
    )


def absolute(graph, x):
    return graph.operator("ABS", [x], graph.result(x.shape, graph.span(x)))


def squared_difference(graph, x):
    other = graph.builder.constant(random_values(graph.rng, x.shape, x.dtype), x.scale * 0.7)
    output = graph.result(x.shape, 3 * graph.span(x) ** 2)
    return graph.operator("SQUARED_DIFFERENCE", [x, other], output)


def arg_max(graph, x):
    output = graph.builder.tensor(x.shape[:3], "int32")
    fields = {"outputType": graph.builder.schema.TensorType.INT32}
    return graph.operator("ARG_MAX", [x, graph.integers([3])], output, "ArgMaxOptions", **fields)


def tile_model(shape, repeats):
    """tflite-micro does not have this operator."""
    builder = ModelBuilder()
    x = builder.input(shape, "int8", 0.1)
    y = builder.tensor(np.multiply(shape, repeats), "int8", 0.1)
    return builder.finish([builder.operator("TILE", [x, builder.integers(repeats)], y)])


FORMS = {
    "abs": absolute,
    "arg_max": arg_max,
    "mirror_height_and_width": mirror_height_and_width,
    "resize_bilinear": partial(resize, "RESIZE_BILINEAR"),
    "resize_bilinear_corners": partial(resize, "RESIZE_BILINEAR", corners=True),
    "resize_bilinear_half_pixel": partial(resize, "RESIZE_BILINEAR", half_pixel=True),
    "resize_nearest": partial(resize, "RESIZE_NEAREST_NEIGHBOR"),
    "resize_nearest_corners": partial(resize, "RESIZE_NEAREST_NEIGHBOR", corners=True),
    "squared_difference": squared_difference,
    "transpose_conv_stride_2": doubling_transpose_conv,
}


def image_shape(seed, largest):
    return (1, *np.random.default_rng(seed).integers(2, largest, 3, endpoint=True).tolist())


def form_model(form, seed, dtype):
    graph = RandomGraph(seed, dtype, 8)
    output = FORMS[form](graph, graph.new_input(image_shape(seed, 8)))
    return RandomModel(seed, graph.builder.finish([output]), [form], graph.builder.inputs)
