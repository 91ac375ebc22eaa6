"""Builds firmware through firmware.mk, doing as little as the cache and the last build allow."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from microrig.project import cache
from microrig.project.archive import ArchiveInfo
from microrig.project.atomic import replacing
from microrig.project.footprint import model_footprint
from microrig.project.glue import GLUE_SUFFIX
from microrig.project.make import BUILD_DIR, Variables, make_words
from microrig.project.marker import MARKER_FILE
from microrig.protocol.handler import LAUNCH_SCRIPT, SERVER_SCRIPT

FIRMWARE_FILE = "build/firmware"

_LIBRARY_FILE = "build/libmicrorig.a"
_FOOTPRINT_FILE = "build/footprint.json"
_RECORD_FILE = "build/record.json"
_RECORD_VERSION = 1
_OBJECTS_DIR = "build/objects"
_LIBRARY_OBJECTS_DIR = "build/library"
_RULES = ("Makefile", "firmware.mk")
_NOT_INPUTS = {BUILD_DIR, "__pycache__", MARKER_FILE, SERVER_SCRIPT, LAUNCH_SCRIPT, "model.tar"}
_NOT_FOR_LIBRARY = ("MODEL_", "FIRMWARE_", "LD")
_COMPILER_ENVIRONMENT = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH"),
    *("GCC_EXEC_PREFIX", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET"),
)


class FirmwareBuild:
    """One build of one project. The caller holds the project's lock.

    `toolchain` identifies the compilers, and `machine` whatever else shapes the model's code.
    `library_inputs` names the folders that the runtime library is built from.
    """

    def __init__(
        self,
        project_dir: Path,
        variables: Variables,
        toolchain: Sequence[str],
        machine: str,
        library_inputs: Sequence[str],
    ) -> None:
        self._root = project_dir
        self._files = dict(_digests(str(project_dir), ""))
        environment = [os.environ.get(name, "") for name in _COMPILER_ENVIRONMENT]
        self._tools = cache.make_key(*toolchain, *environment, os.uname().machine)
        self._machine = machine
        self._key = cache.make_key(self._tools, machine, json.dumps(self._files))
        folders = tuple(f"{folder}/" for folder in library_inputs)
        self._library_key = cache.make_key(
            self._tools,
            *(
                f"{name}={digest}"
                for name, digest in self._files.items()
                if name in _RULES or name.startswith(folders)
            ),
            *(
                f"{name}={make_words(value)}"
                for name, value in variables.items()
                if not name.startswith(_NOT_FOR_LIBRARY)
            ),
        )

    def run(self, archive: ArchiveInfo, make: Callable[..., None], *, cacheable: bool) -> str:
        """Builds, and says how. Flags that name outside files make a build not `cacheable`."""
        last = read_record(self._root)
        if cacheable and last.get("key") == self._key:
            return "The firmware is up to date."
        self._path(_RECORD_FILE).unlink(missing_ok=True)
        if cacheable and self._restore_firmware():
            self._remove(_OBJECTS_DIR)
            self._write_record()
            return "The firmware came from the cache."
        changed = self._changed_files(last)
        if changed is None:
            self._remove(_OBJECTS_DIR, _LIBRARY_OBJECTS_DIR, _LIBRARY_FILE)
        has_library = cacheable and self._provide_library(last)
        # Contents decide what has changed. A file's time can go backwards.
        arguments = [word for name in changed or () for word in ("-W", name)]
        # A failed build must not leave older firmware to be flashed.
        self._remove(FIRMWARE_FILE)
        make(*arguments, *(["LIBRARY_IS_BUILT=1"] if has_library else []))
        self._write_footprint(archive)
        self._write_record()
        if cacheable and self._files == dict(_digests(str(self._root), "")):
            self._store(with_library=not has_library)
        return "The firmware was built."

    def _changed_files(self, last: dict[str, Any]) -> list[str] | None:
        """None when the objects of the last build cannot be trusted."""
        same_setting = last.get("setting") == [self._tools, self._machine]
        if not same_setting or not last["files"].keys() <= self._files.keys():
            return None
        return [name for name, digest in self._files.items() if last["files"].get(name) != digest]

    def _restore_firmware(self) -> bool:
        restored = all(
            cache.restore("firmware", cache.make_key(self._key, name), self._path(name))
            for name in (FIRMWARE_FILE, _FOOTPRINT_FILE)
        )
        if restored:
            self._path(FIRMWARE_FILE).chmod(0o755)
            self._remove(_LIBRARY_OBJECTS_DIR, _LIBRARY_FILE)
        return restored

    def _provide_library(self, last: dict[str, Any]) -> bool:
        if last.get("library_key") == self._library_key and self._path(_LIBRARY_FILE).exists():
            return True
        restored = cache.restore("runtime", self._library_key, self._path(_LIBRARY_FILE))
        if restored:
            self._remove(_LIBRARY_OBJECTS_DIR)
        return restored

    def _store(self, with_library: bool) -> None:
        if with_library:
            cache.store("runtime", self._library_key, self._path(_LIBRARY_FILE))
        for name in (_FOOTPRINT_FILE, FIRMWARE_FILE):
            cache.store("firmware", cache.make_key(self._key, name), self._path(name))

    def _write_footprint(self, archive: ArchiveInfo) -> None:
        objects = [
            *self._root.glob(f"{_OBJECTS_DIR}/model/codegen/host/src/*.o"),
            *self._root.glob("model/codegen/host/lib/*.o"),
        ]
        own = [path for path in objects if not path.stem.endswith(GLUE_SUFFIX)]
        self._write_json(_FOOTPRINT_FILE, model_footprint(archive, own))

    def _write_record(self) -> None:
        record = {
            "version": _RECORD_VERSION,
            "key": self._key,
            "library_key": self._library_key,
            "setting": [self._tools, self._machine],
            "files": self._files,
            "firmware_sha256": cache.file_digest(self._path(FIRMWARE_FILE)),
            "footprint": json.loads(self._path(_FOOTPRINT_FILE).read_bytes()),
        }
        self._write_json(_RECORD_FILE, record)

    def _write_json(self, name: str, value: object) -> None:
        with replacing(self._path(name)) as file:
            file.write(json.dumps(value).encode())

    def _remove(self, *names: str) -> None:
        for path in map(self._path, names):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self._root / name


def read_record(project_dir: Path) -> dict[str, Any]:
    """What the last build noted, or {} if the firmware is not the one that it left."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((project_dir / _RECORD_FILE).read_bytes())
        digest = cache.file_digest(project_dir / FIRMWARE_FILE)
        if record["version"] == _RECORD_VERSION and record["firmware_sha256"] == digest:
            return dict(record)
    return {}


def _digests(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or (not prefix and entry.name in _NOT_INPUTS):
            continue
        if entry.is_dir():
            yield from _digests(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file():
            yield prefix + entry.name, cache.file_digest(entry.path)
