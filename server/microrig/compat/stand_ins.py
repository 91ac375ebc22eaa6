"""Inside the process of a handler written for microTVM: the modules that it expects.

Each is supplied only if the interpreter has no such module of its own.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from microrig.compat import resources
from microrig.compat.tvm_micro import enable_tvm_micro
from microrig.protocol.options import ProjectOption

_Names = dict[str, Any]


class _AnyProjectOption(ProjectOption):
    """Also takes the options of TVM 0.8, which have no type and name no method."""

    __slots__ = ()

    def __new__(cls, name: str, *values: Any, **fields: Any) -> Any:
        fields.update(zip(cls._fields[1:], values, strict=False))
        if not fields.keys() & {"type", "required", "optional"}:
            fields["type"] = "bool" if set(fields.get("choices") or ()) == {True, False} else "str"
        return super().__new__(cls, name, **fields)


def _public_names(module_name: str) -> _Names:
    module = import_module(module_name)
    return {name: getattr(module, name) for name in module.__all__}


def _server() -> _Names:
    _provide_base85()
    return {**_public_names("microrig.server"), "ProjectOption": _AnyProjectOption}


def _client() -> _Names:
    server = import_module("tvm.micro.project_api.server")
    return {**_public_names("microrig.compat.client"), "server": server}


def _distutils() -> _Names:
    return _public_names("microrig.compat.old_distutils")


_MODULES: dict[str, Callable[[], _Names]] = {
    "tvm": lambda: {"__version__": "0.18.0"},
    "tvm.micro": lambda: _public_names(resources.__name__),
    "tvm.micro.build": lambda: _public_names(resources.__name__),
    "tvm.micro.project_api": dict,
    "tvm.micro.project_api.client": _client,
    "tvm.micro.project_api.server": _server,
    "server": _server,
    "distutils": dict,
    "distutils.dir_util": _distutils,
    "distutils.spawn": _distutils,
    "distutils.util": _distutils,
}


class _Importer:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        others = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, path) for finder in others if finder is not self)
        real = next(filter(None, specs), None)
        if real is not None and real.loader is not None:
            return _with_micro(real) if name == "tvm" else real
        # A mere folder of that name is no module, but modules may lie in it.
        spec = ModuleSpec(name, self, origin="microrig's stand-in")  # type: ignore[arg-type]
        spec.submodule_search_locations = list((real and real.submodule_search_locations) or ())
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_MODULES[module.__name__](), __getattr__=partial(_submodule, module))
        if module.__name__ == "tvm":
            _import_micro()


def _submodule(package: ModuleType, name: str) -> ModuleType:
    """Importing the real tvm.micro also imported all that lies below it."""
    if f"{package.__name__}.{name}" not in _MODULES:
        raise AttributeError(f"microrig's stand-in for {package.__name__} has no {name!r}")
    return import_module(f"{package.__name__}.{name}")


def install() -> None:
    sys.meta_path.insert(0, _Importer())


def _with_micro(tvm: ModuleSpec) -> ModuleSpec:
    """As in a build with USE_MICRO, `import tvm` is then enough to reach `tvm.micro`."""
    loader: Any = tvm.loader
    run = loader.exec_module

    def run_and_import_micro(module: ModuleType) -> None:
        run(module)
        if module.__name__ == "tvm":
            _import_micro()

    loader.exec_module = run_and_import_micro
    return tvm


def _import_micro() -> None:
    try:
        import_module("tvm.micro")
    except ImportError as error:
        if "USE_MICRO" not in str(error):
            raise
        enable_tvm_micro()


def _provide_base85() -> None:
    try:
        import_module("microrig._codec")
    except ImportError:
        import base64

        print(
            f"note: microrig's native codec was not built for {sys.executable}, so this server "
            "uses Python's slower Base85.",
            file=sys.stderr,
        )
        sys.modules["microrig._codec"] = SimpleNamespace(  # type: ignore[assignment]
            b85decode=base64.b85decode, b85encode=lambda data: base64.b85encode(data).decode()
        )
