from __future__ import annotations

import json
from pathlib import Path

import click

from microrig.cli import parameters
from microrig.compiler.backends import compile_options
from microrig.platforms.registry import DEFAULT_BOARD, find_board
from microrig.protocol.options import ProjectOption
from microrig.workflow.project import find_template
from microrig.workflow.servers import start_server


@click.command("options", epilog="Example: microrig options --board mps2-an386")
@parameters.board_option
@parameters.template_option
@parameters.json_option
def command(board: str | None, template: Path | None, as_json: bool) -> None:
    """List what -O can set for a board or a template.

    --template also takes a project, and shows the options that it was created with.
    """
    directory, selecting = find_template(board, template)
    with start_server(directory) as server:
        options = [
            option._replace(default=selecting.get(option.name, option.default))
            for option in server.options
        ]
    if template is None:
        options += compile_options(find_board(board or DEFAULT_BOARD).backend)
    if as_json:
        click.echo(json.dumps([option._asdict() for option in options], indent=2))
        return
    formatter = click.HelpFormatter()
    formatter.write_dl(
        [(f"{option.name}={(option.type or 'str').upper()}", _help(option)) for option in options]
    )
    click.echo(formatter.getvalue(), nl=False)


def _help(option: ProjectOption) -> str:
    parts = [option.help or ""]
    if option.choices:
        parts.append(f"One of: {', '.join(map(str, option.choices))}.")
    if option.default not in (None, ""):
        default = json.dumps(option.default) if option.type == "bool" else option.default
        parts.append(f"Default: {default}.")
    elif option.required:
        parts.append(f"Required for {', '.join(option.required)}.")
    return " ".join(parts)
