"""The options that several commands share."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])


class _Number(click.FloatRange):
    """NaN passes click's range, and then every limit that it is compared with."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"'{value}' is not a number.", param, ctx)
        return number


POSITIVE = _Number(min=0, min_open=True)
NOT_NEGATIVE = _Number(min=0)
ANY_PATH = click.Path(path_type=Path)
EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def key_values(_context: object, _parameter: object, pairs: Iterable[str]) -> dict[str, str]:
    """A click callback for a repeatable KEY=VALUE option."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise click.BadParameter(f"'{pair}' is not of the form KEY=VALUE.")
        values[key] = value
    return values


def _shapes(_context: object, _parameter: object, texts: Iterable[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        words = [word.strip() for word in sizes.replace("x", ",").split(",")]
        if not name or not all(word.isdecimal() and int(word) > 0 for word in words):
            raise click.BadParameter(f"'{text}' is not of the form NAME=1,3,224,224.")
        shapes[name] = [int(word) for word in words]
    return shapes


def _not_empty(_context: object, _parameter: object, given: str | None) -> str | None:
    """An unset shell variable must not choose the default."""
    if given == "":
        raise click.BadParameter("It is empty.")
    return given


board_option = click.option(
    "--board",
    metavar="BOARD",
    callback=_not_empty,
    help="A name from `microrig boards`, or a board file [host].",
)
project_board_option = click.option(
    "--board",
    metavar="BOARD",
    callback=_not_empty,
    help="A name or a tag in the lab [any board of the project's type].",
)
template_option = click.option(
    "--template", type=EXISTING_FOLDER, help="A folder that has a microtvm_api_server.py."
)
project_options = click.option(
    "-O",
    "--option",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="An option from `microrig options`. Repeatable.",
)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,224,224",
    callback=_shapes,
    help="Fix the shape of an input that has dynamic dimensions. Repeatable.",
)
records_option = click.option(
    "--records", type=EXISTING_FILE, help="Apply the result of `microrig tune`."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
timeout_option = click.option(
    "--timeout",
    type=POSITIVE,
    metavar="SECONDS",
    help="Give up on any one step after this long.",
)


def cache_options(command: _Command) -> _Command:
    """--cache-dir and --no-cache. They work through the environment, so servers obey them too."""
    folder = click.option(
        "--cache-dir",
        metavar="DIR",
        expose_value=False,
        callback=_use_cache_dir,
        help="Keep the build cache in this folder.",
    )
    off = click.option(
        "--no-cache",
        is_flag=True,
        expose_value=False,
        callback=_disable_cache,
        help="Neither read nor write any cache.",
    )
    return folder(off(command))


def _use_cache_dir(context: click.Context, _parameter: object, folder: str | None) -> None:
    if folder is not None:
        from microrig.project.cache import settings

        os.environ[settings.DIRECTORY_VARIABLE] = str(settings.local_folder(folder))
        if not context.meta.get("no_cache"):
            os.environ.pop(settings.DISABLE_VARIABLE, None)


def _disable_cache(context: click.Context, _parameter: object, disabled: bool) -> None:
    if disabled:
        from microrig.project.cache import settings

        context.meta["no_cache"] = True
        os.environ[settings.DISABLE_VARIABLE] = "1"


def lab_options(command: _Command) -> _Command:
    lab = click.option(
        "--lab",
        type=EXISTING_FILE,
        envvar="MICRORIG_LAB",
        help="Take boards from this lab file. --board may then be a name or a tag in it.",
    )
    wait = click.option(
        "--wait",
        type=NOT_NEGATIVE,
        default=600.0,
        metavar="SECONDS",
        help="How long to wait for a board that is in use [600].",
    )
    return lab(wait(command))
