"""A running device: models, functions and logs."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from microrig.device import tensors
from microrig.device.line import Link
from microrig.device.models import LoadedModel, load_model, place_in_arena
from microrig.device.packets import Array, BadReplyError, Handle, Place, Tensor, Type
from microrig.device.remote import Measurement, Remote, expect
from microrig.device.session import open_session
from microrig.device.tensors import Arrays, TensorSpec
from microrig.errors import UsageError, suggestion
from microrig.project.archive import ArchiveInfo
from microrig.project.manifest import LayerEntry

_KEPT_LOG_LINES = 1000
# TVM lists a longer signature in the order of a hash table.
_ARGUMENTS_LISTED_IN_ORDER = 4


class LayerRun(NamedTuple):
    layer: LayerEntry
    measurement: Measurement
    #: Empty unless outputs were asked for.
    outputs: Arrays


class Device:
    """A session with a firmware. It owns the link, and closes it.

    `timeout` is the most seconds that one call may take: None for 600, `math.inf` for no limit.
    Use a device from one thread at a time.
    """

    def __init__(
        self,
        link: Link,
        archive: ArchiveInfo | None = None,
        *,
        timeout: float | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> None:
        #: The latest lines that the firmware logged.
        self.logs: list[str] = []
        self.last_run: Measurement | None = None
        self._archive = archive
        self._on_log = on_log
        self._functions: dict[str, Handle] = {}
        try:
            self._declared_inputs, self._declared_outputs = _signature(archive)
            self._remote = Remote(open_session(link, timeout=timeout, on_log=self._log))
        except BaseException:
            link.close()
            raise
        self._line = self._remote.channel.line

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._remote.close()

    @cached_property
    def inputs(self) -> list[TensorSpec]:
        """Where the archive does not give a shape, the firmware is asked."""
        if all(spec.shape is not None for spec in self._declared_inputs):
            return self._declared_inputs
        return [placed.spec for placed in self._model.inputs]

    @cached_property
    def outputs(self) -> list[TensorSpec]:
        if all(spec.shape is not None for spec in self._declared_outputs):
            return self._declared_outputs
        return [placed.spec for placed in self._model.outputs]

    @property
    def link_mode(self) -> str:
        """How packets travel: "plain", "reliable" or "raw"."""
        return self._remote.channel.name

    @property
    def retransmissions(self) -> int:
        return self._remote.channel.retransmissions

    def recent_traffic(self) -> str:
        return self._line.recent_traffic()

    def free_memory(self) -> int:
        """Bytes of the firmware's workspace that are not in use."""
        self._line.phase = "asking for its free memory"
        return expect(self._remote.call_global("microrig.free_memory"), int)

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> Arrays:
        """One inference. `last_run` then says what it cost."""
        self.last_run = None
        model = self._set_inputs(inputs)
        self._line.phase = "running the model"
        self.last_run = self._remote.measure(model.run)
        return {spec.name: self._read(spec, address) for spec, address in model.outputs}

    def run_layers(
        self, inputs: Mapping[str, NDArray[Any]], read_outputs: bool = False
    ) -> Iterator[LayerRun]:
        """One inference, a layer at a time."""
        manifest = self._archive.manifest if self._archive else None
        if manifest is None or self._model.run_layer is None:
            raise UsageError("Only a model that microrig compiled can be run layer by layer.")
        model = self._set_inputs(inputs)
        for index, layer in enumerate(manifest["layers"]):
            self._line.phase = f"running layer {index} ({layer['name']})"
            measurement = self._remote.measure(self._model.run_layer, index)
            outputs = {
                entry["name"]: self._read(*place_in_arena(entry, model.arena_address))
                for entry in (layer["outputs"] if read_outputs else ())
            }
            yield LayerRun(layer, measurement, outputs)

    def call(self, name: str, *args: object) -> Any:
        """Calls a function of the model, or else a global one.

        Arrays are copied to the device, and afterwards back in place unless they are read-only.
        """
        self._line.phase = f"calling {name}"
        function = self._functions.get(name) or self._find(name)
        if args or (self._archive and name in self._archive.functions):
            return self._call_with(function, name, args)
        return self._take_result(name, self._remote.call(function))

    def time(self, name: str, *args: object, number: int = 1, repeat: int = 1) -> list[float]:
        """For each of `repeat` rounds, the mean seconds of `number` calls, after one to warm up."""
        if min(number, repeat) < 1 or max(number, repeat) >= 2**31:
            raise UsageError("number and repeat must be at least 1, and below 2**31.")
        remote = self._remote
        self._line.phase = f"timing {name}"
        if remote.find_function(remote.system_lib, name) is None:
            raise self._no_function(name)
        settings = (*Place(), number, repeat, 0, 100, 0, 1, 0, "")
        timer = remote.call_global("runtime.RPCTimeEvaluator", remote.system_lib, name, *settings)
        try:
            seconds = expect(self._call_with(expect(timer, Handle), name, args), bytes)
        finally:
            self._clean_up(remote.release, timer)
        if len(seconds) != 8 * repeat:
            raise BadReplyError("it holds the wrong number of timings")
        return list(struct.unpack(f"<{repeat}d", seconds))

    @cached_property
    def _model(self) -> LoadedModel:
        assert self._archive is not None
        self._line.phase = "loading the model"
        return load_model(
            self._remote, self._archive, self._declared_inputs, self._declared_outputs
        )

    def _set_inputs(self, inputs: Mapping[str, NDArray[Any]]) -> LoadedModel:
        if self._archive is None:
            raise UsageError("This device was opened without an archive, so it can only `call`.")
        model = self._model
        arrays = tensors.check_inputs(self.inputs, inputs)
        for (spec, address), array in zip(model.inputs, arrays, strict=True):
            self._line.phase = f"sending the input '{spec.name}'"
            self._remote.upload(address, tensors.bytes_of(array))
        return model

    def _read(self, spec: TensorSpec, address: int) -> NDArray[Any]:
        self._line.phase = f"reading '{spec.name}'"
        array = tensors.empty_array(spec)
        self._remote.download(address, tensors.bytes_of(array))
        return array

    def _find(self, name: str) -> Handle:
        remote = self._remote
        function = remote.find_function(remote.system_lib, name) or remote.find_global(name)
        if function is None:
            raise self._no_function(name)
        self._functions[name] = function
        return function

    def _no_function(self, name: str) -> UsageError:
        known = list(self._archive.functions) if self._archive else []
        listing = f" The archive's functions: {', '.join(known)}." if known else ""
        return UsageError(
            f"The firmware has no function '{name}'.{suggestion(name, known)}{listing}"
        )

    def _call_with(self, function: Handle, name: str, args: Sequence[object]) -> Any:
        self._check_arguments(name, args)
        remote = self._remote
        values = [arg.item() if isinstance(arg, np.generic) else arg for arg in args]
        uploaded = []
        with ExitStack() as allocations:
            for index, array in enumerate(args):
                if not isinstance(array, np.ndarray):
                    continue
                dtype, dense = tensors.wire_dtype(array.dtype), tensors.dense(array)
                address = remote.allocate(array.nbytes)
                allocations.callback(self._clean_up, remote.free, address)
                remote.upload(address, tensors.bytes_of(dense))
                values[index] = Tensor(address, array.shape, dtype)
                uploaded.append((array, dense, address))
            result = self._take_result(name, remote.call(function, values))
            for array, dense, address in uploaded:
                if array.flags.writeable:
                    remote.download(address, tensors.bytes_of(dense))
                    if not np.may_share_memory(array, dense):
                        array[...] = dense
        return result

    def _check_arguments(self, name: str, args: Sequence[object]) -> None:
        """Generated kernels trust their arguments, and the firmware knows only their total size."""
        if self._archive is None or name not in self._archive.functions:
            return
        specs = [TensorSpec(*info) for info in self._archive.functions[name]]
        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        if len(arrays) != len(specs):
            listing = ", ".join(map(str, specs))
            raise UsageError(f"{name} takes {len(specs)} arrays, not {len(arrays)}: {listing}.")
        if len(specs) > _ARGUMENTS_LISTED_IN_ORDER:
            specs.sort(key=lambda spec: (spec.dtype, spec.shape))
            arrays.sort(key=lambda array: (array.dtype.name, array.shape))
        for spec, array in zip(specs, arrays, strict=True):
            tensors.check_array(spec, array, "argument")

    def _take_result(self, name: str, result: Any) -> Any:
        if isinstance(result, Array):
            tensor = result.tensor
            array = self._read(tensors.tensor_spec(name, tensor), tensor.address + tensor.offset)
            self._remote.release(result.handle)
            return array
        return result.value if isinstance(result, Handle) and result.type == Type.HANDLE else result

    def _clean_up(self, action: Callable[[Any], None], subject: object) -> None:
        # When the session has failed, the next one frees everything.
        if self._remote.channel.usable:
            action(subject)

    def _log(self, text: str) -> None:
        self.logs.append(text)
        del self.logs[:-_KEPT_LOG_LINES]
        if self._on_log:
            self._on_log(text)


def link_was_lost(device: Device) -> bool:
    return device._remote.channel.lost


def _signature(archive: ArchiveInfo | None) -> tuple[list[TensorSpec], list[TensorSpec]]:
    if archive is None:
        return [], []
    if (manifest := archive.manifest) is not None:
        entries = (manifest["inputs"], manifest["outputs"])
        inputs, outputs = (list(map(tensors.manifest_spec, part)) for part in entries)
    else:
        infos = (archive.inputs, archive.outputs)
        inputs, outputs = ([TensorSpec(*info) for info in part] for part in infos)
    return inputs, outputs
