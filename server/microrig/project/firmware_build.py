"""Builds firmware through firmware.mk, doing as little as the cache and the last build allow."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from microrig.project import cache
from microrig.project.archive import ArchiveInfo
from microrig.project.atomic import replacing
from microrig.project.cache.keys import search_path_digest
from microrig.project.footprint import model_footprint
from microrig.project.glue import GLUE_SUFFIX
from microrig.project.make import BUILD_DIR, CONFIG_FILE, Variables, as_words, parse_dependencies
from microrig.project.marker import MARKER_FILE
from microrig.protocol.handler import LAUNCH_SCRIPT, SERVER_SCRIPT

FIRMWARE_FILE = "build/firmware"

_LIBRARY_FILE = "build/libmicrorig.a"
_FOOTPRINT_FILE = "build/footprint.json"
_RECORD_FILE = "build/record.json"
_RECORD_VERSION = 1
_OBJECTS_DIR = "build/objects"
_LIBRARY_OBJECTS_DIR = "build/library"
_NOT_INPUTS = {BUILD_DIR, "__pycache__", MARKER_FILE, SERVER_SCRIPT, LAUNCH_SCRIPT, "model.tar"}
_NOT_FOR_LIBRARY = ("MODEL_", "FIRMWARE_", "LD")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".S", ".h", ".hpp")
_HEADER_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_OTHER_PATHS = ("LIBRARY_PATH", "COMPILER_PATH")
_COMPILER_ENVIRONMENT = (
    *("GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS", "LD_RUN_PATH", "NIX_CFLAGS_COMPILE"),
    *("NIX_LDFLAGS", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET"),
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
        self._cache = cache.Cache()
        self._files = dict(_digests(str(project_dir), ""))
        rules = [name for name in self._files if _is_rules(name)]
        words = {name: _words(name, value) for name, value in variables.items()}
        flags = [word for each in words.values() for word in each]
        self._tools = cache.make_key(
            *toolchain,
            self._inherited_cxx(variables),
            *_compiler_environment(),
            *_make_environment([self._path(name) for name in rules], variables),
            os.uname().machine,
            # Flags such as -march=native tie even the runtime library to this machine.
            os.uname().nodename + machine if any(f.endswith("=native") for f in flags) else "",
        )
        self._machine = machine
        inputs = {name: digest for name, digest in self._files.items() if name != CONFIG_FILE}
        self._key = cache.make_key(self._tools, machine, json.dumps([inputs, words]))
        folders = tuple(f"{folder}/" for folder in library_inputs)
        self._library_files = {
            name: digest
            for name, digest in inputs.items()
            if name in rules or name.startswith(folders)
        }
        for_library = [item for item in words.items() if not item[0].startswith(_NOT_FOR_LIBRARY)]
        self._library_key = cache.make_key(
            self._tools, json.dumps([self._library_files, for_library])
        )

    def run(self, archive: ArchiveInfo, make: Callable[..., None], *, cacheable: bool) -> str:
        """Builds, and says how. Flags that name outside files make a build not `cacheable`."""
        with self._cache:
            return self._run(archive, make, cacheable)

    def _run(self, archive: ArchiveInfo, make: Callable[..., None], cacheable: bool) -> str:
        last = read_record(self._root)
        if cacheable and last.get("key") == self._key:
            return "The firmware is up to date."
        self._path(_RECORD_FILE).unlink(missing_ok=True)
        if cacheable and self._restore_firmware():
            self._remove(_OBJECTS_DIR)
            self._write_record(self._key, None, self._files)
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
        # Nothing says which text of a file the compiler saw, if it changed during the build.
        steady = self._files == dict(_digests(str(self._root), ""))
        cacheable = cacheable and steady
        library_reads = self._files_read(_LIBRARY_OBJECTS_DIR)
        all_reads = library_reads | self._files_read(_OBJECTS_DIR)
        keep_library = cacheable and library_reads <= self._library_files.keys()
        keep_firmware = cacheable and all_reads <= self._files.keys()
        self._write_record(
            self._key if keep_firmware else None,
            self._library_key if keep_library else None,
            self._files if steady else {},
        )
        if keep_library and not has_library:
            self._cache.store("runtime", self._library_key, self._path(_LIBRARY_FILE))
        for name in (_FOOTPRINT_FILE, FIRMWARE_FILE) if keep_firmware else ():
            self._cache.store("firmware", cache.make_key(self._key, name), self._path(name))
        return "The firmware was built."

    def _inherited_cxx(self, variables: Variables) -> str:
        """The C++ compiler, if there is C++ and the platform leaves the choice to make."""
        if "CXX" in variables or not any(name.endswith((".cc", ".cpp")) for name in self._files):
            return ""
        return cache.program_identity(os.environ.get("CXX", "g++").split())

    def _changed_files(self, last: dict[str, Any]) -> list[str] | None:
        """None when the objects of the last build cannot be trusted.

        make would not notice a new header that hides another, or rules that a Makefile includes.
        """
        same_setting = last.get("setting") == [self._tools, self._machine]
        if not same_setting or last["files"].keys() != self._files.keys():
            return None
        changed = [name for name, digest in self._files.items() if last["files"][name] != digest]
        tracked = all(name == CONFIG_FILE or name.endswith(_SOURCE_SUFFIXES) for name in changed)
        return changed if tracked else None

    def _files_read(self, objects_dir: str) -> set[str]:
        """The sources and headers of the objects, from the rules that the compiler wrote."""
        rules = (os.fsdecode(path.read_bytes()) for path in self._path(objects_dir).rglob("*.d"))
        return {os.path.normpath(file) for rule in rules for file in parse_dependencies(rule)}

    def _restore_firmware(self) -> bool:
        restored = all(
            self._cache.restore("firmware", cache.make_key(self._key, name), self._path(name))
            for name in (FIRMWARE_FILE, _FOOTPRINT_FILE)
        )
        if restored:
            self._path(FIRMWARE_FILE).chmod(0o755)
            self._remove(_LIBRARY_OBJECTS_DIR, _LIBRARY_FILE)
        return restored

    def _provide_library(self, last: dict[str, Any]) -> bool:
        if last.get("library_key") == self._library_key and self._path(_LIBRARY_FILE).exists():
            return True
        restored = self._cache.restore("runtime", self._library_key, self._path(_LIBRARY_FILE))
        if restored:
            self._remove(_LIBRARY_OBJECTS_DIR)
        return restored

    def _write_footprint(self, archive: ArchiveInfo) -> None:
        objects = [
            *self._root.glob(f"{_OBJECTS_DIR}/model/codegen/host/src/*.o"),
            *self._root.glob("model/codegen/host/lib/*.o"),
        ]
        own = [path for path in objects if not path.stem.endswith(GLUE_SUFFIX)]
        self._write_json(_FOOTPRINT_FILE, model_footprint(archive, own))

    def _write_record(self, key: str | None, library_key: str | None, files: object) -> None:
        """A key is None if it does not cover all that was read."""
        record = {
            "version": _RECORD_VERSION,
            "key": key,
            "library_key": library_key,
            "setting": [self._tools, self._machine],
            "files": files,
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


def _is_rules(name: str) -> bool:
    return name == "Makefile" or (name.endswith(".mk") and name != CONFIG_FILE)


def _words(name: str, value: str | int | Sequence[str]) -> list[str]:
    """A compiler counts by its identity, not by where it is installed."""
    words = as_words(value)
    return [*map(os.path.basename, words[:1]), *words[1:]] if name in ("CC", "CXX") else words


def _compiler_environment() -> Iterator[str]:
    for name in (*_HEADER_PATHS, *_OTHER_PATHS):
        yield search_path_digest(os.environ.get(name, ""), recursive=name in _HEADER_PATHS)
    for name in _COMPILER_ENVIRONMENT:
        yield os.environ.get(name, "")


def _make_environment(rules: Sequence[Path], variables: Variables) -> list[str]:
    """make takes from the environment each variable that its rules use and do not always set."""
    used, always_set = set(), {*variables, "AR", "CXX"}
    for path in rules:
        depth = 0
        for line in path.read_text(errors="replace").replace("$$", "").splitlines():
            first, second, *_ = *line.split(), "", ""
            depth += (first in ("ifeq", "ifneq", "ifdef", "ifndef")) - (first == "endif")
            if first in ("ifdef", "ifndef"):
                used.add(second)
            elif second in ("=", ":=") and not depth and not line.startswith("\t"):
                always_set.add(first)
            used.update(re.findall(r"\$[({](\w+)", line))
    return [
        f"{name}={os.environ[name]}" for name in sorted(used - always_set) if name in os.environ
    ]


def _digests(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or (not prefix and entry.name in _NOT_INPUTS):
            continue
        if entry.is_dir():
            yield from _digests(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file():
            yield prefix + entry.name, cache.file_digest(entry.path)
