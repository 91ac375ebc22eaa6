"""Starts the Project API server of a template or a project."""

from __future__ import annotations

from pathlib import Path

from microrig.resources import CRT_DIR
from microrig.transport.client import Client


def start_server(directory: Path, timeout_sec: float | None = None) -> Client:
    client = Client.start(directory)
    if timeout_sec is not None:
        client.timeout_sec = timeout_sec
    return client


def runtime_dir_for(client: Client) -> Path:
    """The `standalone_crt_dir` that this server's template expects."""
    return CRT_DIR
