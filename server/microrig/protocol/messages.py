"""JSON-RPC 2.0 as lines of bytes. Nothing here does I/O."""

from __future__ import annotations

import json
import re

from microrig.protocol.errors import ErrorCode, JSONRPCError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_LINE_BYTES = 64 << 20
MAX_DEPTH = 100

_TOO_DEEP = f"JSON is nested deeper than the limit of {MAX_DEPTH}"


class LineSplitter:
    """Cuts a stream into lines. None stands for a line that is over the limit.

    Such a line is reported as soon as it passes the limit, and its rest is dropped as it comes.
    """

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._dropping = False

    def feed(self, data: bytes) -> list[bytes | None]:
        lines: list[bytes | None] = []
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._add(piece, lines)
            if not self._dropping:
                lines.append(bytes(self._partial))
            self._partial.clear()
            self._dropping = False
        self._add(rest, lines)
        return lines

    def _add(self, piece: bytes, lines: list[bytes | None]) -> None:
        if self._dropping:
            return
        if len(self._partial) + len(piece) > self._limit:
            self._partial.clear()
            self._dropping = True
            lines.append(None)
        else:
            self._partial += piece


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def decode_line(line: bytes) -> Any:
    try:
        value = _decode(line.decode("utf-8").removeprefix("\ufeff"))
    except RecursionError:
        raise JSONRPCError(ErrorCode.PARSE_ERROR, _TOO_DEEP) from None
    except ValueError as error:
        raise JSONRPCError(ErrorCode.PARSE_ERROR, f"not a line of UTF-8 JSON: {error}") from None
    if len(line) > 2 * MAX_DEPTH and _is_too_deep(value):
        raise JSONRPCError(ErrorCode.PARSE_ERROR, _TOO_DEEP)
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, (dict, list))]
        if not containers:
            return False
        level = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    return True


def encode_request(request_id: int, method: str, params: dict[str, Any]) -> bytes:
    request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return json.dumps(request, allow_nan=False).encode() + b"\n"


def encode_reply(request_id: Any, outcome: Any) -> str:
    """A result or an error, as one JSON value."""
    key, value = (
        ("error", outcome.to_json()) if isinstance(outcome, JSONRPCError) else ("result", outcome)
    )
    try:
        return json.dumps({"jsonrpc": "2.0", "id": request_id, key: value}, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        failure = JSONRPCError(ErrorCode.INTERNAL_ERROR, f"the {key} is not JSON: {error}")
        return encode_reply(request_id, failure)


def reply_id(request: Any) -> Any:
    """The id to answer with: None when the request has no usable one."""
    request_id = request.get("id") if isinstance(request, dict) else None
    usable = type(request_id) in (str, int) or (
        isinstance(request_id, float) and abs(request_id) < float("inf")
    )
    return request_id if usable else None


def check_request(request: Any) -> None:
    """Raises INVALID_REQUEST, in the words that microTVM used."""
    if not isinstance(request, dict):
        raise _invalid("request: want dict", request)
    if request.get("jsonrpc") != "2.0":
        raise _invalid('request["jsonrpc"]: want "2.0"', request.get("jsonrpc"))
    method = request.get("method")
    if not isinstance(method, str):
        raise _invalid('request["method"]: want str', method)
    # Names with the usual separators are well formed, and at worst not found.
    if not method.isidentifier() and not re.fullmatch(r"[\w./ -]+", method):
        raise _invalid('request["method"]: should match regex ^[a-zA-Z0-9_]+$', method)
    if not isinstance(request.get("params", {}), (dict, list)):
        raise _invalid('request["params"]: want dict', type(request["params"]))
    if request.get("id") is not None and reply_id(request) is None:
        raise _invalid('request["id"]: want str, number, null', request["id"])


def _invalid(wanted: str, found: object) -> JSONRPCError:
    return JSONRPCError(ErrorCode.INVALID_REQUEST, f"{wanted}; got {found!r:.200}")


def parse_reply(line: bytes | None, request_id: int) -> dict[str, Any] | None:
    """The reply, if the line is a well-formed answer to that request."""
    try:
        # A server written in Python may put NaN or Infinity in an option's default.
        reply = json.loads(line or b"")
    except (ValueError, RecursionError):
        return None
    if not isinstance(reply, dict) or reply.get("jsonrpc") != "2.0":
        return None
    if "error" not in reply:
        return reply if reply.get("id") == request_id and "result" in reply else None
    error = reply["error"]
    well_formed = (
        isinstance(error, dict)
        and isinstance(error.get("code"), int)
        and isinstance(error.get("message"), str)
    )
    return reply if well_formed and reply.get("id") in (request_id, None) else None
