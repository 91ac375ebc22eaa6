from __future__ import annotations

from pathlib import Path

import click

from microrig.cli import parameters
from microrig.errors import UsageError
from microrig.platforms.registry import DEFAULT_BOARD, find_board
from microrig.platforms.templates import serve_board, serve_directory
from microrig.workflow.servers import server_environment


@click.command("serve", epilog="Example: microrig serve --board host < requests.jsonl")
@click.argument("project", required=False, type=parameters.EXISTING_FOLDER)
@parameters.board_option
@parameters.cache_options
def command(project: Path | None, board: str | None) -> None:
    """Serve the Project API as JSON-RPC on stdin and stdout."""
    if project is None:
        serve_board(find_board(board or DEFAULT_BOARD))
    elif board is None:
        serve_directory(project, server_environment(project))
    else:
        raise UsageError("Give a project or --board, not both. A project has its board.")
