"""Shared memory ends with its users, however they end."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import handmade_archives as made
from tests.support.processes import assert_all_end, descendants

CLIENT = """
import os, sys
import numpy as np
import microrig

if sys.argv[2] == "file":
    vars(os).pop("memfd_create", None)
with microrig.open_project(sys.argv[1]) as project, project.connect() as device:
    device.call("probe", np.ones(1 << 20, np.uint8))
    print(device._remote.shares_memory, flush=True)
    sys.stdin.read()
"""


def shared_mappings(pid):
    """The inode and the name of each writable shared mapping."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {tuple(line.split(None, 5)[4:]) for line in lines if " rw-s " in line}


@pytest.mark.parametrize("kind", ["memfd", "file"])
def test_a_killed_client_leaves_no_memory_behind(built, tmp_path, kind):
    directory = built(made.operator()).directory
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", CLIENT, directory, kind],
        env={**os.environ, "TMPDIR": str(temporary)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as client:
        assert client.stdout.readline() == b"True\n"
        started = descendants(client.pid)
        [firmware] = (pid for pid, line in started.items() if line.endswith("build/firmware"))
        if sys.platform == "linux":
            # The kernel frees a file that has no name when its last user ends.
            [(_, name)] = shared_mappings(client.pid) & shared_mappings(firmware)
            assert name.endswith("(deleted)")
            assert ("memfd:" in name) == (kind == "memfd")
        client.kill()
    assert_all_end(started)
    assert os.listdir(temporary) == []
