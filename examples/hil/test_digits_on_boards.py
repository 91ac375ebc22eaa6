"""A suite to copy. Run it on the host, on an emulator, or on a lab's boards:

pytest examples/hil
pytest examples/hil --rig-board mps2-an386 --rig-board riscv32-virt
pytest examples/hil --rig-lab examples/hil/lab.toml --rig-board m4 -n 2

In your copy, point DIGITS at examples/digits, or put your own model and data in its place.
"""

from pathlib import Path

import numpy as np

DIGITS = Path(__file__).parent.parent / "digits"
MODEL = DIGITS / "digits.tflite"
SIX = {"image": np.load(DIGITS / "sample.npy")}


def test_it_agrees_with_the_reference_interpreter(rig):
    with rig.deploy(MODEL) as device:
        device.assert_matches_reference()


def test_it_is_accurate(rig):
    test_set = np.load(DIGITS / "test_set.npz")
    images, labels = test_set["images"][:50], test_set["labels"][:50]
    with rig.deploy(MODEL) as device:
        seen = [device.run({"image": image})["scores"].argmax() for image in images]
    assert np.mean(seen == labels) >= 0.9


def test_it_keeps_to_its_budget(rig):
    with rig.deploy(MODEL) as device:
        device.run(SIX)
        device.assert_within(flash_bytes=32 * 1024, ram_bytes=8 * 1024)


def test_it_agrees_with_the_host(rig):
    with rig.deploy(MODEL) as device, rig.deploy(MODEL, board="host") as host:
        np.testing.assert_array_equal(device.run(SIX)["scores"], host.run(SIX)["scores"])
