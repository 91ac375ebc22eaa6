"""Runs a Python fuzz target under atheris. Arguments go to libFuzzer."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path


def fuzz(target_name: str) -> None:
    """The target is a module with `check(data)` and `seeds()`."""
    import atheris

    with atheris.instrument_imports(include=["microrig", "tarfile"]):
        target = import_module(target_name)
    # libFuzzer leaves by _exit, so one folder is reused and not cleaned up. It keeps the progress.
    corpus = Path(tempfile.gettempdir(), f"microrig-{target_name}")
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(target.seeds()):
        (corpus / f"seed-{index}").write_bytes(seed)
    atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[2:], str(corpus)], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(
            "usage: python -m fuzz.harness request_reader|archive_reader [-max_total_time=300]"
        )
    fuzz(f"fuzz.{sys.argv[1]}")
