"""Converters for the operators that move values. Most become slices, reshapes and joins."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from microrig.compiler.graph import Tensor
from microrig.compiler.support import UnsupportedError
from microrig.compiler.tflite.conversion import Conversion, require, resolve_axis


def with_axis(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def select(
    node: Conversion, source: Tensor, ranges: Sequence[range], output: Tensor | None = None
) -> Tensor:
    sizes = tuple(len(positions) for positions in ranges)
    return node.emit(
        "strided_slice",
        [source],
        sizes,
        output or node.temporary(sizes, source),
        begin=tuple(positions.start for positions in ranges),
        steps=tuple(positions.step if len(positions) > 1 else 1 for positions in ranges),
        sizes=sizes,
    )


def slice_along(
    node: Conversion,
    source: Tensor,
    axis: int,
    start: int,
    count: int,
    output: Tensor | None = None,
) -> Tensor:
    ranges = [range(size) for size in source.shape]
    ranges[axis] = range(start, start + count)
    return select(node, source, ranges, output)


def reshape_to(node: Conversion, source: Tensor, shape: Sequence[int]) -> None:
    require(
        math.prod(shape) == math.prod(source.shape),
        f"{list(source.shape)} cannot take the shape {list(shape)}",
    )
    node.emit("reshape", [source], shape)


def _reshape(node: Conversion) -> None:
    source, shape = node.input(0), list(node.output.shape)
    if node.resized:
        shape = node.integers(1) if node.optional_input(1) else node.option("NewShape")
        rest = math.prod(source.shape) // (abs(math.prod(shape)) or 1)
        shape = [rest if size == -1 else size for size in shape]
    reshape_to(node, source, shape)


def _squeeze(node: Conversion) -> None:
    shape = node.input(0).shape
    axes = {resolve_axis(axis, len(shape)) for axis in node.option("SqueezeDims", [])}
    axes = axes or {axis for axis, size in enumerate(shape) if size == 1}
    reshape_to(node, node.input(0), [size for axis, size in enumerate(shape) if axis not in axes])


def _expand_dims(node: Conversion) -> None:
    shape = node.input(0).shape
    axis = resolve_axis(node.integers(1, 1)[0], len(shape) + 1)
    reshape_to(node, node.input(0), (*shape[:axis], 1, *shape[axis:]))


def _transpose(node: Conversion) -> None:
    shape = node.input(0).shape
    order = tuple(resolve_axis(axis, len(shape)) for axis in node.integers(1, len(shape)))
    require(len(set(order)) == len(order), "its permutation repeats an axis")
    node.emit("transpose", [node.input(0)], [shape[axis] for axis in order], permutation=order)


def _join(node: Conversion, parts: list[Tensor], axis: int) -> None:
    first = parts[0].shape
    require(
        all(
            len(p.shape) == len(first) and with_axis(p.shape, axis) == with_axis(first, axis)
            for p in parts
        ),
        "the shapes of its inputs differ",
    )
    shape = with_axis(first, axis, sum(part.shape[axis] for part in parts))
    node.emit(
        "concatenate", [part for part in parts if part.shape[axis]] or parts, shape, axis=axis
    )


def _concatenation(node: Conversion) -> None:
    if node.option("FusedActivationFunction", 0):
        raise UnsupportedError("a fused activation")
    _join(node, node.all_inputs(), resolve_axis(node.option("Axis", 0), len(node.input(0).shape)))


def _pack(node: Conversion) -> None:
    axis = resolve_axis(node.option("Axis", 0), len(node.input(0).shape) + 1)
    parts = [
        node.step("reshape", [part], (*part.shape[:axis], 1, *part.shape[axis:]))
        for part in node.all_inputs()
    ]
    _join(node, parts, axis)


def _cut(node: Conversion, source: Tensor, axis: int, sizes: list[int]) -> None:
    require(min(sizes) >= 0 and sum(sizes) == source.shape[axis], "its parts do not add up")
    start = 0
    for size, output in zip(sizes, node.node.outputs, strict=True):
        slice_along(node, source, axis, start, size, output)
        start += size


def _split(node: Conversion) -> None:
    source, count = node.input(1), len(node.node.outputs)
    axis = resolve_axis(node.integers(0, 1)[0], len(source.shape))
    _cut(node, source, axis, [source.shape[axis] // count] * count)


def _split_v(node: Conversion) -> None:
    source, sizes = node.input(0), node.integers(1, len(node.node.outputs))
    axis = resolve_axis(node.integers(2, 1)[0], len(source.shape))
    rest = source.shape[axis] - sum(sizes) - 1
    _cut(node, source, axis, [rest if size == -1 else size for size in sizes])


def _unpack(node: Conversion) -> None:
    source = node.input(0)
    axis = resolve_axis(node.option("Axis", 0), len(source.shape))
    require(len(node.node.outputs) == source.shape[axis], "it has the wrong number of outputs")
    for index, output in enumerate(node.node.outputs):
        part = slice_along(node, source, axis, index, 1)
        node.emit("reshape", [part], with_axis(source.shape, axis), output)


def _slice(node: Conversion) -> None:
    shape = node.input(0).shape
    starts, counts, ranges = node.integers(1, len(shape)), node.integers(2, len(shape)), []
    for size, start, count in zip(shape, starts, counts, strict=True):
        stop = size if count == -1 else start + count
        require(0 <= start <= stop <= size, "it reaches outside its input")
        ranges.append(range(start, stop))
    select(node, node.input(0), ranges, node.output)


def _strided_slice(node: Conversion) -> None:
    source, starts = node.input(0), node.integers(1)
    stops, steps = node.integers(2, len(starts)), node.integers(3, len(starts))

    def masked(mask: str, entry: int) -> bool:
        return bool(node.option(f"{mask}Mask", 0) >> entry & 1)

    ranges: list[range] = []
    shape: list[int] = []

    def keep_whole(count: int) -> None:
        sizes = source.shape[len(ranges) :][: max(count, 0)]
        ranges.extend(range(size) for size in sizes)
        shape.extend(sizes)

    for entry, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if masked("Ellipsis", entry):
            later = sum(not masked("NewAxis", other) for other in range(entry + 1, len(starts)))
            keep_whole(len(source.shape) - len(ranges) - later)
        elif masked("NewAxis", entry):
            shape.append(1)
        else:
            require(step and len(ranges) < len(source.shape), "its strides are impossible")
            axis = range(source.shape[len(ranges)])
            first = None if masked("Begin", entry) else start
            if masked("ShrinkAxis", entry):
                ranges.append(axis[first::step][:1])
                continue
            stop += start if node.option("Offset", False) else 0
            ranges.append(axis[first : None if masked("End", entry) else stop : step])
            shape.append(len(ranges[-1]))
    keep_whole(len(source.shape))
    if shape == [len(positions) for positions in ranges]:
        select(node, source, ranges, node.output)
    else:
        reshape_to(node, select(node, source, ranges), shape)


def _reverse(node: Conversion) -> None:
    shape = node.input(0).shape
    axes = {resolve_axis(axis, len(shape)) for axis in node.integers(1)}
    ranges = [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(shape)]
    select(node, node.input(0), ranges, node.output)


def padding_widths(node: Conversion, index: int, axes: int) -> list[tuple[int, int]]:
    flat = node.integers(index, 2 * axes)
    require(min(flat, default=0) >= 0, "it pads by a negative amount")
    return list(zip(flat[::2], flat[1::2], strict=True))


def padded(shape: Sequence[int], widths: Sequence[tuple[int, int]]) -> list[int]:
    return [size + sum(pair) for size, pair in zip(shape, widths, strict=True)]


def stored_zero(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization else 0


def _pad(node: Conversion) -> None:
    source, filler = node.input(0), node.optional_input(2)
    widths, value = tuple(padding_widths(node, 1, len(source.shape))), stored_zero(node.output)
    if filler is not None:
        if filler.data is None:
            raise UnsupportedError("a padding value that is computed at run time")
        require(filler.data.size == 1 and filler.dtype == source.dtype, "its value is impossible")
        value = filler.data.item()
    node.emit("pad", [source], padded(source.shape, widths), widths=widths, value=value)


CONVERTERS: dict[str, Callable[[Conversion], None]] = {
    "CONCATENATION": _concatenation,
    "EXPAND_DIMS": _expand_dims,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
}
