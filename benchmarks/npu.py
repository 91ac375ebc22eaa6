"""The Ethos-U simulator against the tflite-micro interpreter: python -m benchmarks.npu"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.table import median_seconds, print_table, verdict
from microrig import ethosu

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MODELS = ("kws_int8", "ad_int8", "resnet_int8", "vww_int8")
ROUNDS = 31


def compile_raw(model: Path, accelerator: str, folder: Path) -> Path:
    command = [sys.executable, "-m", "ethosu.vela", str(model), f"--output-dir={folder}"]
    command += ["--output-format=raw", f"--accelerator-config={accelerator}"]
    subprocess.run(command, check=True, capture_output=True, timeout=600)
    return folder / f"{model.stem}_vela.npz"


def measure(data: Path, name: str, accelerator: str) -> list[float]:
    """Seconds for tflite-micro, for the simulator, and for loading and decoding weights."""
    from tflite_micro.python.tflite_micro import runtime

    model = data / "models" / f"{name}.tflite"
    case = np.load(data / "vectors" / f"{name}.npz")["input"][0]
    interpreter = runtime.Interpreter.from_file(str(model))
    with tempfile.TemporaryDirectory() as folder:
        raw = compile_raw(model, accelerator, Path(folder))
        simulator = ethosu.load(raw)
        loading = median_seconds(lambda: ethosu.load(raw))

    def interpret() -> None:
        interpreter.set_input(case, 0)
        interpreter.invoke()

    def simulate() -> None:
        simulator.inputs[0][:] = case.view(np.uint8).ravel()
        simulator.run()

    seconds = median_seconds(interpret, simulate, rounds=ROUNDS)
    if simulator.outputs[0].tobytes() != interpreter.get_output(0).tobytes():
        raise SystemExit(f"The simulator and tflite-micro disagree on {name}.")
    return seconds + loading


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", default="ethos-u55-128")
    parser.add_argument("--data", type=Path, default=DATA, help="holds models/ and vectors/")
    arguments = parser.parse_args(argv)
    rows, all_met = [], True
    for name in MODELS:
        reference, simulator, loading = measure(arguments.data, name, arguments.board)
        met = simulator <= reference
        all_met &= met
        times = [f"{seconds * 1000:.2f}" for seconds in (reference, simulator, loading)]
        rows.append([name, *times, f"{reference / simulator:.1f}x", verdict(met)])
    print_table(
        f"One inference on the simulated {arguments.board}",
        ["Model", "tflite-micro, ms", "Simulator, ms", "Loading, ms", "Speed-up", "At least 1x"],
        rows,
    )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
