from __future__ import annotations

from pathlib import Path

import click

from microrig.cli import parameters
from microrig.platforms.registry import find_platform
from microrig.platforms.templates import export_template


@click.command("template", epilog="Example: microrig template host --export out/host-template")
@click.argument("platform")
@click.option(
    "--export",
    type=parameters.ANY_PATH,
    metavar="DIR",
    help="Copy it here, with a launcher that lets TVM in any environment start this microrig.",
)
def command(platform: str, export: Path | None) -> None:
    """Print the path of a platform's template, to give to TVM."""
    if export is not None:
        export_template(platform, export)
    click.echo(export or find_platform(platform).template_dir)
