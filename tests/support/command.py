"""Runs the real command line in a subprocess."""

import os
import subprocess
import sys


def microrig(*arguments, status=0, env=None, timeout=300, **keywords):
    result = subprocess.run(
        [sys.executable, "-m", "microrig", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        **keywords,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr or "--debug" in arguments, result.stderr
    return result
