"""JSON-RPC errors, under the names and with the texts that microTVM gave them."""

from __future__ import annotations

import enum

from microrig.errors import LinkError, MicrorigError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class ErrorCode(enum.IntEnum):
    """TVM's client accepts these codes and no others."""

    SERVER_ERROR = -32000
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603


class JSONRPCError(MicrorigError):
    """The `error` member of a reply."""

    def __init__(
        self, code: int, message: str, data: Any = None, client_context: str | None = None
    ) -> None:
        super().__init__()
        self.code = code
        self.message = message
        self.data = data
        self.client_context = client_context

    def __str__(self) -> str:
        heading = f"JSON-RPC error # {int(self.code)}: {self.message}"
        if not self.data:
            return heading
        return f"{heading}\n{self.field('traceback') or repr(self.data)}"

    def __reduce__(self) -> tuple[Any, ...]:
        # The constructors differ from class to class, so pickling goes around them.
        return Exception.__new__, (type(self),), vars(self)

    def field(self, name: str) -> Any:
        """A member of `data`, which a peer may have made anything."""
        return self.data.get(name) if isinstance(self.data, dict) else None

    def to_json(self) -> dict[str, Any]:
        return {"code": int(self.code), "message": self.message, "data": self.data}

    @classmethod
    def from_json(cls, client_context: str | None, json_error: dict[str, Any]) -> JSONRPCError:
        code, message, data = json_error["code"], json_error["message"], json_error.get("data")
        if code != ErrorCode.SERVER_ERROR:
            return JSONRPCError(code, message, data, client_context)
        named = {subclass.__name__: subclass for subclass in ServerError.__subclasses__()}
        if message in named:
            return named[message](data=data, client_context=client_context)
        return ServerError(message, data, client_context)


class ServerError(JSONRPCError):
    """A handler failed.

    A client recognises a subclass by its name, which therefore is its `message` on the wire.
    Text given to a subclass travels as `data["detail"]`.
    """

    def __init__(
        self, message: str | None = None, data: Any = None, client_context: str | None = None
    ) -> None:
        if type(self) is not ServerError and message is not None:
            data, message = {**(data or {}), "detail": message}, None
        super().__init__(
            ErrorCode.SERVER_ERROR, message or type(self).__name__, data, client_context
        )

    def __str__(self) -> str:
        if type(self) is not ServerError and self.field("detail"):
            return str(self.field("detail"))
        prefix = "" if self.client_context is None else f"{self.client_context}: "
        return prefix + super().__str__()

    def set_traceback(self, traceback: Iterable[str]) -> None:
        if not isinstance(self.data, dict):
            self.data = {} if self.data is None else {"detail": self.data}
        self.data.setdefault("traceback", "".join(traceback))

    @classmethod
    def from_exception(cls, exc: BaseException, **kw: Any) -> ServerError:
        from traceback import format_exception

        error = cls(**kw)
        error.set_traceback(format_exception(exc))
        return error


class TransportClosedError(ServerError, LinkError):
    """The other end of the transport is gone, or the transport was never opened."""


class IoTimeoutError(ServerError, LinkError):
    """A read or write did not finish in time. The transport is still usable."""


class UnsupportedTVMVersionError(ServerError):
    """The handler does not work with the client's version of TVM."""
