"""Runs a script under Relay-era TVM, which lives in an environment of its own."""

import json
import subprocess
import textwrap

from tests.support import needs

PRELUDE = """
import json, os, sys
import numpy as np
import microrig.compat
microrig.compat.enable_tvm_micro()
import tvm, tvm.micro
from tvm import relay
globals().update(json.loads(sys.argv[1]))
"""


def run_with_relay_tvm(script, folder, timeout=500, **values):
    """The script has np, tvm, tvm.micro, relay and `values` (paths as text). Returns its stdout."""
    path = folder / "relay_script.py"
    path.write_text(PRELUDE + textwrap.dedent(script))
    command = [needs.relay_python(), path, json.dumps(values, default=str)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result.stdout
