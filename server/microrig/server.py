"""For authors of handlers: the names of `tvm.micro.project_api.server`, and `serve_platform`."""

from __future__ import annotations

import gc
import os
import select

from microrig.protocol.errors import (
    ErrorCode,
    IoTimeoutError,
    JSONRPCError,
    ServerError,
    TransportClosedError,
    UnsupportedTVMVersionError,
)
from microrig.protocol.file_server import ProjectAPIServer
from microrig.protocol.handler import ProjectAPIHandler, ServerInfo, TransportTimeouts
from microrig.protocol.options import ProjectOption, default_project_options
from microrig.protocol.serve import main, protect_streams_of_script

__all__ = [
    "ErrorCode",
    "IoTimeoutError",
    "JSONRPCError",
    "ProjectAPIHandler",
    "ProjectAPIServer",
    "ProjectOption",
    "ServerError",
    "ServerInfo",
    "TransportClosedError",
    "TransportTimeouts",
    "UnsupportedTVMVersionError",
    "default_project_options",
    "main",
    "read_with_timeout",
    "serve_platform",
    "write_with_timeout",
]

protect_streams_of_script()


def __getattr__(name: str) -> object:
    """The client's two names. They load on first use, to keep a server's start short."""
    if name not in ("ProjectAPIClient", "instantiate_from_dir"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("microrig.compat.client"), name)


def serve_platform(name: str, script: str) -> None:
    """All of a template's microtvm_api_server.py: `serve_platform("host", __file__)`."""
    gc.set_threshold(50_000)  # Imports make many objects and little garbage.
    from microrig.errors import MicrorigError
    from microrig.platforms.registry import find_platform

    try:
        platform = find_platform(name)
    except MicrorigError as error:
        raise SystemExit(f"Error: {error}") from None
    main(platform.handler(os.path.dirname(os.path.abspath(script))))
    gc.freeze()  # Spares the collections at exit, which the client waits for.


def read_with_timeout(fd: int, n: int, timeout_sec: float | None) -> bytes:
    """Reads 1 to `n` bytes. At the end of the stream, closes `fd` and raises."""
    from microrig.transport.pipe import read_some

    try:
        return read_some(fd, n, timeout_sec)
    except TransportClosedError:
        _close_quietly(fd)
        raise


def write_with_timeout(fd: int, data: bytes, timeout_sec: float | None) -> int:
    """Returns the count. Only writing nothing is a timeout.

    A blocking `fd` that has some room holds the call until all of `data` has gone.
    """
    from microrig.transport.deadline import Deadline
    from microrig.transport.pipe import wait_until_ready, write_until

    deadline = Deadline(timeout_sec)
    has_room = data and wait_until_ready(fd, select.POLLOUT, deadline)
    written = write_until(fd, data, deadline) if has_room else 0
    if data and not written:
        raise IoTimeoutError(f"Nothing could be written in {timeout_sec:g} s.")
    return written


def _close_quietly(fd: int) -> None:
    from contextlib import suppress

    with suppress(OSError):
        os.close(fd)
