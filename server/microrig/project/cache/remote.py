"""A shared cache. Every operation runs in a child process, under a deadline."""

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
from microrig.transport.process import Child, last_output

_WORKER = [sys.executable, "-m", "microrig.project.cache.remote_worker"]


class Remote:
    def __init__(self, url: str, settings: Settings) -> None:
        self._url = url
        self._allow_public = url in settings.public_remotes
        self._timeout_sec = settings.timeout_sec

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
            self._put({name: str(upload)})

    def push(self, local: LocalCache) -> int:
        """Uploads the sound local entries that are missing here, and counts them."""
        present = self.sizes()
        paths = {}
        for name, size_bytes, _ in local.entries():
            if present.get(name) != size_bytes:
                with suppress(entry.DamagedEntryError, FileNotFoundError):
                    entry.verify(name, local.root / name)
                    paths[name] = str(local.root / name)
        self._put(paths)
        return len(paths)

    def sizes(self) -> dict[str, int]:
        return dict(self._ask("sizes"))

    def create(self, public: bool) -> None:
        self._ask("create", public=public)

    def _put(self, paths: dict[str, str]) -> None:
        self._ask("put", transfers=len(paths), paths=paths, allow_public=self._allow_public)

    def _ask(self, operation: str, transfers: int = 1, **arguments: Any) -> Any:
        timeout_sec = self._timeout_sec * max(transfers, 1)
        with TemporaryDirectory(prefix="microrig-") as folder:
            request, answer = Path(folder, "request"), Path(folder, "answer")
            request.write_text(json.dumps({"operation": operation, "url": self._url, **arguments}))
            with Child([*_WORKER, request, answer], cwd=folder) as worker:
                status = worker.wait(timeout_sec)
            if status is None:
                raise MicrorigError(
                    f"{self._url} did not answer in {timeout_sec:g} s. "
                    f"If it is only slow, raise {TIMEOUT_VARIABLE}."
                )
            if status != 0:
                raise MicrorigError(f"The client for {self._url} failed.{last_output(worker)}")
            reply = json.loads(answer.read_text())
        if "error" in reply:
            raise MicrorigError(f"{self._url}: {reply['error']}")
        return reply["result"]
