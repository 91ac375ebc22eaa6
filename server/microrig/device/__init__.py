"""The host's side of the device protocol: session, calls and tensors."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from microrig.device.device import Device, LayerRun
    from microrig.device.remote import Measurement
    from microrig.device.tensors import TensorSpec

__all__ = ["Device", "LayerRun", "Measurement", "TensorSpec"]

_HOMES = {
    "Device": "device",
    "LayerRun": "device",
    "Measurement": "remote",
    "TensorSpec": "tensors",
}


def __getattr__(name: str) -> Any:
    # Code that only relays messages should not wait for numpy.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
