import os
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest

from tests.support import handmade_archives

LOGGING_BODY = """
  extern void microrig_log(const char *text);
  microrig_log("sensor 42 is ready");
  result->v_int64 = 7;
"""


class Suite:
    """A user's folder with tests, a lab file and a model, and a real pytest to run them."""

    def __init__(self, folder):
        self.folder = folder
        handmade_archives.write_tar(folder / "probe.tar", handmade_archives.operator(LOGGING_BODY))

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        return self.folder / name

    def lab(self, *boards):
        tables = [
            "[[board]]\n" + "".join(f"{key} = {value!r}\n" for key, value in board.items())
            for board in boards
        ]
        return self.write("lab.toml", "version = 1\n" + "".join(tables))

    def pytest(self, *flags, status=0):
        result = subprocess.run(
            [sys.executable, "-m", "pytest", "-ra", "--junit-xml=junit.xml", *map(str, flags)],
            cwd=self.folder,
            env={**os.environ, "TMPDIR": str(self.folder)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def cases(self):
        """Each test's outcome and properties, from the JUnit file."""
        return {
            case.get("name"): (
                next((part.tag for part in case if part.tag != "properties"), "passed"),
                {item.get("name"): item.get("value") for item in case.iter("property")},
            )
            for case in ElementTree.parse(self.folder / "junit.xml").iter("testcase")
        }


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)
