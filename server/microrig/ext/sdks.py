"""What building against each SDK takes. An SDK is a function that finds it and describes it."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from microrig.errors import MissingDependencyError, UsageError, missing_extra, suggestion
from microrig.resources import NATIVE_DIR

_NAMES = ("ascend", "ethos-u", "tvm")

_SHARED = ".dylib" if sys.platform == "darwin" else ".so"


@dataclass(frozen=True)
class Sdk:
    include_dirs: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    #: Compiled once and linked into the extension.
    sources: tuple[Path, ...] = ()
    #: Shared libraries, each after those that it needs.
    libraries: tuple[Path, ...] = ()
    #: Shown with every build.
    note: str | None = None


def find_sdk(name: str | None, soc: str | None, simulator: bool | None) -> Sdk:
    if name is not None and name not in _NAMES:
        raise UsageError(
            f"There is no SDK '{name}'.{suggestion(name, _NAMES)} "
            f"The SDKs are: {', '.join(_NAMES)}."
        )
    if name == "ascend":
        return _ascend(soc, simulator)
    if soc is not None or simulator is not None:
        raise UsageError("--soc, --simulator and --hardware are only for --sdk ascend.")
    return Sdk() if name is None else {"ethos-u": _ethos_u, "tvm": _tvm}[name]()


def _ethos_u() -> Sdk:
    folder = NATIVE_DIR / "ethosu"
    sources = (path for path in sorted(folder.glob("*.cpp")) if path.name != "module.cpp")
    return Sdk(include_dirs=(folder,), sources=tuple(sources))


def _tvm() -> Sdk:
    tvm, ffi = _package_folder("tvm"), _package_folder("tvm_ffi")
    return Sdk(
        include_dirs=(tvm / "include", ffi / "include"),
        libraries=(ffi / f"lib/libtvm_ffi{_SHARED}", tvm / f"lib/libtvm_runtime{_SHARED}"),
    )


def _package_folder(name: str) -> Path:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise missing_extra("Building against TVM", "tvm")
    return Path(spec.origin).parent


def _ascend(soc: str | None, simulator: bool | None) -> Sdk:
    if simulator is None:
        raise UsageError("--sdk ascend needs either --simulator or --hardware.")
    home = _ascend_home()
    packages = home / f"{platform.machine()}-linux/pkg_inc"
    separate = (packages, packages / "profiling", packages / "runtime")
    experiment = (home / "include/experiment", home / "include/experiment/msprof")
    is_separate = all(folder.is_dir() for folder in separate)
    if simulator:
        runtime = [_ascend_simulator(home, soc) / "libruntime_camodel.so"]
    else:
        runtime = [home / "lib64/libruntime.so", home / "lib64/libmsprofiler.so"]
    return Sdk(
        include_dirs=(home / "include", *(separate if is_separate else experiment)),
        defines=("SEPARATE_PKG_ARCH",) if is_separate else (),
        libraries=(*runtime, home / "lib64/libascendcl.so"),
        note="The ascend SDK has never been run against CANN, only against a stand-in toolkit.",
    )


def _ascend_home() -> Path:
    home = os.environ.get("ASCEND_HOME_PATH")
    if not home or not Path(home, "include").is_dir():
        problem = f"is {home}, which has no include folder" if home else "is not set"
        raise MissingDependencyError(
            f"ASCEND_HOME_PATH {problem}. Install the CANN toolkit, and source its set_env.sh."
        )
    return Path(home).absolute()


def _ascend_simulator(home: Path, soc: str | None) -> Path:
    folder = home / "tools/simulator"
    known = sorted(path.parent.name for path in folder.glob("*/lib"))
    if soc is None or soc not in known:
        problem = "--simulator needs --soc." if soc is None else f"There is no simulator of {soc}."
        raise UsageError(f"{problem} {folder} has: {', '.join(known) or 'none'}.")
    return folder / soc / "lib"
