from __future__ import annotations

import json
import sys

import click

from microrig.cli import parameters
from microrig.cli.tables import print_table
from microrig.errors import MissingDependencyError
from microrig.workflow.requirements import survey


@click.command("doctor", epilog="Example: microrig doctor")
@parameters.json_option
def command(as_json: bool) -> None:
    """Check the programs and extras that microrig uses. Fails if the host board cannot work."""
    findings = survey()
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        click.echo(f"Python {sys.version.split()[0]} at {sys.executable}\n")
        print_table(
            ["Needed for", "What", "State", "Found, or how to get it"],
            [
                (f.purpose, f.name, "ok" if f.found else "missing", f.found or f.remedy)
                for f in findings
            ],
        )
    for finding in findings:
        if finding.essential and not finding.found:
            raise MissingDependencyError(f"{finding.name} is missing. Try: {finding.remedy}")
