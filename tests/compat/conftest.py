import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import handmade_archives

OLD_TEMPLATE = Path(__file__).parent / "old_template"

HANDLER = """
import json, os, pathlib, shutil, sys

class Handler(server.ProjectAPIHandler):
    def server_info_query(self, tvm_version):
        return server.ServerInfo(json.dumps(facts), True, "", globals().get("options", []))

    generate_project = build = flash = open_transport = close_transport = None

    def write_transport(self, data, timeout_sec):
        self.data = data

    def read_transport(self, n, timeout_sec):
        if not getattr(self, "data", b""):
            raise server.IoTimeoutError()
        return self.data[::-1]

server.main(Handler())
"""


def write_template(folder, beginning, python=None):
    """The handler gives `facts` as its name. With `python`, a launcher chooses that one."""
    folder.mkdir(exist_ok=True)
    script = "facts = None\n" + textwrap.dedent(beginning) + HANDLER
    (folder / "microtvm_api_server.py").write_text(script)
    if python:
        launcher = folder / "launch_microtvm_api_server.sh"
        launcher.write_text(f'#!/bin/sh\n"{python}" -c pass\nexec "{python}" "$@"\n')
        launcher.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """It has the standard library alone: no TVM, no setuptools, no microrig."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


@pytest.fixture(scope="session")
def old_template(tmp_path_factory, bare_python):
    """Launched without TVM, which would take a second or two to import at each start."""
    folder = tmp_path_factory.mktemp("old") / "a template"
    write_template(folder, "", bare_python)
    return shutil.copytree(OLD_TEMPLATE, folder, dirs_exist_ok=True)


@pytest.fixture
def small_archive(tmp_path):
    return handmade_archives.write_tar(tmp_path / "small.tar", handmade_archives.operator())
