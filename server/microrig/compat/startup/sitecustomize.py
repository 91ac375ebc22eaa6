"""Python runs this as it starts. In a Project API server, it installs the stand-ins for TVM.

A template's launcher may choose any interpreter, and may run others first. So this file keeps to
what old Pythons can parse, and loads microrig by its path.
"""

import importlib.util
import os
import sys
from importlib import import_module

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))
_OLDEST_PYTHON = (3, 10)


def _hide_from_children() -> None:
    others = [path for path in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if path != _HERE]
    if any(others):
        os.environ["PYTHONPATH"] = os.pathsep.join(others)


def _load_microrig() -> None:
    spec = importlib.util.spec_from_file_location("microrig", os.path.join(_PACKAGE, "__init__.py"))
    assert spec and spec.loader
    sys.modules["microrig"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["microrig"])


def _prepare_server() -> None:
    _hide_from_children()
    if sys.version_info < _OLDEST_PYTHON:
        sys.stderr.write("note: microrig's stand-ins for tvm.micro need Python 3.10 or newer, ")
        sys.stderr.write("and the template's launcher chose " + sys.executable + ".\n")
        return
    _load_microrig()
    import_module("microrig.compat.stand_ins").install()


def _run_shadowed_file() -> None:
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    sys.path[:] = [path for path in sys.path if path != _HERE]
    if "--read-fd" in getattr(sys, "argv", ()):
        _prepare_server()
    _run_shadowed_file()
