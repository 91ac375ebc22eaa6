"""Finds the C++ compiler and this interpreter's headers, and runs the compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from microrig.errors import BuildError, MissingDependencyError, UsageError
from microrig.transport.deadline import Deadline
from microrig.transport.process import describe_status, find_program, run_program

_SHOWN_LINES = 20


def find_compiler() -> list[str]:
    for variable in ("CXX", "CC"):
        try:
            words = shlex.split(os.environ.get(variable, ""))
        except ValueError as error:
            raise UsageError(f"{variable} is not a command: {error}.") from None
        if words:
            program = find_program(words[0], f"{variable} names it: correct or unset {variable}.")
            return [os.path.abspath(program), *words[1:]]
    for name in ("g++", "clang++"):
        if path := shutil.which(name):
            return [os.path.abspath(path)]
    raise MissingDependencyError(
        "No C++ compiler was found. Install g++ or clang++, or name one in CXX."
    )


def python_include_dirs() -> list[Path]:
    try:
        import pybind11
    except ImportError:
        raise MissingDependencyError(
            "Building an extension needs pybind11. Run: pip install pybind11"
        ) from None
    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").exists():
        raise MissingDependencyError(
            f"Python's headers are not in {python}. On Debian or Ubuntu, run: "
            f"apt install python{sysconfig.get_python_version()}-dev"
        )
    return [Path(pybind11.get_include()), python]


def interpreter_identity() -> list[str]:
    return [sys.version, sysconfig.get_platform(), sysconfig.get_config_var("EXT_SUFFIX")]


def link_flags(libraries: Sequence[Path]) -> list[str]:
    """The C++ library is named because CC may be a C compiler, which would leave it out."""
    folders = [f"-L{library.parent}" for library in libraries]
    names = [f"-l{library.stem.removeprefix('lib')}" for library in libraries]
    if sys.platform == "darwin":
        return ["-shared", "-undefined", "dynamic_lookup", *folders, *names, "-lc++"]
    # A simulator's library is needed even though only the other libraries call it.
    return ["-shared", "-Wl,--no-as-needed", *folders, *names, "-lstdc++", "-lm"]


def run_compiler(command: Sequence[str | Path], subject: str, deadline: Deadline) -> str:
    """Returns its warnings. A failure shows the first errors, which are the ones that count."""
    status, output = run_program(
        command, timeout_sec=deadline.remaining(), error=BuildError, check=False
    )
    if status != 0:
        lines = output.splitlines()
        first = next((index for index, line in enumerate(lines) if "error" in line), 0)
        shown = "\n".join(lines[max(first - 2, 0) :][:_SHOWN_LINES])
        raise BuildError(
            f"{subject} does not build: {command[0]} {describe_status(status)}.\n{shown}"
        )
    return output
