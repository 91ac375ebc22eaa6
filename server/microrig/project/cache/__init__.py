"""The build cache. Trouble with it costs a warning and the caching, never the build."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from microrig.errors import MicrorigError
from microrig.project.cache import entry, settings
from microrig.project.cache.keys import file_digest, make_key, program_identity, tree_digest
from microrig.project.cache.local import LocalCache

__all__ = ["file_digest", "make_key", "program_identity", "restore", "store", "tree_digest"]

# In the environment, so that the servers which this process starts do not warn a second time.
_GIVEN_UP_VARIABLE = "_MICRORIG_CACHE_GIVEN_UP"


def restore(kind: str, key: str, destination: Path) -> bool:
    """Puts the entry at `destination`, from this machine or from the first remote that has it."""
    active = _active_settings()
    if active is None:
        return False
    name = f"{kind}/{key}"
    with _attempt("read", str(active.directory)):
        if LocalCache(active.directory, active.max_bytes).restore(name, destination):
            return True
    for url in active.remotes:
        if not _given_up("read", url):
            with _attempt("read", url):
                if _download(active, url, name, destination):
                    _store_locally(active, name, destination)
                    return True
    return False


def store(kind: str, key: str, source: Path) -> None:
    active = _active_settings()
    if active is None:
        return
    name = f"{kind}/{key}"
    _store_locally(active, name, source)
    for url in active.remotes[:1]:
        if not _given_up("read", url) and not _given_up("write", url):
            with _attempt("write", url):
                _upload(active, url, name, source)


def _active_settings() -> settings.Settings | None:
    with _attempt("read", "settings"):
        active = settings.current()
        return active if active.enabled else None
    return None


def _store_locally(active: settings.Settings, name: str, source: Path) -> None:
    with _attempt("write", str(active.directory)):
        LocalCache(active.directory, active.max_bytes).store(name, source)


def _download(active: settings.Settings, url: str, name: str, destination: Path) -> bool:
    from microrig.project.cache.remote import Remote

    return Remote(url, active).restore(name, destination)


def _upload(active: settings.Settings, url: str, name: str, source: Path) -> None:
    from microrig.project.cache.remote import Remote

    Remote(url, active).store(name, source)


@contextmanager
def _attempt(action: str, place: str) -> Iterator[None]:
    try:
        yield
    except entry.DamagedEntryError as error:
        _warn(f"the entry {error} in {place} is damaged, and will be rebuilt.")
    except (OSError, MicrorigError) as error:
        if not _given_up("read", place) and not _given_up(action, place):
            marks = os.environ.get(_GIVEN_UP_VARIABLE, "")
            os.environ[_GIVEN_UP_VARIABLE] = f"{marks} {_mark(action, place)}"
            cause = str(error).removeprefix(f"{place}: ")
            _warn(f"cannot {action} {place}, so going on without that. {cause}")


def _given_up(action: str, place: str) -> bool:
    return _mark(action, place) in os.environ.get(_GIVEN_UP_VARIABLE, "")


def _mark(action: str, place: str) -> str:
    return make_key(action, place)[:16]


def _warn(text: str) -> None:
    print(f"warning: cache: {text}", file=sys.stderr, flush=True)
