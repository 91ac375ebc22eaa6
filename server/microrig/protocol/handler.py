"""What a Project API server asks of its handler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any

    Options = dict[str, Any]

PROTOCOL_VERSION = 1
SERVER_SCRIPT = "microtvm_api_server.py"
LAUNCH_SCRIPT = "launch_microtvm_api_server.sh"

#: What our client gives as `tvm_version`. Only that client is offered the extension methods.
CLIENT_VERSION = "0.18.0+microrig"
#: The member of the server's info that lists them.
EXTENSIONS_KEY = "microrig_extensions"
#: Names the inherited Unix socket over which a server hands descriptors to our client.
CHANNEL_VARIABLE = "MICRORIG_LINK_CHANNEL"

ServerInfo = namedtuple(
    "ServerInfo", ("platform_name", "is_template", "model_library_format_path", "project_options")
)

#: Seconds between attempts to start a session, for all attempts, and for a reply. 0 is no limit.
TransportTimeouts = namedtuple(
    "TransportTimeouts",
    (
        "session_start_retry_timeout_sec",
        "session_start_timeout_sec",
        "session_established_timeout_sec",
    ),
)


class ProjectAPIHandler(ABC):
    """The eight methods. A `timeout_sec` of None blocks, and 0 does not block."""

    @abstractmethod
    def server_info_query(self, tvm_version: str) -> ServerInfo:
        """Describes this template or project, and its options."""

    @abstractmethod
    def generate_project(
        self,
        model_library_format_path: Path,
        standalone_crt_dir: Path,
        project_dir: Path,
        options: Options,
    ) -> None:
        """Creates `project_dir`, with a server script and the archive as model.tar."""

    @abstractmethod
    def build(self, options: Options) -> None:
        """Builds the firmware."""

    @abstractmethod
    def flash(self, options: Options) -> None:
        """Puts the firmware on the device."""

    @abstractmethod
    def open_transport(self, options: Options) -> TransportTimeouts:
        """Connects to the device."""

    @abstractmethod
    def close_transport(self) -> None:
        """Disconnects. Does nothing when not connected."""

    @abstractmethod
    def read_transport(self, n: int, timeout_sec: float | None) -> bytes:
        """Returns 1 to `n` bytes, or raises IoTimeoutError or TransportClosedError."""

    @abstractmethod
    def write_transport(self, data: bytes, timeout_sec: float | None) -> None:
        """Writes all of `data`, or raises IoTimeoutError or TransportClosedError."""


class ExtendedHandler(ProjectAPIHandler):
    """A handler written for microrig: its options are checked strictly, and it offers more."""

    @abstractmethod
    def extensions(self) -> dict[str, tuple[Callable[..., Any], dict[str, type]]]:
        """Each extra method by its name, with the types of its parameters."""
