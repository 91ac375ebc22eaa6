"""`micro._rpc_connect` for a TVM without USE_MICRO: its RPC client, over our device session."""

from __future__ import annotations

import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from microrig.compat import rpc_bridge
from microrig.device.channels import Channel
from microrig.device.session import open_session
from microrig.errors import MicrorigError
from microrig.protocol.errors import IoTimeoutError, TransportClosedError
from microrig.protocol.handler import TransportTimeouts

_LOG = logging.getLogger("microrig.device")
_TERMINATED = "SessionTerminatedError: remote device terminated connection"


class _SessionLink:
    """The callbacks of a tvm.micro.Session as a link. They count in microseconds."""

    ours = local = lossy = False
    descriptors = None

    def __init__(
        self, write: Callable[..., Any], read: Callable[..., Any], timeouts: TransportTimeouts
    ) -> None:
        self._write = write
        self._read = read
        self.timeouts = timeouts

    def read(self, n: int, timeout_sec: float | None) -> bytes:
        data = bytes(self._call(self._read, n, timeout_sec))
        if not data:
            raise IoTimeoutError()
        return data

    def write(self, data: bytes, timeout_sec: float | None) -> None:
        self._call(self._write, bytearray(data), timeout_sec)

    def explain(self, text: str) -> str:
        return text

    def close(self) -> None:
        """The session closes its own transport."""

    @staticmethod
    def _call(callback: Callable[..., Any], argument: object, timeout_sec: float | None) -> Any:
        try:
            return callback(argument, None if timeout_sec is None else int(timeout_sec * 1e6))
        except Exception as error:  # TVM wraps whatever the transport raises
            raise TransportClosedError(str(error).strip()) from error


def connect(
    name: str,
    write: Callable[..., Any],
    read: Callable[..., Any],
    retry_usec: int,
    start_usec: int,
    established_usec: int,
    *_cleanup_and_logging: object,
) -> Any:
    """Returns TVM's RPC session module."""
    timeouts = TransportTimeouts(retry_usec / 1e6, start_usec / 1e6, established_usec / 1e6)
    try:
        channel = open_session(
            _SessionLink(write, read, timeouts),
            on_log=lambda line: _LOG.warning("%s: %s", name, line),
            extensions=False,
        )
    except MicrorigError as error:
        text = _as_tvm_words_it(error, "session start handshake failed")
        raise import_module("tvm").TVMError(text) from error
    ours, bridges = socket.socketpair()
    threading.Thread(target=_carry, args=(ours, channel), daemon=True).start()
    with bridges:
        bridges.set_inheritable(True)
        start_client = import_module("tvm").get_global_func("rpc.CreatePipeClient")
        return start_client(sys.executable, "-IS", rpc_bridge.__file__, str(bridges.fileno()))


def recognise_terminated_sessions() -> None:
    """TVM makes an RPCError of whatever its server reports, and the bridge is its server."""
    errors = import_module("tvm.error")
    bases = (import_module("tvm.micro").SessionTerminatedError, errors.RPCError)
    terminated = type("SessionTerminatedError", bases, {})

    def make_error(text: str) -> Any:
        return (terminated if _TERMINATED in text else errors.RPCError)(text)

    errors.register_error("RPCError", make_error)


def _as_tvm_words_it(error: MicrorigError, timeout_text: str) -> str:
    """Scripts look for the beginning of these texts."""
    if isinstance(error, IoTimeoutError):
        return f"MicroSessionTimeoutError: {timeout_text}. {error}"
    if isinstance(error, TransportClosedError):
        return f"TransportClosedError: {error}"
    return f"{_TERMINATED}. {error}"


def _carry(bridge: socket.socket, channel: Channel) -> None:
    """Passes the bridge's packets to the device until TVM ends the bridge."""
    channel.line.phase = "answering TVM"
    failure = None
    with bridge, bridge.makefile("rb") as requests:
        bridge_pid = int.from_bytes(requests.read(8), "little")
        with suppress(ConnectionError):
            while packet := rpc_bridge.read_packet(requests):
                try:
                    reply = failure or channel.exchange(packet)
                except MicrorigError as error:
                    reply = failure = rpc_bridge.exception_packet(
                        _as_tvm_words_it(error, "failed to read reply message after timeout")
                    )
                if rpc_bridge.code_of(packet) not in rpc_bridge.FREES:
                    bridge.sendall(reply)
    if bridge_pid:
        with suppress(ChildProcessError):
            os.waitpid(bridge_pid, 0)  # TVM kills it and never waits for it.
