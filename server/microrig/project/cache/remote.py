"""A shared cache. Its client is a child process, so that every operation has a deadline."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from microrig.errors import MicrorigError
from microrig.project.cache import entry
from microrig.project.cache.local import LocalCache
from microrig.project.cache.settings import TIMEOUT_VARIABLE, Settings
from microrig.protocol.errors import IoTimeoutError, TransportClosedError
from microrig.transport.deadline import Deadline
from microrig.transport.pipe import ProcessTransport

_WORKER = [sys.executable, "-m", "microrig.project.cache.remote_worker"]
_READ_BYTES = 1 << 20


class Remote:
    """Close it, or use it as a context manager."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._url = url
        self._allow_public = url in settings.public_remotes
        self._timeout_sec = settings.timeout_sec
        self._worker: ProcessTransport | None = None

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def restore(self, name: str, destination: Path) -> bool:
        with TemporaryDirectory(prefix="microrig-") as folder:
            download = Path(folder, "entry")
            if not self._ask("get", name=name, path=str(download)):
                return False
            entry.unpack(name, download, destination)
        return True

    def store(self, name: str, source: Path) -> None:
        with TemporaryDirectory(prefix="microrig-") as folder:
            upload = Path(folder, "entry")
            with open(upload, "wb") as file:
                entry.pack(name, source, file)
            self._put(name, upload)

    def push(self, local: LocalCache) -> int:
        """Uploads the sound local entries that are missing here, and counts them."""
        present = self.sizes()
        self._ask("check_consent", allow_public=self._allow_public)
        pushed = 0
        for name, size_bytes, _ in local.entries():
            if present.get(name) != size_bytes:
                with suppress(entry.DamagedEntryError, FileNotFoundError):
                    entry.verify(name, local.root / name)
                    self._put(name, local.root / name)
                    pushed += 1
        return pushed

    def sizes(self) -> dict[str, int]:
        return dict(self._ask("sizes"))

    def create(self, public: bool) -> None:
        self._ask("create", public=public, allow_public=public or self._allow_public)

    def _put(self, name: str, path: Path) -> None:
        self._ask("put", name=name, path=str(path), allow_public=self._allow_public)

    def _ask(self, operation: str, **arguments: Any) -> Any:
        try:
            reply = self._exchange({"operation": operation, "url": self._url, **arguments})
        except IoTimeoutError:
            self.close()
            raise MicrorigError(
                f"{self._url}: It did not answer in {self._timeout_sec:g} s. "
                f"If it is only slow, raise {TIMEOUT_VARIABLE}."
            ) from None
        except TransportClosedError as error:
            self.close()
            reply = {"error": error}
        if "error" in reply:
            raise MicrorigError(f"{self._url}: {reply['error']}")
        return reply["result"]

    def _exchange(self, request: dict[str, Any]) -> Any:
        deadline = Deadline(self._timeout_sec)
        if self._worker is None:
            self._worker = ProcessTransport(_WORKER, cwd="/", name="Its client", exit_sec=0)
        self._worker.write(json.dumps(request).encode() + b"\n", deadline.remaining())
        line = bytearray()
        while not line.endswith(b"\n"):
            line += self._worker.read(_READ_BYTES, deadline.remaining())
        return json.loads(line)
