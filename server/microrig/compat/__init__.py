"""Stand-ins for what left TVM with microTVM. All of its Project API client is in `client`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from microrig.compat.resources import get_standalone_crt_dir
from microrig.compat.tvm_micro import enable_tvm_micro
from microrig.protocol.errors import ErrorCode, JSONRPCError
from microrig.protocol.file_server import ProjectAPIServer

if TYPE_CHECKING:
    from microrig.compat.client import ProjectAPIClient, instantiate_from_dir

__all__ = [
    "ErrorCode",
    "JSONRPCError",
    "ProjectAPIClient",
    "ProjectAPIServer",
    "enable_tvm_micro",
    "get_standalone_crt_dir",
    "instantiate_from_dir",
]


def __getattr__(name: str) -> Any:
    """Every old handler's process imports this package, and few of them need a client."""
    if name in __all__:
        return getattr(import_module("microrig.compat.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
