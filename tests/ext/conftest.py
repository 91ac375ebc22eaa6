import shlex

import pytest

from tests.support import needs

# Python's own C interface compiles in a fraction of the time that pybind11 takes.
PLAIN_MODULE = """
#include <Python.h>
{prelude}
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", nullptr, 0}};
extern "C" __attribute__((visibility("default"))) PyObject* PyInit_{name}() {{
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "value", {value});
  return module;
}}
"""


def write_module(path, value, prelude=""):
    path.write_text(PLAIN_MODULE.format(name=path.stem, value=value, prelude=prelude))
    return path


class LoggingCompiler:
    """g++ behind a script that records its arguments."""

    def __init__(self, folder):
        self.path, self._log = folder / "logging-g++", folder / "compiler.log"
        real, log = (shlex.quote(str(path)) for path in (needs.program("g++"), self._log))
        self.path.write_text(f'#!/bin/sh\necho "$*" >> {log}\nexec {real} "$@"\n')
        self.path.chmod(0o755)

    def new_links(self):
        """How many extensions it has linked since the last call."""
        lines = self._log.read_text().splitlines()
        self._log.write_text("")
        return sum(" -shared " in line for line in lines)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    needs.modules("pybind11")
    logging = LoggingCompiler(tmp_path)
    monkeypatch.setenv("CXX", shlex.quote(str(logging.path)))
    return logging
