"""How long `microrig compile` takes, from a new process and with no cache, and the RAM it plans."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.table import median_seconds, print_table, verdict
from microrig.project.archive import read_archive

MODELS = Path(__file__).resolve().parents[2] / "shared" / "data" / "models"
LIMIT_SECONDS = 10


def _python(*arguments: object) -> None:
    subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, timeout=600
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="[the MLPerf Tiny models]")
    parser.add_argument("--board", default="mps2-an386")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args(argv)
    models = arguments.models or sorted(MODELS.glob("*.tflite"))
    if not models:
        parser.error(f"{MODELS} has no models; name some")
    rows, met = [], []
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "model.tar")
        for model in models:
            command = ("compile", model, "-o", archive, "--board", arguments.board, "--no-cache")
            seconds, floor = median_seconds(
                partial(_python, "-m", "microrig", *command),
                partial(_python, "-c", "import tvm"),
                rounds=arguments.rounds,
            )
            manifest = read_archive(archive).manifest
            assert manifest is not None
            met.append(seconds < LIMIT_SECONDS)
            figures = f"{seconds:.1f}", f"{seconds / floor:.1f}", verdict(met[-1])
            rows.append([model.stem, manifest["arena_bytes"], *figures])
    headers = ["Model", "Arena bytes", "Seconds", "Times `import tvm`", f"Under {LIMIT_SECONDS} s"]
    print_table(f"Compiling for {arguments.board}", headers, rows)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
