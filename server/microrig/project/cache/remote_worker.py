"""Operations on a shared cache, through fsspec. Runs as a child, so a deadline can end it.

Each line of stdin is a request in JSON, and gets one line of JSON on stdout.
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


def put(url: str, name: str, path: str, allow_public: bool) -> None:
    files, root = _open(url)
    _require_existing(url)
    check_consent(url, allow_public)
    destination = f"{root}/{entry.FORMAT_FOLDER}/{name}"
    if _is_folder(url):
        # Object stores show a file only once it is whole; a folder needs a rename for that.
        with replacing_path(Path(destination)) as partial:
            files.put_file(path, str(partial))
    else:
        files.put_file(path, destination)


def check_consent(url: str, allow_public: bool) -> None:
    if _is_hub(url) and not allow_public and not _hub_repository_is_private(url):
        raise MicrorigError(
            "The repository is public, and cached firmware contains the model's weights. Make it "
            f"private, or allow this with `microrig cache set {url} --allow-public`."
        )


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


def create(url: str, public: bool, allow_public: bool) -> None:
    files, root = _open(url)
    if _is_hub(url):
        from huggingface_hub import HfApi

        repository, kind = _hub_repository(url)
        HfApi().create_repo(repository, repo_type=kind, private=not public, exist_ok=True)
        check_consent(url, allow_public)  # It may have been there already.
    elif not _exists(url):
        files.mkdir(root)


def _open(url: str) -> tuple[Any, str]:
    try:
        import fsspec

        if _is_folder(url):  # To fsspec, "::" in its name would be a chain of URLs.
            return fsspec.filesystem("file"), url
        files, root = fsspec.core.url_to_fs(url)
    except ImportError:
        raise missing_extra("A shared cache", "cache") from None
    return files, root.rstrip("/")


def _require_existing(url: str) -> None:
    """A misspelt or unmounted remote must not pass for an empty one."""
    if not _exists(url):
        raise MicrorigError(
            f"It does not exist, or you may not see it. Make it with `microrig cache create {url}`."
        )


def _exists(url: str) -> bool:
    """Whether the folder, the repository or the bucket is there."""
    files, root = _open(url)
    if _is_folder(url):
        if os.path.isfile(root):
            raise MicrorigError("It is a file, not a folder.")
        return os.path.isdir(root)
    if _is_hub(url):
        parts = 2 if _hub_repository(url)[1] == "model" else 3
        return bool(files.exists("/".join(root.split("/")[:parts])))
    # A team's permissions often cover only its own prefix, and not the bucket as a whole.
    bucket, _, prefix = f"{root}/".partition("/")
    try:
        files.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
    except FileNotFoundError:
        return False
    return True


def _is_folder(url: str) -> bool:
    return os.path.isabs(url)


def _is_hub(url: str) -> bool:
    return url.startswith("hf://")


def _hub_repository(url: str) -> tuple[str, str]:
    path = url.removeprefix("hf://")
    kind = "dataset" if path.startswith("datasets/") else "model"
    owner, name, *_ = path.removeprefix("datasets/").split("/")
    return f"{owner}/{name.partition('@')[0]}", kind


def _hub_repository_is_private(url: str) -> bool:
    from huggingface_hub import HfApi

    repository, kind = _hub_repository(url)
    return bool(HfApi().repo_info(repository, repo_type=kind).private)


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    operations: dict[str, Any] = {
        operation.__name__: operation for operation in (get, put, check_consent, sizes, create)
    }
    try:
        return {"result": operations[request.pop("operation")](**request)}
    except MicrorigError as error:
        return {"error": str(error)}
    except Exception as error:  # each storage library has its own exceptions
        return {"error": f"{type(error).__name__}: {' '.join(str(error).split())}"}


def main() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # What a library prints is not an answer.
        for line in sys.stdin:
            print(json.dumps(_answer(json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
