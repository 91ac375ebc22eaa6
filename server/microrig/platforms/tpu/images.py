"""Builds the worker's container images: one base, and on it one for each framework version."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from microrig.errors import BuildError, MissingDependencyError
from microrig.platforms.tpu.image_matrix import BASE_TAG, ImageMatrix, Version
from microrig.platforms.tpu.worker_files import copy_worker
from microrig.transport.process import run_program

_ENGINES = ("buildah", "podman", "docker")


@dataclass(frozen=True)
class ImagePlan:
    image: str
    recipe_name: str
    recipe: str
    build: list[str]
    push: list[str] | None


def find_engine(chosen: str | None, dry_run: bool) -> str:
    candidates = [chosen] if chosen else _ENGINES
    for engine in candidates:
        if shutil.which(engine):
            return engine
    if dry_run:
        return candidates[0]
    if chosen:
        raise MissingDependencyError(f"{chosen} is not on PATH. Install it, or leave out --engine.")
    raise MissingDependencyError(
        "Building images needs buildah, podman or docker, and none is on PATH. "
        "On Debian or Ubuntu, run: apt install buildah"
    )


def plan_images(
    matrix: ImageMatrix, versions: Sequence[Version], engine: str, push: bool
) -> list[ImagePlan]:
    """The base comes first. It is not pushed by itself: its layers go with each version."""

    def plan(tag: str, recipe: list[str], push: bool) -> ImagePlan:
        image, name = matrix.image(tag), f"Containerfile.{tag}"
        build = [engine, "build", "--file", name, "--tag", image, "."]
        text = "".join(f"{line}\n" for line in recipe)
        return ImagePlan(image, name, text, build, [engine, "push", image] if push else None)

    return [
        plan(BASE_TAG, _base_recipe(matrix), False),
        *(plan(version.tag, _version_recipe(matrix, version), push) for version in versions),
    ]


def _base_recipe(matrix: ImageMatrix) -> list[str]:
    worker = [matrix.python, "-m", "worker"]
    return [
        f"FROM {matrix.parent}",
        *(_run("/bin/sh", "-c", command) for command in matrix.base_commands),
        "COPY microrig /opt/microrig",
        "WORKDIR /opt/microrig",
        _run(*worker, "bind"),
        f"CMD {json.dumps([*worker, 'serve', '/project'])}",
    ]


def _version_recipe(matrix: ImageMatrix, version: Version) -> list[str]:
    install = _run(matrix.python, "-m", "pip", "install", "--no-cache-dir", *version.packages)
    return [
        f"FROM {matrix.image(BASE_TAG)}",
        *([install] if version.packages else []),
        *(_run("/bin/sh", "-c", command) for command in version.commands),
        _run(matrix.python, "-m", "worker", "check"),
    ]


def _run(*words: str) -> str:
    """In this form no shell reads the words, and a line break in one cannot start a new step."""
    return f"RUN {json.dumps(words)}"


@contextmanager
def build_context(plans: Sequence[ImagePlan]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="microrig-image-") as folder:
        context = Path(folder)
        copy_worker(context / "microrig")
        # Whatever the umask, any user of the container must be able to read the worker.
        for path in context.rglob("*"):
            os.chmod(path, 0o755 if path.is_dir() else 0o644)
        for plan in plans:
            (context / plan.recipe_name).write_text(plan.recipe)
        yield context


def build_image(
    plan: ImagePlan,
    context: Path,
    timeout_sec: float | None,
    on_output: Callable[[bytes], object] | None,
) -> str | None:
    """Builds and pushes one image. Returns what went wrong, if anything did."""
    for command in filter(None, [plan.build, plan.push]):
        try:
            run_program(
                command, timeout_sec=timeout_sec, error=BuildError, cwd=context, on_output=on_output
            )
        except BuildError as error:
            return str(error) if command is plan.build else f"Built, but not pushed. {error}"
    return None
