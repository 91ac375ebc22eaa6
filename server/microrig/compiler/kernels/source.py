"""Pieces of C that kernels share, and the templates in `c/` that they come from."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Template

#: Stands for a routine's name in its own text, until the text has been hashed.
SELF = "ROUTINE"


@dataclass(frozen=True)
class Routine:
    """A C function, with the pieces that it needs in the order that they must be emitted."""

    name: str
    helpers: dict[str, str]


@cache
def _read(name: str) -> Template:
    return Template((Path(__file__).parent / "c" / f"{name}.c").read_text(encoding="utf-8"))


def template(file: str, /, **values: object) -> str:
    return _read(file).substitute(values)


def shared(*files: str) -> dict[str, str]:
    """Templates without parameters, as the helpers of a kernel."""
    return {f"microrig_{file}": template(file) for file in files}


def specialised(kind: str, text: str, needs: dict[str, str]) -> Routine:
    """Names a function after its text, so that layers that need the same code share one copy."""
    name = f"microrig_{kind}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return Routine(name, {**needs, name: text.replace(SELF, name)})


def initializer(**fields: object) -> str:
    return "{\n" + "".join(f"  .{field} = {value},\n" for field, value in fields.items()) + "}"
