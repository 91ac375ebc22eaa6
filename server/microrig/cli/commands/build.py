from __future__ import annotations

from pathlib import Path

import click

from microrig.cli import parameters
from microrig.cli.progress import step
from microrig.workflow.project import open_project


@click.command("build", epilog="Example: microrig build out/kws -O verbose=true")
@click.argument("directory", metavar="PROJECT", type=parameters.EXISTING_FOLDER)
@parameters.project_options
@parameters.timeout_option
@parameters.cache_options
def command(directory: Path, options: dict[str, str], timeout: float | None) -> None:
    """Build a project's firmware."""
    with open_project(directory, options=options, timeout=timeout) as project, step("Building"):
        project.build()
        report = project.report()
    click.echo(f"Built {directory} for {report['board']}.")
    if report.get("flash_bytes") and report.get("ram_bytes"):
        sizes = f"{report['flash_bytes']:,} bytes of flash and {report['ram_bytes']:,} of RAM"
        click.echo(f"The model takes {sizes}.")
    for note in report["notes"]:
        click.echo(note)
