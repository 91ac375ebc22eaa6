from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from microrig.cli import parameters
from microrig.cli.tables import print_table
from microrig.project.archive import ArchiveInfo, TensorInfo, read_archive
from microrig.project.marker import ARCHIVE_FILE


@click.command("inspect", epilog="Example: microrig inspect kws.tar")
@click.argument("path", metavar="ARCHIVE", type=parameters.EXISTING_PATH)
@parameters.json_option
def command(path: Path, as_json: bool) -> None:
    """Show what an archive holds. A project stands for its archive."""
    if (path / ARCHIVE_FILE).is_file():
        path /= ARCHIVE_FILE
    facts = _describe(read_archive(path))
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    tensors = [("input", tensor) for tensor in facts.pop("inputs")]
    tensors += [("output", tensor) for tensor in facts.pop("outputs")]
    for function, arguments in facts.pop("functions").items():
        tensors += [(f"{function}()", tensor) for tensor in arguments]
    facts["targets"] = ", ".join(facts["targets"])
    for name, value in facts.items():
        if value is not None:
            click.echo(f"{name:<17}{value}")
    click.echo()
    print_table(
        ["Role", "Name", "Type", "Shape", "Bytes", "Quantization"],
        [
            (role, t["name"], t["dtype"], t["shape"], t["size_bytes"], _scale(t["quantization"]))
            for role, t in tensors
        ],
    )


def _describe(archive: ArchiveInfo) -> dict[str, Any]:
    manifest = archive.manifest
    recorded = [*manifest["inputs"], *manifest["outputs"]] if manifest else []
    quantization = {tensor["name"]: tensor["quantization"] for tensor in recorded}

    def listed(tensors: Sequence[TensorInfo]) -> list[dict[str, Any]]:
        return [{**t._asdict(), "quantization": quantization.get(t.name)} for t in tensors]

    return {
        "model_name": archive.model_name,
        "version": archive.version,
        "style": archive.style,
        "executor": archive.executor,
        "interface": archive.interface,
        "backend": manifest["backend"] if manifest else None,
        "targets": [manifest["target"]] if manifest else list(archive.targets),
        "layers": len(manifest["layers"]) if manifest else None,
        "workspace_bytes": archive.workspace_bytes,
        "constants_bytes": archive.constants_bytes,
        "inputs": listed(archive.inputs),
        "outputs": listed(archive.outputs),
        "functions": {name: listed(tensors) for name, tensors in archive.functions.items()},
    }


def _scale(quantization: dict[str, Any] | None) -> str | None:
    if quantization is None:
        return None
    return f"scale {quantization['scales'][0]:.6g}, zero point {quantization['zero_points'][0]}"
