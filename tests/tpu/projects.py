"""What several test modules do to a built project, mostly of the anomaly-detection model."""

import json
import zipfile

import numpy as np

import microrig
from microrig.platforms.tpu.executable import STABLEHLO, report_of_build
from tests.support import needs


def assert_answers(device):
    vectors = np.load(needs.shared("vectors/ad_int8.npz"))
    for case, expected in zip(vectors["input"][:3], vectors["expected"], strict=False):
        (actual,) = device.run({device.inputs[0].name: case}).values()
        np.testing.assert_array_equal(actual, expected)


def build_stand_in(jax_child, archive, folder):
    """A CPU executable stands in for libtpu's: flash only carries it, and execute=cpu skips it."""
    microrig.create_project(archive, folder, board="tpu-v5e").close()
    executable, kind, versions = jax_child("serialize_for_cpu", (folder / STABLEHLO).read_text())
    sizes = ("code_bytes", "argument_bytes", "output_bytes", "temporary_bytes")
    facts = {
        "board": "tpu-v5e",
        "device_kind": kind,
        "versions": versions,
        "memory": dict.fromkeys(sizes, 0),
        "cost": dict.fromkeys(("operations", "bytes_accessed"), 0),
    }
    write_build(folder, executable, facts)
    return folder


def rewrite_build(project, executable=None, **changed_facts):
    """Makes the build look as if it came from elsewhere."""
    with zipfile.ZipFile(project / "build/model.zip") as package:
        executable = executable or package.read("executable")
        facts = {**json.loads(package.read("facts.json")), **changed_facts}
    write_build(project, executable, facts)


def rewrite_versions(project, **changed):
    versions = report_of_build(project)["details"]["versions"]
    rewrite_build(project, versions={**versions, **changed})


def write_build(project, executable, facts):
    (project / "build").mkdir(exist_ok=True)
    with zipfile.ZipFile(project / "build/model.zip", "w") as package:
        package.writestr("executable", executable)
        package.writestr("facts.json", json.dumps(facts))
