"""Compiles and loads StableHLO on one PJRT device. Call it only after `startup`."""

from __future__ import annotations

from typing import Any

from . import WorkerError


def compile_ahead_of_time(text: str, device: Any) -> Any:
    """`device` may belong to a topology that is only described."""
    return device.client.compile(_parse(text), _only(device), _options(device))


def compile_and_load(text: str, device: Any) -> Any:
    return device.client.compile_and_load(_parse(text), _only(device), _options(device))


def load(serialized: bytes, device: Any) -> Any:
    return device.client.deserialize_executable(serialized, _only(device), _options(device))


def _parse(text: str) -> Any:
    from jax.interpreters import mlir
    from jaxlib.mlir import ir

    try:
        return ir.Module.parse(text, mlir.make_ir_context())
    except ir.MLIRError as error:
        reason = " ".join(str(error).split())[:300]
        raise WorkerError(
            f"JAX cannot read the model's StableHLO. Compile the model again. {reason}"
        ) from None


def _only(device: Any) -> Any:
    from jaxlib import xla_client

    return xla_client.DeviceList((device,))


def _options(device: Any) -> Any:
    import numpy as np
    from jax.extend import backend

    return backend.get_compile_options(1, 1, device_assignment=np.array([[device.id]]))
