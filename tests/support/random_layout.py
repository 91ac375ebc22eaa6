"""Random operators that move values. Each step appends to a RandomGraph and returns its result."""

import math
from functools import partial

import numpy as np

from tests.support.random_graph import random_values


def _with(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _some_axis(graph, source):
    return graph.between(0, len(source.shape) - 1)


def reshape(graph, source):
    rest, shape = math.prod(source.shape), []
    for _ in range(graph.between(0, 4)):
        shape.append(graph.choice([n for n in range(1, 13) if rest % n == 0]))
        rest //= shape[-1]
    return graph.reshape(source, graph.rng.permutation([*shape, rest]).tolist())


def squeeze(graph, source):
    if 1 not in source.shape or len(source.shape) == 1:
        source = expand_dims(graph, source)
    ones = [axis for axis, size in enumerate(source.shape) if size == 1]
    listed = [graph.choice(ones)] if len(ones) == len(source.shape) or graph.chance(0.6) else []
    shape = [size for axis, size in enumerate(source.shape) if axis not in (listed or ones)]
    axes = [graph.axis(axis, len(source.shape)) for axis in listed]
    output = graph.like(source, shape)
    return graph.operator("SQUEEZE", [source], output, "SqueezeOptions", squeezeDims=axes)


def expand_dims(graph, source):
    source = graph.at_most_4d(source)
    axis = graph.between(0, len(source.shape))
    output = graph.like(source, (*source.shape[:axis], 1, *source.shape[axis:]))
    inputs = [source, graph.integers([graph.axis(axis, len(output.shape))])]
    return graph.operator("EXPAND_DIMS", inputs, output, "ExpandDimsOptions")


def transpose(graph, source):
    order = graph.rng.permutation(len(source.shape)).tolist()
    output = graph.like(source, [source.shape[axis] for axis in order])
    return graph.operator("TRANSPOSE", [source, graph.integers(order)], output, "TransposeOptions")


def concatenation(graph, source):
    axis, parts = _some_axis(graph, source), [source]
    for _ in range(graph.between(1, 3)):
        shape = _with(source.shape, axis, graph.between(1, 4))
        repeat = graph.chance(0.2)
        part = source if repeat else graph.operand(shape, source.scale, source.zero_point)
        parts.insert(graph.between(0, len(parts)), part)
    output = graph.like(source, _with(source.shape, axis, sum(part.shape[axis] for part in parts)))
    axis = graph.axis(axis, len(source.shape))
    return graph.operator("CONCATENATION", parts, output, "ConcatenationOptions", axis=axis)


def pad(name, graph, source):
    source = graph.at_most_4d(source)
    widths = [[graph.choice([0, 0, 1, 2]), graph.choice([0, 0, 1, 2])] for _ in source.shape]
    options = {}
    if name == "MIRROR_PAD":
        options["mode"] = graph.between(0, 1)
        widths = np.minimum(widths, np.array(source.shape)[:, None] - 1 + options["mode"])
    inputs = [source, graph.integers(widths)]
    if name == "PADV2":
        value = random_values(graph.rng, (1,), source.dtype)
        inputs.append(graph.builder.constant(value, source.scale, source.zero_point))
    output = graph.like(source, np.add(source.shape, np.sum(widths, axis=1)))
    table = {"PAD": "PadOptions", "PADV2": "PadV2Options", "MIRROR_PAD": "MirrorPadOptions"}[name]
    return graph.operator(name, inputs, output, table, **options)


def slice_(graph, source):
    starts = [graph.between(0, size // 3) for size in source.shape]
    rests = np.subtract(source.shape, starts).tolist()
    shape = [graph.between((rest + 1) // 2, rest) for rest in rests]
    counts = [
        -1 if n == rest and graph.chance(0.5) else n for n, rest in zip(shape, rests, strict=True)
    ]
    inputs = [source, graph.integers(starts), graph.integers(counts)]
    return graph.operator("SLICE", inputs, graph.like(source, shape), "SliceOptions")


def strided_slice(graph, source):
    source = graph.at_most_4d(source)
    entries, shape = [], []
    masks = {"beginMask": 0, "endMask": 0, "shrinkAxisMask": 0}
    for axis, size in enumerate(source.shape):
        if axis and graph.chance(0.15):
            position = graph.between(-size, size - 1)
            entries.append((position, position + 1, 1))
            masks["shrinkAxisMask"] |= 1 << axis
            continue
        count = 0
        while count == 0:
            start, stop = (graph.between(-size - 2, size + 2) for _ in range(2))
            step = graph.choice([1, 1, 2, 3, -1, -2])
            open_start, open_stop = graph.chance(0.4), graph.chance(0.4)
            count = len(
                range(size)[None if open_start else start : None if open_stop else stop : step]
            )
        entries.append((start, stop, step))
        shape.append(count)
        masks["beginMask"] |= int(open_start) << axis
        masks["endMask"] |= int(open_stop) << axis
    inputs = [source, *(graph.integers(column) for column in zip(*entries, strict=True))]
    output = graph.like(source, shape)
    return graph.operator("STRIDED_SLICE", inputs, output, "StridedSliceOptions", **masks)


def _keep_one(graph, parts):
    kept = graph.choice(parts)
    graph.loose_ends += [part for part in parts if part is not kept]
    return kept


def split(graph, source):
    axis = _some_axis(graph, source)
    count = max(n for n in (1, 2, 3) if source.shape[axis] % n == 0)
    shape = _with(source.shape, axis, source.shape[axis] // count)
    parts = [graph.like(source, shape) for _ in range(count)]
    inputs = [graph.integers(graph.axis(axis, len(shape))), source]
    return _keep_one(graph, graph.operator("SPLIT", inputs, parts, "SplitOptions", numSplits=count))


def split_v(graph, source):
    axis = _some_axis(graph, source)
    first = graph.between(1, source.shape[axis])
    sizes = [size for size in (first, source.shape[axis] - first) if size]
    parts = [graph.like(source, _with(source.shape, axis, size)) for size in sizes]
    inputs = [source, graph.integers(sizes), graph.integers([axis])]
    graph.operator("SPLIT_V", inputs, parts, "SplitVOptions", numSplits=len(sizes))
    return _keep_one(graph, parts)


def pack(graph, source):
    source = graph.at_most_4d(source)
    axis = graph.between(0, len(source.shape))
    inputs = [source, graph.operand(source.shape, source.scale, source.zero_point)]
    output = graph.like(source, (*source.shape[:axis], 2, *source.shape[axis:]))
    return graph.operator("PACK", inputs, output, "PackOptions", valuesCount=2, axis=axis)


def unpack(graph, source):
    source = graph.image(source)
    axis = int(np.argmin(source.shape))
    parts = [graph.like(source, _with(source.shape, axis)) for _ in range(source.shape[axis])]
    graph.operator("UNPACK", [source], parts, "UnpackOptions", num=len(parts), axis=axis)
    return _keep_one(graph, parts)


def gather(graph, source):
    axis = _some_axis(graph, source)
    indices = graph.rng.integers(0, source.shape[axis], graph.size())
    output = graph.like(source, _with(source.shape, axis, len(indices)))
    inputs = [source, graph.integers(indices)]
    return graph.operator("GATHER", inputs, output, "GatherOptions", axis=axis)


def resize_nearest_neighbor(graph, source):
    source = graph.image(source)
    sizes = [graph.between(1, 2 * graph.largest) for _ in range(2)]
    output = graph.like(source, (source.shape[0], *sizes, source.shape[3]))
    return graph.operator(
        "RESIZE_NEAREST_NEIGHBOR",
        [source, graph.integers(sizes)],
        output,
        "ResizeNearestNeighborOptions",
        alignCorners=graph.chance(0.4),
    )


def space_to_depth(graph, source):
    source = graph.image(source)
    batch, height, width, depth = source.shape
    block = max(n for n in (1, 2, 3) if height % n == width % n == 0)
    output = graph.like(source, (batch, height // block, width // block, depth * block**2))
    return graph.operator(
        "SPACE_TO_DEPTH", [source], output, "SpaceToDepthOptions", blockSize=block
    )


def depth_to_space(graph, source):
    source = graph.image(source)
    batch, height, width, depth = source.shape
    block = max(n for n in (1, 2, 3) if depth % n**2 == 0)
    output = graph.like(source, (batch, height * block, width * block, depth // block**2))
    return graph.operator(
        "DEPTH_TO_SPACE", [source], output, "DepthToSpaceOptions", blockSize=block
    )


LAYOUT = {
    "concatenation": concatenation,
    "pad": partial(pad, "PAD"),
    "reshape": reshape,
    "slice": slice_,
    "squeeze": squeeze,
    "strided_slice": strided_slice,
    "transpose": transpose,
}
LAYOUT_EXTRAS = {
    "depth_to_space": depth_to_space,
    "expand_dims": expand_dims,
    "gather": gather,
    "mirror_pad": partial(pad, "MIRROR_PAD"),
    "pack": pack,
    "padv2": partial(pad, "PADV2"),
    "resize_nearest_neighbor": resize_nearest_neighbor,
    "space_to_depth": space_to_depth,
    "split": split,
    "split_v": split_v,
    "unpack": unpack,
}
