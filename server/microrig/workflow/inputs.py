"""Turns `--input [NAME=]FILE` arguments into cases that the device accepts."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from microrig.errors import UsageError, suggestion
from microrig.workflow.images import IMAGE_SUFFIXES, read_pixels

if TYPE_CHECKING:
    from microrig.device import TensorSpec

Array = NDArray[Any]
PixelRange = tuple[float, float]


@dataclass
class Cases:
    """Every input of a model, each stacked on a leading axis of the same length."""

    arrays: dict[str, Array] = field(default_factory=dict)
    #: Whether the user gave a batch, so that outputs are stacked too.
    batched: bool = False
    #: What was done to the data on the way, in sentences.
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return max(map(len, self.arrays.values()), default=1)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for index in range(len(self)):
            yield {name: array[index, ...] for name, array in self.arrays.items()}


def random_cases(tensors: Sequence[TensorSpec], count: int = 1) -> Cases:
    """Seeded. Wide integers are usually indices, so they get only 0 and 1."""
    from random import Random  # numpy.random alone takes longer to import than a run takes

    noise = Random(0)
    cases = Cases(batched=count > 1, notes=["No input was given, so it is seeded random data."])
    for tensor in tensors:
        dtype, shape = np.dtype(tensor.dtype), (count, *_shape(tensor))
        bits = np.frombuffer(noise.randbytes(2 * math.prod(shape)), "<i2").reshape(shape)
        if dtype.kind == "f":
            cases.arrays[tensor.name] = (bits / 32768).astype(dtype)
        else:
            whole_range = dtype.kind in "iu" and dtype.itemsize <= 2
            cases.arrays[tensor.name] = (bits if whole_range else bits & 1).astype(dtype)
    return cases


def load_cases(
    arguments: Sequence[str], tensors: Sequence[TensorSpec], pixel_range: PixelRange | None = None
) -> Cases:
    """Files without a name fill the inputs in order. Several files for one input are cases."""
    if not arguments:
        return random_cases(tensors)
    cases = Cases()
    by_name = {tensor.name: tensor for tensor in tensors}
    for name, sources in _assign(arguments, list(by_name)).items():
        tensor = by_name[name]
        stacks = [_read(cases, tensor, path, array, pixel_range) for path, array in sources]
        cases.arrays[name] = np.concatenate(stacks)
    counts = {name: len(array) for name, array in cases.arrays.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise UsageError(f"Every input needs the same number of cases, but {listed}.")
    cases.batched |= len(cases) > 1
    cases.notes = list(dict.fromkeys(cases.notes))
    return cases


def quantize(values: Array, tensor: TensorSpec) -> Array:
    """Rounds half away from zero and saturates, as TFLite does."""
    assert tensor.quantization is not None
    scaled = values.astype(np.float64) / tensor.quantization["scales"][0]
    rounded = np.trunc(scaled + np.copysign(0.5, scaled)) + tensor.quantization["zero_points"][0]
    limits = np.iinfo(tensor.dtype)
    return np.asarray(np.clip(rounded, limits.min, limits.max)).astype(tensor.dtype)


def _assign(arguments: Sequence[str], names: list[str]) -> dict[str, list[tuple[Path, Any]]]:
    """For each input its files, with the array where an .npz has already given it."""
    sources: dict[str, list[tuple[Path, Any]]] = {name: [] for name in names}
    unnamed = []
    for argument in arguments:
        name, path = _split(argument, names)
        if path.suffix.lower() == ".npz":
            for key, array in _npz_members(path, name, names).items():
                sources[key].append((path, array))
        elif name is None:
            unnamed.append(path)
        else:
            sources[name].append((path, None))

    open_names = [name for name in names if not sources[name]]
    if len(names) == 1:
        open_names = names * len(unnamed)
    if len(unnamed) > len(open_names):
        raise UsageError(f"Too many input files. Name each, as NAME=FILE. {_listing(names)}")
    for name, path in zip(open_names, unnamed, strict=False):
        sources[name].append((path, None))
    if missing := [name for name in names if not sources[name]]:
        raise UsageError(f"No data for {', '.join(missing)}. Add --input {missing[0]}=FILE.")
    return sources


def _split(argument: str, names: list[str]) -> tuple[str | None, Path]:
    name, file = None, argument
    if "=" in argument and not os.path.isfile(argument):
        known = [name for name in names if argument.startswith(f"{name}=")]
        name = max(known, key=len, default=argument.partition("=")[0])
        _require_known(name, names, "")
        file = argument[len(name) + 1 :]
    if not os.path.isfile(file):
        raise UsageError(f"There is no input file {file}.")
    return name, Path(file)


def _npz_members(path: Path, name: str | None, names: list[str]) -> dict[str, Array]:
    members = _load_numpy(path)
    if not isinstance(members, dict):
        raise UsageError(f"{path} holds one bare array. Rename it to .npy.")
    if name is None:
        for key in members:
            _require_known(key, names, f", which {path} holds")
        return members
    if name not in members and len(members) != 1:
        raise UsageError(f"{path} has no array '{name}', only {', '.join(members)}.")
    return {name: members[name] if name in members else next(iter(members.values()))}


def _require_known(name: str, names: list[str], where: str) -> None:
    if name not in names:
        raise UsageError(
            f"The model has no input '{name}'{where}.{suggestion(name, names)} {_listing(names)}"
        )


def _listing(names: list[str]) -> str:
    return f"Its inputs are: {', '.join(names) or 'none'}."


def _load_numpy(path: Path) -> Any:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # numpy, zipfile, zlib and the header's parser each have their own
        reason = "it is not in numpy's format" if "pickle" in str(error) else error
        raise UsageError(f"Cannot read {path}: {reason}. Write it with numpy.save.") from None


def _read(
    cases: Cases, tensor: TensorSpec, path: Path, array: Any, pixel_range: PixelRange | None
) -> Array:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        array = _load_numpy(path)
    elif suffix == ".bin":
        array = _read_raw(tensor, path)
    elif suffix in IMAGE_SUFFIXES:
        array = _read_image(cases, tensor, path, pixel_range)
    elif suffix != ".npz":
        raise UsageError(f"Cannot tell what {path} holds. Use .npy, .npz, raw .bin or an image.")
    if not isinstance(array, np.ndarray):
        raise UsageError(f"{path} does not hold one array for '{tensor.name}'. Use numpy.save.")
    return _convert(cases, tensor, path, _stack(cases, tensor, path, array))


def _read_raw(tensor: TensorSpec, path: Path) -> Array:
    data = path.read_bytes()
    case_bytes = tensor.size_bytes
    if not data or len(data) % case_bytes:
        raise UsageError(
            f"{path} has {len(data):,} bytes, but each case of '{tensor.name}' has {case_bytes:,}."
        )
    array = np.frombuffer(data, tensor.dtype).reshape(-1, *_shape(tensor))
    return array if len(array) > 1 else array[0, ...]


def _read_image(
    cases: Cases, tensor: TensorSpec, path: Path, pixel_range: PixelRange | None
) -> Array:
    pixels, done = read_pixels(path, _shape(tensor))
    is_float = np.dtype(tensor.dtype).kind == "f"
    has_scale = is_float or tensor.quantization is not None
    if pixel_range is not None and not has_scale:
        raise UsageError(
            f"'{tensor.name}' is {tensor.dtype} with no recorded scale, so it has no real values. "
            "Leave out --pixel-range."
        )
    if pixel_range is None and (tensor.dtype in ("int8", "uint8") or not has_scale):
        lowest = -128 if tensor.dtype == "int8" else 0
        cases.notes.append(f"The image was {done}, with pixels from {lowest} to {lowest + 255}.")
        return (pixels.astype(np.int16) + lowest).astype(tensor.dtype)
    low, high = pixel_range or (0.0, 1.0)
    cases.notes.append(f"The image was {done}, with pixels from {low:g} to {high:g}.")
    real: Array = pixels * ((high - low) / 255) + low
    return real.astype(tensor.dtype) if is_float else real


def _shape(tensor: TensorSpec) -> tuple[int, ...]:
    """An archive with TVM's C interface may know only the size of its input."""
    if tensor.shape is None:
        return (tensor.size_bytes // np.dtype(tensor.dtype).itemsize,)
    return tuple(tensor.shape)


def _stack(cases: Cases, tensor: TensorSpec, path: Path, array: Array) -> Array:
    shape = _shape(tensor)
    if array.shape == shape:
        return array[np.newaxis]
    if array.shape[1:] == shape and len(array):
        cases.batched = True
        return array
    if tensor.shape is None and array.size and shape[0] in (array.size, math.prod(array.shape[1:])):
        cases.batched |= array.size > shape[0]
        return array.reshape(-1, *shape)
    raise UsageError(
        f"{path} has shape {array.shape}, but '{tensor.name}' has {shape}. "
        f"For a batch, add one leading axis: ({', '.join(map(str, ['N', *shape]))})."
    )


def _convert(cases: Cases, tensor: TensorSpec, path: Path, array: Array) -> Array:
    wanted = np.dtype(tensor.dtype)
    if array.dtype == wanted:
        return array
    problem = f"{path} holds {array.dtype}, but '{tensor.name}' is {wanted}"
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{problem}. Save numbers.")
    if array.dtype.kind == "f" and wanted.kind != "f":
        if tensor.quantization is None:
            raise UsageError(f"{problem} with no recorded scale. Save the data as {wanted}.")
        if np.isnan(array).any():
            raise UsageError(f"{problem}, and NaN cannot be quantized.")
        cases.notes.append(
            f"The float input '{tensor.name}' was quantized to {wanted} with scale "
            f"{tensor.quantization['scales'][0]:.6g} and zero point "
            f"{tensor.quantization['zero_points'][0]}."
        )
        return quantize(array, tensor)
    converted = array.astype(wanted)
    if wanted.kind != "f" and not np.array_equal(converted, array):
        raise UsageError(
            f"{problem}, which cannot hold {array.min()} to {array.max()}. Save it as {wanted}."
        )
    cases.notes.append(f"The input '{tensor.name}' was converted from {array.dtype} to {wanted}.")
    return converted
