"""One operation on a shared cache, through fsspec. Runs as a child, so a deadline can end it.

Usage: python -m microrig.project.cache.remote_worker REQUEST.json ANSWER.json
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from microrig.errors import MicrorigError, missing_extra
from microrig.project.atomic import replacing_path
from microrig.project.cache import entry


def get(url: str, name: str, path: str) -> bool:
    files, root = _open(url)
    try:
        with (
            files.open(f"{root}/{entry.FORMAT_FOLDER}/{name}") as source,
            open(path, "wb") as output,
        ):
            shutil.copyfileobj(source, output, 1 << 22)
    except FileNotFoundError:
        _require_existing(url)
        return False
    return True


def put(url: str, paths: dict[str, str], allow_public: bool) -> None:
    files, root = _open(url)
    _require_existing(url)
    if _is_hub(url) and not allow_public and not _hub_repository_is_private(url):
        raise MicrorigError(
            "The repository is public, and cached firmware contains the model's weights. Make it "
            f"private, or allow this with `microrig cache set {url} --allow-public`."
        )
    for name, path in paths.items():
        destination = f"{root}/{entry.FORMAT_FOLDER}/{name}"
        if "file" in files.protocol:
            # Object stores show a file only once it is whole; a folder needs a rename for that.
            with replacing_path(Path(destination)) as partial:
                files.put_file(path, str(partial))
        else:
            files.put_file(path, destination)


def sizes(url: str) -> dict[str, int]:
    files, root = _open(url)
    _require_existing(url)
    found = {}
    with suppress(FileNotFoundError):
        for path, facts in files.find(f"{root}/{entry.FORMAT_FOLDER}", detail=True).items():
            name = "/".join(path.split("/")[-2:])
            if entry.NAME_PATTERN.fullmatch(name):
                found[name] = facts["size"]
    return found


def create(url: str, public: bool) -> None:
    files, root = _open(url)
    if _is_hub(url):
        from huggingface_hub import HfApi

        repository, kind = _hub_repository(url)
        HfApi().create_repo(repository, repo_type=kind, private=not public, exist_ok=True)
    elif not files.exists(_container(url, root)):
        files.makedirs(root, exist_ok=True)


def _open(url: str) -> tuple[Any, str]:
    try:
        import fsspec

        files, root = fsspec.core.url_to_fs(url)
    except ImportError:
        raise missing_extra("A shared cache", "cache") from None
    return files, root.rstrip("/")


def _require_existing(url: str) -> None:
    """A misspelt or unmounted remote must not pass for an empty one."""
    files, root = _open(url)
    if not files.exists(_container(url, root)):
        raise MicrorigError(
            f"It does not exist, or you may not see it. Make it with `microrig cache create {url}`."
        )


def _container(url: str, root: str) -> str:
    """What must exist before anything is stored: the repository, the bucket or the folder."""
    if _is_hub(url):
        return "/".join(root.split("/")[: 2 if _hub_repository(url)[1] == "model" else 3])
    return root.split("/")[0] if url.startswith(("s3://", "s3a://")) else root


def _is_hub(url: str) -> bool:
    return url.startswith("hf://")


def _hub_repository(url: str) -> tuple[str, str]:
    parts = url.removeprefix("hf://").split("/")
    kind = parts.pop(0).removesuffix("s") if parts[0] in ("datasets", "spaces") else "model"
    if len(parts) < 2 or parts[0] == "buckets":
        raise MicrorigError("Name a Hub repository as hf://OWNER/NAME or hf://datasets/OWNER/NAME.")
    return "/".join(parts[:2]).partition("@")[0], kind


def _hub_repository_is_private(url: str) -> bool:
    from huggingface_hub import HfApi

    repository, kind = _hub_repository(url)
    return bool(HfApi().repo_info(repository, repo_type=kind).private)


def main(request_path: str, answer_path: str) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    request = json.loads(Path(request_path).read_text())
    operations: dict[str, Any] = {"get": get, "put": put, "sizes": sizes, "create": create}
    try:
        answer = {"result": operations[request.pop("operation")](**request)}
    except MicrorigError as error:
        answer = {"error": str(error)}
    except Exception as error:  # each storage library has its own exceptions
        answer = {"error": f"{type(error).__name__}: {' '.join(str(error).split())}"}
    Path(answer_path).write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
