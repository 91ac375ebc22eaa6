"""As other people use the server: TVM in its own environment, and a platform from the manual."""

import os
import re

import numpy as np

from microrig.platforms.templates import export_template
from tests.support import handmade_archives as made
from tests.support import needs
from tests.support.command import microrig
from tests.support.relay import run_with_relay_tvm

TRIAL = """
    import os
    from tvm.micro.project_api import server

    os.environ["PYTHONPATH"] = shadow
    project = tvm.micro.project.generate_project_from_mlf(template, place, archive, {"native": 1})
    project.build()
    project.flash()
    transport = project.transport()
    transport.open()
    greeting = b"".join(transport.read(1, 60) for _ in range(12))
    try:
        transport.read(1, 0)
    except server.IoTimeoutError:
        print(greeting[:3].hex(), transport.timeouts().session_established_timeout_sec)
    transport.close()
"""


def test_tvm_uses_an_exported_template_with_our_interpreter(tmp_path):
    export_template("host", tmp_path / "template")
    # Only our interpreter gets past this, so a server that TVM's own one started would die.
    shadow = tmp_path / "shadow"
    shadow.mkdir()
    relay_prefix = os.path.dirname(os.path.dirname(needs.relay_python()))
    (shadow / "sitecustomize.py").write_text(
        f"import os, sys\nif os.path.samefile(sys.prefix, {relay_prefix!r}): os._exit(9)\n"
    )
    archive = made.write_tar(tmp_path / "a.tar.gz", made.operator(), "w:gz")
    values = {"template": tmp_path / "template", "archive": archive, "shadow": shadow}
    assert run_with_relay_tvm(TRIAL, tmp_path, place=tmp_path / "project", **values).split() == [
        "fefffd",
        "600.0",
    ]


def test_the_platform_in_the_manual_runs_a_model(tmp_path):
    needs.program("taskset")
    manual = (needs.REPO / "docs/platforms.md").read_text()
    package = tmp_path / "my_rig"
    export_template("host", package / "template")
    (package / "template/launch_microtvm_api_server.sh").unlink()
    script = package / "template/microtvm_api_server.py"
    script.write_text(script.read_text().replace('"host"', '"pinned"'))
    (package / "__init__.py").write_text(re.search(r"(?s)```python\n(.*?)```", manual)[1])
    info = tmp_path / "my_rig-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-rig\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[microrig.platforms]\npinned = my_rig:PLATFORM\n")
    made.write_tar(tmp_path / "a.tar", made.c_interface())
    np.savez(tmp_path / "in.npz", z_0=np.full((2, 3), 7, np.int8), a=np.int32(2))
    core = max(os.sched_getaffinity(0))
    arguments = f"run a.tar --board pinned -O core={core} --input in.npz --output out.npz"
    result = microrig(*arguments.split(), cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert np.load(tmp_path / "out.npz")["output"].ravel().tolist() == [5] * 6
    assert f"ran on core {core}" in result.stdout + result.stderr
