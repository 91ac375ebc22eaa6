import numpy as np

import microrig
from microrig.workflow.checking import check_outputs
from tests.support import command, needs
from tests.support.tflite_builder import ModelBuilder

SHAPE = (1, 20, 1, 1)


def clamp(path, operator):
    needs.modules("tvm", "tflite_micro")
    builder = ModelBuilder()
    source = builder.input(SHAPE, "int8", 0.1, name="x")
    output = builder.operator(operator, [source], builder.tensor(SHAPE, "int8", 0.1, name="y"))
    path.write_bytes(builder.finish([output]))
    return path


def test_the_layer_is_named_when_only_a_later_case_is_wrong(tmp_path):
    archive = microrig.compile(clamp(tmp_path / "on_device.tflite", "RELU"))
    expected = clamp(tmp_path / "expected.tflite", "RELU6")
    cases = [{"x": np.full(SHAPE, value, np.int8)} for value in (10, 100, 20)]
    with microrig.create_project(archive, tmp_path / "project") as project:
        project.build()
        project.flash()
        with project.connect() as device:
            check = check_outputs(device, expected, cases, [device.run(case) for case in cases])
    assert (check.passed, check.layer) == (False, "y")
    assert "1 of 3 cases differ" in check.message and "In case 1" in check.message


def test_a_long_row_of_logits_shows_where_it_peaks(tmp_path):
    np.save(tmp_path / "x.npy", np.int8(np.arange(20) == 9).reshape(SHAPE))
    model = clamp(tmp_path / "logits.tflite", "RELU")
    assert "largest at 9" in command.microrig("run", model, "--input", tmp_path / "x.npy").stdout
