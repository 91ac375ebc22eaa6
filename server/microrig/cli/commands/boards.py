from __future__ import annotations

import json

import click

from microrig.cli import parameters
from microrig.cli.tables import print_table
from microrig.platforms.registry import all_boards


@click.command("boards", epilog="Example: microrig boards")
@parameters.json_option
def command(as_json: bool) -> None:
    """List the names that --board takes."""
    boards = [
        {"name": board.name, "platform": board.platform, "description": board.description}
        for board in all_boards()
    ]
    if as_json:
        click.echo(json.dumps(boards, indent=2))
    else:
        print_table(["Board", "Platform", "Description"], [[*row.values()] for row in boards])
