from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from microrig.cli import parameters
from microrig.cli.progress import step
from microrig.errors import UsageError
from microrig.project.archive import MODEL_SUFFIXES
from microrig.workflow import compiling


@click.command(
    "compile", epilog="Example: microrig compile kws.tflite -o kws.tar --board mps2-an386"
)
@click.argument("model", type=parameters.EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    required=True,
    type=parameters.OUTPUT_FILE,
    metavar="ARCHIVE",
    help="The archive to write.",
)
@parameters.board_option
@click.option("--name", help="The prefix of the model's C names [the file's name].")
@parameters.shape_option
@parameters.records_option
@parameters.project_options
@parameters.cache_options
def command(model: Path, output: Path, **settings: Any) -> None:
    """Compile a .tflite or .onnx file to an archive."""
    if output.suffix.lower() in MODEL_SUFFIXES:
        raise UsageError(
            f"-o writes an archive, and {output} is a model's name. "
            f"Name it {output.with_suffix('.tar')}."
        )
    with step(f"Compiling {model.name}"):
        compiling.compile(model, output, **settings)
    click.echo(output)
