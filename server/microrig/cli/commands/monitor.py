from __future__ import annotations

from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import click

from microrig.cli.parameters import EXISTING_FOLDER, project_options

_IDLE_SEC = 0.2


@click.command(epilog="Example: microrig monitor out/kws -O port=/dev/ttyACM0 -O reset=true")
@click.argument("project", type=EXISTING_FOLDER)
@click.option(
    "--duration",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Stop after this long, instead of at Ctrl-C.",
)
@project_options
def command(project: Path, duration: float | None, options: dict[str, str]) -> None:
    """Show what a project's board logs and prints, with timestamps."""
    from microrig.platforms.mcu.console import Console
    from microrig.protocol.errors import IoTimeoutError
    from microrig.transport.client import Client
    from microrig.transport.deadline import Deadline

    console = Console()
    with Client.start(project) as client, closing(client.open_link(options)) as link:
        click.echo("Listening. Ctrl-C stops.", err=True)
        deadline = Deadline(duration)
        try:
            with suppress(KeyboardInterrupt):
                while not deadline.expired:
                    try:
                        lines = console.feed(link.read(4096, deadline.remaining(_IDLE_SEC)))
                    except IoTimeoutError:
                        lines = console.flush()
                    _show([link.explain(line) if "fault: " in line else line for line in lines])
        finally:
            _show(console.flush())


def _show(lines: list[str]) -> None:
    for line in lines:
        click.echo(f"{datetime.now().time().isoformat('milliseconds')}  {line}")
