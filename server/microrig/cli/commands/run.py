from __future__ import annotations

import atexit
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from microrig.cli import parameters
from microrig.cli.progress import step
from microrig.errors import MicrorigError, UsageError
from microrig.platforms.registry import DEFAULT_BOARD
from microrig.project import scratch
from microrig.project.archive import MODEL_SUFFIXES, read_archive
from microrig.project.atomic import make_room
from microrig.project.marker import ARCHIVE_FILE
from microrig.workflow.deploying import Deployment, build_project, compiled, source_kind

_NEEDED_AFTER_BUILDING = ("microrig.cli.results", "microrig.lab.pool")
_OTHER_FORMATS = (".npy", ".bin", ".json", ".csv", ".txt", *MODEL_SUFFIXES)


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
@parameters.lab_options
@parameters.timeout_option
@parameters.cache_options
def command(
    inputs: tuple[str, ...],
    pixel_range: tuple[float, float] | None,
    output: Path | None,
    check: bool,
    profile: bool,
    as_json: bool,
    board: str | None,
    lab: Path | None,
    wait: float,
    **deployment_fields: Any,
) -> None:
    """Compile, generate, build, flash and run."""
    _start_quickly()
    deployment = Deployment(**deployment_fields)
    _check_source(deployment.source, check)
    input_files = [_input_file(argument) for argument in inputs]
    if output is not None:
        _check_output(output, [deployment.source, *input_files])
        make_room(output)
    is_project = source_kind(deployment.source) == "project"
    if board and not is_project:
        deployment = replace(deployment, board=_board_type(board, lab))

    with scratch.work_folder() as (folder, told), ExitStack() as stack:
        ready = compiled(deployment, folder, step)
        with _importing_meanwhile(_NEEDED_AFTER_BUILDING):
            project = stack.enter_context(build_project(ready, folder, step))

        from microrig.cli import results
        from microrig.lab.pool import Pool
        from microrig.workflow.inputs import load_cases
        from microrig.workflow.running import run_cases

        pool = Pool(lab, wait_sec=wait)
        target = (
            pool.project_target(project, board)
            if is_project
            else pool.target(board or DEFAULT_BOARD)
        )
        with (
            pool.session(target, project, on_log=_show_log, progress=step) as session,
            step("Running"),
        ):
            cases = load_cases(inputs, session.device.inputs, pixel_range)
            model = deployment.source if check else None
            result = run_cases(project, session.device, cases, check_against=model, profile=profile)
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


def _check_source(source: Path, needs_reference: bool) -> None:
    kind = source_kind(source)
    if kind == "model":
        return
    if needs_reference:
        raise UsageError("--check needs the .tflite or .onnx file, for the reference interpreter.")
    path = source / ARCHIVE_FILE if kind == "project" else source
    if path.exists() and (archive := read_archive(path)).executor is None:
        raise UsageError(
            f"{source} holds operators and no model, so there is nothing to run. In Python, "
            f"device.call({next(iter(archive.functions), 'NAME')!r}, ...) calls an operator."
        )


def _input_file(argument: str) -> Path:
    """The inputs' names are not known yet, and a name or a path may hold an equals sign."""
    parts = argument.split("=")
    for start in range(len(parts)):
        if os.path.isfile(path := "=".join(parts[start:])):
            return Path(path)
    raise UsageError(f"There is no input file {argument.split('=', 1)[-1]}.")


def _check_output(output: Path, read: list[Path]) -> None:
    if output.exists() and any(map(output.samefile, read)):
        raise UsageError(f"--output would replace {output}, which this run reads. Name another.")
    if output.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(
            "--output writes an .npz file, with one array for each output. "
            f"Name it {output.with_suffix('.npz')}, or use --json for text."
        )


def _start_quickly() -> None:
    # numpy's idle BLAS threads would spin on the cores that the servers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Searching the objects of imports, as they load and at exit, is a tenth of a cached run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _board_type(board: str, lab: Path | None) -> str:
    """In a lab, --board may also be one board's name, or a tag."""
    if lab is None:
        return board
    from microrig.lab.pool import Pool

    return Pool(lab).target(board).board


@contextmanager
def _importing_meanwhile(modules: tuple[str, ...]) -> Iterator[None]:
    """Loads numpy and the rest while the block waits for its servers."""

    def load() -> None:
        with suppress(Exception):  # The import statement that follows will report it.
            for name in modules:
                import_module(name)

    loader = threading.Thread(target=load)
    loader.start()
    try:
        yield
    finally:
        loader.join()


def _show_log(line: str) -> None:
    click.echo(f"device: {line}", err=True)
