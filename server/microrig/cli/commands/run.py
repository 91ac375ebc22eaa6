from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from microrig.cli import parameters
from microrig.cli.progress import step
from microrig.errors import MicrorigError, UsageError
from microrig.workflow import scratch
from microrig.workflow.deploying import Deployment, build_project, source_kind


@click.command("run", epilog="Example: microrig run kws.tflite --board mps2-an386 --input x.npy")
@click.argument("source", metavar="MODEL|ARCHIVE|PROJECT", type=parameters.EXISTING_PATH)
@parameters.board_option
@parameters.template_option
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A .npy, .npz, raw .bin or image. One extra leading axis is a batch [random data].",
)
@click.option(
    "--pixel-range",
    nargs=2,
    type=float,
    metavar="LOW HIGH",
    help="The real values of black and white [0 1, or the whole range of an 8-bit input].",
)
@click.option("--output", type=parameters.OUTPUT_FILE, metavar="OUT.npz", help="Save the outputs.")
@click.option("--check", is_flag=True, help="Compare with the reference interpreter.")
@click.option("--profile", is_flag=True, help="Show the cost of each layer.")
@parameters.json_option
@parameters.project_options
@parameters.shape_option
@parameters.records_option
@parameters.timeout_option
@parameters.cache_options
def command(
    inputs: tuple[str, ...],
    pixel_range: tuple[float, float] | None,
    output: Path | None,
    check: bool,
    profile: bool,
    as_json: bool,
    **deployment_fields: Any,
) -> None:
    """Compile, generate, build, flash and run."""
    deployment = Deployment(**deployment_fields)
    if check and source_kind(deployment.source) != "model":
        raise UsageError(
            "--check runs the model in its reference interpreter, so it needs the .tflite or .onnx file."
        )
    with _work_folder() as (folder, told), build_project(deployment, folder, step) as project:
        from microrig.cli import results
        from microrig.workflow.inputs import load_cases
        from microrig.workflow.running import run_cases

        with step("Flashing"):
            project.flash()
        with step("Running"), project.connect(on_log=_show_log) as device:
            cases = load_cases(inputs, device.inputs, pixel_range)
            model = deployment.source if check else None
            result = run_cases(project, device, cases, check_against=model, profile=profile)
        told += result.notes

    outputs = {
        name: array if cases.batched else array[0, ...] for name, array in result.outputs.items()
    }
    if output is not None:
        results.save_outputs(output, outputs)
    if as_json:
        results.print_json(result, outputs if output is None else None)
    else:
        results.print_result(result)
    if result.check is not None and not result.check.passed:
        raise MicrorigError(result.check.message)


@contextmanager
def _work_folder() -> Iterator[tuple[Path, list[str]]]:
    """A temporary folder. It stays if a message points into it, as to a log or a tool's report."""
    folder = scratch.new_folder()
    told: list[str] = []
    try:
        yield folder, told
    except MicrorigError as error:
        told.append(str(error))
        raise
    finally:
        if not any(str(folder / "project") in message for message in told):
            shutil.rmtree(folder, ignore_errors=True)


def _show_log(line: str) -> None:
    click.echo(f"device: {line}", err=True)
