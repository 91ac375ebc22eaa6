"""Makes `tvm.micro` work in a Relay-era TVM that was built without USE_MICRO."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec

from microrig.errors import MissingDependencyError
from microrig.resources import CRT_DIR

_CONNECT_FUNCTION = "micro._rpc_connect"


def enable_tvm_micro() -> None:
    """Supplies the connection function and the runtime folder, where TVM lacks its own.

    Call it before `import tvm.micro`. Calling it again changes nothing.
    """
    if find_spec("tvm") is None or find_spec("tvm.micro") is None:
        raise MissingDependencyError(
            "enable_tvm_micro() is for TVM 0.8 to 0.18, which have tvm.micro, and this Python has "
            "no such TVM. With today's TVM, use microrig.compile and microrig.create_project."
        )
    tvm = import_module("tvm")
    if tvm.get_global_func(_CONNECT_FUNCTION, allow_missing=True) is None:
        from microrig.compat.rpc_session import connect

        tvm.register_func(_CONNECT_FUNCTION, connect)
        # An import that failed earlier leaves this module behind, without the function.
        sys.modules.pop("tvm.micro.base", None)

    build = import_module("tvm.micro.build")
    try:
        build.get_standalone_crt_dir()
    except build.CrtNotFoundError:
        vars(build)["STANDALONE_CRT_DIR"] = str(CRT_DIR)
