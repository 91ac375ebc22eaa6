"""Compiles the digit classifier, runs it on a board, and prints its accuracy."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import microrig
from microrig.errors import MicrorigError

HERE = Path(__file__).parent


def classify(images: np.ndarray, board: str, folder: Path) -> tuple[np.ndarray, dict[str, Any]]:
    """The digit that the board sees in each image, and the project's report."""
    archive = microrig.compile(HERE / "digits.tflite", folder / "digits.tar", board=board)
    with microrig.create_project(archive, folder / "project", board=board) as project:
        project.build()
        project.flash()
        with project.connect() as device:
            digits = [device.run({"image": image})["scores"].argmax() for image in images]
        return np.array(digits), project.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", default="host", help="a name from `microrig boards`")
    board = parser.parse_args().board
    test_set = np.load(HERE / "test_set.npz")
    labels = test_set["labels"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            digits, report = classify(test_set["images"], board, Path(folder))
    except MicrorigError as error:
        sys.exit(f"Error: {error}")
    correct = np.sum(digits == labels)
    print(f"Board: {board} (executed on: {report['executed_on']})")
    print(f"Accuracy: {correct / len(labels):.1%} ({correct} of {len(labels)} held-out digits)")


if __name__ == "__main__":
    main()
