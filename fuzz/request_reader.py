"""Any bytes from a client must give well-formed replies, and leave the server serving.

Run: python -m fuzz.harness request_reader -max_total_time=300
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from microrig.protocol.dispatch import Dispatcher
from microrig.protocol.errors import ErrorCode
from microrig.protocol.handler import ExtendedHandler, ServerInfo, TransportTimeouts
from microrig.protocol.messages import LineSplitter
from microrig.protocol.options import ProjectOption

_TYPES = {"bool": bool, "int": int, "float": float, "str": str}
_LINE_LIMIT = 2000


class _Handler(ExtendedHandler):
    """Touches nothing, and checks what the server promises to a handler."""

    def server_info_query(self, tvm_version: str) -> ServerInfo:
        options = [ProjectOption(name, type=name, optional=["build"]) for name in _TYPES]
        choice = ProjectOption("choice", type="str", choices=["a", "b"], required=["flash"])
        return ServerInfo("fuzz", True, None, [*options, choice])

    def generate_project(
        self,
        model_library_format_path: Path,
        standalone_crt_dir: Path,
        project_dir: Path,
        options: Mapping[str, Any],
    ) -> None:
        self.build(options)

    def build(self, options: Mapping[str, Any]) -> None:
        assert all(type(options[name]) in (kind, type(None)) for name, kind in _TYPES.items())

    def flash(self, options: Mapping[str, Any]) -> None:
        assert options["choice"] in ("a", "b")

    def open_transport(self, options: Mapping[str, Any]) -> TransportTimeouts:
        return TransportTimeouts(0, 0, 0)

    def close_transport(self) -> None:
        pass

    def read_transport(self, n: int, timeout_sec: float | None) -> bytes:
        assert n >= 1 and (timeout_sec is None or 0 <= timeout_sec <= 1e9)
        return b"\xff"

    def write_transport(self, data: bytes, timeout_sec: float | None) -> None:
        assert isinstance(data, bytes)

    def extensions(self) -> dict[str, Any]:
        return {"microrig.explain": (lambda text: text, {"text": str})}


def check(data: bytes) -> None:
    lines = LineSplitter(_LINE_LIMIT).feed(data + b"\n")
    in_two, middle = LineSplitter(_LINE_LIMIT), len(data) // 2
    assert in_two.feed(data[:middle]) + in_two.feed(data[middle:] + b"\n") == lines
    dispatcher = Dispatcher(_Handler())
    for answer in filter(None, map(dispatcher.answer, lines)):
        assert answer.count(b"\n") == 1 and answer.endswith(b"\n")
        decoded = json.loads(answer)
        for reply in decoded if isinstance(decoded, list) else [decoded]:
            _check_reply(reply)
    assert b'"result": null' in (dispatcher.answer(_request("close_transport")) or b"")


def _check_reply(reply: dict[str, Any]) -> None:
    assert reply["jsonrpc"] == "2.0" and "id" in reply
    assert ("result" in reply) != ("error" in reply)
    if error := reply.get("error"):
        code = ErrorCode(error["code"])
        assert code != ErrorCode.INTERNAL_ERROR, error
        assert code != ErrorCode.SERVER_ERROR or error["data"].get("kind") == "usage", error


def _request(method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


def seeds() -> list[bytes]:
    options = {"bool": "false", "int": "0x10", "float": 1e308, "str": "x", "choice": "a"}
    paths = dict.fromkeys(("model_library_format_path", "standalone_crt_dir", "project_dir"), "p")
    requests = [
        _request("server_info_query", tvm_version="0.18.0"),
        _request("generate_project", **paths, options=options),
        *(_request(method, options=options) for method in ("build", "flash", "open_transport")),
        _request("read_transport", n=128, timeout_sec=None),
        _request("write_transport", data="Xk~0{Zv", timeout_sec=0.5),
        _request("microrig.explain", text="pc=0x10"),
        b'{"jsonrpc": "2.0", "id": 1.5, "method": "read_transport", "params": [1, 0]}',
    ]
    return [*requests, b"[%s, %s, 1]" % (requests[0], requests[5]), b"[" * 101 + b"]" * 101]
