"""Handlers that were written for microTVM, with no TVM, today's and Relay-era TVM."""

import json
import subprocess
import sys

import pytest

from microrig.errors import LinkError
from microrig.workflow.servers import start_server
from tests.compat.conftest import write_template
from tests.support import needs
from tests.support.command import microrig

SPELLINGS = [
    "from tvm.micro.project_api import server",
    "import tvm.micro.project_api.server as server",
    "import server",
    "import tvm.micro.project_api.server; server = tvm.micro.project_api.server",
    "from tvm.micro.project_api.server import main, ProjectAPIServer; import server",
]


def facts_of(template):
    with start_server(template) as client:
        return json.loads(client.info["platform_name"])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_without_tvm(tmp_path, bare_python, spelling):
    beginning = f"""
    {spelling}
    import os, tvm
    facts = os.listdir(tvm.micro.get_standalone_crt_dir())
    """
    listing = facts_of(write_template(tmp_path / "a=b $c", beginning, bare_python))
    assert {"include", "src", "Makefile", "CMakeLists.txt"} <= set(listing)


def test_what_importing_tvm_micro_brought_with_it(tmp_path, bare_python):
    beginning = """
    import copy, tvm
    client = tvm.micro.project_api.client
    server = client.server
    option = server.ProjectOption("speed", type="int", optional=["build"], help="How fast.")
    facts = [
        server is tvm.micro.project_api.server,
        tvm.micro.build.get_standalone_crt_dir is tvm.micro.get_standalone_crt_dir,
        issubclass(client.RPCError, client.ProjectAPIErrorBase),
        callable(client.instantiate_from_dir),
        copy.deepcopy(option) == option,
        not hasattr(tvm, "relay"),
    ]
    """
    assert facts_of(write_template(tmp_path, beginning, bare_python)) == [True] * 6


def test_todays_tvm_stays_itself_and_gains_micro(tmp_path):
    needs.modules("tvm")
    beginning = """
    from tvm.micro.project_api import server
    from tvm.micro import get_standalone_crt_dir
    import tvm.relax
    facts = [tvm.__version__, tvm.relax.Function.__name__]
    """
    version, name = facts_of(write_template(tmp_path, beginning))
    assert (version[:4], name) == ("0.27", "Function")


def test_a_real_tvm_micro_is_used_even_without_use_micro(tmp_path):
    beginning = """
    from tvm.micro.project_api import server
    import tvm
    facts = [server.__file__, tvm.micro.Session.__module__, tvm.micro.build.__name__]
    """
    facts = facts_of(write_template(tmp_path, beginning, needs.relay_python()))
    assert facts[0].endswith("site-packages/tvm/micro/project_api/server.py")
    assert facts[1:] == ["tvm.micro.session", "tvm.micro.build"]


def test_the_templates_own_modules_and_sitecustomize_win(tmp_path, bare_python, monkeypatch):
    (tmp_path / "server.py").write_text("from microrig.server import *\nMARK = 'own'\n")
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/sitecustomize.py").write_text("MARK = 'site'\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "extra"))
    beginning = """
    import os, server, sitecustomize
    facts = [server.MARK, sitecustomize.MARK, os.environ["PYTHONPATH"]]
    """
    facts = facts_of(write_template(tmp_path, beginning, bare_python))
    assert facts == ["own", "site", str(tmp_path / "extra")]


def test_nothing_reaches_the_handlers_children_or_the_client(tmp_path, bare_python, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    beginning = """
    import os, server, subprocess, sys
    child = subprocess.run([sys.executable, "-c", "import tvm", "--read-fd"], capture_output=True)
    facts = [child.stderr.decode().splitlines()[-1], os.environ.get("PYTHONPATH")]
    """
    facts = facts_of(write_template(tmp_path, beginning, bare_python))
    assert facts == ["ModuleNotFoundError: No module named 'tvm'", None]
    assert not {"server", "tvm.micro"} & set(sys.modules)


def test_distutils_where_python_has_none(tmp_path, bare_python):
    (tmp_path / "from/below").mkdir(parents=True)
    (tmp_path / "from/below/file").write_text("text")
    beginning = """
    import importlib.machinery, sys, server

    class WithoutDistutils(importlib.machinery.PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            return None if name == "distutils" else super().find_spec(name, path, target)

    sys.meta_path[-1] = WithoutDistutils
    import distutils.util
    from distutils.dir_util import copy_tree
    from distutils.spawn import find_executable
    truths = [distutils.util.strtobool(word) for word in ("Yes", "off")]
    facts = [distutils.__spec__.origin, truths, copy_tree("from", "to"), find_executable("sh")[-3:]]
    """
    facts = facts_of(write_template(tmp_path, beginning, bare_python))
    assert facts == ["microrig's stand-in", [1, 0], ["to/below/file"], "/sh"]


def test_a_python_that_cannot_load_the_native_codec(tmp_path, bare_python, capfd):
    beginning = "import sys; sys.modules['microrig._codec'] = None; import server"
    with start_server(write_template(tmp_path, beginning, bare_python)) as client:
        client.write_transport(bytes(range(255)), 1)
        assert client.read_transport(255, 1) == bytes(range(255))[::-1]
    assert "slower Base85" in capfd.readouterr().err


def test_options_in_the_style_of_tvm_0_8(tmp_path, bare_python):
    beginning = """
    import server
    options = [
        server.ProjectOption("loud", choices=(True, False), help="More."),
        server.ProjectOption("port", help="Which."),
    ]
    """
    template = write_template(tmp_path, beginning, bare_python)
    listed = json.loads(microrig("options", "--template", template, "--json").stdout)
    assert [(each["name"], each["type"]) for each in listed] == [("loud", "bool"), ("port", "str")]


def test_a_missing_import_is_named(tmp_path, bare_python):
    template = write_template(tmp_path, "import server, usb", bare_python)
    with pytest.raises(LinkError, match="No module named 'usb'"):
        start_server(template)


def test_serve_puts_an_old_template_on_stdio(old_template):
    request = {"jsonrpc": "2.0", "id": 7, "method": "server_info_query"}
    lines = "not JSON\n" + json.dumps({**request, "params": {"tvm_version": "0.18.0"}})
    refusal, answer = map(
        json.loads, microrig("serve", old_template, input=lines).stdout.split("\n")[:2]
    )
    assert refusal["error"]["code"] == -32700
    assert answer["result"]["platform_name"] == "oldstyle"


def test_importing_the_client_installs_no_stand_in():
    code = "import sys, microrig.compat.client; sys.exit('tvm' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
